//! The scheduler's filters for one replacement. Whatever does not depend on the node is worked out once.

use std::cell::OnceCell;

use crate::fit::eventual::check_constraints;
use crate::fit::obstacle::Obstacle;
use crate::fit::occupancy::{Arrival, Occupancy};
use crate::fit::topology::Topology;
use crate::fit::volume_needs::VolumeNeeds;
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::resources::Resources;
use crate::model::storage::attach::VolumeId;

pub(super) struct Filters<'o, 'a> {
    pub occupancy: &'o Occupancy<'a>,
    pub pod: &'a Pod,
    pub wanted: &'o Constraints,
    /// The reservations that this pod must respect.
    arrivals: Vec<Arrival<'a>>,
    /// Built on demand, because that takes a pass over the other pods, and most nodes are ruled out without it.
    topology: OnceCell<Topology<'a>>,
    pub volumes: VolumeNeeds<'a>,
    /// The volumes that the pod would attach, each with the name of its driver.
    pub to_attach: Vec<(&'a str, VolumeId)>,
    /// The pod's claims that attach to a single node, each with the node of another pod that uses it.
    held_claims: Vec<(&'a str, &'a Node)>,
}

impl<'o, 'a> Filters<'o, 'a> {
    pub fn new(occupancy: &'o Occupancy<'a>, pod: &'a Pod, wanted: &'o Constraints) -> Self {
        let cluster = occupancy.cluster;
        // The scheduler protects a nominated pod's capacity only against pods of the same or a lower priority.
        let keeps_room = |arrival: &Arrival| {
            arrival.pod.uid != pod.uid && (!arrival.is_nominated || arrival.pod.priority >= pod.priority)
        };
        let arrivals: Vec<_> = occupancy.arrivals.iter().copied().filter(keeps_room).collect();
        let held_claims =
            cluster.claim_holders(pod).filter_map(|(claim, holder)| Some((claim.as_str(), occupancy.node_of(holder)?)));
        Self {
            occupancy,
            pod,
            wanted,
            topology: OnceCell::new(),
            volumes: VolumeNeeds::of(cluster, pod),
            to_attach: cluster.storage.volumes_to_attach(pod),
            held_claims: held_claims.collect(),
            arrivals,
        }
    }

    pub fn topology(&self) -> &Topology<'a> {
        self.topology.get_or_init(|| Topology::new(self.occupancy, self.pod, self.wanted, &self.arrivals))
    }

