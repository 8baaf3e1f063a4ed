//! Works out what Pending pods may take before a replacement is scheduled.
//!
//! They are ahead of the replacement in the scheduler's queue, and Berth cannot tell where they will land. So each of
//! them counts on every node that could take it. But each lands on only one node, so a few of them cannot fill many
//! nodes.

use std::collections::{HashMap, HashSet};

use crate::fit::filters::Filters;
use crate::fit::occupancy::Demand;
use crate::fit::topology::{Domain, domain};
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::resources::Resources;

const ANTI_AFFINITY: &str = "room under pod anti-affinity";

/// The Pending pods that could keep one replacement off a node in other ways than by using its resources.
pub(super) struct PendingCompetitors<'a> {
    /// Something that a Pending pod takes from the replacement on whichever node it lands.
    lost_everywhere: Option<&'static str>,
    /// Pods that cannot share a node with the replacement, each with what the two compete for.
    conflicting: Vec<(&'a Pod, &'static str)>,
    /// The domains that anti-affinity closes to the replacement if a Pending pod lands there.
    anti_affinity_domains: HashSet<Domain<'a>>,
    /// For each spread constraint, how many pods that it counts may come to each domain.
    pending_by_domain: Vec<HashMap<Domain<'a>, usize>>,
    /// For each StorageClass that the replacement needs, how many volumes the Pending pods are waiting for.
    unbound_claims: HashMap<&'a str, usize>,
}

impl<'a> PendingCompetitors<'a> {
    pub fn new(filters: &Filters<'_, 'a>) -> Self {
        let pod = filters.pod;
        let cluster = filters.occupancy.cluster;
        let skews = &filters.topology().skews;
        let mut competitors = Self {
            lost_everywhere: None,
            conflicting: Vec::new(),
            anti_affinity_domains: HashSet::new(),
            pending_by_domain: vec![HashMap::new(); skews.len()],
            unbound_claims: filters.volumes.unbound_classes().map(|class| (class, 0)).collect(),
        };
        let mut names_one_node = HashMap::new();
        for &other in &filters.occupancy.pending {
            let destinations = || cluster.nodes.values().filter(|node| may_land_on(filters, other, node));
            let may_land = || other.nominated.is_some() || destinations().next().is_some();
            let in_same_namespace = other.namespace == pod.namespace;

            let is_shared =
                |claim: &String| other.volumes.claims.contains(claim) && cluster.storage.is_for_one_node(pod, claim);
            if in_same_namespace && pod.volumes.claims.iter().any(is_shared) && may_land() {
                competitors.lost_everywhere = Some("a shared claim");
            }
            if filters.topology().starts_group && pod.affinity_is_met_by(other, cluster) && may_land() {
                competitors.lost_everywhere = Some("room under pod affinity");
            }
            if pod.needs.port_conflict(&other.needs).is_some() {
                competitors.conflicting.push((other, "a host port"));
            }
            if pod.volumes.disk_conflict(&other.volumes).is_some() {
                competitors.conflicting.push((other, "a disk"));
            }
            for key in pod.anti_affinity_keys(other, cluster) {
                if *names_one_node.entry(key).or_insert_with(|| is_unique(cluster, key)) {
                    competitors.conflicting.push((other, ANTI_AFFINITY));
                } else {
                    competitors.anti_affinity_domains.extend(destinations().filter_map(|node| domain(node, key)));
                }
            }
            for (skew, pending_by_domain) in skews.iter().zip(&mut competitors.pending_by_domain) {
                if in_same_namespace && skew.spread.counts(other) {
                    let key = &skew.spread.topology_key;
                    for domain in HashSet::<_>::from_iter(destinations().filter_map(|node| domain(node, key))) {
                        *pending_by_domain.entry(domain).or_default() += 1;
                    }
                }
            }
            for (class, count) in &mut competitors.unbound_claims {
                *count += cluster.storage.unbound_claims(other, class);
            }
        }
        competitors
    }

