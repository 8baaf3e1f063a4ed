//! Translates the NodePools that a hosting cluster reports for its guests.
//!
//! They are never cut short, since a guest would remove what is missing. Past a limit, a guest's are unknown instead.

use berth_crds::{
    berth::{GuestReport, NodePool, NodePools, NodeTaint},
    names::clip,
};
use prost::Message;

use crate::v1;

/// The most guests of one hosting cluster whose NodePools are relayed.
pub const MAX_GUESTS: usize = 500;
/// The most bytes for the NodePools of one guest, and for those of all guests of one hosting cluster.
const MAX_GUEST_BYTES: usize = 64 * 1024;
const MAX_HOST_BYTES: usize = 256 * 1024;

impl From<NodePools> for v1::NodePools {
    fn from(NodePools { pools, error }: NodePools) -> Self {
        let taint = |NodeTaint { key, value, effect }| v1::Taint { key, value, effect };
        let pool = |NodePool { name, labels, node_labels, taints }| v1::NodePool {
            name,
            labels,
            node_labels,
            taints: taints.into_iter().map(taint).collect(),
        };
        Self { pools: pools.into_iter().map(pool).collect(), error }
    }
}

impl From<v1::NodePools> for NodePools {
    fn from(v1::NodePools { pools, error }: v1::NodePools) -> Self {
        let taint = |v1::Taint { key, value, effect }| NodeTaint { key, value, effect };
        let pool = |v1::NodePool { name, labels, node_labels, taints }| NodePool {
            name,
            labels,
            node_labels,
            taints: taints.into_iter().map(taint).collect(),
        };
        Self { pools: pools.into_iter().map(pool).collect(), error: clip(&error, 300) }
    }
}

pub fn write_guests(guests: &[GuestReport]) -> v1::GuestReports {
    let guests =
        guests.iter().cloned().map(|GuestReport { cluster, hosted_cluster, hosted_cluster_uid, node_pools }| {
            v1::GuestReport { cluster, hosted_cluster, hosted_cluster_uid, node_pools: Some(node_pools.into()) }
        });
    v1::GuestReports { guests: within_limits(guests) }
}

pub fn read_guests(reports: &v1::GuestReports) -> Vec<GuestReport> {
    let read = |guest: v1::GuestReport| GuestReport {
        cluster: clip(&guest.cluster, 63),
        hosted_cluster: clip(&guest.hosted_cluster, 63 + 1 + 253),
        hosted_cluster_uid: clip(&guest.hosted_cluster_uid, 63),
        node_pools: guest.node_pools.map_or_else(|| NodePools::unknown("the hosting cluster sent none"), Into::into),
    };
    within_limits(reports.guests.iter().cloned()).into_iter().map(read).collect()
}

/// The smallest go first, so that one tenant's large NodePools crowd out no other's.
fn within_limits(guests: impl Iterator<Item = v1::GuestReport>) -> Vec<v1::GuestReport> {
    let mut guests = Vec::from_iter(guests.take(MAX_GUESTS));
    let size = |pools: &v1::NodePools| pools.pools.iter().map(|pool| pool.encoded_len() + 16).sum::<usize>();
    let mut by_size = Vec::from_iter(guests.iter_mut().filter_map(|guest| guest.node_pools.as_mut()));
    by_size.sort_by_cached_key(|pools| size(pools));
    let mut total = 0;
    for pools in by_size {
        let own = size(pools);
        total += own;
        let (whose, limit) = if own > MAX_GUEST_BYTES {
            ("they", MAX_GUEST_BYTES)
        } else if own > 0 && total > MAX_HOST_BYTES {
            ("those of the hosting cluster's guests together", MAX_HOST_BYTES)
        } else {
            continue;
        };
        *pools = NodePools::unknown(format!("{whose} have over {} KiB of labels and taints", limit / 1024)).into();
    }
    guests
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_gets_all_of_its_node_pools_or_none() {
        let guest = |kib: &usize| {
            let pool = NodePool { node_labels: [("k".into(), "v".repeat(kib * 1024))].into(), ..NodePool::default() };
            GuestReport { node_pools: NodePools { pools: vec![pool], error: String::new() }, ..GuestReport::default() }
        };
        let cases: [(&[usize], &str); 3] = [(&[1, 63], "++"), (&[65, 1], "-+"), (&[60, 61, 60, 60, 60, 1], "+-++++")];
        for (sizes, expected) in cases {
            let guests = Vec::from_iter(sizes.iter().map(guest));
            let read = read_guests(&write_guests(&guests));
            let outcome = |(read, sent): (&GuestReport, &GuestReport)| match &read.node_pools {
                _ if read == sent => '+',
                NodePools { pools, error } if pools.is_empty() && error.contains("KiB") => '-',
                _ => '?',
            };
            assert_eq!(String::from_iter(read.iter().zip(&guests).map(outcome)), expected);
        }
    }
}
