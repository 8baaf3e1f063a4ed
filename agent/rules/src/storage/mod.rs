//! What is remembered of a cluster's storage, and of the volumes that a pod asks for.
//!
//! | Module | Holds |
//! |---|---|
//! | `claim`, `volume`, `class`, `csi` | Summaries of the API objects |
//! | `pod_volumes` | The summary of a pod's `spec.volumes` |
//! | `migration` | The in-tree plugins whose volumes CSI drivers now serve |
//! | `needs` | What a new pod's volumes demand of a node |
//! | `unbound` | Whether a claim without a volume could get one on a node |
//! | `attach` | Which volumes count towards a node's attach limit |

mod attach;
mod claim;
mod class;
mod csi;
mod migration;
mod needs;
mod node_index;
mod pod_volumes;
mod unbound;
mod volume;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use berth_crds::quantity::parse_milli;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::attach::{Attached, VolumeId};
use self::claim::Claim;
use self::class::Class;
pub(crate) use self::csi::Attachment;
use self::csi::{Capacity, CsiDriver, CsiNode};
pub(crate) use self::needs::VolumeNeeds;
pub(crate) use self::pod_volumes::PodVolumes;
use self::volume::{Offer, Profiles, Volume};
use crate::cluster::{set_entry, set_namespaced};
use crate::{Cluster, Kind, Namespaced, Node, Pod};

const VOLUMES: Kind = Kind::new("", "v1", "PersistentVolume", "persistentvolumes");
const CLAIMS: Kind = Kind::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
const CLASSES: Kind = Kind::new("storage.k8s.io", "v1", "StorageClass", "storageclasses");
const CSI_NODES: Kind = Kind::new("storage.k8s.io", "v1", "CSINode", "csinodes");
const CSI_DRIVERS: Kind = Kind::new("storage.k8s.io", "v1", "CSIDriver", "csidrivers");
const CAPACITIES: Kind = Kind::new("storage.k8s.io", "v1", "CSIStorageCapacity", "csistoragecapacities");
const ATTACHMENTS: Kind = Kind::new("storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments");

#[derive(Debug, Clone, Default)]
pub struct Storage {
    /// Whether every kind was listed from an API server, so that a kind without objects really has none.
    ///
    /// Otherwise this may be a dump that leaves out StorageClasses or CSINodes, and their absence rules out no node.
    pub complete: bool,
    volumes: BTreeMap<Box<str>, Volume>,
    /// The few volumes that a claim could still bind to. Keeping them apart saves a search through all volumes.
    offers: BTreeMap<Box<str>, Offer>,
    profiles: Profiles,
    claims: Namespaced<Claim>,
    classes: BTreeMap<String, Class>,
    csi_nodes: BTreeMap<String, CsiNode>,
    csi_drivers: BTreeMap<String, CsiDriver>,
    capacities: Namespaced<Capacity>,
    /// The VolumeAttachments, by the [`digest`] of their names, which are long and of no other use.
    attachments: BTreeMap<u64, Attachment>,
}

impl Storage {
    pub const KINDS: &[Kind] = &[VOLUMES, CLAIMS, CLASSES, CSI_NODES, CSI_DRIVERS, CAPACITIES, ATTACHMENTS];

    /// Stores an object of one of [`Self::KINDS`], or removes it if `object` is `None`. Returns whether anything
    /// changed.
    pub(crate) fn set(
        &mut self,
        kind: &Kind,
        namespace: &str,
        name: &str,
        object: Option<&Value>,
    ) -> Result<bool, serde_json::Error> {
        Ok(match *kind {
            VOLUMES => self.set_volume(name, object.map(core::PersistentVolume::deserialize).transpose()?),
            CLAIMS => set_namespaced(&mut self.claims, namespace, name, summarise(object, Claim::new)?),
            CLASSES => set_entry(&mut self.classes, name.into(), summarise(object, Class::new)?),
            CSI_NODES => set_entry(&mut self.csi_nodes, name.into(), summarise(object, CsiNode::new)?),
            CSI_DRIVERS => set_entry(&mut self.csi_drivers, name.into(), summarise(object, CsiDriver::new)?),
            CAPACITIES => set_namespaced(&mut self.capacities, namespace, name, summarise(object, Capacity::new)?),
            ATTACHMENTS => set_entry(&mut self.attachments, digest(name), summarise(object, Attachment::new)?),
            _ => false,
        })
    }

    fn set_volume(&mut self, name: &str, volume: Option<core::PersistentVolume>) -> bool {
        let summary = volume.as_ref().map(|volume| Volume::new(volume, &mut self.profiles));
        let volume_changed = set_entry(&mut self.volumes, name.into(), summary);
        let offer_changed = set_entry(&mut self.offers, name.into(), volume.and_then(Offer::new));
        volume_changed || offer_changed
    }

