//! The scheduler's filters for one replacement. Whatever does not depend on the node is worked out once.

use std::cell::OnceCell;

use crate::fit::eventual::check_constraints;
use crate::fit::obstacle::NodeObstacle;
use crate::fit::occupancy::{Occupancy, Reservation};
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
    reservations: Vec<Reservation<'a>>,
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
        let keeps_room = |reservation: &Reservation| {
            reservation.pod.uid != pod.uid && (!reservation.is_nominated || reservation.pod.priority >= pod.priority)
        };
        let reservations: Vec<_> = occupancy.reservations.iter().copied().filter(keeps_room).collect();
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
            reservations,
        }
    }

    pub fn topology(&self) -> &Topology<'a> {
        self.topology.get_or_init(|| Topology::new(self.occupancy, self.pod, self.wanted, &self.reservations))
    }

    /// A node that the scheduler may choose although the pod could not start there.
    ///
    /// Berth cannot tell the scheduler which node to take, so one such node makes all the others unsafe.
    pub fn find_unusable_node(&self) -> Option<&'a Node> {
        let has_volumes = !self.pod.volumes.is_empty();
        self.occupancy.cluster.nodes.values().filter(|node| has_volumes || node.is_down()).find(|node| {
            // A node that is unschedulable but has no taint is cordoned or not Ready, and is about to be tainted.
            let is_offered = (node.open || !node.temporary_taints.is_empty()) && self.wanted.tolerate_all_taints(node);
            if !is_offered || !self.wanted.selects(node) {
                return false;
            }
            let mut found = Vec::new();
            check_constraints(self.pod, self.wanted, node, &mut found);
            self.check_claims(node, &mut found);
            // A lack of free capacity does not keep the scheduler away for certain, since capacity may be freed.
            let keeps_scheduler_off =
                |obstacle: &NodeObstacle| obstacle.is_permanent() && !obstacle.only_stops_kubelet();
            (node.is_down() || found.iter().any(NodeObstacle::only_stops_kubelet))
                && !found.iter().any(keeps_scheduler_off)
                && self.pod.requests.shortage(&node.allocatable, &Resources::default()).is_none()
        })
    }

    /// The obstacles of the node itself, which do not depend on what runs on other nodes.
    pub fn own_obstacles(&self, node: &'a Node) -> Vec<NodeObstacle<'a>> {
        let pod = self.pod;
        let mut found = Vec::new();
        check_constraints(pod, self.wanted, node, &mut found);
        if !node.open {
            found.push(NodeObstacle::Closed);
        }
        if pod.claims_devices {
            found.push(NodeObstacle::Devices);
        }
        for feature in &pod.needs.node_features {
            if !node.declared_features.iter().any(|declaration| declaration == feature) {
                found.push(NodeObstacle::Feature(feature));
            }
        }
        found.extend(pod.requests.shortage(&node.allocatable, &self.used(node)).map(NodeObstacle::Short));

        let load = self.occupancy.load(node);
        let mut others = self.pods_beside(node, &load.with_host_ports);
        let port = others.find_map(|other| pod.needs.port_conflict(&other.needs));
        found.extend(port.map(NodeObstacle::HostPort));

        if !pod.volumes.is_empty() {
            self.check_claims(node, &mut found);
            let mut others = self.pods_beside(node, &load.with_volumes);
            let disk = others.find_map(|other| pod.volumes.disk_conflict(&other.volumes));
            found.extend(disk.map(NodeObstacle::DiskConflict));
            found.extend(self.exceeded_limit(node, &[]).map(NodeObstacle::AttachLimit));
        }
        found
    }

    fn check_claims(&self, node: &Node, found: &mut Vec<NodeObstacle<'a>>) {
        self.volumes.check(node, |class| self.volumes_promised(node, class), found);
        for (claim, holder_node) in &self.held_claims {
            if self.occupancy.cluster.storage.is_for_one_pod(self.pod, claim) {
                found.push(NodeObstacle::ClaimInUse(claim));
            } else if holder_node.name != node.name {
                found.push(NodeObstacle::HeldClaim(claim));
            }
        }
    }

    /// The requests of the node's pods, including nominated pods. The load already includes the reservations of moves.
    pub fn used(&self, node: &Node) -> Resources {
        let mut used = self.occupancy.load(node).used.clone();
        for reservation in self.reservations_on(node).filter(|reservation| reservation.is_nominated) {
            used.add(&reservation.pod.requests);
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
        for reservation in self.reservations_on(node) {
            arriving.extend(storage.volumes_to_attach(reservation.pod).into_iter().map(|(_, id)| id));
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
        let on_node = self.occupancy.load(node).with_volumes.iter().copied();
        let moved = on_node.filter(|pod| self.occupancy.is_relocated(pod));
        let moving = self
            .reservations_on(node)
            .filter(|reservation| !reservation.is_nominated)
            .map(|reservation| reservation.pod);
        moved.chain(moving).map(|pod| self.occupancy.cluster.storage.unbound_claims(pod, class)).sum()
    }

    /// The `on_node` pods, without the one that is evicted, and the pods with a reservation on the node.
    fn pods_beside(&self, node: &Node, on_node: &[&'a Pod]) -> impl Iterator<Item = &'a Pod> {
        let staying = on_node.iter().copied().filter(|other| other.uid != self.pod.uid);
        staying.chain(self.reservations_on(node).map(|reservation| reservation.pod))
    }

    fn reservations_on(&self, node: &Node) -> impl Iterator<Item = &Reservation<'a>> {
        self.reservations.iter().filter(|reservation| reservation.node.name == node.name)
    }
}
