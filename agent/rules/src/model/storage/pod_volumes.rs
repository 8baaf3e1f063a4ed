//! The summary of a pod's `spec.volumes`.

use k8s_openapi::api::core::v1 as core;

use crate::model::storage::claim::ClaimRequest;
use crate::model::storage::fields::{class_name, digest};
use crate::model::storage::migration::{InTreePlugin, InTreeVolume};

/// The volumes of one pod that affect where it can run.
///
/// Each member of a StatefulSet has its own copy, so the lists are boxed slices, which have no spare capacity.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PodVolumes {
    /// The names of its PersistentVolumeClaims.
    pub claims: Box<[String]>,
    pub(crate) ephemeral: Box<[Ephemeral]>,
    pub(crate) inline: Box<[Inline]>,
}

/// A generic ephemeral volume. Every pod gets a claim of its own for it, named after the pod and the volume.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ephemeral {
    pub name: String,
    /// The StorageClass. `None` means the default class.
    pub class: Option<String>,
    pub request: ClaimRequest,
}

/// A volume that the pod describes itself, without a claim. One volume may give several of these.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Inline {
    /// An inline CSI volume. It needs its driver on the node, and is not attached.
    Csi { driver: String },
    /// A volume of an in-tree plugin. It needs that plugin's CSI driver, and counts towards the driver's attach limit.
    InTree { plugin: &'static InTreePlugin, handle: u64 },
    /// Two pods on one node may use the same disk only if both may share it.
    Disk { volume: String, disk: u64, may_share: bool },
}

impl PodVolumes {
    pub fn of(pod: &core::Pod) -> Self {
        let mut claims = Vec::new();
        let mut ephemeral = Vec::new();
        let mut inline = Vec::new();
        for volume in pod.spec.iter().flat_map(|spec| &spec.volumes).flatten() {
            if let Some(source) = &volume.persistent_volume_claim {
                if !claims.contains(&source.claim_name) {
                    claims.push(source.claim_name.clone());
                }
            } else if let Some(source) = &volume.ephemeral {
                let template = source.volume_claim_template.clone().unwrap_or_default();
                let metadata = template.metadata.unwrap_or_default();
                ephemeral.push(Ephemeral {
                    name: volume.name.clone(),
                    class: class_name(&metadata, &template.spec.storage_class_name).map(str::to_owned),
                    request: ClaimRequest::new(&template.spec),
                });
            } else if let Some(source) = &volume.csi {
                inline.push(Inline::Csi { driver: source.driver.clone() });
            } else {
                if let Some(InTreeVolume { plugin, handle }) = InTreeVolume::inline(volume) {
                    inline.push(Inline::InTree { plugin, handle: digest(handle.as_str()) });
                }
                inline.extend(disks(volume));
            }
        }
        Self { claims: claims.into(), ephemeral: ephemeral.into(), inline: inline.into() }
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.ephemeral.is_empty() && self.inline.is_empty()
    }

    /// The name of a volume that this pod cannot use on the same node as the other pod.
    pub fn disk_conflict(&self, other: &Self) -> Option<&str> {
        for own in &self.inline {
            let Inline::Disk { volume, disk, may_share } = own else { continue };
            let conflicts = |theirs: &Inline| match theirs {
                Inline::Disk { disk: their_disk, may_share: they_may_share, .. } => {
                    disk == their_disk && !(*may_share && *they_may_share)
                }
                _ => false,
            };
            if other.inline.iter().any(conflicts) {
                return Some(volume);
            }
        }
        None
    }
}

/// The disks behind the four kinds of volume that the scheduler checks for conflicts.
fn disks(volume: &core::Volume) -> Vec<Inline> {
    let disk = |disk, read_only: Option<bool>| Inline::Disk {
        volume: volume.name.clone(),
        disk,
        may_share: read_only == Some(true),
    };
    if let Some(source) = &volume.gce_persistent_disk {
        vec![disk(digest(("gce", &source.pd_name)), source.read_only)]
    } else if let Some(source) = &volume.aws_elastic_block_store {
        // Not even readers may share an EBS volume.
        vec![disk(digest(("ebs", &source.volume_id)), None)]
    } else if let Some(source) = &volume.iscsi {
        vec![disk(digest(("iscsi", &source.iqn)), source.read_only)]
    } else if let Some(source) = &volume.rbd {
        // Two images of one name and pool are the same if they have any monitor in common.
        let pool = source.pool.as_deref().unwrap_or("rbd");
        let image_behind = |monitor| disk(digest(("rbd", monitor, pool, &source.image)), source.read_only);
        source.monitors.iter().map(image_behind).collect()
    } else {
        Vec::new()
    }
}