    pub(crate) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments.values()
    }

    pub fn has_claim(&self, namespace: &str, name: &str) -> bool {
        self.claims.get(namespace).is_some_and(|claims| claims.contains_key(name))
    }

    /// Whether one of the pod's claims keeps it from being scheduled, whatever the node.
    pub(crate) fn has_broken_claim(&self, pod: &Pod) -> bool {
        pod.volumes.claims.iter().any(|name| self.claim(pod, name).is_none_or(|claim| self.is_broken(claim)))
    }

    /// Whether the node can use the volumes that the pod's claims are already bound to.
    pub(crate) fn reaches_bound_volumes(&self, pod: &Pod, node: &Node) -> bool {
        let mut volumes = pod.volumes.claims.iter().filter_map(|name| self.volume_of(self.claim(pod, name)?));
        volumes.all(|volume| volume.reaches(node, self))
    }

    /// Whether the claim is `ReadWriteOncePod`.
    pub(crate) fn is_for_one_pod(&self, pod: &Pod, claim: &str) -> bool {
        self.claim(pod, claim).is_some_and(|claim| claim.for_one_pod)
    }

    /// Whether the claim's volume attaches to one node at a time.
    pub(crate) fn is_for_one_node(&self, pod: &Pod, claim: &str) -> bool {
        self.claim(pod, claim).is_some_and(|claim| {
            claim.for_one_pod || (claim.for_one_node && !self.volume_of(claim).is_some_and(|volume| volume.is_shared))
        })
    }

    /// How many volumes of this class a new copy of the pod would have to get.
    pub(crate) fn unbound_claims(&self, pod: &Pod, class: &str) -> usize {
        let named = pod.volumes.claims.iter().filter_map(|name| self.claim(pod, name));
        let named = named.filter(|claim| claim.volume.is_none() && claim.class.as_deref() == Some(class));
        let ephemeral = pod.volumes.ephemeral.iter().filter(|volume| self.class_of(volume) == class);
        named.count() + ephemeral.count()
    }

    fn claim(&self, pod: &Pod, name: &str) -> Option<&Claim> {
        self.claims.get(pod.namespace.as_str())?.get(name)
    }

    fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?)
    }

    fn is_broken(&self, claim: &Claim) -> bool {
        claim.lost_or_deleting || (claim.volume.is_some() && self.volume_of(claim).is_none())
    }

    /// The class that the claim of an ephemeral volume would get. It is empty if there is none.
    fn class_of<'a>(&'a self, volume: &'a pod_volumes::Ephemeral) -> &'a str {
        if let Some(class) = &volume.class {
            return class;
        }
        // Of several default classes, admission takes the newest, and then the first by name.
        let defaults = self.classes.iter().rev().filter(|(_, class)| class.is_default);
        defaults.max_by_key(|(_, class)| class.created).map_or("", |(name, _)| name)
    }

    fn knows_classes(&self) -> bool {
        self.complete || !self.classes.is_empty()
    }

    fn knows_csi_nodes(&self) -> bool {
        self.complete || !self.csi_nodes.is_empty()
    }
}

impl Cluster {
    /// The other pods that keep one of this pod's claims attached to a single node, each with the name of that claim.
    pub(crate) fn claim_holders<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a String, &'a Pod)> {
        self.claim_holders_among(pod, move || self.pods_in(&pod.namespace))
    }

    /// Like [`Self::claim_holders`], with `neighbours` in place of the pods that the cluster has in the namespace.
    pub(crate) fn claim_holders_among<'a, I: Iterator<Item = &'a Pod>>(
        &'a self,
        pod: &'a Pod,
        neighbours: impl Fn() -> I,
    ) -> impl Iterator<Item = (&'a String, &'a Pod)> {
        let exclusive = pod.volumes.claims.iter().filter(|name| self.storage.is_for_one_node(pod, name));
        exclusive.flat_map(move |name| {
            neighbours()
                .filter(move |other| other.uid != pod.uid && other.node.is_some())
                .filter(move |other| other.volumes.claims.contains(name))
                .map(move |other| (name, other))
        })
    }
}

fn summarise<K: DeserializeOwned, T>(object: Option<&Value>, new: fn(K) -> T) -> Result<Option<T>, serde_json::Error> {
    Ok(object.map(K::deserialize).transpose()?.map(new))
}

/// A hash that stands in for a long name which is only ever compared.
fn digest(name: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The class that a claim or volume names. The annotation is older than the field, and still wins over it.
fn class_name<'a>(metadata: &'a ObjectMeta, field: &'a Option<String>) -> Option<&'a str> {
    annotation(metadata, "volume.beta.kubernetes.io/storage-class").or(field.as_deref())
}

/// A size in thousandths of a byte. The API server has checked the syntax, so a size that fails to parse is too large,
/// and counts as the maximum.
fn size(quantity: &Quantity) -> i128 {
    parse_milli(&quantity.0).unwrap_or(i128::MAX)
}
