//! Counts how many more copies of a Footprint fit in a cluster.
//!
//! kube-scheduler chooses the nodes, and an unlucky choice can spoil the best packing. So the count is the largest
//! number of copies that are sure to fit, whichever nodes it chooses, and in whatever order it schedules their replicas
//! and the pods that are already Pending.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_crds::berth::FootprintSpec;

use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::resources::Resources;

/// The free capacity of a cluster, summed once for all Footprints. It needs only the nodes and the pods.
pub struct FreeCapacity<'a> {
    nodes: Vec<NodeCapacity<'a>>,
    /// The Pending pods that some node could take.
    pending: Vec<PendingGroup<'a>>,
}

struct NodeCapacity<'a> {
    node: &'a Node,
    used: Resources,
    /// What would be in use if every Pending pod that could land on this node did so.
    contested: Resources,
    /// A bit set of the groups of those Pending pods. See [`bit`].
    contenders: u128,
}

/// Pods without a node that have the same constraints and requests.
struct PendingGroup<'a> {
    pod: &'a Pod,
    count: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Slots {
    pub count: u32,
    /// Why the count is zero. The text has no amounts in it, so it stays the same while pods come and go.
    pub reason: Option<String>,
}

/// How many replicas the nodes with one value of the topology key can take.
#[derive(Default)]
struct Domain {
    now: u64,
    /// The number if Pending pods land there first.
    contested: u64,
}

impl<'a> FreeCapacity<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let mut used = HashMap::<&str, Resources>::new();
        let mut groups = HashMap::new();
        let mut pending = Vec::new();
        for pod in cluster.pods.values().flat_map(BTreeMap::values) {
            // The scheduler reserves a nominated pod's capacity, even while the pods that it preempted are still there.
            let nominated =
                pod.nominated.as_ref().filter(|node| pod.is_queued() && cluster.nodes.contains_key(&***node));
            if let Some(node) = pod.node.as_ref().or(nominated) {
                used.entry(node).or_default().add(&pod.requests);
            } else if pod.is_queued() {
                // Summaries share their equal parts, so equal pointers mean equal values.
                let key = (Arc::as_ptr(&pod.constraints), Arc::as_ptr(&pod.requests));
                let index = *groups.entry(key).or_insert_with(|| {
                    pending.push(PendingGroup { pod, count: 0 });
                    pending.len() - 1
                });
                pending[index].count += 1;
            }
        }
        let capacity = |node: &'a Node| {
            let used = used.remove(node.name.as_str()).unwrap_or_default();
            NodeCapacity { node, contested: used.clone(), used, contenders: 0 }
        };
        let mut room = Self { nodes: cluster.nodes.values().map(capacity).collect(), pending: Vec::new() };
        for group in pending {
            room.add_pending(group);
        }
        room
    }

    /// Counts a group of Pending pods on every node that could take some of them.
    fn add_pending(&mut self, group: PendingGroup<'a>) {
        let Pod { constraints, requests, .. } = group.pod;
        let mut may_land = false;
        for capacity in &mut self.nodes {
            let node = capacity.node;
            if node.open && constraints.selects(node) && constraints.untolerated(node).is_none() {
                let copies = requests.copies(&node.allocatable, &capacity.used).min(group.count);
                if copies > 0 {
                    capacity.contested.add(&requests.times(copies));
                    capacity.contenders |= bit(self.pending.len());
                    may_land = true;
                }
            }
        }
        if may_land {
            self.pending.push(group);
        }
    }

    /// How many more copies of the Footprint fit. `spec` must have passed validation.
    pub fn slots(&self, spec: &FootprintSpec) -> Slots {
        let wanted = Constraints::new(spec.node_selector.clone(), None, spec.tolerations.clone());
        let replica = Resources::from_milli(spec.amounts());
        let replicas = spec.replicas.max(1);
        let mut domains = HashMap::<&str, Domain>::new();
        let mut contenders = 0;
        for capacity in self.nodes.iter().filter(|capacity| wanted.selects(capacity.node)) {
            let Ok(value) = capacity.domain(spec, &wanted, &replica) else { continue };
            let domain = domains.entry(value).or_default();
            domain.now += u64::from(replica.copies(&capacity.node.allocatable, &capacity.used));
            domain.contested += u64::from(replica.copies(&capacity.node.allocatable, &capacity.contested));
            contenders |= capacity.contenders;
        }
        // There are two upper bounds on what Pending pods take: each lands on all of its possible nodes at once, or
        // each displaces whole replicas. Either bound gives a safe count, so the higher count is safe too.
        let competitors = self.pending.iter().enumerate().filter(|(index, _)| contenders & bit(*index) != 0);
        let displaced =
            competitors.map(|(_, group)| u64::from(group.count) * u64::from(replica.displaced_by(&group.pod.requests)));
        let displaced = displaced.fold(0, u64::saturating_add);
        let if_on_every_node =
            guaranteed_copies(domains.values().map(|domain| domain.contested).collect(), replicas, 0);
        let if_displacing = guaranteed_copies(domains.values().map(|domain| domain.now).collect(), replicas, displaced);
        let count = if_on_every_node.max(if_displacing);
        Slots { count, reason: (count == 0).then(|| self.reason(spec, &wanted, &replica, domains.len())) }
    }

    fn reason(&self, spec: &FootprintSpec, wanted: &Constraints, replica: &Resources, domains: usize) -> String {
        /// Keeps the text short when every node has a taint of its own.
        const SHOWN: usize = 4;
        let FootprintSpec { replicas, topology_key, .. } = spec;
        let selected = || self.nodes.iter().filter(|capacity| wanted.selects(capacity.node));
        if self.nodes.is_empty() {
            return "the cluster has no nodes".into();
        } else if selected().next().is_none() {
            return "no node matches the nodeSelector".into();
        } else if domains >= *replicas as usize {
            return "Pending pods may take the room that is left".into();
        }
        let rejections: BTreeSet<_> =
            selected().filter_map(|capacity| capacity.domain(spec, wanted, replica).err()).collect();
        let rejections = Vec::from_iter(rejections.iter().take(SHOWN).map(|rejection| match rejection {
            Rejection::Short(resource) => format!("short of {resource}"),
            Rejection::Closed => "cordoned or not Ready".into(),
            Rejection::Taint(key) => format!("tainted {key}"),
            Rejection::Unlabelled => format!("without the label {topology_key}"),
        }));
        let rejections = rejections.join(", or ");
        let too_few = format!("fewer than {replicas} values of {topology_key} have a node with room for a replica");
        match (domains, rejections.is_empty()) {
            (0, _) => format!("every matching node is {rejections}"),
            (_, true) => too_few,
            (_, false) => format!("{too_few}; other matching nodes are {rejections}"),
        }
    }
}

