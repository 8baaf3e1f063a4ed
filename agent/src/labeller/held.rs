//! Reads the LabelPropagations out of the Assignments, and finds which of them the hub stands behind.

use std::collections::BTreeSet;

use berth_crds::berth::{AssignmentSpec, LABEL_PROPAGATION, PolicyReport, Rule};
use berth_labels::Policy;

use crate::authority::Confirmation;

#[derive(Default)]
pub struct LabelPolicies {
    pub policies: Vec<Policy>,
    /// Policies that this agent cannot apply, with the report that says why.
    pub unusable: Vec<PolicyReport>,
    /// The ids of both, also of those whose withdrawal has not settled.
    pub ids: BTreeSet<String>,
    /// Whether the hub is connected and the Assignments hold all that it confirms.
    pub is_whole: bool,
}

pub fn read<'a>(assignments: impl Iterator<Item = &'a AssignmentSpec>, authority: &Confirmation) -> LabelPolicies {
    let mut all = Vec::from_iter(assignments.flat_map(|spec| spec.policies.iter().map(move |policy| (spec, policy))));
    let stored = BTreeSet::from_iter(all.iter().map(|(_, policy)| (policy.uid.clone(), policy.generation)));
    let confirmed = authority.as_ref().map(|hub| &hub.generations).filter(|confirmed| confirmed.is_subset(&stored));
    let mut held = LabelPolicies { is_whole: confirmed.is_some(), ..LabelPolicies::default() };

    // While a policy changes its Placement, two Assignments hold it. The newer generation counts.
    all.sort_by_key(|(_, policy)| (policy.withdrawn_at.is_some(), -policy.generation));
    for (spec, assigned) in all.into_iter().filter(|(_, policy)| policy.kind == LABEL_PROPAGATION) {
        let (namespace, name) = (spec.placement.namespace.clone(), assigned.name.clone());
        if !held.ids.insert(format!("{namespace}/{name}")) {
            continue;
        }
        let policy = match assigned.parse() {
            Ok(Rule::Label(rule)) => Policy::new(&namespace, &name, &rule).map_err(Into::into),
            Ok(Rule::Node(_)) => continue,
            Err(error) => Err(error),
        };
        let (kind, uid, generation) = (assigned.kind.clone(), assigned.uid.clone(), assigned.generation);
        let is_confirmed = confirmed.is_some_and(|confirmed| confirmed.contains(&(uid.clone(), generation)));
        let report = PolicyReport { kind, namespace, name, uid, generation, ..PolicyReport::default() };
        match policy {
            Ok(mut policy) => {
                policy.report = report;
                policy.cluster_labels = spec.cluster_labels.clone();
                policy.confirmed = is_confirmed;
                held.policies.push(policy);
            }
            Err(error) => held.unusable.push(PolicyReport { error: error.to_string(), ..report }),
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::authority::ConfirmedGenerations;

    #[test]
    fn only_a_complete_cache_with_the_hub_behind_it_may_remove() {
        let policy = |name, to| {
            let spec = json!({"rules": [{"from": "MachineSet", "to": to, "keys": ["*"]}]});
            json!({"kind": LABEL_PROPAGATION, "name": name, "uid": name, "generation": 2, "spec": spec})
        };
        let policies = [policy("a", "Node"), policy("odd", "Volume")];
        let spec = json!({"placement": {"namespace": "n", "name": "p"}, "policies": policies});
        let spec: AssignmentSpec = serde_json::from_value(spec).unwrap();
        // Whether the cache is whole, and whether `a` is confirmed.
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
            let held = read([&spec, &spec].into_iter(), &hub);
            assert_eq!((held.is_whole, held.policies[0].confirmed), expected, "{case}");
            assert_eq!((held.policies.len(), held.unusable.len(), held.ids.len()), (1, 1, 2), "{case}");
        }
    }
}
