//! Finds the source of each target, and the labels that it offers.
//!
//! A source that is not found is different from a source that offers no labels. Only the second one causes labels to
//! be removed.

pub(crate) mod cluster_api;
pub(crate) mod hypershift;
pub(crate) mod lineage;
pub(crate) mod machine_api;
pub(crate) mod machines;
pub(crate) mod source;
