//! Decides the next state of one progressive rollout. Pure: the stored record, the clusters and the time go in.
//!
//! A cluster is admitted by identity and stays so, whatever becomes of its group. A failure is never taken back and a
//! halt never lifted within one generation.

use berth_crds::berth::{Admitted, Pace, RolloutFailure, RolloutPhase, RolloutStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::names::LISTED;
use crate::fleet::roster::{self, Mark, Roster};

/// One ManagedCluster, selected or not.
#[derive(Clone, Debug, Default)]
pub struct Member<'a> {
    pub name: &'a str,
    pub mark: Mark,
    /// Absent if the Placement does not select it.
    pub group: Option<u32>,
    /// Why it does not count as a success now.
    pub shortfall: Option<String>,
    /// Whether its last report, be it live or not, is on this generation.
    pub confirmed: bool,
    /// What that report says. An agent counts the moves of earlier generations too.
    pub moving: bool,
    pub failed_moves: bool,
}

pub struct Situation<'a> {
    pub generation: i64,
    pub digest: &'a str,
    pub placement: &'a str,
    pub released_generation: Option<i64>,
    pub pace: Pace,
    pub members: &'a [Member<'a>],
    /// Whether the groups are whole. No step begins otherwise.
    pub settled: bool,
    /// Since when this leader has seen the fleet without a gap. No time before that counts.
    pub watching_since: Timestamp,
    pub now: Timestamp,
}

#[derive(Default)]
struct Rosters {
    passed: Roster,
    trying: Roster,
    failed: Roster,
    mending: Roster,
}

impl Rosters {
    fn admits(&self, member: &Member) -> bool {
        [&self.passed, &self.trying, &self.failed].iter().any(|roster| roster.contains(&member.mark))
    }
}

/// The record of a generation that every cluster may have.
pub fn complete(stored: Option<&RolloutStatus>, generation: i64, selected: usize) -> RolloutStatus {
    let done = stored.filter(|stored| stored.generation == generation).cloned().unwrap_or_default();
    let RolloutStatus { step, failed, failures, .. } = done;
    let (phase, released_generation, updated) = (RolloutPhase::Complete, Some(generation), selected as u32);
    RolloutStatus { phase, generation, released_generation, updated, step, failed, failures, ..<_>::default() }
}

pub fn decide(stored: Option<&RolloutStatus>, situation: &Situation) -> RolloutStatus {
    let &Situation { generation, digest, placement, members, settled, .. } = situation;
    let record = stored.and_then(|stored| Some((stored, stored.admitted.as_ref()?)));
    let (mut status, mut rosters) = match record {
        Some((stored, admitted)) if admitted.spec == digest => resume(stored, admitted, situation),
        // Its clusters keep what they have until the first step can begin.
        Some((stored, _)) if !settled => return stored.clone(),
        _ => (RolloutStatus { generation, ..RolloutStatus::default() }, Rosters::default()),
    };
    let selected = members.iter().filter(|member| member.group.is_some());
    if status.phase == RolloutPhase::Progressing {
        note_failures(&mut status, &mut rosters, situation);
        if rosters.failed.len() > situation.pace.max_failures.of(selected.clone().count()) {
            (status.phase, status.compliant_since) = (RolloutPhase::Halted, None);
        } else if has_passed(&mut status, &rosters, situation)
            && settled
            && selected.clone().next().is_some()
            && !begin_step(&mut status, &mut rosters, situation)
        {
            return complete(Some(&status), generation, selected.count());
        }
    }
    let updated = selected.filter(|member| rosters.admits(member)).count() as u32;
    let [passed, trying, failed, mending] =
        [rosters.passed, rosters.trying, rosters.failed, rosters.mending].map(|it| roster::write(&it));
    let admitted = Some(Admitted { spec: digest.into(), placement: placement.into(), passed, trying, failed, mending });
    RolloutStatus { released_generation: situation.released_generation, updated, admitted, ..status }
}

