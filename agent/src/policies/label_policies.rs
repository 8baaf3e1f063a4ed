//! Gathers the LabelPropagations of all Assignments, and marks those that the hub confirms.

use std::{cmp::Reverse, collections::BTreeSet};

use berth_crds::berth::{LABEL_PROPAGATION, PolicyReport};
use berth_labels::Policy;

use super::{assignments::Assignments, confirmed::Confirmation};

#[derive(Default)]
pub struct LabelPolicies {
    pub policies: Vec<Policy>,
    /// Policies that this agent cannot apply, each as the report that says why.
    pub unusable: Vec<PolicyReport>,
    /// The `namespace/name` of all of them, also of those whose withdrawal has not settled.
    pub ids: BTreeSet<String>,
    /// Whether the hub is connected and the Assignments hold all that it confirms.
    pub is_complete: bool,
}

/// Whether the hub now pauses the LabelPropagation with this `namespace/name`, even if that has been deleted.
pub fn is_paused(confirmation: &Confirmation, id: &str) -> bool {
    let (namespace, name) = id.split_once('/').unwrap_or_default();
    confirmation.as_ref().is_some_and(|hub| hub.restricts(LABEL_PROPAGATION, namespace, name))
}

impl LabelPolicies {
    pub fn of(assignments: &Assignments, confirmation: &Confirmation) -> Self {
        let confirmed = assignments.caught_up_with(confirmation);
        let mut gathered = Self { is_complete: confirmed.is_some(), ..Self::default() };

        // While a policy changes its Placement, two Assignments hold it. The newer generation counts.
        let mut all = Vec::from_iter(assignments.iter().flat_map(|assignment| &assignment.label_propagations));
        all.sort_by_key(|propagation| (propagation.is_withdrawn, Reverse(propagation.blank_report.generation)));
        for propagation in all {
            let report = &propagation.blank_report;
            if !gathered.ids.insert(format!("{}/{}", report.namespace, report.name)) {
                continue;
            }
            match propagation.policy.clone() {
                Ok(mut policy) => {
                    policy.confirmed = confirmed.is_some_and(|hub| hub.contains(&report.uid, report.generation));
                    policy.is_paused |= is_paused(confirmation, &policy.id);
                    gathered.policies.push(policy);
                }
                Err(error) => gathered.unusable.push(PolicyReport { error, ..report.clone() }),
            }
        }
        gathered
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use berth_crds::berth::{Assignment, AssignmentSpec, LABEL_PROPAGATION, Mode};
    use serde_json::json;

    use super::*;
    use crate::policies::confirmed::ConfirmedGenerations;

    #[test]
    fn only_a_complete_cache_with_the_hub_behind_it_may_remove() {
        let policy = |name, to| {
            let spec = json!({"rules": [{"from": "MachineSet", "to": to, "keys": ["*"]}]});
            json!({"kind": LABEL_PROPAGATION, "name": name, "uid": name, "generation": 2, "spec": spec})
        };
        let policies = [policy("a", "Node"), policy("odd", "Volume")];
        let spec = json!({"placement": {"namespace": "n", "name": "p"}, "policies": policies});
        let spec: AssignmentSpec = serde_json::from_value(spec).unwrap();
        let assignments = ["n.p", "n.q"].map(|name| Assignment::new(name, spec.clone()));
        let assignments = Assignments::parse(assignments, Mode::Enforce);
        // Whether the Assignments are complete, and whether `a` is confirmed.
        let cases = [
            ("no hub", None, (false, false)),
            ("confirmed", Some(vec![("a", 2), ("odd", 2)]), (true, true)),
            ("withdrawn", Some(vec![]), (true, false)),
            ("another policy is on its way", Some(vec![("a", 2), ("b", 1)]), (false, false)),
        ];
        for (case, hub, expected) in cases {
            let hub = hub.map(|hub| {
                let generations = hub.into_iter().map(|(uid, at)| (uid.to_owned(), at)).collect();
                Arc::new(ConfirmedGenerations { generations, ..ConfirmedGenerations::default() })
            });
            let held = LabelPolicies::of(&assignments, &hub);
            assert_eq!((held.is_complete, held.policies[0].confirmed), expected, "{case}");
            assert_eq!((held.policies.len(), held.unusable.len(), held.ids.len()), (1, 1, 2), "{case}");
        }
    }
}
