//! The commands that install a hub, and that take a cluster through its life on one.
//!
//! Each reads what is there and does only what is missing, so running it again finishes an interrupted run.
//!
//! | Module | Job |
//! |---|---|
//! | `install`, `join`, `detach` | Those commands |
//! | `relocate` | `berth move` and `berth rename` |
//! | `target` | Finds the managed cluster |
//! | `values`, `manifests` | The charts' values, and what a dry run prints |
//! | `kept_policies` | Whether a cluster would keep its policies on another hub or under another name |
//! | `removal` | Takes an agent, and what it has written, out of a cluster |
//! | `wait` | Waits, and says what for |

pub mod detach;
mod imports;
pub mod install;
pub mod join;
mod kept_policies;
mod manifests;
pub mod relocate;
mod removal;
mod target;
mod values;
mod wait;
