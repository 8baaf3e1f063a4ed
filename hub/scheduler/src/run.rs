//! One run: takes a Placement through every stage and returns the writes that follow. It changes nothing itself.

use std::sync::Arc;

use berth_crds::names;
use berth_crds::ocm::{PlacementStatus, Taint};
use jiff::Timestamp;

use crate::agenda::earlier;
use crate::edit::{self, Edit};
use crate::fleet::{Fleet, Slots};
use crate::ledger::{Account, Ledger};
use crate::pool::Pool;
use crate::rank::{self, Ranking};
use crate::rules::{Misconfiguration, Rules};
use crate::status::{self, Satisfaction};
use crate::taint::{self, Verdict};
use crate::{Key, group, layout};

/// The writes that bring one Placement up to date: the waves in order, and then the status.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Run {
    pub placement: Key,
    pub uid: Arc<str>,
    /// The Placement's `resourceVersion` as the run saw it.
    pub version: Arc<str>,
    /// The edits of a wave are independent. A wave may begin only once the one before has fully succeeded.
    pub waves: Vec<Vec<Edit>>,
    /// Absent if the status is already right.
    pub status: Option<PlacementStatus>,
    previous_status: Arc<PlacementStatus>,
}

impl Run {
    pub fn writes_nothing(&self) -> bool {
        self.waves.is_empty() && self.status.is_none()
    }

    /// The status to write in place of `status` when an edit was refused, unless the Placement already has it.
    pub fn status_after_refusal(&self, refusal: &str, now: Timestamp) -> Option<PlacementStatus> {
        let mut status = PlacementStatus::clone(&self.previous_status);
        Satisfaction::obstructed(refusal).record(&mut status, now);
        Some(status).filter(|status| *status != *self.previous_status)
    }
}

/// What a run reads of a Placement.
pub struct Subject {
    pub key: Key,
    pub uid: Arc<str>,
    pub version: Arc<str>,
    pub rules: Result<Rules, Misconfiguration>,
    pub status: Arc<PlacementStatus>,
}

/// What became of the clusters that matched the predicates.
#[derive(Default)]
pub struct Selection<'a> {
    /// For each that a taint excluded, that taint.
    pub repelled_by: Vec<&'a Taint>,
    /// Absent if there was no choice to make.
    pub ranking: Option<Ranking>,
    pub selected: Slots,
    /// When the selection may change with no other event.
    pub recheck_at: Option<Timestamp>,
}

pub fn run<'a>(
    subject: &Subject,
    pool: &Pool,
    ledger: &Ledger,
    fleet: &'a Fleet,
    now: Timestamp,
) -> (Run, Selection<'a>) {
    let account = ledger.account(&subject.key);
    // The last good decisions stay, apart from clusters that are gone or that the namespace may no longer use.
    let hold = |obstacle: &str| {
        let selected = account.listed().also_in(&pool.available).collect();
        let satisfaction = Satisfaction::obstructed(&format!("Earlier decisions are kept, because {obstacle}"));
        (group::as_written(&selected, account), satisfaction, Selection { selected, ..Default::default() })
    };
    let (groups, satisfaction, selection) = match (&subject.rules, &pool.faulty_set) {
        (Err(fault), _) => hold(&format!("the Placement is misconfigured: {fault}")),
        (_, Some((set, error))) => hold(&format!("the selector of the ManagedClusterSet {set} is invalid: {error}")),
        (Ok(rules), None) => {
            let selection = select(rules, pool, account, fleet, now);
            (group::divide(&selection.selected, rules, fleet), Satisfaction::of(&selection, rules, pool), selection)
        }
    };
    let can_label = names::label_value(&subject.key.name).is_ok();
    let targets = if can_label { layout::arrange(&subject.key, &groups, ledger, fleet) } else { Vec::new() };
    let status = status::describe(&subject.status, &targets, subject.rules.as_ref().err(), satisfaction, now);
    let run = Run {
        placement: subject.key.clone(),
        uid: subject.uid.clone(),
        version: subject.version.clone(),
        waves: edit::waves(&targets, fleet),
        status: Some(status).filter(|status| *status != *subject.status),
        previous_status: subject.status.clone(),
    };
    (run, selection)
}

fn select<'a>(rules: &Rules, pool: &Pool, account: &Account, fleet: &'a Fleet, now: Timestamp) -> Selection<'a> {
    let mut selection = Selection::default();
    let mut candidates = pool.matched.clone();
    for slot in pool.matched.also_in(fleet.tainted()) {
        let taints = fleet.cluster(slot).map_or(&[][..], |cluster| &cluster.taints);
        match taint::judge(taints, &rules.tolerations, account.listed().contains(slot), now) {
            Verdict::Tolerated { until } => selection.recheck_at = earlier(selection.recheck_at, until),
            Verdict::Repelled { by } => {
                candidates.set(slot, false);
                selection.repelled_by.push(by);
            }
        }
    }
    match rules.wanted {
        Some(0) => {}
        Some(wanted) if wanted < candidates.count() => {
            let (picked, ranking) = rank::pick(&candidates, wanted, rules, account, fleet, now);
            selection.recheck_at = earlier(selection.recheck_at, ranking.recheck_at);
            (selection.selected, selection.ranking) = (picked, Some(ranking));
        }
        _ => selection.selected = candidates,
    }
    selection
}
