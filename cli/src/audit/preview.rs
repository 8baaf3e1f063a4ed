//! What the given policies would do in their strongest mode, with notes on where they do less as they are written.

use std::collections::BTreeSet;

use berth_crds::berth::{Finding, LABEL_PROPAGATION, Mode, PolicyReport};
use berth_rules::{MoveOutcome, Policy, SimulatedMove, simulate};
use serde::Serialize;

use super::{
    findings::{Causes, bounded, describe_some},
    label_change::{Change, LabelChange},
    policies::Policies,
    snapshot::ClusterSnapshot,
};
use crate::output::Tone;

#[derive(Serialize)]
pub struct PolicyPreview {
    /// Where a policy may do less than the preview shows.
    notes: Vec<String>,
    pods: Vec<SimulatedMove>,
    labels: Vec<LabelChange>,
    #[serde(skip)]
    has_node_placements: bool,
    #[serde(skip)]
    has_label_propagations: bool,
}

impl PolicyPreview {
    /// The cluster's installed policies take part, since they may outrank the given ones or use up capacity.
    pub fn new(given: &Policies, audited: &ClusterSnapshot, mut labels: Vec<LabelChange>) -> Self {
        let has_node_placements = !given.nodes.is_empty();
        let has_label_propagations = !given.labels.is_empty();
        let installed = audited.installed.not_replaced_by(&given.nodes).filter(|_| has_node_placements).cloned();
        let policies = given.nodes.iter().map(Policy::evicting).chain(installed).collect();
        let mut pods = simulate(&audited.cluster, &policies, audited.gates.clone(), jiff::Timestamp::now());
        let names = BTreeSet::from_iter(given.nodes.iter().map(|policy| policy.id.to_string()));
        pods.retain(|forecast| names.contains(&forecast.policy));
        labels.sort_by_key(|label| label.change);
        let mut notes = notes(given, audited.installed.max_mode());
        if pods.iter().any(|forecast| forecast.outcome == MoveOutcome::Move) {
            notes.push("This is a prediction. The agent also dry-runs each replacement before it evicts.".into());
        }
        if audited.is_dump && given.labels.iter().any(berth_labels::Policy::has_glob_for_namespaces) {
            let kinds = Vec::from_iter(
                berth_labels::kinds::all().into_iter().filter(|kind| berth_labels::kinds::selects_namespaces(*kind)),
            );
            if !audited.holds(|object| kinds.iter().any(|kind| kind.describes(object))) {
                notes.push(
                    "The files hold no NetworkPolicy or webhook. A glob skips each key that one selects namespaces by."
                        .into(),
                );
            }
        }
        Self { notes, pods, labels, has_node_placements, has_label_propagations }
    }

    pub fn retain_namespace(&mut self, namespace: &str) {
        self.pods.retain(|pod| pod.namespace == namespace);
        self.labels.retain(|LabelChange { target, .. }| {
            target.namespace == namespace || (target.kind.to_string() == "Namespace" && target.name == namespace)
        });
    }

    /// The preview, and then the findings that it does not cover.
    pub fn describe(&self, reports: &[PolicyReport], listed: usize) -> Vec<String> {
        let mut lines = self.describe_pods(listed);
        let header = ["CHANGE", "NAMESPACE", "OBJECT", "LABEL", "OLD", "NEW"];
        lines.extend(bounded(&header, &self.labels, listed, |label| format!("{:?}", label.change), LabelChange::row));

        let pods = BTreeSet::from_iter(self.pods.iter().map(|pod| (pod.policy.clone(), &pod.namespace, &pod.name)));
        let labelled = self.labels.iter().map(|label| &label.target);
        let labelled =
            BTreeSet::from_iter(labelled.map(|target| (target.kind.to_string(), &target.namespace, &target.name)));
        let is_shown = |report: &PolicyReport, Finding { type_, reason, kind, namespace, name, .. }: &Finding| {
            if report.kind == LABEL_PROPAGATION {
                let is_fixed = type_ == "Mislabelled"
                    && !matches!(&**reason, "InvalidLabel" | "NotAllowed" | "OpensAccess" | "Unlinked");
                is_fixed && labelled.contains(&(kind.clone(), namespace, name))
            } else {
                kind == "Pod" && pods.contains(&(format!("{}/{}", report.namespace, report.name), namespace, name))
            }
        };
        lines.extend(describe_some(reports, listed, |report, finding| !is_shown(report, finding)));
        lines.extend(self.totals().map(|line| Tone::Bold.paint(&line)));
        lines.extend(self.notes.iter().map(|note| Tone::Plain.paint(note)));
        lines
    }

    fn describe_pods(&self, listed: usize) -> Vec<String> {
        let mut causes = Causes::default();
        let row = |pod: &SimulatedMove| {
            let SimulatedMove { outcome, namespace, name, node, room_on, obstacle, .. } = pod.clone();
            let cause = obstacle
                .map(|obstacle| format!("{} {}", obstacle.reason, causes.number(&obstacle.message, &obstacle.remedy)));
            let [node, room_on, cause] = [node, room_on, cause].map(Option::unwrap_or_default);
            let tone = if outcome == MoveOutcome::Move { Tone::Good } else { Tone::Bad };
            (tone, vec![format!("{outcome:?}"), namespace, name, node, room_on, cause])
        };
        let header = ["OUTCOME", "NAMESPACE", "POD", "NODE", "ROOM ON", "CAUSE"];
        let mut lines = bounded(&header, &self.pods, listed, |pod| format!("{:?}", pod.outcome), row);
        lines.extend(causes.lines());
        lines
    }

    fn totals(&self) -> impl Iterator<Item = String> {
        let [moved, blocked, pending] = [MoveOutcome::Move, MoveOutcome::Blocked, MoveOutcome::Pending]
            .map(|fate| self.pods.iter().filter(|pod| pod.outcome == fate).count());
        let [added, updated, removed] = [Change::Add, Change::Update, Change::Remove]
            .map(|change| self.labels.iter().filter(|label| label.change == change).count());
        let mut lines = Vec::new();
        if self.has_node_placements {
            lines.push(format!(
                "Pods in the mode Evict: {moved} would move, {blocked} stay blocked, {pending} go Pending."
            ));
        }
        if self.has_label_propagations {
            lines.push(format!(
                "Labels in the mode Enforce: {added} would be added, {updated} updated, {removed} removed."
            ));
        }
        lines.into_iter()
    }
}

/// A note for each policy that does less than the preview shows, because of its own mode or the agent's `--max-mode`.
fn notes(given: &Policies, max_mode: Option<Mode>) -> Vec<String> {
    let of_nodes = given.nodes.iter().map(|policy| (format!("NodePlacement {}", policy.id), policy.mode, Mode::Evict));
    let of_labels =
        given.labels.iter().map(|policy| (format!("LabelPropagation {}", policy.id), policy.mode(), Mode::Enforce));
    let effect = |mode| if mode == Mode::Audit { "changes nothing" } else { "steers new pods and moves none" };
    let notes = of_nodes.chain(of_labels).filter_map(|(name, own, shown)| match max_mode {
        Some(cap) if cap < own => Some(format!("The agent here has --max-mode={cap}, so {name} {}.", effect(cap))),
        _ if own < shown => Some(format!("{name} has the mode {own}, so as written it {}.", effect(own))),
        None if own == Mode::Evict => Some(format!("{name} moves pods only if the agent has --max-mode=Evict.")),
        _ => None,
    });
    notes.collect()
}
