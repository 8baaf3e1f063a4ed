//! What the given policies would do in their strongest mode, with notes on where they do less as they are written.

use std::{borrow::Cow, collections::BTreeSet};

use berth_crds::berth::{Change, Finding, KeyChange, LABEL_PROPAGATION, LabelTarget, Mode, MoveOutcome, PolicyReport};
use berth_rules::{Policy, SimulatedMove, simulate};
use serde::Serialize;

use super::{
    findings::{Causes, bounded, describe_some},
    policies::Policies,
    snapshot::ClusterSnapshot,
};
use crate::output::Tone;

/// The reasons of the findings that the listed changes put right.
const FIXED_BY_A_WRITE: [&str; 7] =
    ["Missing", "Outdated", "Leftover", "WrongPath", "WrongDomain", "OlderMachine", "OlderNode"];

#[derive(Serialize)]
pub struct PolicyPreview {
    /// Where a policy may do less than the preview shows.
    notes: Vec<String>,
    pods: Vec<SimulatedMove>,
    labels: Vec<KeyChange>,
    taints: Vec<KeyChange>,
    #[serde(skip)]
    has_node_placements: bool,
    #[serde(skip)]
    has_label_propagations: bool,
    #[serde(skip)]
    has_taints: bool,
}

impl PolicyPreview {
    /// The cluster's installed policies take part, since they may outrank the given ones or use up capacity.
    pub fn new(given: &Policies, audited: &ClusterSnapshot, mut changes: Vec<KeyChange>) -> Self {
        let has_node_placements = !given.nodes.is_empty();
        let has_label_propagations = !given.labels.is_empty();
        let installed = audited.installed.not_replaced_by(&given.nodes).filter(|_| has_node_placements).cloned();
        let policies = given.nodes.iter().map(Policy::evicting).chain(installed);
        let policies = berth_rules::Policies::from_iter(policies).unrestricted();
        let may_move_pods = has_node_placements && changes.iter().any(|change| change.kind != LabelTarget::Pod);
        let mut cluster = Cow::Borrowed(&audited.cluster);
        if may_move_pods {
            berth_labels::apply_to_cluster(&changes, cluster.to_mut());
        }
        let mut pods = simulate(&cluster, &policies, audited.gates.clone(), jiff::Timestamp::now());
        let names = BTreeSet::from_iter(given.nodes.iter().map(|policy| policy.id.to_string()));
        pods.retain(|forecast| {
            names.contains(&forecast.policy) || forecast.other_policies.iter().any(|other| names.contains(other))
        });
        changes.sort_by_key(|change| change.change);
        let (taints, labels): (Vec<_>, _) = changes.into_iter().partition(|change| change.effect.is_some());
        let has_taints = !taints.is_empty() || given.labels.iter().any(berth_labels::Policy::has_taints);
        let mut notes = notes(given, audited.installed.max_mode());
        if may_move_pods {
            notes.push("The pods are shown as they would be once these labels and taints are written.".into());
        }
        if pods.iter().any(|forecast| forecast.outcome == MoveOutcome::Move) {
            notes.push("This is a prediction. The agent also dry-runs each replacement before it evicts.".into());
        }
        if audited.is_dump && given.labels.iter().any(berth_labels::Policy::has_glob_for_namespaces) {
            let kinds = Vec::from_iter(
                berth_labels::all_kinds().into_iter().filter(|kind| berth_labels::kinds::selects_namespaces(*kind)),
            );
            if !kinds.iter().any(|kind| audited.contents.kinds.contains(&(kind.group.into(), kind.kind.into()))) {
                notes.push(
                    "The files hold no NetworkPolicy or webhook. A glob skips each key that one selects namespaces by."
                        .into(),
                );
            }
        }
        Self { notes, pods, labels, taints, has_node_placements, has_label_propagations, has_taints }
    }

    pub fn retain_namespace(&mut self, namespace: &str) {
        self.pods.retain(|pod| pod.namespace == namespace);
        self.taints.clear();
        self.labels.retain(|change| {
            change.namespace == namespace || (change.kind == LabelTarget::Namespace && change.name == namespace)
        });
    }

    /// The preview, and then the findings that it does not cover.
    pub fn describe(&self, reports: &[PolicyReport], listed: usize) -> Vec<String> {
        let mut lines = self.describe_pods(listed);
        let of_labels = (["CHANGE", "NAMESPACE", "OBJECT", "LABEL", "OLD", "NEW"], &self.labels);
        for (header, changes) in [of_labels, (["CHANGE", "NODE", "TAINT", "EFFECT", "OLD", "NEW"], &self.taints)] {
            lines.extend(bounded(&header, changes, listed, |change| format!("{:?}", change.change), key_row));
        }

        let pods = BTreeSet::from_iter(self.pods.iter().flat_map(|pod| {
            pod.other_policies.iter().chain([&pod.policy]).map(|policy| (policy.clone(), &pod.namespace, &pod.name))
        }));
        let labelled = self.labels.iter().chain(&self.taints);
        let labelled =
            BTreeSet::from_iter(labelled.map(|target| (target.kind.to_string(), &target.namespace, &target.name)));
        let is_shown = |report: &PolicyReport, Finding { type_, reason, kind, namespace, name, .. }: &Finding| {
            if report.kind == LABEL_PROPAGATION {
                let is_fixed = FIXED_BY_A_WRITE.contains(&reason.as_str());
                is_fixed && labelled.contains(&(kind.clone(), namespace, name))
            } else {
                kind == "Pod"
                    && type_ != "Conflict"
                    && pods.contains(&(format!("{}/{}", report.namespace, report.name), namespace, name))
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
        let mut lines = Vec::new();
        if self.has_node_placements {
            lines.push(format!(
                "Pods in the mode Evict: {moved} would move, {blocked} stay blocked, {pending} go Pending."
            ));
        }
        for (name, changes, is_shown) in
            [("Labels", &self.labels, self.has_label_propagations), ("Taints", &self.taints, self.has_taints)]
        {
            let [added, updated, removed] = [Change::Add, Change::Update, Change::Remove]
                .map(|kind| changes.iter().filter(|change| change.change == kind).count());
            let line =
                format!("{name} in the mode Enforce: {added} would be added, {updated} updated, {removed} removed.");
            lines.extend(is_shown.then_some(line));
        }
        lines.into_iter()
    }
}

fn key_row(KeyChange { change, kind, namespace, name, key, effect, old, new }: &KeyChange) -> (Tone, Vec<String>) {
    let [old, new] = [old, new].map(|value| value.as_ref().map(|text| format!("{text:?}")).unwrap_or_default());
    let tone = if *change == Change::Add { Tone::Good } else { Tone::Plain };
    let place = match effect {
        None => [namespace.clone(), format!("{kind}/{name}"), key.clone()],
        Some(effect) => [name.clone(), key.clone(), effect.clone()],
    };
    (tone, [format!("{change:?}")].into_iter().chain(place).chain([old, new]).collect())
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
