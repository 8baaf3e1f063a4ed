//! The removal brake: keeps clusters in a Placement's decisions when too many would be removed, until a user approves.
//!
//! By default it sets a `floor` on how many clusters are left. An annotation replaces that with a `limit` on how many
//! are removed at once. A cluster that no longer exists is never kept. What the brake remembers of a hold is stored in
//! the condition `RemovalsHeld`, so a restarted hub or a preview decides the same.

mod apply;
mod approval;
pub mod floor;
mod limit;
mod stored;

pub use apply::{apply, may_hold_removals};
pub use approval::{HeldRemoval, approval, approval_of_message, name_held};
pub use limit::RemovalDebounce;
pub use stored::{NOTHING_HELD, REMOVALS_HELD, held_since};
