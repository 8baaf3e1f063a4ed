//! A cluster's policies before and after a previewed change, and what that change would do. Nothing here does I/O.
//!
//! Each policy runs in its own mode, under the agent's cap. Pauses and windows only delay, so they play no part.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use berth_crds::berth::{
    FindingType, KeyChange, LABEL_PROPAGATION, LabelTarget, Mode, NODE_PLACEMENT, PodOutcome, PreviewAnswer, Rule,
};
use berth_crds::kind::Kind;
use berth_labels::{EvalInput, Limits, kinds};
use berth_proto::v1;
use berth_rules::{Policies, PolicyId, SimulatedMove, simulate};
use jiff::Timestamp;

use super::listing::Listed;
use crate::{
    labels::LabelOwnership,
    policies::{Assignments, LabelPolicies},
};

pub struct Change {
    before: Policies,
    after: Policies,
    /// The NodePlacements that come, change or leave, as `namespace/name`.
    changed: BTreeSet<String>,
    /// The same for LabelPropagations.
    changed_labels: BTreeSet<String>,
    /// The LabelPropagations afterwards. There is none if the change concerns none.
    labels: Vec<berth_labels::Policy>,
    /// The LabelPropagations that would leave, and take their labels with them.
    pruned: BTreeSet<String>,
    /// The kinds of object that may have labels to remove.
    labelled: BTreeSet<LabelTarget>,
    limits: Limits,
    notes: Vec<String>,
}

impl Change {
    pub fn new(
        request: &v1::PreviewRequest,
        assignments: &Assignments,
        ownership: &LabelOwnership,
        limits: Limits,
    ) -> Result<Self> {
        let namespace = &request.namespace;
        let ids_of = |kind: &str| {
            let of_kind = request.policies.iter().filter(|policy| policy.kind == kind);
            BTreeSet::from_iter(of_kind.map(|policy| format!("{namespace}/{}", policy.name)))
        };
        let (changed, changed_labels) = (ids_of(NODE_PLACEMENT), ids_of(LABEL_PROPAGATION));
        let before = assignments.node_policies().unrestricted();
        let mut nodes =
            Vec::from_iter(before.iter().filter(|policy| !changed.contains(&policy.id.to_string())).cloned());
        let mut labels = LabelPolicies::of(assignments, &None).policies;
        labels.retain(|policy| !changed_labels.is_empty() && !changed_labels.contains(&policy.id));
        let mut notes = Vec::new();
        let cluster_labels = request.cluster_labels.as_ref().map(|sent| &sent.labels);
        for v1::Policy { kind, name, spec_json, .. } in
            request.policies.iter().filter(|sent| !sent.spec_json.is_empty())
        {
            let rule = Rule::parse(kind, &serde_json::from_str(spec_json)?);
            let mode = match rule.with_context(|| format!("the agent cannot use the {kind} {name}"))? {
                Rule::Node(rule) => {
                    let id =
                        PolicyId { namespace: namespace.clone(), name: name.clone(), uid: name.clone(), generation: 0 };
                    nodes.push(berth_rules::Policy::new(id, &rule, limits.max_mode)?.in_cluster(cluster_labels));
                    rule.mode
                }
                Rule::Label(rule) => {
                    let mut policy = berth_labels::Policy::new(namespace, name, &rule)?;
                    policy.cluster_labels = cluster_labels.cloned();
                    policy.node_pools = request.node_pools.clone().map(Into::into);
                    labels.push(policy);
                    rule.mode.into()
                }
                Rule::Import(_) => bail!("a ClusterImport cannot be previewed"),
            };
            if mode > limits.max_mode {
                notes.push(format!("The agent's --max-mode caps the {kind} {name} at {}.", limits.max_mode));
            }
        }
        let is_replaced = |id: &str| changed.contains(id);
        let unusable = assignments.unusable().filter(|report| report.kind == NODE_PLACEMENT);
        let mut unusable = unusable.map(|report| format!("{}/{}", report.namespace, report.name));
        if let Some(id) = unusable.find(|id| !changed.is_empty() && !is_replaced(id)) {
            bail!("the agent cannot read its NodePlacement {id}, which could outrank the others");
        }
        labels.iter_mut().for_each(|policy| (policy.confirmed, policy.is_paused) = (true, false));
        let leaves = |id: &String| labels.iter().all(|policy| policy.id != *id);
        let pruned = changed_labels.iter().filter(|id| leaves(id) && ownership.prunes(id)).cloned().collect();
        let labelled = ownership.targets().filter(|_| !changed_labels.is_empty()).collect();
        Ok(Self {
            before,
            after: nodes.into_iter().collect(),
            changed,
            changed_labels,
            labels,
            pruned,
            labelled,
            limits,
            notes,
        })
    }

