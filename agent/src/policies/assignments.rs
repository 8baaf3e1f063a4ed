//! The local Assignments, parsed into policies and move records.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::bail;
use berth_crds::berth::{
    AssignedPolicy, Assignment, AssignmentSpec, AssignmentStatus, CLUSTER_IMPORT, CompletedMoves, ImportRule, Mode,
    Move, MoveReport, NODE_PLACEMENT, PolicyReport, Rule, SourceKind,
};
use berth_proto::v1;
use berth_rules::{Policies, Policy, PolicyId};
use kube::ResourceExt;

use super::confirmed::{Confirmation, ConfirmedGenerations};

/// The moves in one Assignment's status, with the `resourceVersion` that a write must still find.
#[derive(Debug, Clone, PartialEq)]
pub struct MoveRecords {
    pub assignment: String,
    pub version: String,
    pub moves: Vec<Move>,
    pub unreported: Vec<MoveReport>,
    pub completed: Vec<CompletedMoves>,
}

pub(super) struct LabelPropagation {
    /// Names the policy and its generation.
    pub blank_report: PolicyReport,
    /// The policy, or why this agent cannot apply it.
    pub policy: Result<berth_labels::Policy, String>,
    pub is_withdrawn: bool,
}

impl LabelPropagation {
    fn new(assignment: &AssignmentSpec, assigned: &AssignedPolicy, blank_report: PolicyReport) -> Self {
        let read = || {
            let Rule::Label(rule) = assigned.parse()? else { bail!("it is not about labels") };
            let mut policy = berth_labels::Policy::new(&assignment.placement.namespace, &assigned.name, &rule)?;
            policy.report = blank_report.clone();
            policy.is_paused = assigned.restriction.is_some();
            policy.cluster_labels = assignment.cluster_labels.clone();
            policy.node_pools = assignment.node_pools.clone();
            Ok(policy)
        };
        let policy = read().map_err(|error| error.to_string());
        Self { blank_report, policy, is_withdrawn: assigned.withdrawn_at.is_some() }
    }
}

/// One generation of a ClusterImport.
#[derive(Clone, Debug, PartialEq)]
pub struct ImportPolicy {
    /// Names the policy and its generation.
    pub report: PolicyReport,
    pub rule: ImportRule,
}

impl ImportPolicy {
    pub fn reference(&self) -> v1::ImportPolicy {
        v1::ImportPolicy { uid: self.report.uid.clone(), generation: self.report.generation }
    }
}

pub struct ParsedAssignment {
    pub records: MoveRecords,
    node_policies: Vec<Policy>,
    /// NodePlacements and policies of unknown kinds that this agent cannot apply, each as the report that says why.
    unusable: Vec<PolicyReport>,
    pub(super) label_propagations: Vec<LabelPropagation>,
    /// Without those that the hub has withdrawn.
    import_policies: Vec<ImportPolicy>,
    /// The UID and generation of every policy, usable or not.
    generations: Vec<(String, i64)>,
}

impl ParsedAssignment {
    fn new(assignment: &Assignment, max_mode: Mode) -> Self {
        let AssignmentStatus { unreported, completed, .. } = assignment.status.clone().unwrap_or_default();
        let mut parsed = Self {
            records: MoveRecords {
                assignment: assignment.name_any(),
                version: assignment.resource_version().unwrap_or_default(),
                moves: assignment.moves(),
                unreported,
                completed,
            },
            node_policies: Vec::new(),
            unusable: Vec::new(),
            label_propagations: Vec::new(),
            import_policies: Vec::new(),
            generations: Vec::new(),
        };
        for assigned in &assignment.spec.policies {
            let id = PolicyId::of(&assignment.spec.placement, assigned);
            parsed.generations.push((id.uid.clone(), id.generation));
            let blank_report = id.report(&assigned.kind);
            if assigned.kind == CLUSTER_IMPORT
                && let Ok(Rule::Import(rule)) = assigned.parse()
            {
                let is_carried_out = assigned.withdrawn_at.is_none() && rule.source != SourceKind::Klusterlet;
                parsed.import_policies.extend(is_carried_out.then_some(ImportPolicy { report: blank_report, rule }));
                continue;
            }
            match Policy::from_assigned(&assignment.spec, assigned, max_mode) {
                Some(Ok(policy)) => parsed.node_policies.push(policy),
                Some(Err(error)) => parsed.unusable.push(PolicyReport { error: error.to_string(), ..blank_report }),
                None => parsed.label_propagations.push(LabelPropagation::new(&assignment.spec, assigned, blank_report)),
            }
        }
        parsed
    }

    pub fn holds(&self, policy_uid: &str) -> bool {
        self.generations.iter().any(|(uid, _)| uid == policy_uid)
    }

    /// Whether the move counts against one of this Assignment's policies, usable or not.
    pub fn owns_move(&self, record: &Move) -> bool {
        let is_named =
            |report: &PolicyReport| report.namespace == record.policy_namespace && report.name == record.policy;
        self.node_policies.iter().any(|policy| policy.id.owns_move(record)) || self.unusable.iter().any(is_named)
    }
}

/// By name. A clone shares the parsed policies.
#[derive(Clone, Default)]
pub struct Assignments(BTreeMap<String, Arc<ParsedAssignment>>);

impl Assignments {
    pub fn parse(assignments: impl IntoIterator<Item = Assignment>, max_mode: Mode) -> Self {
        let mut parsed = Self::default();
        for assignment in assignments {
            parsed.insert(&assignment, max_mode);
        }
        parsed
    }

