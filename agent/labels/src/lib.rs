//! Decides which labels nodes, namespaces and pods get, and which they lose.
//!
//! A [`Snapshot`] of a cluster and its policies go in. Findings and edits come out. There is no client and no clock
//! here, so a live cluster and a dump of it get the same results.
//!
//! | Question | Entry point |
//! |---|---|
//! | What must be read? | [`Policy::kinds`], or [`kinds::all`] |
//! | What is wrong, and what may be written now? | [`EvalInput::evaluate`] |
//! | What is wrong, and what would these policies change? | [`audit`] |

mod annotations;
mod decide;
mod evaluate;
mod finding;
mod input;
mod keys;
pub mod kinds;
mod namespace_selectors;
mod object;
mod policy;
mod record;
mod selector_terms;
mod snapshot;
mod sources;
#[cfg(test)]
mod tests;

pub use decide::Coverage;
pub use evaluate::{Evaluation, audit};
pub use input::EvalInput;
pub use object::Object;
pub use policy::{Limits, Policy};
pub use record::{Edit, KEYS_ANNOTATION, ORIGINS_ANNOTATION, Target};
pub use snapshot::Snapshot;