    /// New labels and taints on Nodes and Namespaces can move the pods of a policy that does not change.
    pub fn kinds_for_pods(&self) -> BTreeSet<Kind> {
        let may_move_pods = self.kinds_for_labels().iter().any(|kind| [Kind::NODE, Kind::NAMESPACE].contains(kind));
        let concerns_pods = !self.after.is_empty() && (!self.changed.is_empty() || may_move_pods);
        berth_rules::snapshot_kinds().chain(berth_rules::detail_kinds()).filter(|_| concerns_pods).copied().collect()
    }

    pub fn kinds_for_labels(&self) -> BTreeSet<Kind> {
        let to_remove = self.labelled.iter().copied().flat_map(kinds::to_write);
        self.labels.iter().flat_map(berth_labels::Policy::kinds).chain(to_remove).collect()
    }

    pub fn answer(mut self, listed: Listed, max_bytes: usize, now: Timestamp) -> PreviewAnswer {
        let Listed { mut cluster, budgets, labels } = listed;
        let keys = match self.key_changes(labels) {
            Ok(keys) => keys,
            Err(gap) => return PreviewAnswer::unanswered(gap),
        };
        let anyway = simulate(&cluster, &self.before, budgets.clone(), now);
        let anyway =
            BTreeSet::from_iter(anyway.iter().map(|pod| (&pod.namespace, &pod.name, &pod.policy, pod.outcome)));
        berth_labels::apply_to_cluster(&keys, &mut cluster);
        let is_news = |pod: &SimulatedMove| {
            pod.other_policies.iter().chain([&pod.policy]).any(|policy| self.changed.contains(policy))
                || !anyway.contains(&(&pod.namespace, &pod.name, &pod.policy, pod.outcome))
        };
        let pods = simulate(&cluster, &self.after, budgets, now).into_iter().filter(is_news).map(outcome).collect();
        for policy in self.after.iter().filter(|policy| self.changed.contains(&policy.id.to_string())) {
            if policy.mode == Mode::Audit {
                self.notes
                    .push(format!("The NodePlacement {} is in the mode Audit, and changes nothing.", policy.id.name));
            }
        }
        PreviewAnswer::new(pods, keys, self.notes, max_bytes)
    }

    /// Fails if a changed policy cannot see all that it needs.
    fn key_changes(&self, snapshot: berth_labels::Snapshot) -> Result<Vec<KeyChange>> {
        let Self { labels: policies, limits, pruned, .. } = self;
        let write_errors = &BTreeMap::new();
        let (evaluation, keys) = berth_labels::foresee(snapshot, |snapshot| {
            EvalInput { snapshot, policies, limits, pruned, write_errors, max_findings: 100 }.evaluate()
        });
        for report in &evaluation.reports {
            let unchecked = report.findings.iter().find(|finding| finding.type_.parse() == Ok(FindingType::Unchecked));
            let gap =
                Some(&report.error).filter(|error| !error.is_empty()).or(unchecked.map(|finding| &finding.message));
            let id = format!("{}/{}", report.namespace, report.name);
            if let Some(gap) = gap.filter(|_| self.changed_labels.contains(&id)) {
                bail!("the LabelPropagation {id} cannot be previewed there: {gap}");
            }
        }
        Ok(keys)
    }
}

