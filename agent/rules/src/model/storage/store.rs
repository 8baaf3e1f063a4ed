//! The summaries of a cluster's storage objects, and the questions that span several of them.

use std::collections::BTreeMap;

use berth_crds::kind::Kind;
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::maps::{Namespaced, set_entry, set_namespaced};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::storage::claim::Claim;
use crate::model::storage::class::Class;
use crate::model::storage::csi::{Attachment, CsiDriver, CsiNode, StorageCapacity};
use crate::model::storage::fields::digest;
use crate::model::storage::pod_volumes;
use crate::model::storage::volume::{AvailableVolume, Profile, Profiles, Volume};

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
    pub(crate) volumes: BTreeMap<Box<str>, Volume>,
    /// The few volumes that a claim could still bind to. Keeping them apart saves a search through all volumes.
    pub(crate) available_volumes: BTreeMap<Box<str>, AvailableVolume>,
    profiles: Profiles,
    claims: Namespaced<Claim>,
    pub(crate) classes: BTreeMap<String, Class>,
    pub(crate) csi_nodes: BTreeMap<String, CsiNode>,
    pub(crate) csi_drivers: BTreeMap<String, CsiDriver>,
    pub(crate) capacities: Namespaced<StorageCapacity>,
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
            CAPACITIES => {
                set_namespaced(&mut self.capacities, namespace, name, summarise(object, StorageCapacity::new)?)
            }
            ATTACHMENTS => set_entry(&mut self.attachments, digest(name), summarise(object, Attachment::new)?),
            _ => false,
        })
    }

    fn set_volume(&mut self, name: &str, volume: Option<core::PersistentVolume>) -> bool {
        let summary = volume.as_ref().map(|volume| Volume::new(volume, &mut self.profiles));
        let volume_changed = set_entry(&mut self.volumes, name.into(), summary);
        let availability_changed =
            set_entry(&mut self.available_volumes, name.into(), volume.and_then(AvailableVolume::new));
        volume_changed || availability_changed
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

    pub(crate) fn claim(&self, pod: &Pod, name: &str) -> Option<&Claim> {
        self.claims.get(pod.namespace.as_str())?.get(name)
    }

    pub(crate) fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?)
    }

    pub(crate) fn is_broken(&self, claim: &Claim) -> bool {
        claim.lost_or_deleting || (claim.volume.is_some() && self.volume_of(claim).is_none())
    }

    /// The class that the claim of an ephemeral volume would get. It is empty if there is none.
    pub(crate) fn class_of<'a>(&'a self, volume: &'a pod_volumes::Ephemeral) -> &'a str {
        if let Some(class) = &volume.class {
            return class;
        }
        // Of several default classes, admission takes the newest, and then the first by name.
        let defaults = self.classes.iter().rev().filter(|(_, class)| class.is_default);
        defaults.max_by_key(|(_, class)| class.created).map_or("", |(name, _)| name)
    }

    pub(crate) fn knows_classes(&self) -> bool {
        self.complete || !self.classes.is_empty()
    }

    fn knows_csi_nodes(&self) -> bool {
        self.complete || !self.csi_nodes.is_empty()
    }

    /// Whether the driver has registered on any node.
    pub(crate) fn is_registered(&self, driver: &str) -> bool {
        self.csi_nodes.values().any(|node| node.driver(driver).is_some())
    }

    /// Whether this is the name of a CSI driver. Provisioners such as `rancher.io/local-path` need nothing on a node.
    pub(crate) fn is_csi_driver(&self, name: &str) -> bool {
        let is_named_like_one = name.contains("csi") && !name.contains('/');
        is_named_like_one || self.csi_drivers.contains_key(name) || self.is_registered(name)
    }

    pub(crate) fn has_csi_node(&self, node: &str) -> bool {
        self.csi_nodes.contains_key(node)
    }
}

impl Volume {
    /// Whether a pod on the node can use the volume, once a claim is bound to it.
    pub fn reaches(&self, node: &Node, storage: &Storage) -> bool {
        self.affinity_selects(node, storage) && self.labels_select(node)
    }

    fn affinity_selects(&self, node: &Node, storage: &Storage) -> bool {
        let Profile { plugin, affinity, translated, .. } = &*self.profile;
        let (Some(plugin), Some(translated)) = (plugin, translated) else {
            return node.meets_any(affinity);
        };
        if !storage.knows_csi_nodes() {
            // Only a CSINode says which zone label counts. Without any CSINodes, the right zone under any of the labels
            // is accepted.
            let spellings = [affinity, &translated.in_driver_labels, &translated.in_current_labels];
            return spellings.into_iter().any(|terms| node.meets_any(terms));
        }
        if storage.csi_nodes.get(&node.name).is_some_and(|csi_node| csi_node.has_migrated(plugin)) {
            node.meets_any(&translated.in_driver_labels)
        } else {
            node.meets_any(affinity)
        }
    }
}

fn summarise<K: DeserializeOwned, T>(object: Option<&Value>, new: fn(K) -> T) -> Result<Option<T>, serde_json::Error> {
    Ok(object.map(K::deserialize).transpose()?.map(new))
}
