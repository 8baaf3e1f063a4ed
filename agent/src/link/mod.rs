//! The agent's side of the link: join, stay connected, store what the hub sends, and report back.
//!
//! The `leader` gets an `identity`, and runs one `session` after another, with pauses from `redial`. What the hub sends
//! goes through `settle` and `writes` to become `assignments`, and `exchanges` answers it. A replica that cannot reach its Lease runs `standby`.

mod assignments;
mod dial;
mod exchanges;
mod identity;
mod leader;
mod options;
mod redial;
mod report_sender;
mod session;
mod settle;
mod shared;
mod standby;
mod state;
mod writes;

pub use dial::{HubError, dial, explain};
pub use identity::{Identity, Membership, StoredIdentity, stored_identity};
pub use leader::lead;
pub use options::Options;
pub use shared::Link;
pub use standby::stand_by;
pub use state::LinkState;