    /// A node that the scheduler may choose although the pod could not start there.
    ///
    /// Berth cannot tell the scheduler which node to take, so one such node makes all the others unsafe.
    pub fn find_dead_end(&self) -> Option<&'a Node> {
        self.occupancy.cluster.nodes.values().find(|node| {
            let is_suspect = node.is_down() || !self.pod.volumes.is_empty();
            // A node that is unschedulable but has no taint is cordoned or not Ready, and is about to be tainted.
            let is_offered = (node.open || !node.temporary_taints.is_empty()) && self.wanted.tolerate_all_taints(node);
            if !is_suspect || !is_offered || !self.wanted.selects(node) {
                return false;
            }
            let mut found = Vec::new();
            check_constraints(self.pod, self.wanted, node, &mut found);
            self.check_claims(node, &mut found);
            // A lack of free capacity does not keep the scheduler away for certain, since capacity may be freed.
            let keeps_scheduler_off = |obstacle: &Obstacle| obstacle.is_lasting() && !obstacle.only_stops_kubelet();
            (node.is_down() || found.iter().any(Obstacle::only_stops_kubelet))
                && !found.iter().any(keeps_scheduler_off)
                && self.pod.requests.shortage(&node.allocatable, &Resources::default()).is_none()
        })
    }

    /// The obstacles of the node itself, which do not depend on what runs on other nodes.
    pub fn own_obstacles(&self, node: &'a Node) -> Vec<Obstacle<'a>> {
        let pod = self.pod;
        let mut found = Vec::new();
        check_constraints(pod, self.wanted, node, &mut found);
        if !node.open {
            found.push(Obstacle::Closed);
        }
        if pod.claims_devices {
            found.push(Obstacle::Devices);
        }
        for feature in &pod.neighbours.node_features {
            if !node.declared_features.iter().any(|declared| declared == feature) {
                found.push(Obstacle::Feature(feature));
            }
        }
        found.extend(pod.requests.shortage(&node.allocatable, &self.used(node)).map(Obstacle::Short));

        let load = self.occupancy.load(node);
        let mut neighbours = self.neighbours(node, &load.with_host_ports);
        let port = neighbours.find_map(|other| pod.neighbours.port_conflict(&other.neighbours));
        found.extend(port.map(Obstacle::HostPort));

        if !pod.volumes.is_empty() {
            self.check_claims(node, &mut found);
            let mut neighbours = self.neighbours(node, &load.with_volumes);
            let disk = neighbours.find_map(|other| pod.volumes.disk_conflict(&other.volumes));
            found.extend(disk.map(Obstacle::DiskConflict));
            found.extend(self.exceeded_limit(node, &[]).map(Obstacle::AttachLimit));
        }
        found
    }

    fn check_claims(&self, node: &Node, found: &mut Vec<Obstacle<'a>>) {
        self.volumes.check(node, |class| self.volumes_promised(node, class), found);
        for (claim, holder_node) in &self.held_claims {
            if self.occupancy.cluster.storage.is_for_one_pod(self.pod, claim) {
                found.push(Obstacle::ClaimInUse(claim));
            } else if holder_node.name != node.name {
                found.push(Obstacle::HeldClaim(claim));
            }
        }
    }

    /// The requests of the node's pods, including nominated pods. The load already includes the reservations of moves.
    pub fn used(&self, node: &Node) -> Resources {
        let mut used = self.occupancy.load(node).used.clone();
        for arrival in self.arrivals_at(node).filter(|arrival| arrival.is_nominated) {
            used.add(&arrival.pod.requests);
        }
        used
    }

    /// A driver whose attach limit the node would exceed, counting the volumes of its reservations and `more`.
    pub fn exceeded_limit(&self, node: &Node, more: &[VolumeId]) -> Option<&'a str> {
        if self.to_attach.is_empty() {
            return None;
        }
        let storage = &self.occupancy.cluster.storage;
        let mut arriving = more.to_vec();
        for arrival in self.arrivals_at(node) {
            arriving.extend(storage.volumes_to_attach(arrival.pod).into_iter().map(|(_, id)| id));
        }
        if self.pod.node.as_deref() == Some(&node.name) {
            // The evicted pod's volumes do not stay attached for its replacement, which needs slots of its own.
            let attached = self.occupancy.attached_without(node, self.pod);
            return storage.exceeded_limit(node, &self.to_attach, &attached, &arriving);
        }
        storage.exceeded_limit(node, &self.to_attach, self.occupancy.attached(node), &arriving)
    }

    /// How many volumes of a class go to the pods that are moving to the node, or that a simulation has moved there.
    pub fn volumes_promised(&self, node: &Node, class: &str) -> usize {
        let seated = self.occupancy.load(node).with_volumes.iter().copied();
        let moved = seated.filter(|pod| self.occupancy.is_relocated(pod));
        let moving = self.arrivals_at(node).filter(|arrival| !arrival.is_nominated).map(|arrival| arrival.pod);
        moved.chain(moving).map(|pod| self.occupancy.cluster.storage.unbound_claims(pod, class)).sum()
    }

    /// The `seated` pods, without the one that is evicted, and the pods with a reservation on the node.
    fn neighbours(&self, node: &Node, seated: &[&'a Pod]) -> impl Iterator<Item = &'a Pod> {
        let staying = seated.iter().copied().filter(|other| other.uid != self.pod.uid);
        staying.chain(self.arrivals_at(node).map(|arrival| arrival.pod))
    }

    fn arrivals_at(&self, node: &Node) -> impl Iterator<Item = &Arrival<'a>> {
        self.arrivals.iter().filter(|arrival| arrival.node.name == node.name)
    }
}
