//! The in-tree volume plugins whose volumes CSI drivers now serve.
//!
//! Such a volume is stored in its old form for ever. The scheduler counts it against the driver's attach limit, and
//! reads its node affinity in the driver's own labels.

use k8s_openapi::api::core::v1::{self as core, NodeSelectorRequirement, NodeSelectorTerm};

use crate::model::maps::Labels;

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const REGION: &str = "topology.kubernetes.io/region";
pub(crate) const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub(crate) const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct InTreePlugin {
    pub name: &'static str,
    pub driver: &'static str,
    /// The label that the scheduler puts in place of a volume's zone label, if it translates this plugin's topology.
    pub zone_key: Option<&'static str>,
}

const fn plugin(name: &'static str, driver: &'static str, zone_key: Option<&'static str>) -> InTreePlugin {
    InTreePlugin { name, driver, zone_key }
}

static AWS: InTreePlugin = plugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com", Some("topology.ebs.csi.aws.com/zone"));
static GCE: InTreePlugin = plugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", Some("topology.gke.io/zone"));
static CINDER: InTreePlugin =
    plugin("kubernetes.io/cinder", "cinder.csi.openstack.org", Some("topology.cinder.csi.openstack.org/zone"));
static AZURE_DISK: InTreePlugin = plugin("kubernetes.io/azure-disk", "disk.csi.azure.com", None);
static AZURE_FILE: InTreePlugin = plugin("kubernetes.io/azure-file", "file.csi.azure.com", None);
static VSPHERE: InTreePlugin = plugin("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com", None);
static PORTWORX: InTreePlugin = plugin("kubernetes.io/portworx-volume", "pxd.portworx.com", None);

/// The driver that makes the volumes of a class with this provisioner.
pub(crate) fn driver_of(provisioner: &str) -> &str {
    let plugins = [&AWS, &GCE, &CINDER, &AZURE_DISK, &AZURE_FILE, &VSPHERE, &PORTWORX];
    plugins.into_iter().find(|plugin| plugin.name == provisioner).map_or(provisioner, |plugin| plugin.driver)
}

/// A disk or share of an in-tree plugin.
pub(crate) struct InTreeVolume {
    pub plugin: &'static InTreePlugin,
    /// Two volumes have the same handle only if the scheduler counts them as one.
    pub handle: String,
}

/// Reads the in-tree source of a pod's volume or of a PersistentVolume. This is a macro, because the two have these
/// fields in common but share no type.
macro_rules! in_tree_volume {
    ($source:expr, $zone:expr) => {{
        let volume = |plugin, handle: &str| Some(InTreeVolume { plugin, handle: handle.to_owned() });
        if let Some(disk) = &$source.aws_elastic_block_store {
            // The ID may have the form `aws://ZONE/vol-123`.
            volume(&AWS, disk.volume_id.rsplit('/').next().unwrap_or_default())
        } else if let Some(disk) = &$source.gce_persistent_disk {
            volume(&GCE, &format!("{}/{}", $zone, disk.pd_name))
        } else if let Some(disk) = &$source.cinder {
            volume(&CINDER, &disk.volume_id)
        } else if let Some(disk) = &$source.azure_disk {
            volume(&AZURE_DISK, &disk.disk_uri)
        } else if let Some(share) = &$source.azure_file {
            volume(&AZURE_FILE, &format!("{}/{}", share.secret_name, share.share_name))
        } else if let Some(disk) = &$source.vsphere_volume {
            volume(&VSPHERE, &disk.volume_path)
        } else if let Some(disk) = &$source.portworx_volume {
            volume(&PORTWORX, &disk.volume_id)
        } else {
            None
        }
    }};
}

impl InTreeVolume {
    pub fn inline(volume: &core::Volume) -> Option<Self> {
        in_tree_volume!(volume, "")
    }

    pub fn persistent(spec: &core::PersistentVolumeSpec, labels: &Labels) -> Option<Self> {
        in_tree_volume!(spec, labels.get(BETA_ZONE).or(labels.get(ZONE)).map_or("", String::as_str))
    }
}

/// A volume's node affinity with `zone_key` in place of its zone label, and with the current region label.
pub(crate) fn translate(affinity: &[NodeSelectorTerm], labels: &Labels, zone_key: &str) -> Vec<NodeSelectorTerm> {
    let mut terms = affinity.to_vec();
    let mentions = |key: &str| {
        let mut requirements = affinity.iter().flat_map(|term| term.match_expressions.iter().flatten());
        requirements.any(|requirement| requirement.key == key)
    };
    let in_affinity = [ZONE, BETA_ZONE].into_iter().find(|key| mentions(key));
    let in_labels = [ZONE, BETA_ZONE].into_iter().find(|key| labels.contains_key(*key));

    if let Some(old_key) = in_affinity {
        rename(&mut terms, old_key, zone_key);
    } else if let Some(zones) = in_labels.and_then(|key| labels.get(key)) {
        let values = Some(zones.split("__").map(|zone| zone.trim().to_owned()).collect());
        let requirement = NodeSelectorRequirement { key: zone_key.to_owned(), operator: "In".to_owned(), values };
        if terms.is_empty() {
            terms.push(NodeSelectorTerm::default());
        }
        for term in &mut terms {
            term.match_expressions.get_or_insert_default().push(requirement.clone());
        }
    }
    if in_affinity.or(in_labels) == Some(BETA_ZONE) {
        rename(&mut terms, BETA_REGION, REGION);
    }
    terms
}

fn rename(terms: &mut [NodeSelectorTerm], old_key: &str, new_key: &str) {
    for requirement in terms.iter_mut().flat_map(|term| term.match_expressions.iter_mut().flatten()) {
        if requirement.key == old_key {
            requirement.key = new_key.to_owned();
        }
    }
}
