//! Sums up the cluster's version, node resources and ClusterClaims into the inventory that the hub publishes.

use std::collections::BTreeMap;

use berth_crds::{ocm::ClusterClaim, quantity};
use berth_proto::{RESERVED_CLAIMS, v1};
use berth_rules::set_entry;
use berth_runtime::cache::{Cache, Change, Source, State};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use tokio::sync::watch;

use crate::{cache::trimmed::Node, channels::publish};

/// Every agent lists nodes, and its heap keeps the size that one page needed. Small pages keep an idle agent small.
const PAGE_SIZE: u32 = 10;
const LOCAL_ONLY: &str = "open-cluster-management.io/spoke-only";
/// The claims share a message with the cluster's report. The hub publishes only a few, and chooses them.
const MAX_CLAIM_BYTES: usize = 256 * 1024;

/// A node's resources in thousandths.
#[derive(PartialEq)]
struct Resources {
    capacity: Vec<(String, i128)>,
    allocatable: Vec<(String, i128)>,
}

impl Resources {
    fn of(node: Node) -> Option<Self> {
        let read = |amounts: Option<BTreeMap<String, Quantity>>| {
            let amounts = amounts.into_iter().flatten();
            amounts.filter_map(|(name, amount)| Some((name, quantity::parse_milli(&amount.0).ok()?))).collect()
        };
        let status = node.status?;
        let is_cordoned = node.spec.is_some_and(|spec| spec.unschedulable == Some(true));
        let allocatable = if is_cordoned { Vec::new() } else { read(status.allocatable) };
        Some(Self { capacity: read(status.capacity), allocatable })
    }
}

/// What is kept of the objects of one watch, by name.
struct Projection<T> {
    items: BTreeMap<String, T>,
    state: State,
}

impl<T: PartialEq> Projection<T> {
    fn new() -> Self {
        Self { items: BTreeMap::new(), state: State::Syncing }
    }

    /// Returns whether anything has changed.
    fn apply<K: ResourceExt>(&mut self, change: Change<K>, read: impl Fn(K) -> Option<T>) -> bool {
        match change {
            Change::State(state) => {
                self.state = state;
                true
            }
            Change::Upsert(object) => set_entry(&mut self.items, object.name_any(), read(object)),
            Change::Remove(key) => set_entry(&mut self.items, key.name.to_string(), None),
            Change::Unreadable(_) => false,
        }
    }
}

/// Publishes the inventory whenever it changes. While a watch is not Fresh, the last one stands.
pub async fn follow_inventory(
    cache: Cache,
    mut version: watch::Receiver<String>,
    inventory: watch::Sender<Option<v1::Inventory>>,
) -> anyhow::Result<()> {
    let mut node_changes = cache.subscribe::<Node>(Source::of::<Node>().page_size(PAGE_SIZE));
    let mut claim_changes = cache.subscribe::<ClusterClaim>(Source::of::<ClusterClaim>());
    let mut nodes = Projection::new();
    let mut claims = Projection::new();
    let shared_value = |claim: ClusterClaim| (!claim.labels().contains_key(LOCAL_ONLY)).then_some(claim.spec.value);
    loop {
        let changed = tokio::select! {
            Some(change) = node_changes.next() => nodes.apply(change, Resources::of),
            Some(change) = claim_changes.next() => claims.apply(change, shared_value),
            Ok(()) = version.changed() => true,
        };
        let is_known = nodes.state == State::Fresh && claims.state == State::Fresh && !version.borrow().is_empty();
        if changed && is_known {
            publish(&inventory, Some(sum_up(&version.borrow(), &nodes.items, &claims.items)));
        }
    }
}

fn sum_up(version: &str, nodes: &BTreeMap<String, Resources>, claims: &BTreeMap<String, String>) -> v1::Inventory {
    let total = |part: fn(&Resources) -> &[(String, i128)]| {
        let mut sums = BTreeMap::<&str, i128>::new();
        for (name, amount) in nodes.values().flat_map(part) {
            sums.entry(name).and_modify(|sum| *sum = sum.saturating_add(*amount)).or_insert(*amount);
        }
        let in_bytes = |name: &str| matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
        sums.into_iter().map(|(name, sum)| (name.into(), quantity::format_milli(sum, in_bytes(name)))).collect()
    };
    let (reserved, others): (Vec<_>, Vec<_>) = claims
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .partition(|(name, _)| RESERVED_CLAIMS.contains(&name.as_str()));
    let count = reserved.len() + others.len();
    let mut bytes = 0;
    let sent = reserved.into_iter().chain(others).take_while(|(name, value)| {
        bytes += name.len() + value.len();
        bytes <= MAX_CLAIM_BYTES
    });
    let claims = Vec::from_iter(sent.map(|(name, value)| v1::Claim { name: name.clone(), value: value.clone() }));
    v1::Inventory {
        kubernetes_version: version.into(),
        capacity: total(|node| &node.capacity),
        allocatable: total(|node| &node.allocatable),
        unsent_claims: (count - claims.len()) as u32,
        claims,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cordoned_nodes_count_only_as_capacity_and_reserved_claims_come_first() {
        let nodes = [("a", false), ("b", false), ("c", true)].map(|(name, cordoned)| {
            let amounts = json!({"cpu": "1500m", "memory": "512Mi"});
            let node =
                json!({"spec": {"unschedulable": cordoned}, "status": {"capacity": amounts, "allocatable": amounts}});
            (name.to_owned(), Resources::of(serde_json::from_value(node).unwrap()).unwrap())
        });
        let names = (10..40).map(|number| format!("a{number}")).chain(["id.k8s.io".into()]);

        let inventory = sum_up("v1", &nodes.into(), &names.map(|name| (name, "x".into())).collect());

        assert_eq!(json!(inventory.capacity), json!({"cpu": "4500m", "memory": "1536Mi"}));
        assert_eq!(json!(inventory.allocatable), json!({"cpu": "3", "memory": "1Gi"}));
        let names: Vec<_> = inventory.claims.iter().map(|claim| &*claim.name).collect();
        assert_eq!((names.len(), names[0], names[20]), (31, "id.k8s.io", "a29"));
    }

    #[test]
    fn claims_that_do_not_fit_into_a_message_are_counted() {
        let claims = (1000..1300).map(|number| (format!("{number}"), "x".repeat(1020))).collect();
        let inventory = sum_up("v1", &BTreeMap::new(), &claims);
        assert_eq!((inventory.claims.len(), inventory.unsent_claims), (256, 44));
    }
}
