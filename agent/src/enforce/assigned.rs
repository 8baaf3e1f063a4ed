//! The local Assignments, read into policies and moves.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::{Assignment, LABEL_PROPAGATION, Mode, Move, PolicyReport, Rule};
use berth_rules::{Policies, Policy, PolicyId};

use crate::authority::Confirmation;

/// The moves of one Assignment, at the version that a write must still find.
#[derive(Debug, Clone, PartialEq)]
pub struct MoveRecords {
    pub assignment: String,
    pub version: String,
    pub moves: Vec<Move>,
}

pub struct ParsedAssignment {
    pub ledger: MoveRecords,
    policies: Vec<Policy>,
    /// Policies that this agent cannot apply, with the report that says why.
    unusable: Vec<PolicyReport>,
    /// The UID and generation of each policy that is left to the labeller.
    passed_over: Vec<(String, i64)>,
}

impl ParsedAssignment {
    pub fn new(assignment: Assignment, max_mode: Mode) -> Self {
        let (mut policies, mut unusable, mut passed_over) = (Vec::new(), Vec::new(), Vec::new());
        for assigned in &assignment.spec.policies {
            let id = PolicyId {
                namespace: assignment.spec.placement.namespace.clone(),
                name: assigned.name.clone(),
                uid: assigned.uid.clone(),
                generation: assigned.generation,
            };
            let policy = match assigned.parse() {
                Ok(Rule::Node(rule)) => Policy::new(id.clone(), &rule, max_mode).map_err(Into::into),
                Err(error) if assigned.kind != LABEL_PROPAGATION => Err(error),
                Ok(Rule::Label(_)) | Err(_) => {
                    passed_over.push((id.uid, id.generation));
                    continue;
                }
            };
            match policy {
                Ok(policy) => policies.push(policy),
                Err(error) => unusable.push(PolicyReport { error: error.to_string(), ..id.report(&assigned.kind) }),
            }
        }
        let ledger = MoveRecords {
            moves: assignment.moves(),
            assignment: assignment.metadata.name.unwrap_or_default(),
            version: assignment.metadata.resource_version.unwrap_or_default(),
        };
        Self { ledger, policies, unusable, passed_over }
    }

    /// Whether the move counts against one of these policies, usable or not.
    pub fn answers_for(&self, record: &Move) -> bool {
        let is_named =
            |report: &PolicyReport| report.namespace == record.policy_namespace && report.name == record.policy;
        self.policies.iter().any(|policy| policy.id.answers_for(record)) || self.unusable.iter().any(is_named)
    }

    /// The UID and generation of each policy, usable or not.
    pub fn held(&self) -> impl Iterator<Item = (&String, i64)> {
        let usable = self.policies.iter().map(|policy| (&policy.id.uid, policy.id.generation));
        let unusable = self.unusable.iter().map(|report| (&report.uid, report.generation));
        usable.chain(unusable).chain(self.passed_over.iter().map(|(uid, generation)| (uid, *generation)))
    }
}

#[derive(Default)]
pub struct Assignments(pub BTreeMap<String, ParsedAssignment>);

impl Assignments {
    pub fn policies(&self) -> Policies {
        self.0.values().flat_map(|entry| &entry.policies).cloned().collect()
    }

    pub fn unusable(&self) -> impl Iterator<Item = &PolicyReport> {
        self.0.values().flat_map(|entry| &entry.unusable)
    }

    pub fn moves(&self) -> impl Iterator<Item = &Move> {
        self.0.values().flat_map(|entry| &entry.ledger.moves)
    }

    /// Where to record a move that this generation of a policy starts.
    pub fn records_for(&self, record: &Move) -> Option<&MoveRecords> {
        let holds =
            |entry: &&ParsedAssignment| entry.held().any(|held| held == (&record.policy_uid, record.generation));
        self.0.values().find(holds).map(|entry| &entry.ledger)
    }

    /// A NodePlacement whose current spec the hub withholds or this agent cannot read, as `namespace/name`.
    pub fn first_unusable(&self, authority: &Confirmation) -> Option<String> {
        let unreadable = self.unusable().find(|report| report.kind == "NodePlacement");
        let withheld = authority.as_ref().and_then(|hub| hub.withheld.first()).cloned();
        withheld.or_else(|| unreadable.map(|report| format!("{}/{}", report.namespace, report.name)))
    }

