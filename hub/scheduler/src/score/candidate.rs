//! The order in which clusters are selected.

use std::cmp::{Ordering, Reverse};

use crate::capacity::FreeSlots;
use crate::index::{ClusterId, Fleet, NameOrder};
use crate::util::least;

/// The bonus for each free slot. It exceeds the whole range of Balance, so capacity counts for more.
const PER_SLOT: i64 = 250;
/// The bonus for a cluster in which the Placement has already reserved a slot. It beats any number of free slots.
const OWN_RESERVATION: i64 = 1 << 48;
/// The bonus for a selected cluster that must keep its place. It beats everything else.
pub const PINNED: i64 = 1 << 56;

/// What a cluster's capacity adds to its total score, for a Placement with a Footprint.
pub fn capacity_bonus(free: &FreeSlots) -> i64 {
    match free {
        FreeSlots::OwnReservation => OWN_RESERVATION,
        FreeSlots::Unreserved(count) => PER_SLOT * i64::from(*count),
    }
}

/// A cluster that has passed the filters, with what decides its rank.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub id: ClusterId,
    /// Whether it has an untolerated `PreferNoSelect` taint.
    pub is_avoided: bool,
    /// Its weighted scores and any bonus. Spread is left out, because it changes with each cluster that is selected.
    pub total: i64,
}

impl Candidate {
    pub fn is_pinned(self) -> bool {
        self.total > PINNED / 2
    }

    /// A sort key that puts the best first: avoided clusters go last, then the higher total wins, then the name.
    pub fn order(self, fleet: &Fleet) -> (bool, Reverse<i64>, NameOrder<'_>) {
        (self.is_avoided, Reverse(self.total), fleet.name_order(self.id))
    }

    /// Compares by [`Self::order`], and reads the names only for a tie.
    fn compare(self, other: Self, fleet: &Fleet) -> Ordering {
        let by_total = (self.is_avoided, other.total).cmp(&(other.is_avoided, self.total));
        by_total.then_with(|| fleet.name_order(self.id).cmp(&fleet.name_order(other.id)))
    }
}

/// The best `count` candidates, with the worst of them last.
pub fn best(candidates: impl Iterator<Item = Candidate>, count: usize, fleet: &Fleet) -> Vec<Candidate> {
    least(candidates, count, |left, right| left.compare(*right, fleet))
}

/// What an unselected cluster must outrank to change a selection.
#[derive(Clone, Copy)]
pub struct Cutoff {
    /// The lowest-ranked selected cluster.
    pub last: Candidate,
    /// The same in the ranking without Balance, if that ranking decided which clusters keep their place.
    pub without_balance: Option<Candidate>,
}
