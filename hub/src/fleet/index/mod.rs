//! What the hub knows, arranged to answer "what does this cluster get?" without looking at any other cluster.
//!
//! `state` has the data. Each of the other modules adds the methods for one topic.

mod arrivals;
mod decisions;
mod entries;
mod footprints;
mod klusterlets;
mod known;
mod limits;
mod linger;
mod node_pools;
mod placements;
mod policies;
mod previews;
mod receipts;
mod restrictions;
mod sets;
mod state;
#[cfg(test)]
pub mod tests;
mod withhold;

pub use entries::Entry;
pub use footprints::FootprintSpecs;
pub use known::KnownPause;
pub use restrictions::{PauseId, Restrictions, wait_for};
pub use state::{Affected, Index, Report};
pub use withhold::{Suspension, Withheld};
