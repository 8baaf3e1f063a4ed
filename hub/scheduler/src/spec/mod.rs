//! Validates a Placement and compiles it once, when it changes. Whether it is valid never depends on the fleet.

mod annotations;
mod misconfiguration;
mod misspelt;
mod placement;
mod predicate;
mod prioritizer;
mod rules;

pub use annotations::{APPROVAL_ANNOTATION, Brake, Limit, MAX_REMOVALS_ANNOTATION};
pub use misconfiguration::Misconfiguration;
pub use misspelt::{IneffectiveKey, ineffective_keys};
pub use placement::{PlacementInfo, is_scheduled};
pub use predicate::{CelFailure, Predicates};
pub use prioritizer::Prioritizer;
pub use rules::{GroupSize, Rules};
