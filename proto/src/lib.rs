//! The gRPC contract between hub and agent, and its translation to and from the API's types.

mod codec;
mod convert;
mod moves;
mod node_pools;
mod report_changes;
mod restrictions;

pub use convert::{MAX_POLICIES, read_capabilities, read_report, read_room, read_warnings, write_report, write_room};
pub use moves::{MAX_MOVE_REPORTS, read_moves, write_moves};
pub use node_pools::{MAX_GUESTS, read_guests, write_guests};
pub use report_changes::{apply_report_changes, report_changes};

pub mod v1 {
    tonic::include_proto!("berth.v1");
}

/// The largest message that a hub takes from an agent.
pub const MAX_AGENT_MESSAGE: usize = 1 << 20;

/// Open Cluster Management's own ClusterClaims, which count towards no limit.
pub const RESERVED_CLAIMS: [&str; 4] = [
    "id.k8s.io",
    "kubeversion.open-cluster-management.io",
    "platform.open-cluster-management.io",
    "product.open-cluster-management.io",
];
