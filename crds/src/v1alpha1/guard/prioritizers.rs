//! Gives prioritizers their `scoreCoordinate` and their `weight: 0` back.
//!
//! API v0.5 reads an AddOn entry as one with an empty name. Every Go client omits a weight of 0, and the API server
//! turns that into 1 before the guard sees it.

use serde_json::{Value, json};

use super::{GuardError, Guarded, Pairs, entries, put};
use crate::v1alpha1::convert::built_in;

const PATH: &str = "spec.prioritizerPolicy.configurations";
const COORDINATE: &str = "scoreCoordinate";

pub(super) fn restore(old: &Value, update: &mut Guarded) -> Result<(), GuardError> {
    let [old, sent] = [old, &update.object].map(|object| &object["spec"]["prioritizerPolicy"]["configurations"]);
    if *sent == json!([]) || sent == old {
        return Ok(());
    }
    let (old, mut new) = (entries(old), entries(sent).to_vec());
    let pairs = pair(old, &new)?;
    let knows_add_ons = new.iter().any(is_add_on);
    let writes_zero = new.iter().any(|entry| entry["weight"] == 0);

    for (o, n) in pairs.joined() {
        let (was, entry) = (&old[o], &mut new[n]);
        let mut kept = |field: &str| update.kept.push(format!("{PATH}[{o}].{field}"));
        if entry[COORDINATE].is_null() && !was[COORDINATE].is_null() {
            put(entry, &[COORDINATE], was[COORDINATE].clone());
            if name(entry).is_none() || is_add_on(was) {
                kept(COORDINATE);
            }
        } else if built_in(&entry[COORDINATE]).is_some() && name(entry).is_some_and(|new| Some(new) != score(was)) {
            kept("scoreCoordinate.builtIn, which wins over name");
        }
        // Where v1alpha1 is what is stored, an empty name would count as a change.
        if let Some(fields) = entry.as_object_mut().filter(|_| was["name"].is_null()) {
            fields.retain(|field, value| field != "name" || value != "");
        }
        if was["weight"] == 0 && seen_weight(entry) == 1 && !writes_zero {
            put(entry, &["weight"], json!(0));
            kept("weight");
        }
    }
    pairs.free_new().for_each(|n| spell_out(&mut new[n]));
    for o in pairs.free_old().filter(|&o| !knows_add_ons && is_add_on(&old[o])) {
        new.insert(o.min(new.len()), old[o].clone());
        update.kept.push(format!("{PATH}[{o}]"));
    }
    if !new.is_empty() {
        put(&mut update.object, &["spec", "prioritizerPolicy", "configurations"], new.into());
    }
    Ok(())
}

/// Takes a deliberate list as it is, unless part of it would have no effect.
pub(super) fn accept(old: &Value, update: &mut Guarded) -> Result<(), GuardError> {
    let old = entries(&old["spec"]["prioritizerPolicy"]["configurations"]);
    let sent = update.object.pointer_mut("/spec/prioritizerPolicy/configurations").and_then(Value::as_array_mut);
    let Some(sent) = sent.filter(|sent| *sent != old) else { return Ok(()) };
    for (index, entry) in sent.iter_mut().enumerate() {
        if name(entry).is_some_and(|name| Some(name) != score(entry)) {
            return Err(GuardError::Contradiction(index));
        }
        spell_out(entry);
    }
    Ok(())
}

/// Whether an entry names no score, which is how API v0.5 writes an AddOn entry.
pub(super) fn has_nameless(object: &Value) -> bool {
    let configurations = entries(&object["spec"]["prioritizerPolicy"]["configurations"]);
    configurations.iter().any(|entry| name(entry).is_none() && entry[COORDINATE].is_null())
}

/// Gives a `name` its coordinate, because a CRD without a conversion webhook prunes `name` when it stores the object.
fn spell_out(entry: &mut Value) {
    if let Some(name) = name(entry).filter(|_| entry[COORDINATE].is_null()) {
        let coordinate = json!({"type": "BuiltIn", "builtIn": name});
        put(entry, &[COORDINATE], coordinate);
    }
}

fn pair(old: &[Value], new: &[Value]) -> Result<Pairs, GuardError> {
    let mut pairs = Pairs::new(PATH, old, new)?;
    let [was, is] = [old, new].map(|list| list.iter().map(score).collect::<Vec<_>>());
    pairs.join(|o, n| is_add_on(&new[n]) && old[o][COORDINATE] == new[n][COORDINATE]);
    pairs.join(|o, n| is[n].is_some() && was[o] == is[n]);
    pairs.join(|o, n| new[n][COORDINATE].is_null() && is[n].is_some() && name(&old[o]) == is[n]);

    // Entries without a name can be known only by their order.
    let blanks: Vec<_> = pairs.free_new().filter(|&n| is[n].is_none() && new[n][COORDINATE].is_null()).collect();
    let hidden: Vec<_> = pairs.free_old().filter(|&o| name(&old[o]).is_none()).collect();
    let weights = hidden.iter().zip(&blanks).map(|(&o, &n)| (seen_weight(&old[o]), seen_weight(&new[n])));
    let changes: Vec<_> = weights.filter(|(before, after)| before != after).collect();
    let may_have_moved = changes.iter().any(|(_, after)| changes.iter().any(|(before, _)| before == after));
    if !blanks.is_empty() && (blanks.len() != hidden.len() || may_have_moved) {
        return Err(GuardError::Prioritizers);
    }
    pairs.join(|o, n| blanks.binary_search(&n).is_ok() && hidden.binary_search(&o).is_ok());
    Ok(pairs)
}

fn name(entry: &Value) -> Option<&str> {
    entry["name"].as_str().filter(|name| !name.is_empty())
}

/// The built-in prioritizer that an entry stands for, in either spelling.
fn score(entry: &Value) -> Option<&str> {
    built_in(&entry[COORDINATE]).or(name(entry)).filter(|_| !is_add_on(entry))
}

fn is_add_on(entry: &Value) -> bool {
    entry[COORDINATE]["type"] == "AddOn"
}

/// The weight as it comes back from a Go client.
fn seen_weight(entry: &Value) -> i64 {
    entry["weight"].as_i64().filter(|&weight| weight != 0).unwrap_or(1)
}
