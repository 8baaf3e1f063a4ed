//! The fleet's history. Every replica writes pages of its own, and the leader deletes the old ones.
//!
//! | Module | Job |
//! |---|---|
//! | `recorder` | Takes entries from the gateway and the controllers, logs them, and stores them |
//! | `page` | Decides what goes into which HistoryPage |
//! | `chronicle` | Finds the entries about policies, rollouts and Pauses, by comparing the index with what it was |
//! | `retention` | Deletes the pages that are too old or too many |

mod chronicle;
mod page;
mod recorder;
pub mod retention;

pub use chronicle::{Chronicle, add_manager};
pub use recorder::History;
