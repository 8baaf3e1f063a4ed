//! What the hub knows, arranged to answer "what does this cluster get?" without looking at any other cluster.
//!
//! `state` has the data. Each of the other modules adds the methods for one topic.

mod arrivals;
mod decisions;
mod entries;
mod klusterlets;
mod limits;
mod linger;
mod offers;
mod placements;
mod room;
mod sets;
mod state;
#[cfg(test)]
pub mod tests;
mod withhold;

pub use entries::{Entries, Entry};
pub use room::Questions;
pub use state::{Index, Report, Touched};
pub use withhold::{Suspension, Suspensions};
