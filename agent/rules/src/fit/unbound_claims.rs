//! Predicts how a claim that has no volume yet would get one: from the volumes that exist, or from its provisioner.

use std::collections::HashSet;

use berth_crds::selector::Selector;
use k8s_openapi::api::core::v1::ObjectReference;

use crate::fit::node_index::{NodeIndex, RequiredLabel};
use crate::fit::obstacle::NodeObstacle;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::storage::claim::{ClaimRequest, PendingClaim};
use crate::model::storage::class::Class;
use crate::model::storage::migration::driver_of;
use crate::model::storage::pod_volumes::Ephemeral;
use crate::model::storage::volume::{AvailableVolume, Volume};

pub(super) struct UnboundClaim<'a> {
    /// The claim's name, or that of the ephemeral volume which it is made for.
    name: &'a str,
    pub class_name: &'a str,
    size: i128,
    class: Option<&'a Class>,
    binding: Binding<'a>,
    /// The volumes that the claim could bind to, on one node or another.
    available_volumes: Vec<BindableVolume<'a>>,
    available_by_node: NodeIndex<'a, BindableVolume<'a>>,
    /// The selectors of the nodes that have capacity for the claim. It is `None` if the driver does not report its
    /// capacity.
    capacity_by_node: Option<NodeIndex<'a, &'a Selector>>,
}

#[derive(Clone, Copy)]
enum Binding<'a> {
    /// The scheduler chooses a node, and the claim gets a volume for that node.
    ForChosenNode,
    /// The scheduler has already asked for a volume for this node.
    ForSelectedNode(&'a str),
    /// The claim gets a volume without regard to any pod. `has_choice` says that it may be made in several places.
    Immediate { has_choice: bool },
}

#[derive(Clone, Copy)]
struct BindableVolume<'a> {
    available: &'a AvailableVolume,
    volume: &'a Volume,
}

impl BindableVolume<'_> {
    fn reaches(&self, node: &Node) -> bool {
        node.meets_any(&self.volume.profile.affinity)
    }

    fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| std::ptr::eq(other.volume, self.volume))
    }
}

/// Whether an existing volume is left for a claim once other claims have theirs.
#[derive(Clone, Copy, PartialEq)]
enum Supply {
    Enough,
    /// It depends on which of several volumes another of the pod's claims gets.
    Doubtful,
    TooFew,
}

/// Adds the obstacles that keep a pod's claims from getting volumes on the node. Returns the existing volumes that they
/// may get.
///
/// The scheduler binds the smallest claim first, to the smallest volume that suits it, and never backtracks. It breaks
/// ties at random, so a volume must be left for each claim however the ties fall. `lost` says how many volumes of a
/// class other pods will take first.
pub(super) fn bind_all<'a>(
    claims: &[UnboundClaim<'a>],
    node: &Node,
    lost: impl Fn(&str) -> usize,
    found: &mut Vec<NodeObstacle<'a>>,
) -> Vec<&'a Volume> {
    let usable = Vec::from_iter(claims.iter().map(|claim| claim.usable(node)));
    let served_before = |index: usize| {
        let own = &claims[index];
        let may_precede = move |other: &UnboundClaim| other.class_name == own.class_name && other.size <= own.size;
        (0..claims.len()).filter(move |other| *other != index && may_precede(&claims[*other]))
    };
    // A claim never gets a larger volume than the smallest one that is sure to be left for it.
    let may_get = |index: usize| {
        let left = usable[index].get(served_before(index).count() + lost(claims[index].class_name));
        let largest = left.map_or(i128::MAX, |bindable| bindable.available.size);
        usable[index].iter().take_while(move |bindable| bindable.available.size <= largest)
    };

    for (index, claim) in claims.iter().enumerate() {
        let own = &usable[index];
        let may_take = |other: &usize| may_get(*other).any(|bindable| bindable.is_among(own));
        let must_take = |other: &usize| usable[*other].iter().all(|bindable| bindable.is_among(own));
        let competitors = Vec::from_iter(served_before(index).filter(may_take));
        let left = own.len().saturating_sub(lost(claim.class_name));
        let supply = if left > competitors.len() {
            Supply::Enough
        } else if left > competitors.into_iter().filter(must_take).count() {
            Supply::Doubtful
        } else {
            Supply::TooFew
        };
        found.extend(claim.bind(node, supply).err());
    }
    (0..claims.len()).flat_map(may_get).map(|bindable| bindable.volume).collect()
}

impl<'a> UnboundClaim<'a> {
    /// A claim that the pod names.
    pub fn named(cluster: &'a Cluster, pod: &Pod, name: &'a str, class: &'a str, pending: &'a PendingClaim) -> Self {
        let is_this_claim = |claim: &ObjectReference| {
            claim.namespace.as_ref() == Some(&*pod.namespace)
                && claim.name.as_deref() == Some(name)
                && (claim.uid.is_none() || claim.uid == pending.uid)
        };
        let mut claim = Self::new(cluster, name, class, &pending.request, is_this_claim);
        if let (Binding::ForChosenNode, Some(node)) = (claim.binding, &pending.selected_node) {
            claim.binding = Binding::ForSelectedNode(node);
        }
        claim
    }

    /// The claim that a new pod would get for this volume. No volume can be reserved for it.
    pub fn ephemeral(cluster: &'a Cluster, volume: &'a Ephemeral) -> Self {
        Self::new(cluster, &volume.name, cluster.storage.class_of(volume), &volume.request, |_| false)
    }