    pub fn insert(&mut self, assignment: &Assignment, max_mode: Mode) {
        self.0.insert(assignment.name_any(), Arc::new(ParsedAssignment::new(assignment, max_mode)));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn iter(&self) -> impl Iterator<Item = &ParsedAssignment> {
        self.0.values().map(Arc::as_ref)
    }

    pub fn node_policies(&self) -> Policies {
        self.iter().flat_map(|assignment| &assignment.node_policies).cloned().collect()
    }

    /// While a policy changes its Placement, two Assignments hold it. The newer generation counts.
    pub fn import_policies(&self) -> Vec<ImportPolicy> {
        let mut policies = Vec::from_iter(self.iter().flat_map(|assignment| &assignment.import_policies).cloned());
        policies.sort_by(|a, b| a.report.uid.cmp(&b.report.uid).then(b.report.generation.cmp(&a.report.generation)));
        policies.dedup_by(|later, first| later.report.uid == first.report.uid);
        policies
    }

    pub fn unusable(&self) -> impl Iterator<Item = &PolicyReport> {
        self.iter().flat_map(|assignment| &assignment.unusable)
    }

    pub fn moves(&self) -> impl Iterator<Item = &Move> {
        self.iter().flat_map(|assignment| &assignment.records.moves)
    }

    /// Where to record a move that this generation of a policy starts.
    pub fn records_for(&self, record: &Move) -> Option<&MoveRecords> {
        let generation = (record.policy_uid.clone(), record.generation);
        let holder = self.iter().find(|assignment| assignment.generations.contains(&generation))?;
        Some(&holder.records)
    }

    /// A NodePlacement whose current spec the hub withholds or this agent cannot read, as `namespace/name`.
    pub fn first_unusable(&self, confirmation: &Confirmation) -> Option<String> {
        if let Some(withheld) = confirmation.as_ref().and_then(|confirmed| confirmed.withheld.first()) {
            return Some(withheld.clone());
        }
        let unreadable = self.unusable().find(|report| report.kind == NODE_PLACEMENT)?;
        Some(format!("{}/{}", unreadable.namespace, unreadable.name))
    }

    /// What the hub confirms, but only once all of it is stored here. A missing policy could outrank the others.
    pub(super) fn caught_up_with<'a>(&self, confirmation: &'a Confirmation) -> Option<&'a ConfirmedGenerations> {
        let confirmed = confirmation.as_deref()?;
        let stored: BTreeSet<_> = self.iter().flat_map(|assignment| &assignment.generations).collect();
        confirmed.generations.iter().all(|generation| stored.contains(generation)).then_some(confirmed)
    }

    /// The NodePlacements that may evict.
    pub fn confirmed(&self, confirmation: &Confirmation) -> BTreeSet<PolicyId> {
        let Some(confirmed) = self.caught_up_with(confirmation) else { return BTreeSet::new() };
        let policies = self.iter().flat_map(|assignment| &assignment.node_policies);
        let policies =
            Vec::from_iter(policies.filter(|policy| confirmed.contains(&policy.id.uid, policy.id.generation)));
        // A changed label of the ManagedCluster changes what a policy wants, under the same generation.
        let labels = confirmed.cluster_labels.as_ref();
        if policies.iter().any(|policy| policy.read_from(labels) != policy.cluster_labels) {
            return BTreeSet::new();
        }
        let ids = policies.iter().map(|policy| policy.id.clone());
        ids.filter(|id| !confirmed.restricts(NODE_PLACEMENT, &id.namespace, &id.name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use berth_crds::berth::LABEL_PROPAGATION;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_hub_confirms_may_evict_and_only_from_a_complete_cache() {
        let spec = json!({"mode": "Evict", "targets": [{"namespaces": {"names": ["a"]}}], "nodeSelector": {"k": "v"}});
        let policy = |name, kind| json!({"kind": kind, "name": name, "uid": name, "generation": 2, "spec": spec});
        let policies = [("a", "NodePlacement"), ("b", "NodePlacement"), ("odd", "Unheard"), ("l", LABEL_PROPAGATION)];
        let policies = policies.map(|(name, kind)| policy(name, kind));
        let spec = json!({"placement": {"namespace": "n", "name": "p"}, "policies": policies});
        let assignment = Assignment::new("n.p", serde_json::from_value(spec).unwrap());
        let assigned = Assignments::parse([assignment], Mode::Evict);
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
        Assignments::parse([assignment], Mode::Evict)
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
    fn nothing_is_evicted_by_a_label_that_the_managed_cluster_no_longer_has() {
        let from = json!([{"key": "pool", "clusterLabel": "gpu-pool"}]);
        let spec = json!({"targets": [{"namespaces": {"names": ["a"]}}], "nodeSelectorFrom": from});
        let policy = json!({"kind": "NodePlacement", "name": "p", "uid": "p", "generation": 1, "spec": spec});
        let spec = json!({"placement": {"namespace": "n", "name": "all"}, "policies": [policy], "clusterLabels": {"gpu-pool": "a"}});
        let stored = Assignments::parse([Assignment::new("n.all", serde_json::from_value(spec).unwrap())], Mode::Evict);
        for (on_the_hub, expected) in
            [(json!({"gpu-pool": "a", "other": "x"}), 1), (json!({"gpu-pool": "b"}), 0), (json!({}), 0)]
        {
            let hub = ConfirmedGenerations {
                generations: [("p".into(), 1)].into(),
                cluster_labels: serde_json::from_value(on_the_hub.clone()).unwrap(),
                ..ConfirmedGenerations::default()
            };
            assert_eq!(stored.confirmed(&Some(Arc::new(hub))).len(), expected, "{on_the_hub}");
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
        assert!(assigned.node_policies()[0].id.owns_move(assigned.moves().next().unwrap()));
    }
}
