//! The comparison with a hub, as text. Faults and losses come first, so a bounded list shows the worst.

use std::cmp::Reverse;

use berth_scheduler::GroupId;

use super::{
    compare::{Differences, PlacementChange, PolicyChange, Report},
    unforeseen::Unforeseen,
};
use crate::{
    output::{Tone, count, join_first},
    simulation::State,
};

/// How many Placements, policies, and clusters of each sort of change are listed without `--all`.
const LISTED: usize = 10;

pub fn describe(report: &Report, all: bool) -> Vec<String> {
    let mut page = Page { lines: Vec::new(), listed: if all { usize::MAX } else { LISTED }, is_cut: false };
    let scope = report.namespace.as_ref().map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
    let checked = count(report.checked, "Placement", "Placements");
    let drifting = report.drift.placements.len();
    match &report.changes {
        None if !report.unseen.is_empty() => {
            page.paragraph(
                Tone::Plain,
                "Without the clusters, the hub's decisions cannot be checked. Name files with -f.",
            );
        }
        Some(changes) if changes.is_empty() && !report.unforeseen.is_empty() => {}
        Some(changes) if !report.unforeseen.is_empty() => {
            page.paragraph(Tone::Bold, "With the decisions as they are now, these policies change.");
            page.differences(changes);
        }
        Some(changes) if changes.is_empty() => {
            page.paragraph(Tone::Good, "The files change no decision and no policy.")
        }
        Some(changes) => {
            let placements = count(changes.placements.len(), "Placement", "Placements");
            let policies = count(changes.policies.len(), "policy", "policies");
            page.paragraph(Tone::Bold, &format!("The files affect {placements} and {policies}."));
            page.differences(changes);
        }
        None if drifting == 0 => {
            page.paragraph(Tone::Good, &format!("Berth agrees with the hub's decisions for {checked}{scope}."));
        }
        None => {}
    }
    for Unforeseen { kind, namespace, name, new, problem } in &report.unforeseen {
        page.paragraph(Tone::Bold, &format!("{kind} {namespace}/{name}: {}", if *new { "new" } else { "changed" }));
        match problem {
            Some(problem) => page.item(Tone::Bad, &format!("Misconfigured: {problem}")),
            None => page.item(
                Tone::Plain,
                "? What that changes in the decisions depends on the clusters, which you may not read.",
            ),
        }
    }
    if !report.drift.is_empty() {
        let lead = if report.changes.is_some() { "Even without the files, " } else { "" };
        let title = format!("{lead}Berth differs from the hub's decisions for {drifting} of {checked}{scope}.");
        page.paragraph(Tone::Bold, &title);
        page.differences(&report.drift);
    }
    match report.avoided_by_strict_ocm {
        0 => {}
        avoided if avoided == drifting => page.paragraph(Tone::Plain, "With --strict-ocm, Berth agrees on these."),
        avoided => page.paragraph(Tone::Plain, &format!("With --strict-ocm, Berth agrees on {avoided} of these.")),
    }
    if page.is_cut {
        page.paragraph(Tone::Plain, "Use --all to list everything.");
    }
    [page.lines, report.unseen.lines()].concat()
}

fn group(GroupId { index, name }: &GroupId) -> String {
    format!("{index} {name}").trim_end().to_owned()
}

struct Page {
    lines: Vec<String>,
    listed: usize,
    is_cut: bool,
}

impl Page {
    fn paragraph(&mut self, tone: Tone, text: &str) {
        if !self.lines.is_empty() {
            self.lines.push(String::new());
        }
        self.lines.push(tone.paint(text));
    }

    fn item(&mut self, tone: Tone, text: &str) {
        self.lines.push(tone.paint(&format!("  {text}")));
    }

    /// How many of `total` are left out, if any.
    fn cut(&mut self, total: usize) -> Option<usize> {
        self.is_cut |= total > self.listed;
        (total > self.listed).then(|| total - self.listed)
    }

