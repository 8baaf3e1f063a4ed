//! Decides the next state of one progressive rollout. Pure: the stored record, the clusters and the time go in.
//!
//! A cluster is admitted by identity and stays so, whatever becomes of its group. A failure is never taken back and a
//! halt never lifted within one generation.

use std::{collections::HashMap, time::Duration};

use berth_crds::berth::{Admitted, Pace, PausedPeriod, RolloutFailure, RolloutPhase, RolloutStatus, Windows};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::{clock, names::LISTED};
use crate::fleet::cluster_hash::{self, ClusterHash, ClusterHashSet};

/// One ManagedCluster, selected or not.
#[derive(Clone, Debug, Default)]
pub struct Member<'a> {
    pub name: &'a str,
    pub hash: ClusterHash,
    /// Absent if the Placement does not select it.
    pub group: Option<u32>,
    /// Why it does not count as a success now.
    pub shortfall: Option<String>,
    /// Whether a Pause keeps its pods from moving, even if that names another policy.
    pub is_paused: bool,
    /// The zone of the windows that name none.
    pub time_zone: Option<&'a str>,
    /// Whether its last report is on this generation, even if its stream has closed since.
    pub confirmed: bool,
    /// What that report says. An agent counts the moves of earlier generations too.
    pub moving: bool,
    pub failed_moves: bool,
}

pub struct RolloutInput<'a> {
    pub generation: i64,
    pub digest: &'a str,
    pub placement: &'a str,
    pub released_generation: Option<i64>,
    pub pace: Pace,
    pub windows: &'a Windows,
    /// While this is true, no cluster passes, fails or gets its turn.
    pub is_paused: bool,
    pub members: &'a [Member<'a>],
    /// False while the scheduler may be changing the groups. No step begins then.
    pub has_stable_groups: bool,
    /// Since when this leader has seen the fleet without a gap. No time before that counts.
    pub watching_since: Timestamp,
    pub now: Timestamp,
}

#[derive(Default)]
struct AdmittedSets {
    passed: ClusterHashSet,
    trying: ClusterHashSet,
    failed: ClusterHashSet,
    /// Those with moves left over from an earlier generation, whose failure is not this one's. Stored as `mending`.
    prior_moves: ClusterHashSet,
}

impl AdmittedSets {
    fn admits(&self, member: &Member) -> bool {
        [&self.passed, &self.trying, &self.failed].iter().any(|cluster_hash| cluster_hash.contains(&member.hash))
    }
}

/// The record of a generation that every cluster may have.
pub fn complete(stored: Option<&RolloutStatus>, generation: i64, selected: usize) -> RolloutStatus {
    let done = stored.filter(|stored| stored.generation == generation).cloned().unwrap_or_default();
    let RolloutStatus { step, failed, failures, .. } = done;
    let (phase, released_generation, updated) = (RolloutPhase::Complete, Some(generation), selected as u32);
    RolloutStatus { phase, generation, released_generation, updated, step, failed, failures, ..<_>::default() }
}

pub fn decide(stored: Option<&RolloutStatus>, input: &RolloutInput) -> RolloutStatus {
    let &RolloutInput { generation, digest, placement, members, has_stable_groups, is_paused, now, .. } = input;
    let record = stored.and_then(|stored| Some((stored, stored.admitted.as_ref()?)));
    let (mut status, mut sets) = match record {
        Some((stored, admitted)) if admitted.spec == digest => resume(stored, admitted, input),
        // Its clusters keep what they have until the first step can begin.
        Some((stored, _)) if !has_stable_groups => return stored.clone(),
        _ => (RolloutStatus { generation, ..RolloutStatus::default() }, AdmittedSets::default()),
    };
    let selected = members.iter().filter(|member| member.group.is_some());
    let is_paused = is_paused || members.iter().any(|member| member.is_paused && sets.trying.contains(&member.hash));
    clock::note_pause(&mut status.pauses, is_paused && status.phase == RolloutPhase::Progressing, now);
    if status.phase == RolloutPhase::Progressing && !is_paused {
        note_failures(&mut status, &mut sets, input);
        if sets.failed.len() > input.pace.max_failures.of(selected.clone().count()) {
            (status.phase, status.compliant_since) = (RolloutPhase::Halted, None);
        } else if has_passed(&mut status, &sets, input)
            && has_stable_groups
            && selected.clone().next().is_some()
            && !begin_step(&mut status, &mut sets, input)
        {
            return complete(Some(&status), generation, selected.count());
        }
    }
    let updated = selected.filter(|member| sets.admits(member)).count() as u32;
    let [passed, trying, failed, mending] =
        [sets.passed, sets.trying, sets.failed, sets.prior_moves].map(|set| cluster_hash::write(&set));
    let admitted = Some(Admitted { spec: digest.into(), placement: placement.into(), passed, trying, failed, mending });
    RolloutStatus { released_generation: input.released_generation, updated, admitted, ..status }
}

