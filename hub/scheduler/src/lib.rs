//! Decides which clusters each Placement selects, and which writes bring its PlacementDecisions there.
//!
//! Objects and the time go in; decisions and reasons come out. There is no client and no clock, so a hub and a
//! preview reach the same answer from the same snapshot.
//!
//! A [`Scheduler`] indexes the objects that it is given and works out which Placements each change can affect.
//! A run then takes one Placement through these stages:
//!
//! | Module | Stage |
//! |---|---|
//! | `rules` | Checks and compiles the spec |
//! | `pool`, `predicate` | Finds the clusters of its sets, and those that match its predicates |
//! | `taint` | Drops those with a taint that it does not tolerate |
//! | `room` | Drops those with no free slot for its Footprint, unless they are already selected |
//! | `select` | Keeps the best, by the scores of `rank` and the constraints of `spread` |
//! | `brake`, `approval` | Keeps those that would leave, if they are too many |
//! | `group` | Divides them into decision groups |
//! | `layout` | Gives each a slice, which is one PlacementDecision |
//! | `listing` | Orders and scores the entries of each slice |
//! | `hold` | Records the room that each new pick holds |
//! | `edit` | Orders the writes so that no retained cluster is ever missing |
//! | `status`, `event`, `explain` | Says what happened and why |
//!
//! Where a few clusters have changed and nothing is ranked, `amend` reaches the same result from those clusters alone.

mod brake;
mod capacity;
mod decisions;
mod explain;
mod filter;
mod index;
mod run;
mod scheduler;
mod score;
mod spec;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

pub use brake::approval::{APPROVAL_ANNOTATION, HeldRemoval, MAX_REMOVALS_ANNOTATION, REMOVALS_HELD, approval};
pub use brake::may_hold_removals;
pub use capacity::index::Footprints;
pub use decisions::edit::{Action, Edit};
pub use decisions::group::GroupId;
pub use explain::event::Event;
pub use explain::explanation::{ClusterExplanation, Explanation, RoomExplanation, Verdict, WeightedPrioritizer};
pub use filter::eligibility::{Applicant, Eligibility};
pub use filter::taint::covers;
pub use index::reservation::{HOLDS_ANNOTATION, Reservation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
pub use run::full::{Recount, Run};
pub use scheduler::Scheduler;
pub use spec::misspelt::{IdleKey, idle_keys};

/// For the maps that every run looks into. Its seed is random, as the standard one's is.
type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// The namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: impl Into<Arc<str>>) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}