/// A new generation with the same spec carries on from the same step, and gives the clusters that failed another try.
fn resume(stored: &RolloutStatus, admitted: &Admitted, situation: &Situation) -> (RolloutStatus, Rosters) {
    let [passed, trying, failed, mending] =
        [&admitted.passed, &admitted.trying, &admitted.failed, &admitted.mending].map(|it| roster::read(it));
    let old = Rosters { passed, trying, failed, mending };
    if stored.generation == situation.generation {
        return (stored.clone(), old);
    }
    // The change itself may have got the canaries deselected. Forgetting them all would pass their step untried.
    let admitted = situation.members.iter().filter(|member| old.admits(member));
    let deserted = admitted.clone().all(|member| member.group.is_none() || old.passed.contains(&member.mark));
    let kept = admitted.filter(|member| deserted || member.group.is_some());
    let mending = kept.clone().filter(|it| it.moving || it.failed_moves).map(|it| it.mark).collect();
    let (passed, trying) = kept.map(|member| member.mark).partition(|mark| old.passed.contains(mark));
    let status = RolloutStatus {
        generation: situation.generation,
        step: stored.step,
        group: stored.group,
        step_started_at: Some(MicroTime(situation.now)),
        ..RolloutStatus::default()
    };
    (status, Rosters { passed, trying, failed: Roster::new(), mending })
}

fn has_lasted(since: Option<&MicroTime>, period: std::time::Duration, situation: &Situation) -> bool {
    let elapsed = |since: &MicroTime| situation.now.duration_since(since.0.max(situation.watching_since));
    since.is_some_and(|since| elapsed(since).try_into().is_ok_and(|it: std::time::Duration| it >= period))
}

fn note_failures(status: &mut RolloutStatus, rosters: &mut Rosters, situation: &Situation) {
    let overdue = has_lasted(status.step_started_at.as_ref(), situation.pace.progress_deadline, situation);
    for member in situation.members {
        let mark = &member.mark;
        if member.confirmed && !member.moving && !member.failed_moves {
            rosters.mending.remove(mark);
        }
        let trying = rosters.trying.contains(mark);
        let move_failed = member.confirmed && member.failed_moves && !rosters.mending.contains(mark);
        let message = match &member.shortfall {
            _ if move_failed && (trying || rosters.passed.contains(mark)) => "a move failed".to_owned(),
            Some(why) if trying && overdue => format!("not compliant by the deadline: {why}"),
            _ => continue,
        };
        rosters.trying.remove(mark);
        rosters.passed.remove(mark);
        rosters.failed.insert(*mark);
        if status.failures.len() < LISTED {
            status.failures.push(RolloutFailure { name: member.name.into(), message });
        }
    }
    status.failed = rosters.failed.len() as u32;
}

fn has_passed(status: &mut RolloutStatus, rosters: &Rosters, situation: &Situation) -> bool {
    let mut trying = situation.members.iter().filter(|member| rosters.trying.contains(&member.mark)).peekable();
    if trying.peek().is_none() {
        return true;
    }
    let since = status.compliant_since.take().unwrap_or(MicroTime(situation.now));
    status.compliant_since = trying.all(|member| member.shortfall.is_none()).then_some(since);
    has_lasted(status.compliant_since.as_ref(), situation.pace.min_success_time, situation)
}

/// Admits the next group or, after the last, all who missed their turn. False if nobody is left to admit.
fn begin_step(status: &mut RolloutStatus, rosters: &mut Rosters, situation: &Situation) -> bool {
    let waiting = Vec::from_iter(situation.members.iter().filter(|it| it.group.is_some() && !rosters.admits(it)));
    let was_last = status.step > 0 && status.group.is_none();
    if was_last || waiting.is_empty() {
        return false;
    }
    status.group = waiting.iter().map(|it| it.group).filter(|group| *group > status.group).min().flatten();
    rosters.passed.append(&mut rosters.trying);
    for member in waiting.into_iter().filter(|member| status.group.is_none() || member.group == status.group) {
        rosters.trying.insert(member.mark);
        rosters.mending.extend((member.moving || member.failed_moves).then_some(member.mark));
    }
    status.step += 1;
    (status.step_started_at, status.compliant_since) = (Some(MicroTime(situation.now)), None);
    true
}
