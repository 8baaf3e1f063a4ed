//! Gives each predicate its `celSelector` back. Predicates have no key, so they are known by their other selectors.

use serde_json::{Value, json};

use super::{GuardError, Guarded, Pairs, compact, entries, is_empty, put};

const SELECTOR: &str = "requiredClusterSelector";

pub(super) fn restore(old: &Value, update: &mut Guarded) -> Result<(), GuardError> {
    let (old, sent) = (entries(&old["spec"]["predicates"]), &update.object["spec"]["predicates"]);
    let has_cel = |index: usize| !is_empty(cel(&old[index]));
    if !(0..old.len()).any(has_cel) || *sent == json!([]) || entries(sent) == old {
        return Ok(());
    }
    let mut new = entries(sent).to_vec();
    let mut pairs = Pairs::new("spec.predicates", old, &new)?;
    let [was, is] = [old, &new].map(|list| list.iter().map(visible).collect::<Vec<_>>());
    let left_out = |index: usize| cel(&new[index]).is_null();
    let knows_cel = !(0..new.len()).all(left_out);
    pairs.join(|o, n| !left_out(n) && was[o] == is[n] && cel(&old[o]) == cel(&new[n]));
    pairs.join(|o, n| o == n && was[o] == is[n]);
    pairs.join(|o, n| was[o] == is[n]);

    let (gone, added): (Vec<_>, Vec<_>) = (pairs.free_old().collect(), pairs.free_new().collect());
    let edited_in_place = gone == added;
    // Of two predicates that look alike to the client, it cannot be told which one it removed.
    let has_twin = |lost: usize| {
        pairs.joined().any(|(o, n)| left_out(n) && was[o] == was[lost] && cel(&old[o]) != cel(&old[lost]))
    };
    if !edited_in_place && gone.iter().copied().any(has_twin) {
        return Err(GuardError::Predicates);
    }
    if gone.iter().copied().any(has_cel) && added.iter().copied().any(left_out) {
        if !edited_in_place || gone.iter().any(|&o| cel(&old[o]) != cel(&old[gone[0]])) {
            return Err(GuardError::Predicates);
        }
        pairs.join(|o, n| o == n);
    }

    let bare: Vec<_> = pairs.joined().filter(|&(o, n)| has_cel(o) && left_out(n)).collect();
    for (o, n) in bare {
        put(&mut new[n], &[SELECTOR, "celSelector"], cel(&old[o]).clone());
        update.kept.push(format!("spec.predicates[{o}].{SELECTOR}.celSelector"));
    }
    // A predicate that has nothing else is empty to an old client, which loses nothing that it can see by omitting it.
    for o in pairs.free_old().filter(|&o| !knows_cel && has_cel(o) && is_empty(&was[o])) {
        new.insert(o.min(new.len()), old[o].clone());
        update.kept.push(format!("spec.predicates[{o}]"));
    }
    if !new.is_empty() {
        put(&mut update.object, &["spec", "predicates"], new.into());
    }
    Ok(())
}

/// Whether the predicates are as an old Go client writes them: with both selectors that it knows, even if empty.
pub(super) fn are_from_old_struct(object: &Value) -> bool {
    let predicates = entries(&object["spec"]["predicates"]);
    let selectors = || {
        predicates.iter().flat_map(|predicate| ["labelSelector", "claimSelector"].map(|key| &predicate[SELECTOR][key]))
    };
    selectors().all(Value::is_object)
        && selectors().any(is_empty)
        && predicates.iter().all(|predicate| cel(predicate).is_null())
}

fn cel(predicate: &Value) -> &Value {
    &predicate[SELECTOR]["celSelector"]
}

/// What an old client sees of a predicate, however it spells what is empty.
fn visible(predicate: &Value) -> Value {
    let selector = &predicate[SELECTOR];
    compact(&json!({"labels": selector["labelSelector"], "claims": selector["claimSelector"]}))
}