    /// The policies that may evict. None may while this cache lacks one that the hub confirms, which could outrank them.
    pub fn confirmed(&self, authority: &Confirmation) -> BTreeSet<PolicyId> {
        let held: BTreeSet<_> = self.0.values().flat_map(ParsedAssignment::held).collect();
        let is_held = |(uid, generation): &(String, i64)| held.contains(&(uid, *generation));
        let hub = authority.as_ref().map(|hub| &hub.generations);
        let Some(hub) = hub.filter(|hub| hub.iter().all(is_held)) else { return BTreeSet::new() };
        let ids = self.0.values().flat_map(|entry| &entry.policies).map(|policy| &policy.id);
        ids.filter(|id| hub.contains(&(id.uid.clone(), id.generation))).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::authority::ConfirmedGenerations;

    #[test]
    fn only_what_the_hub_confirms_may_evict_and_only_from_a_complete_cache() {
        let spec = json!({"mode": "Evict", "targets": [{"namespaces": {"names": ["a"]}}], "nodeSelector": {"k": "v"}});
        let policy = |name, kind| json!({"kind": kind, "name": name, "uid": name, "generation": 2, "spec": spec});
        let policies = [("a", "NodePlacement"), ("b", "NodePlacement"), ("odd", "Unheard"), ("l", LABEL_PROPAGATION)];
        let policies = policies.map(|(name, kind)| policy(name, kind));
        let spec = json!({"placement": {"namespace": "n", "name": "p"}, "policies": policies});
        let entry = ParsedAssignment::new(Assignment::new("n.p", serde_json::from_value(spec).unwrap()), Mode::Evict);
        let assigned = Assignments([("n.p".to_owned(), entry)].into());
        assert!(assigned.unusable().all(|report| report.name == "odd" && report.error.contains("Unheard")));
        assert_eq!(assigned.unusable().count(), 1);

        let cases = [
            ("no hub", None, vec![]),
            ("all, one unusable", Some(vec![("a", 2), ("b", 2), ("odd", 2), ("l", 2)]), vec!["a", "b"]),
            ("one withdrawn", Some(vec![("a", 2)]), vec!["a"]),
            ("a newer generation is on its way", Some(vec![("a", 2), ("b", 3)]), vec![]),
            ("another policy is on its way", Some(vec![("a", 2), ("c", 1)]), vec![]),
        ];
        for (case, hub, expected) in cases {
            let hub = hub.map(|hub| {
                let generations = hub.into_iter().map(|(uid, at)| (uid.to_owned(), at)).collect();
                Arc::new(ConfirmedGenerations { generations, ..ConfirmedGenerations::default() })
            });
            assert_eq!(assigned.confirmed(&hub).into_iter().map(|id| id.name).collect::<Vec<_>>(), expected, "{case}");
        }
    }

    fn assigned(spec: serde_json::Value, status: serde_json::Value) -> Assignments {
        let policy = json!({"kind": "NodePlacement", "name": "p", "uid": "p", "generation": 1, "spec": spec});
        let spec = json!({"placement": {"namespace": "n", "name": "all"}, "policies": [policy]});
        let assignment = serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap();
        Assignments([("n.all".to_owned(), ParsedAssignment::new(assignment, Mode::Evict))].into())
    }

    #[test]
    fn a_spec_is_unusable_if_the_hub_withholds_it_or_the_agent_cannot_read_it() {
        let sound = json!({"targets": [{"namespaces": {"names": ["a"]}}], "nodeSelector": {"k": "v"}});
        let withholding = Some(Arc::new(ConfirmedGenerations {
            withheld: ["n/new".into()].into(),
            ..ConfirmedGenerations::default()
        }));
        let cases = [
            (sound.clone(), Some(Arc::default()), None),
            (sound, withholding, Some("n/new")),
            (json!({"fieldOfANewerHub": true}), Some(Arc::default()), Some("n/p")),
        ];
        for (spec, hub, expected) in cases {
            assert_eq!(assigned(spec, json!({})).first_unusable(&hub).as_deref(), expected);
        }
    }

    #[test]
    fn a_move_that_was_stored_without_its_policys_namespace_still_counts_against_it() {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web"});
        let record = json!({
            "policy": "p", "policyUid": "an-earlier-p", "generation": 1, "namespace": "a", "pod": "web-1", "podUid": "1",
            "owner": owner, "roomOn": "infra", "requests": {}, "wanted": 1, "startedAt": "2026-01-01T00:00:00Z",
            "phase": "Moving",
        });
        let spec = json!({"targets": [{"namespaces": {"names": ["a"]}}], "nodeSelector": {"k": "v"}});
        let assigned = assigned(spec, json!({"moves": [record]}));
        assert!(assigned.policies()[0].id.answers_for(assigned.moves().next().unwrap()));
    }
}
