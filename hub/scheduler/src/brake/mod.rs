//! Keeps clusters in a Placement's decisions when too many would leave. A cluster that no longer exists is never kept.
//!
//! By default the brake sets a [`floor`] under what is left. An annotation replaces that with a [`limit`] on what may
//! go at once. Either way the stored condition is all that it remembers, so a restart or a preview decides the same.

pub mod approval;
mod floor;
mod limit;

use berth_crds::condition;
use berth_crds::names::clip;
use berth_crds::ocm::{Placement, PlacementStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use self::limit::Limit;
pub use self::limit::RemovalDebounce;
use crate::brake::approval::{MAX_REMOVALS_ANNOTATION, REMOVALS_HELD};
use crate::explain::explanation::Explainer;
use crate::explain::status;
use crate::index::fleet::ClusterIds;
use crate::run::full::CycleState;
use crate::score::select::Selection;
use crate::spec::rules::Misconfiguration;

const NAMES_SHOWN: usize = 5;
const NOTHING_HELD: &str = "No removal is held";

#[derive(Clone, Copy, PartialEq)]
pub enum Brake {
    Off,
    Floor,
    Limit(Limit),
}

impl Brake {
    /// No cluster may leave while the annotation is faulty.
    pub const FAULTY: Self = Self::Limit(Limit::Clusters(0));

    pub fn of(placement: &ObjectMeta, strict_ocm: bool) -> Result<Self, Misconfiguration> {
        let annotation = placement.annotations.as_ref().and_then(|all| all.get(MAX_REMOVALS_ANNOTATION));
        Ok(match annotation.map(|text| Limit::parse(text)).transpose()? {
            None if strict_ocm => Self::Off,
            None => Self::Floor,
            Some(Limit::Percent(100)) => Self::Off,
            Some(limit) => Self::Limit(limit),
        })
    }
}

/// False if the brake is sure to let all but `left` of the Placement's clusters go. It needs no other object.
pub fn may_hold_removals(placement: &Placement, left: usize, strict_ocm: bool, now: Timestamp) -> bool {
    let Some(status) = &placement.status else { return false };
    let listed = reported(status);
    match Brake::of(&placement.metadata, strict_ocm).unwrap_or(Brake::FAULTY) {
        Brake::Off => false,
        _ if approval::held_since(status).is_some() => true,
        Brake::Floor => floor::is_too_few(left, floor::recent_size(status, listed, now)),
        Brake::Limit(limit) => limit.of(listed) < listed.saturating_sub(left),
    }
}

/// How many clusters the status says that the decisions list.
fn reported(status: &PlacementStatus) -> usize {
    usize::try_from(status.number_of_selected_clusters).unwrap_or(0)
}

/// Whether every cluster that `selection` drops may leave at once, as far as that shows without looking at them.
pub fn allows_all_removals(state: &CycleState, selection: &Selection) -> bool {
    let left = selection.selected.count();
    match state.placement.brake {
        Brake::Off => true,
        Brake::Floor => !floor::is_too_few(left, floor::size(state, left)),
        Brake::Limit(_) => false,
    }
}

/// Fills in what `selection` keeps and holds. Without `gathering`, removals within a limit are made at once.
pub fn apply(state: &CycleState, selection: &mut Selection, debounce: Option<&mut Option<Box<RemovalDebounce>>>) {
    let CycleState { placement, slices, fleet, .. } = *state;
    let held_since = approval::held_since(&placement.status);
    // While CEL is still being evaluated, nothing shows that a hold is over.
    if allows_all_removals(state, selection)
        && (placement.brake == Brake::Off || held_since.is_none() || state.matches.is_complete())
    {
        return;
    }
    let present: ClusterIds = slices.listed().iter().filter(|&id| fleet.cluster(id).is_some()).collect();
    let leaving: ClusterIds = present.not_in(&selection.selected).collect();
    if !state.matches.is_complete() {
        selection.kept = leaving;
        return;
    }
    match (held_since, placement.brake) {
        (Some(since), _) => {
            debounce.and_then(Option::take);
            let is_approved =
                approval::reader(placement.approval.as_deref().unwrap_or_default(), &placement.uid, since);
            selection.held = leaving.iter().filter(|&id| !is_approved(fleet.name(id))).collect();
        }
        (None, Brake::Limit(limit)) => limit.apply(state, present.count(), leaving, selection, debounce),
        (None, _) => selection.held = leaving,
    }
    selection.kept.add_all(&selection.held);
}

/// Sets the condition, and returns its message if a hold begins.
pub fn record(state: &CycleState, selection: &Selection, status: &mut PlacementStatus) -> Option<String> {
    let CycleState { placement, now, .. } = *state;
    if placement.brake == Brake::Off {
        status.conditions.retain(|condition| condition.type_ != REMOVALS_HELD);
        return None;
    }
    let was_held = approval::held_since(&placement.status).is_some();
    if !selection.held.is_empty() {
        let (reason, message) = describe_hold(state, selection);
        condition::set(&mut status.conditions, condition::new(REMOVALS_HELD, true, reason, &message, now));
        return (!was_held).then_some(message);
    }
    // While the rules cannot be applied, nothing shows that the clusters match again.
    if was_held && state.rules().is_err() && !(placement.approval.is_some() && state.matches.is_complete()) {
        return None;
    }
    let message = match placement.brake {
        Brake::Floor => floor::remember(state, selection.selected.count() + selection.kept.count())?,
        _ => NOTHING_HELD.into(),
    };
    condition::set(&mut status.conditions, condition::new(REMOVALS_HELD, false, "NothingHeld", message, now));
    None
}

/// The reason and the message.
fn describe_hold(state: &CycleState, selection: &Selection) -> (&'static str, String) {
    let CycleState { placement, fleet, .. } = *state;
    let mut held: Vec<_> = selection.held.iter().collect();
    fleet.sort_by_name(&mut held);
    let mut names: Vec<_> = held.iter().take(NAMES_SHOWN).map(|&id| clip(fleet.name(id), 63)).collect();
    names.extend((held.len() > NAMES_SHOWN).then(|| format!("and {} more", held.len() - NAMES_SHOWN)));
    let explainer = Explainer::new(state, selection);
    let causes = status::count(held.iter().map(|&id| explainer.verdict_without_brake(id).1));
    let causes = status::tally(causes.map(|(count, cause)| (count, format!("({cause})"))));
    let left = selection.selected.count();
    let (reason, why) = match placement.brake {
        Brake::Floor => (floor::REASON, floor::describe(left, floor::size(state, left))),
        _ => ("TooManyRemovals", format!("by {MAX_REMOVALS_ANNOTATION}")),
    };
    let message = format!(
        "{} held {why}: {}. Causes: {}. Undo the change, or run: berth approve {} -n {}",
        if held.len() == 1 { "1 removal is".into() } else { format!("{} removals are", held.len()) },
        names.join(", "),
        clip(&causes, 400),
        placement.key.name,
        placement.key.namespace,
    );
    (reason, message)
}