    /// What the replacement may lack on a node that has no other obstacle, once Pending pods are placed.
    pub fn may_take(&self, filters: &Filters<'_, 'a>, node: &'a Node) -> Option<&'a str> {
        self.taken_on_node(filters, node).or_else(|| self.taken_on_several_nodes(filters, node))
    }

    /// The first of these contested nodes, if there are too few Pending pods to take them all from the replacement.
    pub fn node_sure_to_remain(&self, filters: &Filters<'_, 'a>, contested: &[&'a Node]) -> Option<&'a Node> {
        let nodes =
            Vec::from_iter(contested.iter().filter(|node| self.taken_on_several_nodes(filters, node).is_none()));
        let mut contenders = HashSet::<usize>::new();
        for node in &nodes {
            with_demand(filters, node, |demand| contenders.extend(&demand.pods));
            if contenders.len() >= nodes.len() {
                return None;
            }
        }
        nodes.first().map(|node| **node)
    }

    /// What Pending pods can take from the replacement only by landing on this node.
    fn taken_on_node(&self, filters: &Filters<'_, 'a>, node: &'a Node) -> Option<&'a str> {
        let shortage = with_demand(filters, node, |demand| {
            let mut used = filters.used(node);
            used.add(&demand.requests);
            let resource = filters.pod.requests.shortage(&node.allocatable, &used);
            resource.or_else(|| filters.exceeded_limit(node, &demand.volumes).map(|_| "volume attach slots"))
        });
        let conflict =
            || self.conflicting.iter().find(|(other, _)| may_land_on(filters, other, node)).map(|(_, what)| *what);
        shortage.or_else(conflict)
    }

    /// What a single Pending pod can take from the replacement on several nodes at once.
    fn taken_on_several_nodes(&self, filters: &Filters<'_, 'a>, node: &'a Node) -> Option<&'a str> {
        if self.lost_everywhere.is_some() {
            return self.lost_everywhere;
        }
        if node.labels.iter().any(|label| self.anti_affinity_domains.contains(&label)) {
            return Some(ANTI_AFFINITY);
        }
        for (skew, pending_by_domain) in filters.topology().skews.iter().zip(&self.pending_by_domain) {
            let more = domain(node, &skew.spread.topology_key).and_then(|domain| pending_by_domain.get(&domain));
            if more.is_some_and(|more| skew.is_exceeded(node, *more)) {
                return Some("room under its spread");
            }
        }
        let mut found = Vec::new();
        let lost = |class: &str| filters.volumes_promised(node, class) + self.unbound_claims.get(class).unwrap_or(&0);
        filters.volumes.check(node, lost, &mut found);
        if found.is_empty() { None } else { Some("a PersistentVolume") }
    }
}

/// Whether no two nodes have the same value of this label, as with the hostname.
fn is_unique(cluster: &Cluster, key: &str) -> bool {
    let mut seen = HashSet::new();
    cluster.nodes.values().filter_map(|node| node.labels.get(key)).all(|value| seen.insert(value))
}

fn with_demand<T>(filters: &Filters, node: &Node, read: impl FnOnce(&Demand) -> T) -> T {
    // Except on the evicted pod's own node, the demand is the same for every replacement of one priority, so it is
    // cached.
    if filters.pod.node.as_deref() == Some(&node.name) {
        return read(&demand(filters, node));
    }
    let mut demands = filters.occupancy.load(node).demands.borrow_mut();
    read(demands.entry(filters.pod.priority).or_insert_with(|| demand(filters, node)))
}

fn demand(filters: &Filters, node: &Node) -> Demand {
    let occupancy = filters.occupancy;
    let mut demand = Demand::default();
    for (index, other) in occupancy.pending.iter().enumerate() {
        if !may_land_on(filters, other, node) {
            continue;
        }
        demand.requests.add(&other.requests);
        demand.volumes.extend(occupancy.cluster.storage.volumes_to_attach(other).into_iter().map(|(_, id)| id));
        demand.pods.push(index);
        // With this many pods, the node is full and no node is sure to stay free, so more would change nothing.
        // Stopping here avoids copying a long queue for each node.
        let is_full = Resources::one_pod().shortage(&node.allocatable, &demand.requests).is_some();
        if is_full && demand.pods.len() >= occupancy.cluster.nodes.len() {
            break;
        }
    }
    demand
}

/// Whether the scheduler could put the Pending pod `other` on the node, ahead of the replacement.
fn may_land_on(filters: &Filters, other: &Pod, node: &Node) -> bool {
    let occupancy = filters.occupancy;
    let pod = filters.pod;
    let goes_first = other.priority >= pod.priority;
    let is_counted_already = goes_first && other.nominated.as_deref() == Some(&node.name);
    if is_counted_already
        || !other.constraints.selects(node)
        || !other.constraints.tolerate_all_taints(node)
        || !other.needs.spread.iter().all(|spread| node.labels.contains_key(&spread.topology_key))
        || !occupancy.cluster.storage.reaches_bound_volumes(other, node)
    {
        return false;
    }
    let load = occupancy.load(node);
    if other.requests.shortage(&node.allocatable, &load.used).is_none() {
        return true;
    }
    if !goes_first {
        return false;
    }
    // A pod whose priority is at least the replacement's also gets the capacity that terminating pods and the eviction
    // free.
    let mut staying = load.used.clone();
    staying.subtract(&load.leaving);
    if pod.node.as_deref() == Some(&node.name)
        && let Some((evicted, _)) = occupancy.counted_pod(pod)
    {
        staying.subtract(&evicted.requests);
    }
    other.requests.shortage(&node.allocatable, &staying).is_none()
}