    fn new(
        cluster: &'a Cluster,
        name: &'a str,
        class_name: &'a str,
        request: &ClaimRequest,
        is_this_claim: impl Fn(&ObjectReference) -> bool,
    ) -> Self {
        let storage = &cluster.storage;
        let mut available_volumes = Vec::new();
        for (volume_name, available) in &storage.available_volumes {
            let may_take = available.reserved_for.as_deref().is_none_or(&is_this_claim);
            if may_take && available.class == class_name && available.satisfies(request) {
                available_volumes
                    .extend(storage.volumes.get(volume_name).map(|volume| BindableVolume { available, volume }));
            }
        }
        // A volume that is reserved for the claim is the only one that it takes.
        if available_volumes.iter().any(|bindable| bindable.available.reserved_for.is_some()) {
            available_volumes.retain(|bindable| bindable.available.reserved_for.is_some());
        }

        let class = storage.classes.get(class_name);
        let binding = match class {
            Some(class) if class.waits_for_consumer => Binding::ForChosenNode,
            Some(class) => Binding::Immediate { has_choice: has_choice(cluster, class) },
            None => Binding::Immediate { has_choice: false },
        };
        let driver = class.and_then(|class| storage.csi_drivers.get(class.provisioner.as_ref()?));
        let capacity_by_node = (request.size > 0 && driver.is_some_and(|driver| driver.reports_capacity)).then(|| {
            let all = storage.capacities.values().flat_map(|in_namespace| in_namespace.values());
            let enough = all.filter(|capacity| capacity.class == class_name && capacity.largest_volume >= request.size);
            let places = enough.filter_map(|capacity| capacity.nodes.as_ref());
            NodeIndex::new(places.map(|nodes| (nodes, label_of_selector(nodes))))
        });
        let available_by_node =
            NodeIndex::new(available_volumes.iter().map(|bindable| (*bindable, label_of_volume(bindable.volume))));
        Self {
            name,
            class_name,
            size: request.size,
            class,
            binding,
            available_volumes,
            available_by_node,
            capacity_by_node,
        }
    }

    pub fn is_immediate(&self) -> bool {
        matches!(self.binding, Binding::Immediate { .. })
    }

    pub fn provisioner(&self) -> Option<&'a str> {
        self.class?.provisioner.as_deref()
    }

    /// The existing volumes that the claim could bind to for a pod on this node, the smallest first.
    fn usable(&self, node: &Node) -> Vec<BindableVolume<'a>> {
        if let Binding::ForSelectedNode(_) = self.binding {
            return Vec::new();
        }
        let mut usable =
            Vec::from_iter(self.available_by_node.candidates(node).filter(|bindable| bindable.reaches(node)));
        usable.sort_by_key(|bindable| bindable.available.size);
        usable
    }

    /// Whether the claim gets a volume that the node can use, given what is left of the existing ones.
    fn bind(&self, node: &Node, supply: Supply) -> Result<(), NodeObstacle<'a>> {
        if let Binding::ForSelectedNode(selected) = self.binding
            && selected != node.name
        {
            return Err(NodeObstacle::NoVolume(self.name));
        }
        match supply {
            Supply::Enough => {}
            Supply::Doubtful => self.provision(node).map_err(|_| NodeObstacle::UnboundClaim(self.name))?,
            Supply::TooFew => self.provision(node)?,
        }
        if let Binding::Immediate { has_choice } = self.binding {
            let may_be_made_elsewhere = has_choice && supply != Supply::Enough;
            if may_be_made_elsewhere || self.available_volumes.iter().any(|bindable| !bindable.reaches(node)) {
                return Err(NodeObstacle::EarlyBinding(self.name));
            }
        }
        Ok(())
    }

    fn provision(&self, node: &Node) -> Result<(), NodeObstacle<'a>> {
        let Some(class) = self.class.filter(|class| class.provisioner.is_some()) else {
            // If no node has a volume for the claim, the problem is the claim and not this node.
            let obstacle =
                if self.available_volumes.is_empty() { NodeObstacle::UnboundClaim } else { NodeObstacle::NoVolume };
            return Err(obstacle(self.name));
        };
        if !class.allows(node) {
            return Err(NodeObstacle::NoVolume(self.name));
        }
        let has_room = |capacity_by_node: &NodeIndex<&Selector>| {
            capacity_by_node.candidates(node).any(|nodes| nodes.matches(&node.labels))
        };
        if !self.capacity_by_node.as_ref().is_none_or(has_room) {
            return Err(NodeObstacle::NoCapacity(self.name));
        }
        Ok(())
    }
}

/// Whether the provisioner could create a volume of this class in more than one place, when it is not given a node.
fn has_choice(cluster: &Cluster, class: &Class) -> bool {
    let Some(driver) = class.provisioner.as_deref().map(driver_of) else { return false };
    let mut places = HashSet::new();
    for node in cluster.nodes.values().filter(|node| class.allows(node)) {
        let Some(registered) = cluster.storage.csi_nodes.get(&node.name).and_then(|node| node.driver(driver)) else {
            continue;
        };
        places.insert(Vec::from_iter(registered.topology_keys.iter().map(|key| node.labels.get(key))));
        if places.len() > 1 {
            return true;
        }
    }
    class.allows_several_places()
}

fn label_of_volume(volume: &Volume) -> Option<RequiredLabel<'_>> {
    let [term] = volume.profile.affinity.as_slice() else { return None };
    let requirement = term.match_expressions.iter().flatten().find(|requirement| requirement.operator == "In")?;
    Some((&requirement.key, requirement.values.as_deref()?))
}

fn label_of_selector(selector: &Selector) -> Option<RequiredLabel<'_>> {
    selector.required_labels().next()
}
