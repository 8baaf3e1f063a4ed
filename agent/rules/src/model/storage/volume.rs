//! The summary of a PersistentVolume, and which nodes can use it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use berth_crds::interner::Interner;
use k8s_openapi::api::core::v1::{NodeSelectorTerm, ObjectReference, PersistentVolume, PersistentVolumeSpec};

use crate::model::maps::Labels;
use crate::model::node::Node;
use crate::model::storage::claim::ClaimRequest;
use crate::model::storage::fields::{class_name, digest, size};
use crate::model::storage::migration::{self, BETA_REGION, BETA_ZONE, InTreePlugin, InTreeVolume, REGION, ZONE};

const TOPOLOGY_LABELS: [&str; 4] = [ZONE, REGION, BETA_ZONE, BETA_REGION];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Volume {
    /// The digest of the name that its driver knows it by.
    pub handle: u64,
    pub profile: Arc<Profile>,
    /// Whether several nodes can use the volume at once, whatever its claim asked for.
    pub is_shared: bool,
}

/// What the volumes of one driver in one zone have in common.
#[derive(Debug, PartialEq)]
pub(crate) struct Profile {
    /// The CSI driver that mounts the volume, also if the volume is of an in-tree plugin.
    pub driver: Option<String>,
    pub plugin: Option<&'static InTreePlugin>,
    pub affinity: Vec<NodeSelectorTerm>,
    pub translated: Option<Translated>,
    /// Volumes older than node affinity name their zones in labels.
    topology_labels: Labels,
}

/// The node affinity of a migrated volume.
#[derive(Debug, PartialEq)]
pub(crate) struct Translated {
    pub in_driver_labels: Vec<NodeSelectorTerm>,
    pub in_current_labels: Vec<NodeSelectorTerm>,
}

impl Eq for Profile {}

// Kubernetes' types have no `Hash`. These parts are enough to tell profiles apart.
impl Hash for Profile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.driver, &self.topology_labels).hash(state);
        for term in &self.affinity {
            for requirement in term.match_expressions.iter().chain(&term.match_fields).flatten() {
                requirement.values.hash(state);
            }
        }
    }
}

/// Shares equal profiles. It only saves memory, so a copy may start empty.
#[derive(Debug, Default)]
pub(crate) struct Profiles(Interner<Profile>);

impl Clone for Profiles {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Volume {
    pub fn new(volume: &PersistentVolume, profiles: &mut Profiles) -> Self {
        let no_spec = PersistentVolumeSpec::default();
        let spec = volume.spec.as_ref().unwrap_or(&no_spec);
        let mut topology_labels = volume.metadata.labels.clone().unwrap_or_default();
        topology_labels.retain(|key, _| TOPOLOGY_LABELS.contains(&key.as_str()));
        let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let affinity = required.map(|required| required.node_selector_terms.clone()).unwrap_or_default();

        let in_tree = InTreeVolume::persistent(spec, &topology_labels);
        let (driver, handle) = match (&spec.csi, &in_tree) {
            (Some(csi), _) => (Some(csi.driver.clone()), csi.volume_handle.as_str()),
            (None, Some(in_tree)) => (Some(in_tree.plugin.driver.to_owned()), in_tree.handle.as_str()),
            (None, None) => (None, ""),
        };
        // A manifest may leave the handle out. Two such volumes are still two.
        let handle = if handle.is_empty() { digest(&volume.metadata.name) } else { digest(handle) };
        let plugin = in_tree.as_ref().map(|in_tree| in_tree.plugin);
        let translated = plugin.and_then(|plugin| plugin.zone_key).map(|zone_key| Translated {
            in_driver_labels: migration::translate(&affinity, &topology_labels, zone_key),
            in_current_labels: migration::translate(&affinity, &topology_labels, ZONE),
        });
        let is_shared = spec.nfs.is_some() || spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteMany");
        Self {
            handle,
            is_shared,
            profile: profiles.0.intern(Profile { driver, plugin, affinity, translated, topology_labels }),
        }
    }

    pub fn labels_select(&self, node: &Node) -> bool {
        let matches = |(key, places): (&String, &String)| {
            let current_key = match key.as_str() {
                BETA_ZONE => ZONE,
                BETA_REGION => REGION,
                other => other,
            };
            let place = node.labels.get(key).or_else(|| node.labels.get(current_key));
            place.is_some_and(|place| places.split("__").any(|listed| listed == place))
        };
        // The scheduler skips this check only for a node that has none of these labels.
        self.profile.topology_labels.iter().all(matches)
            || !TOPOLOGY_LABELS.iter().any(|key| node.labels.contains_key(*key))
    }
}

/// A PersistentVolume that is not bound yet, with the fields that decide which claims can bind to it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AvailableVolume {
    pub class: String,
    pub size: i128,
    /// The only claim that may take the volume.
    pub reserved_for: Option<Box<ObjectReference>>,
    access_modes: Vec<String>,
    is_block: bool,
    attributes_class: String,
    labels: Labels,
}

impl AvailableVolume {
    /// Returns `None` if no claim could bind to the volume any more.
    pub fn new(volume: PersistentVolume) -> Option<Self> {
        let spec = volume.spec?;
        let is_open = match volume.status.and_then(|status| status.phase).as_deref() {
            // A manifest has no phase.
            None | Some("Available") => true,
            Some("Pending") => spec.claim_ref.is_some(),
            Some(_) => false,
        };
        if !is_open || volume.metadata.deletion_timestamp.is_some() {
            return None;
        }
        Some(Self {
            class: class_name(&volume.metadata, &spec.storage_class_name).unwrap_or_default().to_owned(),
            size: spec.capacity.as_ref().and_then(|capacity| capacity.get("storage")).map_or(0, size),
            reserved_for: spec.claim_ref.map(Box::new),
            access_modes: spec.access_modes.unwrap_or_default(),
            is_block: spec.volume_mode.as_deref() == Some("Block"),
            attributes_class: spec.volume_attributes_class_name.unwrap_or_default(),
            labels: volume.metadata.labels.unwrap_or_default(),
        })
    }

    pub fn satisfies(&self, request: &ClaimRequest) -> bool {
        if self.size < request.size
            || self.is_block != request.is_block
            || self.attributes_class != request.attributes_class
        {
            return false;
        }
        // Whoever reserves a volume for a claim overrides the claim's selector and access modes.
        self.reserved_for.is_some()
            || (request.access_modes.iter().all(|mode| self.access_modes.contains(mode))
                && request.selector.as_ref().is_some_and(|selector| selector.matches(&self.labels)))
    }
}