/// A new generation with the same spec carries on from the same step, and gives the clusters that failed another try.
fn resume(stored: &RolloutStatus, admitted: &Admitted, input: &RolloutInput) -> (RolloutStatus, AdmittedSets) {
    let [passed, trying, failed, mending] = [&admitted.passed, &admitted.trying, &admitted.failed, &admitted.mending]
        .map(|stored| cluster_hash::read(stored));
    let old = AdmittedSets { passed, trying, failed, prior_moves: mending };
    if stored.generation == input.generation {
        return (stored.clone(), old);
    }
    // The change itself may have got the canaries deselected. Forgetting them all would pass their step untried.
    let admitted = input.members.iter().filter(|member| old.admits(member));
    let have_all_canaries_left =
        admitted.clone().all(|member| member.group.is_none() || old.passed.contains(&member.hash));
    let kept = admitted.filter(|member| have_all_canaries_left || member.group.is_some());
    let prior_moves =
        kept.clone().filter(|member| member.moving || member.failed_moves).map(|member| member.hash).collect();
    let (passed, trying) = kept.map(|member| member.hash).partition(|hash| old.passed.contains(hash));
    let status = RolloutStatus {
        generation: input.generation,
        step: stored.step,
        group: stored.group,
        step_started_at: Some(MicroTime(input.now)),
        ..RolloutStatus::default()
    };
    (status, AdmittedSets { passed, trying, failed: ClusterHashSet::new(), prior_moves })
}

fn elapsed(
    since: Option<&MicroTime>,
    pauses: &[PausedPeriod],
    (windows, time_zone): (&Windows, Option<&str>),
    input: &RolloutInput,
) -> Option<Duration> {
    Some(clock::elapsed(since?.0.max(input.watching_since)..input.now, pauses, windows, time_zone))
}

fn note_failures(status: &mut RolloutStatus, sets: &mut AdmittedSets, input: &RolloutInput) {
    let mut by_zone = HashMap::new();
    let mut is_overdue = |zone| {
        let elapsed = || elapsed(status.step_started_at.as_ref(), &status.pauses, (input.windows, zone), input);
        *by_zone.entry(zone).or_insert_with(elapsed) >= Some(input.pace.progress_deadline)
    };
    for member in input.members {
        let hash = &member.hash;
        if member.confirmed && !member.moving && !member.failed_moves {
            sets.prior_moves.remove(hash);
        }
        let trying = sets.trying.contains(hash);
        let move_failed = member.confirmed && member.failed_moves && !sets.prior_moves.contains(hash);
        let message = match &member.shortfall {
            _ if move_failed && (trying || sets.passed.contains(hash)) => "a move failed".to_owned(),
            Some(why) if trying && is_overdue(member.time_zone) => format!("not compliant by the deadline: {why}"),
            _ => continue,
        };
        sets.trying.remove(hash);
        sets.passed.remove(hash);
        sets.failed.insert(*hash);
        if status.failures.len() < LISTED {
            status.failures.push(RolloutFailure { name: member.name.into(), message });
        }
    }
    status.failed = sets.failed.len() as u32;
}

fn has_passed(status: &mut RolloutStatus, sets: &AdmittedSets, input: &RolloutInput) -> bool {
    let mut trying = input.members.iter().filter(|member| sets.trying.contains(&member.hash)).peekable();
    if trying.peek().is_none() {
        return true;
    }
    let since = status.compliant_since.take().unwrap_or(MicroTime(input.now));
    status.compliant_since = trying.all(|member| member.shortfall.is_none()).then_some(since);
    let elapsed = elapsed(status.compliant_since.as_ref(), &status.pauses, (&Windows::default(), None), input);
    elapsed >= Some(input.pace.min_success_time)
}

/// Admits the next group or, after the last, the clusters that joined a group after its step. False if none is left to admit.
fn begin_step(status: &mut RolloutStatus, sets: &mut AdmittedSets, input: &RolloutInput) -> bool {
    let waiting = Vec::from_iter(input.members.iter().filter(|member| member.group.is_some() && !sets.admits(member)));
    let was_last = status.step > 0 && status.group.is_none();
    if was_last || waiting.is_empty() {
        return false;
    }
    status.group = waiting.iter().map(|member| member.group).filter(|group| *group > status.group).min().flatten();
    sets.passed.append(&mut sets.trying);
    for member in waiting.into_iter().filter(|member| status.group.is_none() || member.group == status.group) {
        sets.trying.insert(member.hash);
        sets.prior_moves.extend((member.moving || member.failed_moves).then_some(member.hash));
    }
    status.step += 1;
    status.pauses.clear();
    (status.step_started_at, status.compliant_since) = (Some(MicroTime(input.now)), None);
    true
}
