//! Finds the source of each target, and the labels and taints that it offers.
//!
//! A source that is not found is different from a source that offers nothing. Only the second one causes labels and
//! taints to be removed.
//!
//! Each kind of source is one file with a `SOURCE`, which `registry` lists.

pub(crate) mod cluster_api;
pub(crate) mod hosted_cluster;
pub(crate) mod inline;
pub(crate) mod machine_api;
pub(crate) mod machine_set;
pub(crate) mod machines;
pub(crate) mod managed_cluster;
pub(crate) mod namespace;
pub(crate) mod node;
pub(crate) mod node_pool;
pub(crate) mod registry;
pub(crate) mod source;
