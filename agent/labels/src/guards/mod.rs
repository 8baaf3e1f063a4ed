//! Finds what else depends on a label or a taint, so that writing or removing one does no harm by surprise.

pub(crate) mod machine_config;
pub(crate) mod namespace_selectors;
pub(crate) mod pod_selectors;
pub(crate) mod taints;
