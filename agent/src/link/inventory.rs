//! Observes what the hub publishes about this cluster: its health, version, resources and claims.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use berth_crds::{ocm::ClusterClaim, quantity};
use berth_proto::{RESERVED_CLAIMS, v1};
use berth_runtime::watch::{Change, Config, Key, changes};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{Api, Client, ResourceExt};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::trimmed::Node;

/// Every agent lists nodes, and keeps the heap that one page needed, so this is part of the size of an idle one.
const PAGE_SIZE: u32 = 10;
const PROBE: Duration = Duration::from_secs(5);
/// How long the API server must fail before the hub is told.
pub const TOLERANCE: Duration = Duration::from_secs(20);
const LOCAL_ONLY: &str = "open-cluster-management.io/spoke-only";
/// The claims share a message with the cluster's report. The hub publishes only a few, and chooses them.
const MAX_CLAIM_BYTES: usize = 256 * 1024;

#[derive(Clone, Default, PartialEq)]
pub struct ClusterStatus {
    pub health: v1::Health,
    /// `None` until it is known whole.
    pub inventory: Option<v1::Inventory>,
}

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
        let (status, cordoned) = (node.status?, node.spec.is_some_and(|spec| spec.unschedulable == Some(true)));
        Some(Self { capacity: read(status.capacity), allocatable: read(status.allocatable.filter(|_| !cordoned)) })
    }
}

/// What one watch has delivered, by name.
struct Listed<T> {
    items: BTreeMap<String, T>,
    synced: bool,
}

impl<T: PartialEq> Listed<T> {
    /// Returns whether anything has changed.
    fn apply<K: ResourceExt>(&mut self, change: Change<K>, read: impl Fn(K) -> Option<T>) -> bool {
        let (name, item) = match change {
            Change::Listing | Change::Synced => {
                self.synced = matches!(change, Change::Synced);
                return true;
            }
            Change::Upsert(object) => (object.name_any(), read(object)),
            Change::Unreadable(object) => (Key::of(&object.metadata).name, None),
            Change::Remove(key) => (key.name, None),
        };
        let old = self.items.remove(&name);
        let changed = old != item;
        self.items.extend(item.map(|item| (name, item)));
        changed
    }
}

pub async fn observe(client: &Client, local: &watch::Sender<ClusterStatus>) {
    let (version, mut versions) = watch::channel(String::new());
    let follow = async {
        let mut node_changes = pin!(changes::<Node>(Api::all(client.clone()), Config::default().page_size(PAGE_SIZE)));
        let mut claim_changes = pin!(changes::<ClusterClaim>(Api::all(client.clone()), Config::default()));
        let mut nodes = Listed { items: BTreeMap::new(), synced: false };
        let mut claims = Listed { items: BTreeMap::new(), synced: false };
        let shared = |claim: ClusterClaim| (!claim.labels().contains_key(LOCAL_ONLY)).then_some(claim.spec.value);
        loop {
            let changed = tokio::select! {
                Some(change) = node_changes.next() => nodes.apply(change, Resources::of),
                Some(change) = claim_changes.next() => claims.apply(change, shared),
                _ = versions.changed() => true,
            };
            if changed && nodes.synced && claims.synced && !versions.borrow().is_empty() {
                let inventory = Some(sum_up(&versions.borrow(), &nodes.items, &claims.items));
                local.send_if_modified(|local| std::mem::replace(&mut local.inventory, inventory) != local.inventory);
            }
        }
    };
    tokio::join!(follow, probe(client, local, &version));
}

async fn probe(client: &Client, local: &watch::Sender<ClusterStatus>, version: &watch::Sender<String>) {
    let mut last_well = Instant::now();
    loop {
        let ask = async {
            client.request_text(http::Request::get("/livez").body(Vec::new())?).await?;
            anyhow::Ok(client.apiserver_version().await?.git_version)
        };
        match timeout(PROBE, ask).await.map_err(anyhow::Error::from).flatten() {
            Ok(found) => {
                last_well = Instant::now();
                version.send_if_modified(|version| std::mem::replace(version, found) != *version);
                local.send_if_modified(|local| !std::mem::take(&mut local.health.failure).is_empty());
            }
            Err(error) if last_well.elapsed() >= TOLERANCE && local.borrow().health.failure.is_empty() => {
                local.send_modify(|local| local.health.failure = format!("The API server is not well: {error}"));
            }
            Err(_) => {}
        }
        sleep(PROBE).await;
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
    let (count, mut bytes) = (reserved.len() + others.len(), 0);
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
