//! The agents' answers as tables, worst first. The terminal and Markdown show the same ones.

use std::collections::BTreeSet;

use berth_crds::berth::{KeyChange, MoveOutcome, PodOutcome, PreviewCounts};
use berth_views::qualified_name;

use super::pods::{ClusterPreview, FleetPreview};
use crate::output::{self, Tone, count};

pub struct Table {
    pub title: &'static str,
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
    /// How many rows there would be if the agents had listed everything.
    pub total: usize,
    pub is_bad: bool,
}

pub fn summary(preview: &FleetPreview) -> String {
    let PreviewCounts { pending, blocked, moved, taints, labels } = preview.counts;
    let asked = preview.clusters.len();
    if asked == 0 {
        return "No NodePlacement or LabelPropagation would change in any cluster.".into();
    }
    let (answered, asked) = (asked - preview.unanswered, count(asked, "cluster", "clusters"));
    let (taints, labels) = (count(taints as usize, "taint", "taints"), count(labels as usize, "label", "labels"));
    format!(
        "{answered} of {asked} answered. Pods: {pending} would go Pending, {blocked} stay blocked, {moved} move. {taints} and {labels} would be written."
    )
}

/// Those that have something to show.
pub fn tables(preview: &FleetPreview) -> Vec<Table> {
    let clusters = || preview.clusters.iter();
    let complete =
        |title, header, rows: Vec<Vec<String>>, is_bad| Table { title, header, total: rows.len(), rows, is_bad };
    let pods = |title, outcome, total: u32| {
        let rows = clusters().flat_map(|cluster| {
            cluster.answer.pods.iter().filter(move |pod| pod.outcome == outcome).map(|pod| pod_row(cluster, pod))
        });
        let is_bad = outcome != MoveOutcome::Move;
        let header: &[&str] =
            if is_bad { &["Cluster", "Pod", "Node", "Reason"] } else { &["Cluster", "Pod", "Node", "Room on"] };
        Table { title, header, rows: rows.collect(), total: total as usize, is_bad }
    };
    let keys = |title, are_taints: bool, total: u32| {
        let rows = clusters().flat_map(|cluster| {
            cluster
                .answer
                .keys
                .iter()
                .filter(move |key| key.effect.is_some() == are_taints)
                .map(|key| key_row(cluster, key))
        });
        let header = &["Cluster", "Change", "Object", "Key", "Old", "New"];
        Table { title, header, rows: rows.collect(), total: total as usize, is_bad: false }
    };
    let unanswered = clusters().filter(|cluster| !cluster.answer.unanswered.is_empty());
    let unanswered = unanswered.map(|cluster| vec![cluster.name.clone(), cluster.answer.unanswered.clone()]);
    let mut seen = BTreeSet::new();
    let obstacles = clusters()
        .flat_map(|cluster| &cluster.answer.pods)
        .filter(|pod| !pod.reason.is_empty() && seen.insert(&pod.reason));
    let obstacles = obstacles.map(|pod| vec![pod.reason.clone(), pod.message.clone(), pod.remedy.clone()]).collect();
    let notes =
        clusters().flat_map(|cluster| cluster.answer.notes.iter().map(|note| vec![cluster.name.clone(), note.clone()]));
    let mut tables = vec![
        complete(
            "Clusters that did not answer, and may be affected",
            &["Cluster", "Why"][..],
            unanswered.collect(),
            true,
        ),
        pods("Pods whose successors would be Pending", MoveOutcome::Pending, preview.counts.pending),
        pods("Pods that would stay blocked", MoveOutcome::Blocked, preview.counts.blocked),
        complete("Reasons", &["Reason", "For example", "Remedy"], obstacles, false),
        pods("Pods that would move", MoveOutcome::Move, preview.counts.moved),
        keys("Taints", true, preview.counts.taints),
        keys("Labels", false, preview.counts.labels),
        complete("Notes", &["Cluster", "Note"], notes.collect(), false),
    ];
    tables.retain(|table| table.total > 0);
    tables
}

fn pod_row(cluster: &ClusterPreview, pod: &PodOutcome) -> Vec<String> {
    let last = if pod.outcome == MoveOutcome::Move { &pod.room_on } else { &pod.reason };
    vec![cluster.name.clone(), qualified_name(&pod.namespace, &pod.name), pod.node.clone(), last.clone()]
}

fn key_row(
    cluster: &ClusterPreview,
    KeyChange { change, kind, namespace, name, key, effect, old, new }: &KeyChange,
) -> Vec<String> {
    let [old, new] = [old, new].map(|value| value.as_ref().map(|text| format!("{text:?}")).unwrap_or_default());
    let key = effect.as_ref().map_or(key.clone(), |effect| format!("{key}:{effect}"));
    vec![
        cluster.name.clone(),
        format!("{change:?}"),
        format!("{kind} {}", qualified_name(namespace, name)),
        key,
        old,
        new,
    ]
}

/// For a terminal, with the first `listed` rows of each table.
pub fn lines(preview: &FleetPreview, listed: usize) -> Vec<String> {
    let mut lines = vec![String::new(), Tone::Bold.paint(&summary(preview))];
    for Table { title, header, rows, total, is_bad } in tables(preview) {
        let header = Vec::from_iter(header.iter().map(|cell| cell.to_uppercase()));
        let (tone, shown) = (if is_bad { Tone::Bad } else { Tone::Plain }, rows.len().min(listed));
        let how = if shown < rows.len() { "; --all shows them" } else { ", which the answers had no room for" };
        lines.extend([String::new(), Tone::Bold.paint(&format!("{title}: {total}"))]);
        lines.extend(output::table(
            &Vec::from_iter(header.iter().map(String::as_str)),
            rows.into_iter().take(listed).map(|row| (tone, row)),
        ));
        lines.extend((total > shown).then(|| Tone::Faint.paint(&format!("and {} more{how}", total - shown))));
    }
    lines
}
