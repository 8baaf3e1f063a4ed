//! Summaries of the objects with which CSI drivers describe themselves.

use berth_crds::selector::Selector;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, VolumeAttachment};

use crate::model::storage::fields::{annotation, digest, size};
use crate::model::storage::migration::InTreePlugin;

/// The drivers that have registered with one node's kubelet.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CsiNode {
    drivers: Vec<NodeDriver>,
    /// The in-tree plugins that this kubelet leaves to CSI drivers, with commas between them.
    migrated_plugins: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeDriver {
    name: String,
    /// How many of the driver's volumes the node can attach.
    pub limit: Option<usize>,
    /// The node labels that say from where the driver's volumes can be used.
    pub topology_keys: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CsiDriver {
    /// Whether the driver publishes CSIStorageCapacities. If so, the scheduler asks for a volume only where one of them
    /// has room for it.
    pub reports_capacity: bool,
}

/// A CSIStorageCapacity.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StorageCapacity {
    pub class: String,
    /// The nodes that can use this capacity. `None` selects no node.
    pub nodes: Option<Selector>,
    pub largest_volume: i128,
}

/// A VolumeAttachment. It takes one of its node's slots until the volume is detached, even after the pod has gone.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Attachment {
    pub node: Box<str>,
    /// The digest of the driver's name.
    pub(crate) driver: u64,
    pub(crate) volume: Option<Box<str>>,
}

impl CsiNode {
    pub fn new(node: CSINode) -> Self {
        let migrated_plugins = annotation(&node.metadata, "storage.alpha.kubernetes.io/migrated-plugins");
        let drivers = node.spec.drivers.into_iter().map(|driver| {
            let count = driver.allocatable.and_then(|allocatable| allocatable.count);
            NodeDriver {
                name: driver.name,
                limit: count.map(|count| usize::try_from(count).unwrap_or(0)),
                topology_keys: driver.topology_keys.unwrap_or_default(),
            }
        });
        Self { drivers: drivers.collect(), migrated_plugins: migrated_plugins.unwrap_or_default().to_owned() }
    }

    pub fn driver(&self, name: &str) -> Option<&NodeDriver> {
        self.drivers.iter().find(|driver| driver.name == name)
    }

    pub fn has_migrated(&self, plugin: &InTreePlugin) -> bool {
        self.migrated_plugins.split(',').any(|name| name == plugin.name)
    }
}

impl CsiDriver {
    pub fn new(driver: CSIDriver) -> Self {
        Self { reports_capacity: driver.spec.storage_capacity == Some(true) }
    }
}

impl StorageCapacity {
    pub fn new(capacity: CSIStorageCapacity) -> Self {
        Self {
            class: capacity.storage_class_name,
            nodes: capacity.node_topology.and_then(|selector| Selector::compile(&selector).ok()),
            largest_volume: capacity.maximum_volume_size.or(capacity.capacity).as_ref().map_or(0, size),
        }
    }
}

impl Attachment {
    pub(crate) fn new(attachment: VolumeAttachment) -> Self {
        let spec = attachment.spec;
        Self {
            node: spec.node_name.into(),
            driver: digest(spec.attacher.as_str()),
            volume: spec.source.persistent_volume_name.map(Box::from),
        }
    }
}