fn outcome(
    SimulatedMove { outcome, policy, namespace, name, node, room_on, obstacle, .. }: SimulatedMove,
) -> PodOutcome {
    let (reason, message, remedy) =
        obstacle.map(|obstacle| (obstacle.reason.into(), obstacle.message, obstacle.remedy)).unwrap_or_default();
    let [node, room_on] = [node, room_on].map(Option::unwrap_or_default);
    PodOutcome { outcome, policy, namespace, name, node, room_on, reason, message, remedy }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Two pods of `shop` on the node `worker`, beside the node `infra`.
    fn listed() -> Listed {
        let node = |name| {
            let status = json!({"allocatable": {"pods": "9"}, "conditions": [{"type": "Ready", "status": "True"}]});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"role": name, "hypershift.openshift.io/nodePool": name}}, "status": status})
        };
        let pod = |name| {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true});
            json!({"apiVersion": "v1", "kind": "Pod",
                "metadata": {"namespace": "shop", "name": name, "uid": name, "ownerReferences": [owner]},
                "spec": {"nodeName": "worker", "containers": [{"name": "main"}]},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
        };
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
        let objects = [node("worker"), node("infra"), namespace, pod("web-1"), pod("web-2")];
        let mut pods = berth_rules::Snapshot::default();
        objects.iter().for_each(|object| pods.add(object).unwrap());
        let labels = berth_labels::Snapshot::of(&berth_labels::all_kinds(), &objects).unwrap();
        Listed { cluster: pods.finish(), labels, ..Listed::default() }
    }

    /// The moved and blocked pods and the labels, or why there is no answer.
    fn preview(installed: &Value, kind: &str, spec: Value, max_mode: Mode) -> String {
        let assigned = json!({"kind": NODE_PLACEMENT, "name": "old", "uid": "old", "generation": 1, "spec": installed});
        let policies = Vec::from_iter(installed.is_object().then_some(assigned));
        let assignment = json!({"metadata": {"name": "a.all"}, "spec": {"placement": {"namespace": "a", "name": "all"}, "policies": policies}});
        let assignments = Assignments::parse([serde_json::from_value(assignment).unwrap()], max_mode);
        let policy =
            v1::Policy { kind: kind.into(), name: "new".into(), spec_json: spec.to_string(), ..<_>::default() };
        let request = v1::PreviewRequest { namespace: "a".into(), policies: vec![policy], ..<_>::default() };
        let change =
            Change::new(&request, &assignments, &<_>::default(), Limits { max_mode, ..Limits::default() }).unwrap();
        let PreviewAnswer { unanswered, counts, .. } = change.answer(listed(), 9999, Timestamp::UNIX_EPOCH);
        if unanswered.is_empty() {
            format!("{} {} {}", counts.moved, counts.blocked, counts.labels)
        } else {
            "unanswered".into()
        }
    }

    #[test]
    fn a_preview_has_what_the_change_brings_about_and_nothing_else() {
        let evicts = |namespaces| json!({"mode": "Evict", "targets": [{"namespaces": namespaces}], "nodeSelector": {"role": "infra"}});
        let (by_name, by_label) =
            (evicts(json!({"names": ["shop"]})), evicts(json!({"selector": {"matchLabels": {"tier": "web"}}})));
        let labels = |rules: Value| json!({"mode": "Enforce", "rules": rules});
        let inline =
            |to| json!({"from": "Inline", "to": to, "inline": {"labels": {"tier": "web"}}, "targetSelector": {}});
        let onwards = json!({"from": "Node", "to": "Pod", "keys": ["tier"]});
        let pools = json!({"from": "NodePool", "to": "Node", "keys": ["*"]});
        let cases = [
            ("a new policy", &Value::Null, NODE_PLACEMENT, by_name.clone(), Mode::Evict, "2 0 0"),
            ("under the agent's cap", &Value::Null, NODE_PLACEMENT, by_name.clone(), Mode::Enforce, "0 2 0"),
            ("what moves anyway", &by_name, LABEL_PROPAGATION, labels(json!([inline("Node")])), Mode::Evict, "0 0 2"),
            (
                "a label that a policy selects by",
                &by_label,
                LABEL_PROPAGATION,
                labels(json!([inline("Namespace")])),
                Mode::Evict,
                "2 0 1",
            ),
            (
                "a label that goes on",
                &Value::Null,
                LABEL_PROPAGATION,
                labels(json!([inline("Node"), onwards])),
                Mode::Evict,
                "0 0 4",
            ),
            (
                "a source that is not there",
                &Value::Null,
                LABEL_PROPAGATION,
                labels(json!([pools])),
                Mode::Evict,
                "unanswered",
            ),
        ];
        for (case, installed, kind, spec, max_mode, expected) in cases {
            assert_eq!(preview(installed, kind, spec, max_mode), expected, "{case}");
        }
    }
}
