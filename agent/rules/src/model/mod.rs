//! Compact summaries of a cluster's objects. `cluster.rs` holds them all, and knows nothing of policies.

pub(crate) mod cluster;
pub(crate) mod constraints;
pub mod control_plane;
pub(crate) mod disruption;
pub mod exempt;
pub(crate) mod machine_sets;
pub(crate) mod maps;
pub(crate) mod metadata;
pub(crate) mod namespace;
pub(crate) mod node;
pub(crate) mod operators;
pub(crate) mod owners;
pub(crate) mod packed_labels;
pub(crate) mod pod;
pub(crate) mod resources;
pub(crate) mod restart_loops;
pub(crate) mod scheduling_needs;
pub(crate) mod snapshot;
pub(crate) mod storage;
pub(crate) mod toleration;
pub(crate) mod workload;
