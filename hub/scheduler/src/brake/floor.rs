//! The default brake: a run must not leave a Placement empty, or a large Placement with less than half its clusters.
//!
//! That is measured against the Placement's *size*: the most clusters that it listed in the last minute. Clusters that
//! are removed one at a time therefore count together, and no removal has to be delayed.
//!
//! Berth adds no field to a Placement, so it stores earlier sizes in the message of the condition `RemovalsHeld`. Both
//! forms of that message are parsed here, and later releases must be able to read them.

use berth_crds::condition;
use berth_crds::ocm::PlacementStatus;
use jiff::{SignedDuration, Timestamp};

use super::stored::{NOTHING_HELD, REMOVALS_HELD, held_since, reported_count};
use crate::cycle_state::CycleState;
use crate::util::round_up_to_second;

/// The condition's reason while the floor holds removals.
pub const REASON: &str = "TooFewLeft";
const WINDOW: SignedDuration = SignedDuration::from_secs(60);
/// From this size on, half the clusters must be left.
const LARGE: usize = 10;
const MAX_PEAKS: usize = 6;
const BEFORE_PEAKS: &str = ". Clusters listed earlier: ";
const AFTER_SIZE: &str = " clusters would be left";

/// A number of clusters that the Placement listed, and when it last did.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Peak {
    size: usize,
    until: Timestamp,
}

impl Peak {
    fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.until) <= WINDOW
    }
}

pub(super) fn is_too_few(left: usize, size: usize) -> bool {
    (size >= 2 && left == 0) || (size >= LARGE && 2 * left < size)
}

/// The size against which a run that selects `left` clusters is measured.
///
/// `numberOfClusters` caps it, so that lowering that number is not held. A hold keeps the size with which it began,
/// and there the cap applies only once the run selects that many clusters.
pub(super) fn size(state: &CycleState, left: usize) -> usize {
    let status = &state.placement.status;
    let wanted = state.placement.valid_rules().and_then(|rules| rules.wanted).unwrap_or(usize::MAX);
    match size_of_hold(status) {
        Some(hold) if left < wanted => hold.size,
        Some(hold) => hold.size.min(wanted),
        None => recent_size(status, listed_count(state), state.now).min(wanted),
    }
}

/// The most clusters that the Placement has listed in the last minute, given that it lists `listed` now.
pub(super) fn recent_size(status: &PlacementStatus, listed: usize, now: Timestamp) -> usize {
    stored_peaks(status).filter(|peak| peak.is_recent(now)).map(|peak| peak.size).fold(listed, usize::max)
}

/// If the previous run failed between its removals and its status, only the status still has the old count.
fn listed_count(state: &CycleState) -> usize {
    state.slices.listed().count().max(reported_count(&state.placement.status))
}

/// The part of the condition's message that says why removals are held. [`size_of_hold`] parses it.
pub fn describe_hold(state: &CycleState, left: usize) -> String {
    format!("because {left} of {}{AFTER_SIZE}", size(state, left))
}

/// The size with which the current hold began, if the floor began it.
fn size_of_hold(status: &PlacementStatus) -> Option<Peak> {
    let until = held_since(status)?;
    let held = condition::find(&status.conditions, REMOVALS_HELD).filter(|held| held.reason == REASON)?;
    let (up_to_size, _) = held.message.split_once(AFTER_SIZE)?;
    let (_, size) = up_to_size.rsplit_once(' ')?;
    Some(Peak { size: size.parse().ok()?, until })
}

/// The peaks that [`describe_no_hold`] wrote. The oldest comes first, and is also the largest.
fn stored_peaks(status: &PlacementStatus) -> impl Iterator<Item = Peak> {
    let message = condition::find(&status.conditions, REMOVALS_HELD).map_or("", |condition| &condition.message);
    let list = message.strip_prefix(NOTHING_HELD).and_then(|rest| rest.strip_prefix(BEFORE_PEAKS));
    list.unwrap_or_default().split(", ").take(MAX_PEAKS).filter_map(|entry| {
        let (size, until) = entry.split_once(" until ")?;
        Some(Peak { size: size.parse().ok()?, until: until.parse().ok()? })
    })
}

/// The condition's message after a run that holds nothing and leaves `left` clusters listed. Returns `None` if the
/// stored message needs no change.
pub fn describe_no_hold(state: &CycleState, left: usize) -> Option<String> {
    let CycleState { placement, now, .. } = *state;
    let was_held = held_since(&placement.status).is_some();
    if was_held && placement.approval.is_some() {
        // Forget the earlier sizes, so that approved removals do not count against the next one.
        return Some(NOTHING_HELD.into());
    }
    let listed = listed_count(state);
    let shrinks = listed > left.max(1);
    if !shrinks && !was_held {
        return None;
    }
    let stored = stored_peaks(&placement.status).chain(size_of_hold(&placement.status));
    let mut peaks = Vec::from_iter(stored.filter(|peak| peak.is_recent(now)));
    if shrinks {
        peaks.retain(|peak| peak.size > listed);
        peaks.push(Peak { size: listed, until: round_up_to_second(now).unwrap_or(now) });
    }
    if peaks.is_empty() {
        return Some(NOTHING_HELD.into());
    }
    if peaks.len() > MAX_PEAKS {
        merge_closest(&mut peaks);
    }
    let entries = Vec::from_iter(peaks.iter().map(|Peak { size, until }| format!("{size} until {until}")));
    Some(format!("{NOTHING_HELD}{BEFORE_PEAKS}{}", entries.join(", ")))
}

/// Merges the two peaks that are closest in time into the larger size at the later time, which errs towards holding.
fn merge_closest(peaks: &mut Vec<Peak>) {
    let gap_before = |later: &usize| peaks[*later].until.duration_since(peaks[later - 1].until);
    // The oldest peak is never extended, or it would never expire while a Placement shrinks steadily.
    if let Some(later) = (2..peaks.len()).min_by_key(gap_before) {
        peaks[later - 1].until = peaks.remove(later).until;
    }
}
