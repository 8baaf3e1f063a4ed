//! The default brake: a floor under how many clusters a run may leave in a Placement.
//!
//! The floor follows from the Placement's *size*, the most clusters that it listed in the last minute. So clusters that
//! go one at a time count together, and none has to wait. Berth adds no field to a Placement, so earlier sizes are
//! stored in the message of the condition `RemovalsHeld`, which costs no write of its own. Both wordings of that
//! message are therefore a stored format.

use berth_crds::condition;
use berth_crds::ocm::PlacementStatus;
use jiff::{SignedDuration, Timestamp};

use super::NOTHING_HELD;
use crate::brake::approval::{self, REMOVALS_HELD};
use crate::run::full::CycleState;

pub const REASON: &str = "TooFewLeft";
const WINDOW: SignedDuration = SignedDuration::from_secs(60);
/// From this size on, half must be left.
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

pub fn is_too_few(left: usize, size: usize) -> bool {
    size >= 2 && left == 0 || size >= LARGE && 2 * left < size
}

/// The size against which a run that selects `left` clusters is measured.
///
/// A hold keeps the size with which it began. A lower `numberOfClusters` caps that only if the run satisfies it.
pub fn size(state: &CycleState, left: usize) -> usize {
    let status = &state.placement.status;
    let wanted = state.placement.rules.as_ref().ok().and_then(|rules| rules.wanted).unwrap_or(usize::MAX);
    match held_size(status) {
        Some(held) if left < wanted => held.size,
        Some(held) => held.size.min(wanted),
        None => recent_size(status, listed(state), state.now).min(wanted),
    }
}

pub fn recent_size(status: &PlacementStatus, listed: usize, now: Timestamp) -> usize {
    peaks(status).filter(|peak| peak.is_recent(now)).map(|peak| peak.size).fold(listed, usize::max)
}

/// The status is written last, so it still has the old count if a run was cut short after its removals.
fn listed(state: &CycleState) -> usize {
    state.slices.listed().count().max(super::reported(&state.placement.status))
}

/// Why removals are held, in the words that [`held_size`] reads.
pub fn describe(left: usize, size: usize) -> String {
    format!("because {left} of {size}{AFTER_SIZE}")
}

fn held_size(status: &PlacementStatus) -> Option<Peak> {
    let until = approval::held_since(status)?;
    let held = condition::find(&status.conditions, REMOVALS_HELD).filter(|held| held.reason == REASON)?;
    let (_, size) = held.message.split_once(AFTER_SIZE)?.0.rsplit_once(' ')?;
    Some(Peak { size: size.parse().ok()?, until })
}

/// The oldest first, which is also the largest first.
fn peaks(status: &PlacementStatus) -> impl Iterator<Item = Peak> {
    let message = condition::find(&status.conditions, REMOVALS_HELD).map_or("", |it| &it.message);
    let list = message.strip_prefix(NOTHING_HELD).and_then(|rest| rest.strip_prefix(BEFORE_PEAKS));
    list.unwrap_or_default().split(", ").take(MAX_PEAKS).filter_map(|entry| {
        let (size, until) = entry.split_once(" until ")?;
        Some(Peak { size: size.parse().ok()?, until: until.parse().ok()? })
    })
}

/// The message for a run that holds nothing and leaves `left` clusters listed. None if the stored one is still right.
pub fn remember(state: &CycleState, left: usize) -> Option<String> {
    let CycleState { placement, now, .. } = *state;
    let was_held = approval::held_since(&placement.status).is_some();
    // What has been approved must not count against the next removal.
    if was_held && placement.approval.is_some() {
        return Some(NOTHING_HELD.into());
    }
    let until = Timestamp::from_second(now.as_second() + i64::from(now.subsec_nanosecond() > 0)).unwrap_or(now);
    let newest = Some(Peak { size: listed(state), until }).filter(|peak| peak.size > left.max(1));
    if newest.is_none() && !was_held {
        return None;
    }
    let earlier = peaks(&placement.status).chain(held_size(&placement.status)).filter(|peak| peak.is_recent(now));
    let mut peaks = Vec::from_iter(earlier.filter(|peak| newest.is_none_or(|newest| peak.size > newest.size)));
    peaks.extend(newest);
    shorten(&mut peaks);
    let entries = Vec::from_iter(peaks.iter().map(|Peak { size, until }| format!("{size} until {until}")));
    Some(if peaks.is_empty() {
        NOTHING_HELD.into()
    } else {
        [NOTHING_HELD, BEFORE_PEAKS, &entries.join(", ")].concat()
    })
}

/// Joins the two peaks that are closest in time into the larger size at the later time, which errs towards holding.
fn shorten(peaks: &mut Vec<Peak>) {
    let gap = |later: &usize| peaks[*later].until.duration_since(peaks[later - 1].until);
    // The oldest takes no later time, or a steady decline would keep it for ever.
    if let Some(later) = (2..peaks.len()).min_by_key(gap).filter(|_| peaks.len() > MAX_PEAKS) {
        peaks[later - 1].until = peaks.remove(later).until;
    }
}
