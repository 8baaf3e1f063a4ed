//! Keeps clusters in a Placement's decisions when too many would leave at once.
//!
//! The stored condition is the latch: while it is True, no cluster leaves without approval, however few are left to
//! go. A cluster that no longer exists is never kept.

use berth_crds::condition;
use berth_crds::names::clip;
use berth_crds::ocm::PlacementStatus;
use jiff::{SignedDuration, Timestamp};

use crate::approval::{self, MAX_REMOVALS_ANNOTATION, REMOVALS_HELD};
use crate::explain::Judge;
use crate::fleet::Slots;
use crate::rules::{Misconfiguration, annotation_fault};
use crate::run::Scene;
use crate::select::Selection;
use crate::status;

/// One command can change clusters one at a time. So removals wait until none has joined them for this long.
const QUIET: SignedDuration = SignedDuration::from_secs(3);
const LONGEST_GATHERING: SignedDuration = SignedDuration::from_secs(60);
const NAMES_SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    Clusters(usize),
    Percent(usize),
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

    fn of(self, previous: usize) -> usize {
        match self {
            Self::Clusters(clusters) => clusters,
            Self::Percent(percent) => (previous * percent).div_ceil(100),
        }
    }
}

/// Removals that are within the limit so far.
pub struct Gathering {
    /// How many clusters were selected when it began.
    previous: usize,
    seen: Slots,
    since: Timestamp,
    due: Timestamp,
    is_over: bool,
}

/// Fills in what `selection` keeps and holds. Without `gathering`, removals within the limit are made at once.
pub fn apply(scene: &Scene, selection: &mut Selection, gathering: Option<&mut Option<Box<Gathering>>>) {
    let Scene { subject, account, fleet, now, .. } = *scene;
    let Some(limit) = subject.limit else { return };
    let present: Slots = account.listed().iter().filter(|&slot| fleet.cluster(slot).is_some()).collect();
    let leaving: Slots = present.not_in(&selection.selected).collect();
    if !scene.pool.is_complete() {
        selection.kept = leaving;
        return;
    }
    let is_paced = gathering.is_some();
    let mut unpaced = None;
    let gathering = gathering.unwrap_or(&mut unpaced);
    let latch = approval::held_since(&subject.status);
    if leaving.is_empty() || latch.is_some() {
        *gathering = None;
    }
    if gathering.as_ref().is_some_and(|it| it.is_over && leaving.not_in(&it.seen).next().is_some()) {
        *gathering = None;
    }
    // The status is written last. If a run added clusters and then failed to latch, they must not raise the limit.
    let reported = usize::try_from(subject.status.number_of_selected_clusters).ok().filter(|count| *count > 0);
    let previous = present.count().min(reported.unwrap_or(usize::MAX));
    let previous = gathering.as_ref().map_or(previous, |it| it.previous);
    if let Some(since) = latch {
        let is_approved = approval::reader(subject.approval.as_deref().unwrap_or_default(), &subject.uid, since);
        selection.held = leaving.iter().filter(|&slot| !is_approved(fleet.name(slot))).collect();
    } else if leaving.count() > limit.of(previous) {
        selection.held = leaving;
    } else if is_paced && !leaving.is_empty() {
        let begin = || Gathering { previous, seen: Slots::default(), since: now, due: now, is_over: false };
        let gathering = gathering.get_or_insert_with(|| Box::new(begin()));
        if leaving.not_in(&gathering.seen).next().is_some() {
            let after = |time: Timestamp, wait| time.checked_add(wait).unwrap_or(time);
            gathering.due = after(now, QUIET).min(after(gathering.since, LONGEST_GATHERING));
            gathering.seen.add_all(&leaving);
        }
        gathering.is_over = gathering.due <= now;
        if !gathering.is_over {
            selection.recheck_at = crate::agenda::earlier(selection.recheck_at, Some(gathering.due));
            selection.kept = leaving;
        }
    }
    selection.kept.add_all(&selection.held);
}

/// Sets the condition, and returns its message if a hold begins.
pub fn record(scene: &Scene, selection: &Selection, status: &mut PlacementStatus) -> Option<String> {
    let Scene { subject, fleet, now, .. } = *scene;
    if subject.limit.is_none() {
        status.conditions.retain(|condition| condition.type_ != REMOVALS_HELD);
        return None;
    }
    let was_held = approval::held_since(&subject.status).is_some();
    if selection.held.is_empty() {
        // While the rules cannot be applied, nothing shows that the clusters match again.
        if !was_held || scene.rules().is_ok() || subject.approval.is_some() && scene.pool.is_complete() {
            let released = condition::new(REMOVALS_HELD, false, "NothingHeld", "No removal is held", now);
            condition::set(&mut status.conditions, released);
        }
        return None;
    }
    let mut held: Vec<_> = selection.held.iter().collect();
    fleet.sort_by_name(&mut held);
    let mut names: Vec<_> = held.iter().take(NAMES_SHOWN).map(|&slot| clip(fleet.name(slot), 63)).collect();
    names.extend((held.len() > NAMES_SHOWN).then(|| format!("and {} more", held.len() - NAMES_SHOWN)));
    let judge = Judge::new(scene, selection);
    let causes = status::count(held.iter().map(|&slot| judge.on_merit(slot).1));
    let causes = status::tally(causes.map(|(count, cause)| (count, format!("({cause})"))));
    let message = format!(
        "{} held by {MAX_REMOVALS_ANNOTATION}: {}. Causes: {}. Undo the change, or run: berth approve {} -n {}",
        if held.len() == 1 { "1 removal is".into() } else { format!("{} removals are", held.len()) },
        names.join(", "),
        clip(&causes, 400),
        subject.key.name,
        subject.key.namespace,
    );
    condition::set(&mut status.conditions, condition::new(REMOVALS_HELD, true, "TooManyRemovals", &message, now));
    (!was_held).then_some(message)
}