    fn differences(&mut self, differences: &Differences) {
        let mut placements = Vec::from_iter(&differences.placements);
        placements.sort_by_key(|change| {
            Reverse((change.state == State::Misconfigured, change.lost.len(), change.held.len()))
        });
        placements.iter().take(self.listed).for_each(|change| self.placement(change));
        if let Some(more) = self.cut(placements.len()) {
            self.paragraph(Tone::Faint, &format!("and {}", count(more, "more Placement", "more Placements")));
        }
        let mut policies = Vec::from_iter(&differences.policies);
        policies.sort_by_key(|change| Reverse((change.problem.is_some(), change.lost.len())));
        policies.iter().take(self.listed).for_each(|change| self.policy(change));
        if let Some(more) = self.cut(policies.len()) {
            self.paragraph(Tone::Faint, &format!("and {}", count(more, "more policy", "more policies")));
        }
    }

    fn placement(&mut self, change: &PlacementChange) {
        let PlacementChange { namespace, name, state, .. } = change;
        let before = if change.new { "new,".into() } else { format!("{} →", change.before) };
        let after = count(change.after, "cluster", "clusters");
        self.paragraph(Tone::Bold, &format!("Placement {namespace}/{name}: {before} {after}"));
        if let Some(message) = &change.message {
            self.item(Tone::Bad, &format!("{state:?}: {message}"));
        }
        let moves = change
            .regrouped
            .iter()
            .map(|cluster| format!("{}: group {} → {}", cluster.name, group(&cluster.from), group(&cluster.to)));
        self.clusters(
            Tone::Bad,
            '-',
            change.lost.iter().map(|removal| format!("{}: {}", removal.name, removal.reason)),
        );
        if !change.held.is_empty() {
            let held = count(change.held.len(), "removal", "removals");
            self.item(Tone::Bad, &format!("The brake holds {held} until `berth approve {name} -n {namespace}`:"));
        }
        self.clusters(
            Tone::Bad,
            '!',
            change.held.iter().map(|removal| format!("{}: {}", removal.name, removal.reason)),
        );
        self.clusters(Tone::Good, '=', change.spared.iter().map(|name| format!("{name}: stays, no longer held")));
        self.clusters(Tone::Good, '+', change.gained.iter().cloned());
        self.clusters(Tone::Plain, '~', moves);
    }

    fn clusters(&mut self, tone: Tone, sign: char, clusters: impl ExactSizeIterator<Item = String>) {
        let more = self.cut(clusters.len()).map(|more| format!("and {more} more"));
        clusters.take(self.listed).chain(more).for_each(|text| self.item(tone, &format!("{sign} {text}")));
    }

    fn policy(&mut self, change: &PolicyChange) {
        let PolicyChange { kind, namespace, name, mode, placement, .. } = change;
        let news = if change.new {
            "new, "
        } else if change.changed {
            "changed, "
        } else {
            ""
        };
        let former = change.former_placement.as_ref().map(|name| format!("{name} → ")).unwrap_or_default();
        self.paragraph(Tone::Bold, &format!("{kind} {namespace}/{name}: {news}{mode}, Placement {former}{placement}"));
        if let Some(problem) = &change.problem {
            self.item(Tone::Bad, &format!("Not accepted: {problem}"));
        }
        let sorts = [
            (Tone::Bad, "- leaves", &change.lost),
            (Tone::Good, "+ comes to", &change.gained),
            (Tone::Plain, "~ changes on", &change.updated),
            (Tone::Plain, "~ reads new labels of", &change.relabelled),
        ];
        for (tone, verb, clusters) in sorts {
            let rows = if self.cut(clusters.len()).is_some() { clusters.len() } else { LISTED };
            clusters.chunks(rows).for_each(|row| self.item(tone, &format!("{verb} {}", join_first(row, LISTED))));
        }
        if !change.rollout.is_empty() {
            self.item(Tone::Plain, "It goes out by rollout, to one decision group at a time:");
        }
        let rollout_steps = change
            .rollout
            .iter()
            .map(|step| format!("group {}: {}", group(&step.group), join_first(&step.clusters, 3)));
        self.clusters(Tone::Plain, '>', rollout_steps);
    }
}
