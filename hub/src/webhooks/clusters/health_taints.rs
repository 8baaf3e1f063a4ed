//! Keeps a ManagedCluster's health taints in line with its health, whoever writes the object.
//!
//! `spec.taints` is replaced as a whole, so a manifest from Git would otherwise wipe them or bring an old one back. The
//! stored condition decides, not the writer's name: the hub changes the condition first, and then the taint.

use berth_crds::ocm::{UNAVAILABLE_TAINT, UNREACHABLE_TAINT};
use serde_json::{Value, json};

use super::rules::items;
use crate::managed_cluster::{AVAILABLE, is_health_taint_key};

fn is_health_taint(taint: &Value) -> bool {
    taint["key"].as_str().is_some_and(is_health_taint_key)
}

/// Corrects the taints of `new`, and returns a warning if that overrules the writer. `old` is null on creation.
pub fn keep(old: &Value, new: &mut Value) -> Option<String> {
    // The schema is checked only after this, and refuses other shapes.
    if !new["spec"].is_object() || !(new["spec"]["taints"].is_null() || new["spec"]["taints"].is_array()) {
        return None;
    }
    let (stored, mut taints) = (items(&old["spec"]["taints"]), items(&new["spec"]["taints"]).to_vec());
    let available = items(&old["status"]["conditions"]).iter().find(|condition| condition["type"] == AVAILABLE);
    let available = available.and_then(|condition| condition["status"].as_str());
    let fitting = if available == Some("False") { UNAVAILABLE_TAINT } else { UNREACHABLE_TAINT };
    let has = |taints: &[Value], key: &str| taints.iter().any(|taint| taint["key"] == key);
    let mut warning = None;
    if old.is_null() {
        // If the taint came a moment later, Placements would pick the cluster and then drop it.
        taints.retain(|taint| !is_health_taint(taint));
        taints.push(json!({"key": UNREACHABLE_TAINT, "effect": "NoSelect"}));
    } else if available == Some("True") {
        let is_new = |taint: &mut Value| is_health_taint(taint) && !stored.iter().any(|old| old["key"] == taint["key"]);
        let dropped = taints.extract_if(.., is_new).last();
        warning = dropped.map(|taint| format!("left out the taint {}, since the cluster is available", taint["key"]));
    } else if let Some(position) = stored.iter().position(is_health_taint)
        && (has(stored, fitting) || !has(&taints, fitting))
    {
        let kept = &stored[position];
        let is_intact = taints.iter().any(|taint| taint["key"] == kept["key"] && taint["effect"] == kept["effect"]);
        warning =
            (!is_intact).then(|| format!("kept the taint {}; it goes when the cluster is available", kept["key"]));
        taints.retain(|taint| !is_health_taint(taint));
        taints.insert(position.min(taints.len()), kept.clone());
    }
    if taints != items(&new["spec"]["taints"]) {
        new["spec"]["taints"] = taints.into();
    }
    warning
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A taint is its key, and `@` for one that the hub has dated.
    fn cluster(available: &str, taints: &str) -> Value {
        let taint = |word: &str| {
            let key = match word.trim_end_matches(['@', '?']) {
                "unreachable" => UNREACHABLE_TAINT,
                "unavailable" => UNAVAILABLE_TAINT,
                other => other,
            };
            let mut taint =
                json!({"key": key, "effect": if word.ends_with('?') { "PreferNoSelect" } else { "NoSelect" }});
            if word.ends_with('@') {
                taint["timeAdded"] = json!("2020-01-01T00:00:00Z");
            }
            taint
        };
        let conditions =
            Vec::from_iter((!available.is_empty()).then(|| json!({"type": AVAILABLE, "status": available})));
        json!({"spec": {"taints": Vec::from_iter(taints.split_whitespace().map(taint))}, "status": {"conditions": conditions}})
    }

    #[test]
    fn only_a_change_of_health_changes_a_health_taint() {
        let cases = [
            ("wiped", "Unknown", "gpu unreachable@", "gpu", "gpu unreachable@", true),
            ("wiped with all others", "False", "unavailable@ gpu", "", "unavailable@", true),
            ("wiped before it ever joined", "", "unreachable@", "gpu", "unreachable@ gpu", true),
            ("softened", "Unknown", "unreachable@", "unreachable?", "unreachable@", true),
            ("swapped for one that does not fit", "Unknown", "unreachable@", "unavailable", "unreachable@", true),
            ("given without its time", "Unknown", "unreachable@", "unreachable gpu", "unreachable@ gpu", false),
            ("an old export", "True", "gpu", "gpu unreachable@", "gpu", true),
            (
                "an unrelated edit just after its return",
                "True",
                "unreachable@",
                "unreachable@ gpu",
                "unreachable@ gpu",
                false,
            ),
            ("the hub removes it", "True", "gpu unreachable@", "gpu", "gpu", false),
            ("the hub swaps it", "False", "unreachable@", "unavailable", "unavailable", false),
            ("the hub swaps it back", "Unknown", "unavailable@", "unreachable", "unreachable", false),
            ("it is added to a lost cluster", "Unknown", "gpu", "gpu unreachable", "gpu unreachable", false),
        ];
        for (case, available, stored, written, expected, warns) in cases {
            let mut new = cluster(available, written);
            let warning = keep(&cluster(available, stored), &mut new);
            assert_eq!((new, warning.is_some()), (cluster(available, expected), warns), "{case}");
        }
    }

    #[test]
    fn a_cluster_is_born_unreachable() {
        for written in ["gpu", "unreachable@ gpu", "gpu unavailable"] {
            let mut new = cluster("", written);
            assert_eq!((keep(&Value::Null, &mut new), new), (None, cluster("", "gpu unreachable")), "{written}");
        }
    }
}
