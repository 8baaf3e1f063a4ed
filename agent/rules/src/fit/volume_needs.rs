//! What the volumes of a new pod require of a node, apart from its attach limit.
//!
//! The claims, classes and volumes are looked up once for a pod, so that each node takes little time.

use crate::fit::obstacle::NodeObstacle;
use crate::fit::unbound_claims::{UnboundClaim, bind_all};
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::storage::migration::{ZONE, driver_of};
use crate::model::storage::pod_volumes::Inline;
use crate::model::storage::store::Storage;
use crate::model::storage::volume::Volume;

pub(crate) struct VolumeNeeds<'a> {
    storage: &'a Storage,
    /// The obstacles that keep the pod off every node.
    blockers: Vec<NodeObstacle<'a>>,
    /// The volumes that the pod's claims are bound to, each with the name of its claim.
    bound: Vec<(&'a str, &'a Volume)>,
    unbound: Vec<UnboundClaim<'a>>,
    drivers: Vec<NeededDriver<'a>>,
}

struct NeededDriver<'a> {
    name: &'a str,
    /// Whether the driver has registered on any node.
    is_registered: bool,
}

impl<'a> VolumeNeeds<'a> {
    /// The needs of a new pod with these volumes. It shares the named claims, and gets fresh ephemeral ones.
    pub fn of(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let storage = &cluster.storage;
        let mut needs =
            Self { storage, blockers: Vec::new(), bound: Vec::new(), unbound: Vec::new(), drivers: Vec::new() };
        for name in &pod.volumes.claims {
            needs.add_claim(cluster, pod, name);
        }
        if storage.knows_classes() {
            for volume in &pod.volumes.ephemeral {
                needs.add_unbound(UnboundClaim::ephemeral(cluster, volume));
            }
        }
        for volume in &pod.volumes.inline {
            match volume {
                Inline::Csi { driver } => needs.add_driver(driver),
                Inline::InTree { plugin, .. } => needs.add_if_csi_driver(plugin.driver),
                Inline::Disk { .. } => {}
            }
        }
        needs
    }

    fn add_claim(&mut self, cluster: &'a Cluster, pod: &'a Pod, name: &'a str) {
        let storage = self.storage;
        let Some(claim) = storage.claim(pod, name) else {
            self.blockers.push(NodeObstacle::BrokenClaim(name));
            return;
        };
        if storage.is_broken(claim) {
            self.blockers.push(NodeObstacle::BrokenClaim(name));
        }
        if let Some(volume) = storage.volume_of(claim) {
            self.bound.push((name, volume));
            match (&volume.profile.driver, volume.profile.plugin) {
                (_, Some(plugin)) => self.add_if_csi_driver(plugin.driver),
                (Some(driver), None) => self.add_driver(driver),
                (None, None) => {}
            }
        }

        let Some(pending) = &claim.pending else { return };
        let class = claim.class.as_deref().unwrap_or_default();
        // The scheduler takes no pod until such a claim is bound, and Berth cannot tell when that will be.
        if claim.volume.is_some() || class.is_empty() {
            self.blockers.push(NodeObstacle::UnboundClaim(name));
        } else if storage.knows_classes() {
            let unbound = UnboundClaim::named(cluster, pod, name, class, pending);
            if unbound.is_immediate() {
                self.blockers.push(NodeObstacle::UnboundClaim(name));
            }
            self.add_unbound(unbound);
        }
    }

    fn add_unbound(&mut self, claim: UnboundClaim<'a>) {
        if let Some(provisioner) = claim.provisioner() {
            self.add_if_csi_driver(driver_of(provisioner));
        }
        self.unbound.push(claim);
    }

    fn add_if_csi_driver(&mut self, name: &'a str) {
        if self.storage.is_csi_driver(name) {
            self.add_driver(name);
        }
    }

    fn add_driver(&mut self, name: &'a str) {
        if !self.drivers.iter().any(|driver| driver.name == name) {
            self.drivers.push(NeededDriver { name, is_registered: self.storage.is_registered(name) });
        }
    }

    /// The classes from which the pod has yet to get volumes.
    pub fn unbound_classes(&self) -> impl Iterator<Item = &'a str> {
        self.unbound.iter().map(|claim| claim.class_name)
    }

    /// A copy of the node with the zone labels, such as `topology.gke.io/zone`, that it will get when the volumes'
    /// drivers register.
    pub fn with_drivers_labels(&self, node: &Node) -> Node {
        let mut labelled = node.clone();
        let terms = self.bound.iter().flat_map(|(_, volume)| &volume.profile.affinity);
        let keys = terms.flat_map(|term| &term.match_expressions).flatten().map(|expression| &expression.key);
        if let Some(zone) = node.labels.get(ZONE) {
            for key in keys.filter(|key| key.ends_with("/zone")) {
                labelled.labels.entry(key.clone()).or_insert_with(|| zone.clone());
            }
        }
        labelled
    }

    /// Adds every obstacle that keeps the node from using the pod's volumes.
    ///
    /// `lost` says how many of a class's existing volumes other pods will take first.
    pub fn check(&self, node: &Node, lost: impl Fn(&str) -> usize, found: &mut Vec<NodeObstacle<'a>>) {
        found.extend(&self.blockers);
        for (claim, volume) in &self.bound {
            if !volume.reaches(node, self.storage) {
                found.push(NodeObstacle::Volume(claim));
            }
        }
        let taken = bind_all(&self.unbound, node, lost, found);

        if self.drivers.is_empty() && taken.is_empty() {
            return;
        }
        let csi_node = self.storage.csi_nodes.get(&node.name);
        for driver in &self.drivers {
            let is_missing = match csi_node {
                Some(csi_node) => csi_node.driver(driver.name).is_none(),
                // Every kubelet creates a CSINode. If other nodes list the driver, a node without a CSINode lacks it.
                None => driver.is_registered,
            };
            if is_missing {
                found.push(NodeObstacle::MissingDriver(driver.name));
            }
        }
        for driver in taken.iter().filter_map(|volume| volume.profile.driver.as_deref()) {
            if csi_node.is_some_and(|csi_node| csi_node.driver(driver).is_none()) {
                found.push(NodeObstacle::MissingDriver(driver));
            }
        }
    }
}
