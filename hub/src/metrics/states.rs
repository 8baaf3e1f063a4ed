//! The values of the label `state`.

use std::time::Instant;

use berth_crds::ocm::ManagedCluster;
use berth_views::{cluster::ClusterState, policy::PolicyState};

use crate::{
    fleet::{Index, Policy},
    managed_cluster,
};

pub const CLUSTER_STATES: [&str; 5] = ["Pending", "Available", "Unavailable", "Unknown", "Tainted"];
pub const POLICY_STATES: [&str; 5] = ["Refused", "NoClusters", "Compliant", "NonCompliant", "Unknown"];
/// Stands for every value that is not in a label's list, such as a newer agent's type of finding.
pub const OTHER: &str = "Other";

/// An outage counts as Tainted once it has lasted long enough for the hub to taint the cluster.
pub fn cluster_label(cluster: &ManagedCluster) -> &'static str {
    let is_tainted = cluster.spec.taints.iter().any(managed_cluster::is_health_taint);
    match ClusterState::of(cluster) {
        ClusterState::NotAccepted | ClusterState::NotJoined => "Pending",
        ClusterState::Available => "Available",
        ClusterState::Unavailable | ClusterState::Unknown if is_tainted => "Tainted",
        ClusterState::Unavailable => "Unavailable",
        ClusterState::Unknown => "Unknown",
    }
}

pub fn policy_label(index: &Index, policy: &Policy, now: Instant) -> &'static str {
    match PolicyState::of(policy.generation, &policy.status) {
        // A stored status proves nothing while this replica cannot tell whether it is still the current one.
        PolicyState::Compliant if index.freshness.is_stale(now) => "Unknown",
        PolicyState::NotAccepted => "Refused",
        PolicyState::NoClusters => "NoClusters",
        PolicyState::Compliant => "Compliant",
        PolicyState::NonCompliant => "NonCompliant",
        PolicyState::Unknown => "Unknown",
    }
}

#[cfg(test)]
mod tests {
    use berth_crds::{
        condition::{self, Status},
        ocm::UNREACHABLE_TAINT,
    };
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn only_a_cluster_that_has_joined_can_be_in_an_outage() {
        let cases = [
            ("just accepted", false, None, true, "Pending"),
            ("awaited for longer than --grace", false, Some(Status::Unknown), true, "Pending"),
            ("connected", true, Some(Status::True), false, "Available"),
            ("its API server fails", true, Some(Status::False), false, "Unavailable"),
            ("lost", true, Some(Status::Unknown), false, "Unknown"),
            ("lost for long", true, Some(Status::Unknown), true, "Tainted"),
        ];
        for (case, joined, available, tainted, expected) in cases {
            let (mut cluster, now) = (ManagedCluster::default(), Timestamp::UNIX_EPOCH);
            cluster.spec.hub_accepts_client = true;
            cluster.spec.taints.extend(tainted.then(|| managed_cluster::health_taint(UNREACHABLE_TAINT, now)));
            let conditions = &mut cluster.status.get_or_insert_default().conditions;
            conditions.extend(joined.then(|| condition::new(managed_cluster::JOINED, Status::True, "", "", now)));
            conditions.extend(available.map(|status| condition::new(managed_cluster::AVAILABLE, status, "", "", now)));
            assert_eq!(cluster_label(&cluster), expected, "{case}");
        }
    }
}
