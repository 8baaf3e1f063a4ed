//! Decides which Assignments to write, and in which order.

use berth_crds::berth::AssignmentSpec;

use super::settle::Specs;

/// Writes are made in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// Before any withdrawal, so that a policy which changes its Placement is never absent.
    NewPolicy,
    EditOrWithdrawal,
    /// Any tenant of the hub can cause these, so they must not delay a policy.
    WithoutPolicies,
}

fn priority(stored: Option<&AssignmentSpec>, desired: Option<&AssignmentSpec>) -> Priority {
    let old = stored.map(|spec| spec.policies.as_slice()).unwrap_or_default();
    let new = desired.map(|spec| spec.policies.as_slice()).unwrap_or_default();
    if new.iter().any(|policy| old.iter().all(|known| known.uid != policy.uid)) {
        Priority::NewPolicy
    } else if old.is_empty() {
        Priority::WithoutPolicies
    } else {
        Priority::EditOrWithdrawal
    }
}

/// The names of the Assignments to create, change or delete, the most urgent first.
///
/// One that `is_unreadable` is written even if its last readable spec is the desired one.
pub fn in_order(stored: &Specs, desired: &Specs, is_unreadable: impl Fn(&str) -> bool) -> Vec<String> {
    let changed = desired.keys().filter(|name| stored.get(*name) != desired.get(*name) || is_unreadable(name));
    let deleted = stored.keys().filter(|name| !desired.contains_key(*name));
    let mut names = Vec::from_iter(changed.chain(deleted).cloned());
    names.sort_by_cached_key(|name| priority(stored.get(name), desired.get(name)));
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each Assignment has a name, and the UID and generation of each of its policies.
    fn specs(assignments: &[(&str, &[(&str, i64)])]) -> Specs {
        let policy = |(uid, generation): &(&str, i64)| json!({"kind": "K", "name": uid, "uid": uid, "generation": generation, "spec": {}});
        let specs = assignments.iter().map(|(name, policies)| {
            let policies = Vec::from_iter(policies.iter().map(policy));
            let spec = json!({"placement": {"namespace": "n", "name": name}, "policies": policies});
            (name.to_string(), serde_json::from_value(spec).unwrap())
        });
        specs.collect()
    }

    #[test]
    fn new_policies_go_first_then_edits_and_withdrawals_and_then_the_rest() {
        let stored = specs(&[
            ("a-deleted-empty", &[]),
            ("c-loses-policy", &[("moved", 1)]),
            ("d-deleted", &[("gone", 1)]),
            ("e-edited", &[("edited", 1)]),
            ("f-same", &[("same", 1)]),
            ("g-unreadable", &[("broken", 1)]),
        ]);
        let desired = specs(&[
            ("b-new-empty", &[]),
            ("c-loses-policy", &[]),
            ("e-edited", &[("edited", 2)]),
            ("f-same", &[("same", 1)]),
            ("g-unreadable", &[("broken", 1)]),
            ("z-gains-policy", &[("moved", 2)]),
        ]);
        assert_eq!(
            in_order(&stored, &desired, |name| name == "g-unreadable"),
            [
                "z-gains-policy",
                "c-loses-policy",
                "e-edited",
                "g-unreadable",
                "d-deleted",
                "b-new-empty",
                "a-deleted-empty"
            ]
        );
    }
}
