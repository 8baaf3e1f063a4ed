//! What the pods of a cluster use on each node, summed once for many fit checks.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};

use berth_crds::berth::Move;

use crate::fit::platform;
use crate::fit::pod_index::{AntiAffinityTerms, PlacedTerm, PodsByLabel};
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::resources::Resources;
use crate::model::storage::attach::{Attached, VolumeId};
use crate::model::storage::csi::Attachment;

pub struct Occupancy<'a> {
    pub(super) cluster: &'a Cluster,
    /// The load of every node, by the node's name.
    loads: HashMap<&'a str, Load<'a>>,
    /// It still holds the terms of relocated pods for their old nodes.
    anti_affinity: AntiAffinityTerms<'a>,
    pub(super) pods_by_label: PodsByLabel<'a>,
    has_several_platforms: OnceCell<bool>,
    pub(super) reservations: Vec<Reservation<'a>>,
    /// The pods in the scheduler's queue, which it may schedule before a replacement.
    pub(super) pending: Vec<&'a Pod>,
    /// The pods that a simulation has moved, by UID, with their new nodes.
    relocated: HashMap<&'a str, (&'a Pod, &'a Node)>,
}

/// What one node holds.
#[derive(Default)]
pub(super) struct Load<'a> {
    pub used: Resources,
    /// The part of `used` that terminating pods are about to give back.
    pub leaving: Resources,
    pub with_host_ports: Vec<&'a Pod>,
    pub with_volumes: Vec<&'a Pod>,
    attachments: Vec<&'a Attachment>,
    attached: OnceCell<Attached>,
    /// What Pending pods may take from a replacement, by that replacement's priority.
    pub demands: RefCell<HashMap<i32, Demand>>,
}

/// Capacity on a node that is reserved for a pod which is not there yet.
#[derive(Clone, Copy)]
pub(super) struct Reservation<'a> {
    pub pod: &'a Pod,
    pub node: &'a Node,
    /// Whether the scheduler made the reservation. If not, Berth made it, and `pod` stands in for the replacement of a
    /// move.
    pub is_nominated: bool,
}

