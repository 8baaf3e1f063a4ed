//! Decides which labels nodes, namespaces and pods get and lose, and the same for the taints of nodes.
//!
//! A [`Snapshot`] of a cluster and its policies go in. Findings and edits come out. There is no client and no clock
//! here, so a live cluster and a dump of it get the same results.
//!
//! | Question | Entry point |
//! |---|---|
//! | What must be read? | [`Policy::kinds`], or [`all_kinds`] |
//! | What is wrong, and what may be written now? | [`EvalInput::evaluate`] |
//! | What is wrong, and what would these policies change? | [`audit`] |

mod annotations;
mod decide;
mod edit;
mod evaluate;
mod field;
mod finding;
mod guards;
mod input;
mod key_changes;
mod keys;
pub mod kinds;
mod object;
mod policy;
mod record;
mod selector_terms;
mod snapshot;
mod sources;
#[cfg(test)]
mod tests;

pub use decide::context::Coverage;
pub use edit::{Changes, Edit, Target};
pub use evaluate::{Evaluation, audit};
pub use field::Field;
pub use input::EvalInput;
pub use key_changes::{apply_to_cluster, foresee};
pub use object::Object;
pub use policy::{Limits, Policy};
pub use snapshot::Snapshot;
pub use sources::registry::all_kinds;