/// Why a node that matches the selector can take no replica. The variant that is closest to fitting comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rejection<'a> {
    Short(&'a str),
    Closed,
    Taint(&'a str),
    Unlabelled,
}

impl NodeCapacity<'_> {
    /// The node's value of the topology key, if it can take a replica.
    fn domain<'a>(
        &'a self,
        spec: &FootprintSpec,
        wanted: &Constraints,
        replica: &'a Resources,
    ) -> Result<&'a str, Rejection<'a>> {
        let value = self.node.labels.get(&spec.topology_key).ok_or(Rejection::Unlabelled)?;
        if !self.node.open {
            return Err(Rejection::Closed);
        }
        if let Some(taint) = wanted.untolerated(self.node) {
            return Err(Rejection::Taint(&taint.key));
        }
        if let Some(resource) = replica.shortage(&self.node.allocatable, &self.used) {
            return Err(Rejection::Short(resource));
        }
        Ok(value)
    }
}

/// The bit of a group of Pending pods. All groups from the 128th on share the last bit, which can only lower a count.
fn bit(group: usize) -> u128 {
    1 << group.min(127)
}

/// The largest number of copies that are sure to be scheduled completely. `domains` says how many replicas each
/// topology domain can take, and Pending pods may take `lost` of those places.
///
/// A copy is stuck once every domain that it has no replica in is full. That happens soonest if it lacks one replica
/// and has the others in the largest domains. So the answer is the smallest number of other copies that can fill the
/// remaining domains, each with at most one replica in a domain.
fn guaranteed_copies(mut domains: Vec<u64>, replicas: u32, lost: u64) -> u32 {
    let occupied_domains = replicas as usize - 1;
    if domains.len() <= occupied_domains {
        return 0;
    }
    domains.select_nth_unstable_by(occupied_domains, |a, b| b.cmp(a));
    let rest = &domains[occupied_domains..];
    let places = rest.iter().sum::<u64>().saturating_sub(lost);
    let can_fill = |copies: u64| rest.iter().map(|places| places.saturating_sub(copies)).sum::<u64>() <= lost;
    let mut low = places.div_ceil(replicas.into());
    let mut high = rest[0];
    while low < high {
        let middle = low.midpoint(high);
        if can_fill(middle) { high = middle } else { low = middle + 1 }
    }
    low.try_into().unwrap_or(u32::MAX)
}