impl<'a> Occupancy<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let loads = cluster.nodes.values().map(|node| (node.name.as_str(), Load::default())).collect();
        let mut occupancy = Self {
            cluster,
            loads,
            anti_affinity: AntiAffinityTerms::default(),
            pods_by_label: PodsByLabel::default(),
            has_several_platforms: OnceCell::new(),
            reservations: Vec::new(),
            pending: Vec::new(),
            relocated: HashMap::new(),
        };
        for pod in cluster.pods.values().flat_map(BTreeMap::values) {
            if let Some(node) = cluster.node_of(pod) {
                occupancy.add_pod(pod, node);
            }
            if !pod.is_queued() {
                continue;
            }
            if let Some(node) = pod.nominated.as_deref().and_then(|name| cluster.nodes.get(name)) {
                occupancy.reservations.push(Reservation { pod, node, is_nominated: true });
            }
            if !cluster.storage.has_broken_claim(pod) {
                occupancy.pending.push(pod);
            }
        }
        for attachment in cluster.storage.attachments() {
            occupancy.loads.entry(&attachment.node).or_default().attachments.push(attachment);
        }
        occupancy
    }

    /// Counts `pod` on `node`, and stops counting the pod with the same UID on its old node.
    pub fn relocate(&mut self, pod: &'a Pod, node: &'a Node) {
        if let Some((old, old_node)) = self.counted_pod(pod) {
            let load = self.load_mut(&old_node.name);
            load.used.subtract(&old.requests);
            load.with_host_ports.retain(|other| other.uid != pod.uid);
            load.with_volumes.retain(|other| other.uid != pod.uid);
        } else {
            self.reservations.retain(|reservation| !reservation.is_nominated || reservation.pod.uid != pod.uid);
            self.pending.retain(|other| other.uid != pod.uid);
            for load in self.loads.values_mut() {
                load.demands.get_mut().clear();
            }
        }
        self.relocated.insert(&pod.uid, (pod, node));
        self.add_pod(pod, node);
    }

    /// Reserves what a move's replacement needs: its resources, host ports and volumes, and its place under topology
    /// spread and anti-affinity.
    pub fn reserve_for_move(&mut self, record: &'a Move) {
        self.load_mut(&record.room_on).used.add(&Resources::read(&record.requests));
        let sibling = self.cluster.pods_owned_by(&record.namespace, &record.owner).next();
        let template = || self.cluster.workloads.get(&record.namespace, &record.owner)?.template.as_deref();
        if let Some((pod, node)) = sibling.or_else(template).zip(self.cluster.nodes.get(&record.room_on)) {
            self.reservations.push(Reservation { pod, node, is_nominated: false });
        }
    }

    pub fn has_several_platforms(&self) -> bool {
        *self.has_several_platforms.get_or_init(|| platform::are_several(self.cluster))
    }

    /// The required anti-affinity terms of other pods on nodes that match this pod.
    pub(super) fn terms_against(&self, pod: &'a Pod) -> impl Iterator<Item = &PlacedTerm<'a>> {
        let is_current = |placed: &PlacedTerm| {
            let relocated = self.relocated.get(&*placed.pod.uid);
            relocated.is_none_or(|(pod, node)| std::ptr::eq(*pod, placed.pod) && std::ptr::eq(*node, placed.node))
        };
        self.anti_affinity.candidates(pod).filter(move |placed| {
            placed.pod.uid != pod.uid && placed.term.selects(pod, self.cluster) && is_current(placed)
        })
    }

    pub(super) fn load(&self, node: &Node) -> &Load<'a> {
        &self.loads[node.name.as_str()]
    }

    pub(super) fn attached(&self, node: &Node) -> &Attached {
        let load = self.load(node);
        load.attached.get_or_init(|| self.cluster.storage.attached(&load.with_volumes, &load.attachments))
    }

    pub(super) fn attached_without(&self, node: &Node, pod: &Pod) -> Attached {
        let load = self.load(node);
        let others = Vec::from_iter(load.with_volumes.iter().copied().filter(|other| other.uid != pod.uid));
        self.cluster.storage.attached(&others, &load.attachments)
    }

    pub(super) fn node_of(&self, pod: &Pod) -> Option<&'a Node> {
        match self.relocated.get(&*pod.uid) {
            Some((_, node)) => Some(node),
            None => self.cluster.node_of(pod),
        }
    }

    pub(super) fn is_relocated(&self, pod: &Pod) -> bool {
        self.relocated.contains_key(&*pod.uid)
    }

    /// The pod that is counted under this pod's UID, and its node. Its requests may differ from its replacement's.
    pub(super) fn counted_pod(&self, pod: &'a Pod) -> Option<(&'a Pod, &'a Node)> {
        if let Some(relocated) = self.relocated.get(&*pod.uid) {
            return Some(*relocated);
        }
        let stored = self.cluster.pod(&pod.namespace, &pod.name).unwrap_or(pod);
        Some((stored, self.cluster.node_of(stored)?))
    }

    /// The load of a node that is about to change. The values that were cached from it are dropped.
    fn load_mut(&mut self, node: &'a str) -> &mut Load<'a> {
        let load = self.loads.entry(node).or_default();
        load.attached.take();
        load.demands.get_mut().clear();
        load
    }

    fn add_pod(&mut self, pod: &'a Pod, node: &'a Node) {
        let load = self.load_mut(&node.name);
        load.used.add(&pod.requests);
        if pod.terminating {
            load.leaving.add(&pod.requests);
        }
        if !pod.needs.host_ports.is_empty() {
            load.with_host_ports.push(pod);
        }
        if !pod.volumes.is_empty() {
            load.with_volumes.push(pod);
        }
        pod.needs.pod_anti_affinity.iter().for_each(|term| self.anti_affinity.add(PlacedTerm { term, pod, node }));
    }
}

/// What all the Pending pods that may come to one node would take there.
#[derive(Default)]
pub(super) struct Demand {
    /// Their indexes in the list of Pending pods.
    pub pods: Vec<usize>,
    pub requests: Resources,
    pub volumes: Vec<VolumeId>,
}
