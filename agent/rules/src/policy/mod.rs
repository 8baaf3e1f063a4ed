//! NodePlacements in the form that is matched against pods: what each targets, what it wants, and how they combine.

pub(crate) mod combination;
pub(crate) mod intent;
pub(crate) mod policies;
pub(crate) mod target;
