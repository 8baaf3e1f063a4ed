//! Reads a rollout's input off the index, and puts its state into words.

use std::time::{Duration, Instant};

use berth_crds::berth::{Mode, Restriction, RolloutPhase, RolloutStatus, Windows};
use jiff::Timestamp;

use super::{
    answer::{Answer, suspension_of},
    rollout::{self, Member, RolloutInput},
};
use crate::fleet::{Index, Policy, Suspension, Withheld, cluster_hash};

#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Instant,
    pub date: Timestamp,
    /// How long this leader has seen the fleet.
    pub watched: Duration,
    /// Whether a Pause applies to the policy.
    pub is_paused: bool,
}

/// The record that the policy's status should have.
pub fn advance(
    index: &Index,
    policy: &Policy,
    withheld_specs: &Withheld,
    selected: usize,
    Moment { now, date, watched, is_paused }: Moment,
) -> Option<RolloutStatus> {
    let stored = policy.status.rollout.as_ref();
    let released_generation = policy.released_generation();
    let Some(version) = policy.accepted() else {
        let idle = || Some(rollout::complete(None, released_generation?, 0)).filter(|_| policy.progressive);
        return stored.cloned().or_else(idle).map(|record| RolloutStatus { released_generation, ..record });
    };
    let pace = policy.pace?;
    if !policy.is_staged() {
        return Some(rollout::complete(stored, policy.generation, selected));
    }
    let groups = index.groups(&policy.placement);
    let members = index.clusters.iter().map(|(name, cluster)| {
        let reports = index.reports.get(name).into_iter().flat_map(|report| &report.policies);
        let last = reports.filter(|report| report.uid == policy.uid).max_by_key(|report| report.generation);
        let group = groups.get(name).copied();
        // A change can cut a cluster off until a taint deselects it, so leaving is no success.
        let shortfall = if group.is_some() {
            let answer = Answer::of(name, index.live_report(name, now), policy, withheld_specs);
            shortfall(answer, suspension_of(withheld_specs, name, policy), policy.mode)
        } else {
            Some("the Placement no longer selects it".into())
        };
        let restriction =
            suspension_of(withheld_specs, name, policy).and_then(|suspension| suspension.restriction.as_deref());
        let reasons = last.into_iter().flat_map(|report| &report.findings).map(|finding| &*finding.reason);
        let is_paused =
            !index.pauses.is_empty() && reasons.chain(restriction).any(|reason| reason == Restriction::PAUSED);
        Member {
            is_paused: is_paused && shortfall.is_some(),
            name,
            hash: cluster_hash::of(cluster),
            group,
            shortfall,
            time_zone: index.time_zone_of(name),
            confirmed: last.is_some_and(|report| report.generation == policy.generation),
            moving: last.is_some_and(|report| report.moving > 0),
            failed_moves: last.is_some_and(|report| report.failed_moves > 0),
        }
    });
    let mut members = Vec::from_iter(members);
    members.sort_unstable_by_key(|member| member.name);
    // The API server keeps no more than this.
    let date = Timestamp::from_microsecond(date.as_microsecond()).unwrap_or(date);
    let always = Windows::default();
    let input = RolloutInput {
        generation: policy.generation,
        digest: &version.digest,
        placement: &version.placement,
        released_generation,
        pace,
        windows: version.terms.as_ref().map_or(&always, |terms| &terms.windows),
        is_paused,
        members: &members,
        has_stable_groups: index.has_stable_groups(&policy.placement, now),
        watching_since: date.saturating_sub(watched).unwrap_or(date),
        now: date,
    };
    Some(rollout::decide(stored, &input))
}

/// An audit changes nothing, so its findings are no failure. An agent that is capped has not tried the change, so
/// its findings are.
fn shortfall(answer: Answer, suspension: Option<&Suspension>, mode: Mode) -> Option<String> {
    let Answer::Reported(report) = answer else {
        return Some(answer.describe(suspension));
    };
    let audited = mode == Mode::Audit && report.error.is_empty();
    if audited || report.compliant && report.failed_moves == 0 {
        return None;
    }
    let capped = report.mode.parse().ok().filter(|allowed: &Mode| *allowed < mode);
    let cap = capped.map(|mode| format!(" (the agent's --max-mode is {mode})")).unwrap_or_default();
    Some(answer.describe(suspension) + &cap)
}

/// The reason and message of `RolledOut` False, for a generation that is still staged.
pub fn verdict(record: &RolloutStatus, generation: i64, selected: u32) -> Option<(&'static str, String)> {
    let RolloutStatus { updated, failed, failures, .. } = record;
    let reach = format!("{updated} of {selected} clusters get this generation");
    let is_paused = record.pauses.last().is_some_and(|period| period.to.is_none());
    Some(match record.phase {
        RolloutPhase::Progressing if is_paused && record.generation == generation => {
            ("Paused", format!("{reach}; a Pause holds the rollout"))
        }
        _ if is_paused => ("Paused", "A Pause holds the rollout before its first step".into()),
        _ if record.generation != generation || record.step == 0 && record.admitted.is_some() => {
            ("Progressing", "Waiting for the Placement's decisions to settle".into())
        }
        RolloutPhase::Complete => return None,
        RolloutPhase::Progressing => {
            let turn =
                record.group.map_or("the clusters that joined late".into(), |group| format!("decision group {group}"));
            ("Progressing", format!("{reach}; it is the turn of {turn}"))
        }
        RolloutPhase::Halted => {
            let named = Vec::from_iter(
                failures.iter().take(3).map(|failure| format!("{} ({})", failure.name, failure.message)),
            );
            let (named, more) = (named.join(", "), if *failed > 3 { " and more" } else { "" });
            let remedy = "Fix or revert the policy, or change spec.rollout to try the same spec again";
            ("Halted", format!("{reach}, and {failed} failed, which is past maxFailures: {named}{more}. {remedy}"))
        }
    })
}
