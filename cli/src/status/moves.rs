//! Pauses, and how far the moves have come, as text.

use berth_views::{
    pause::PauseRow,
    progress::{Progress, RolloutDetail},
    qualified_name,
};

use super::text::{Limit, Section, bad_if, headline, titled};
use crate::output::Tone;

pub fn pauses(pauses: &[PauseRow], limit: Limit) -> Section {
    let table = limit.table(["PAUSE", "APPLIES TO", "SINCE", "CONFIRMED", "REASON"], pauses, |pause| {
        let since = pause.since.map_or("-".into(), |since| format!("{since:.0}"));
        (
            Tone::Bad,
            [pause.name.clone(), pause.scope.to_string(), since, pause.confirmed.to_string(), pause.reason.clone()],
        )
    });
    let mut lines = titled(headline("Pauses", pauses.len(), []), table);
    lines.extend(pauses.first().map(|pause| Tone::Faint.paint(&format!("To end one: berth resume {}", pause.name))));
    lines
}

/// Without `--all`, this is left out once every move is done.
pub fn unfinished(rows: &[Progress], limit: Limit) -> Section {
    if !limit.shows_all && !rows.iter().any(Progress::is_unfinished) {
        return Section::new();
    }
    let header = ["POLICY", "CLUSTER", "DONE", "UNDER WAY", "WAITING", "BLOCKED", "FAILED", "EVICTIONS"];
    titled(totals(rows), limit.table(header, rows, |row| cells([row.policy.clone(), cluster(row)], row)))
}

pub fn rollout(
    RolloutDetail { policy, clusters, .. }: &RolloutDetail,
    hides_moves: bool,
    limit: Limit,
) -> Vec<Section> {
    let name = qualified_name(&policy.namespace, &policy.name);
    let title =
        format!("{} {name}: generation {}, {}, {:?}", policy.kind, policy.generation, policy.mode, policy.state);
    let conditions = policy.conditions.iter().filter(|condition| match &*condition.type_ {
        "Accepted" => condition.status != "True",
        type_ => matches!(type_, "Paused" | "RolledOut" | "Compliant"),
    });
    let conditions = conditions.map(|condition| {
        let is_bad = (condition.status == "True") == (condition.type_ == "Paused");
        bad_if(is_bad).paint(&format!("{:11}{}", format!("{}:", condition.type_), condition.message))
    });
    let header = ["CLUSTER", "GENERATION", "DONE", "UNDER WAY", "WAITING", "BLOCKED", "FAILED", "EVICTIONS"];
    let generation = |row: &Progress| row.generation.map_or("-".into(), |generation| generation.to_string());
    let mut table = limit.table(header, clusters, |row| cells([cluster(row), generation(row)], row));
    if let Some(stuck) = clusters.iter().find(|row| is_stuck(row)) {
        table.push(Tone::Faint.paint(&format!("To see why a pod does not move: berth status {}", stuck.cluster)));
    }
    let moves = if hides_moves { Section::new() } else { titled(totals(clusters), table) };
    vec![[Tone::Bold.paint(&title)].into_iter().chain(conditions).collect(), moves]
}

fn totals(rows: &[Progress]) -> String {
    let sum = |count: fn(&Progress) -> Option<u32>| rows.iter().filter_map(count).map(u64::from).sum::<u64>();
    let [done, under_way, waiting] = [sum(|row| row.done), sum(|row| row.under_way), sum(|row| row.waiting)];
    let [blocked, failed] = [sum(|row| row.blocked), sum(|row| row.failed)];
    Tone::Bold.paint(&format!(
        "Moves: {done} done, {under_way} under way, {waiting} waiting, {blocked} blocked, {failed} failed"
    ))
}

fn is_stuck(row: &Progress) -> bool {
    row.blocked > Some(0) || row.failed > Some(0)
}

fn cluster(row: &Progress) -> String {
    if row.stale { format!("{} (out of reach)", row.cluster) } else { row.cluster.clone() }
}

fn cells([first, second]: [String; 2], row: &Progress) -> (Tone, [String; 8]) {
    let counts = [row.done, row.under_way, row.waiting, row.blocked, row.failed];
    let [done, under_way, waiting, blocked, failed] =
        counts.map(|count| count.map_or("-".into(), |count| count.to_string()));
    (bad_if(is_stuck(row)), [first, second, done, under_way, waiting, blocked, failed, row.describe_evictions()])
}
