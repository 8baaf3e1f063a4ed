//! The brake that an annotation asks for: a limit on how many clusters may leave at once.
//!
//! Once it holds, no cluster leaves without approval, however few are left to go.

use berth_crds::names::clip;
use jiff::{SignedDuration, Timestamp};

use crate::brake::approval::MAX_REMOVALS_ANNOTATION;
use crate::index::fleet::ClusterIds;
use crate::run::full::CycleState;
use crate::scheduler::work_queue::earlier;
use crate::score::select::Selection;
use crate::spec::rules::{Misconfiguration, annotation_fault};

/// One command can change clusters one at a time. So removals wait until none has joined them for this long.
const QUIET_PERIOD: SignedDuration = SignedDuration::from_secs(3);
const MAX_DEBOUNCE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    Clusters(usize),
    Percent(usize),
}

/// Removals that are within the limit so far.
pub struct RemovalDebounce {
    /// How many clusters were selected when it began.
    previous: usize,
    seen: ClusterIds,
    since: Timestamp,
    due: Timestamp,
    is_over: bool,
}

impl Limit {
    pub fn parse(text: &str) -> Result<Self, Misconfiguration> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Clusters),
        };
        limit.ok_or_else(|| {
            let fix = r#"use a whole number such as "2", or a percentage from "0%" to "100%""#;
            annotation_fault(MAX_REMOVALS_ANNOTATION, format!("{:?} is not a limit; {fix}", clip(text, 40)))
        })
    }

    pub fn of(self, previous: usize) -> usize {
        match self {
            Self::Clusters(clusters) => clusters,
            Self::Percent(percent) => (previous * percent).div_ceil(100),
        }
    }

    /// Holds `leaving` if they are too many of the `present` clusters, and otherwise keeps them while more gather.
    pub fn apply(
        self,
        &CycleState { placement, now, .. }: &CycleState,
        present: usize,
        leaving: ClusterIds,
        selection: &mut Selection,
        debounce: Option<&mut Option<Box<RemovalDebounce>>>,
    ) {
        let is_step = debounce.is_some();
        let mut unpaced = None;
        let debounce = debounce.unwrap_or(&mut unpaced);
        debounce.take_if(|it| leaving.is_empty() || it.is_over && leaving.not_in(&it.seen).next().is_some());
        // The status is written last. If a run added clusters and then failed to latch, they must not raise the limit.
        let reported = Some(super::reported(&placement.status)).filter(|count| *count > 0);
        let previous = debounce.as_ref().map_or(present.min(reported.unwrap_or(usize::MAX)), |it| it.previous);
        if leaving.count() > self.of(previous) {
            selection.held = leaving;
        } else if is_step && !leaving.is_empty() {
            let begin =
                || RemovalDebounce { previous, seen: ClusterIds::default(), since: now, due: now, is_over: false };
            let debounce = debounce.get_or_insert_with(|| Box::new(begin()));
            if leaving.not_in(&debounce.seen).next().is_some() {
                let after = |time: Timestamp, wait| time.checked_add(wait).unwrap_or(time);
                debounce.due = after(now, QUIET_PERIOD).min(after(debounce.since, MAX_DEBOUNCE));
                debounce.seen.add_all(&leaving);
            }
            debounce.is_over = debounce.due <= now;
            if !debounce.is_over {
                selection.recheck_at = earlier(selection.recheck_at, Some(debounce.due));
                selection.kept = leaving;
            }
        }
    }
}
