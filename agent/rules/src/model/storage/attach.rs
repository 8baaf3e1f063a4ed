//! Counts volumes against the limit that a node's CSINode gives for each driver.

use std::collections::HashSet;

use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::storage::claim::Claim;
use crate::model::storage::csi::Attachment;
use crate::model::storage::fields::digest;
use crate::model::storage::migration::driver_of;
use crate::model::storage::pod_volumes::Inline;
use crate::model::storage::store::Storage;

/// One volume of one driver. It takes a single slot, however many pods on the node use it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VolumeId {
    driver: u64,
    handle: u64,
}

/// The volumes that take up the slots of one node.
#[derive(Debug, Default)]
pub(crate) struct Attached {
    in_use: HashSet<VolumeId>,
    /// The volumes that have a VolumeAttachment, but that no pod uses.
    left_behind: HashSet<VolumeId>,
}

impl Storage {
    /// The volumes that a new copy of the pod would attach, each with its driver's name.
    pub(crate) fn volumes_to_attach<'a>(&'a self, pod: &'a Pod) -> Vec<(&'a str, VolumeId)> {
        let mut volumes = self.shared_volumes(pod);
        for volume in &pod.volumes.ephemeral {
            volumes.extend(self.future_volume(self.class_of(volume), digest((&pod.uid, &volume.name))));
        }
        volumes
    }

    pub(crate) fn attached(&self, pods: &[&Pod], attachments: &[&Attachment]) -> Attached {
        let mut attached = Attached::default();
        for pod in pods {
            let mut volumes = self.shared_volumes(pod);
            for volume in &pod.volumes.ephemeral {
                let name = format!("{}-{}", pod.name, volume.name);
                volumes.extend(match self.claim(pod, &name) {
                    Some(claim) => self.claimed_volume(pod, &name, claim),
                    None => self.future_volume(self.class_of(volume), digest((&pod.namespace, &name))),
                });
            }
            attached.in_use.extend(volumes.into_iter().map(|(_, id)| id));
        }
        for attachment in attachments {
            let Some(volume) = attachment.volume.as_ref().and_then(|name| self.volumes.get(name)) else { continue };
            let id = VolumeId { driver: attachment.driver, handle: volume.handle };
            if !attached.in_use.contains(&id) {
                attached.left_behind.insert(id);
            }
        }
        attached
    }

    /// A driver whose attach limit the node would exceed, once it has also attached the `arriving` volumes of other
    /// pods.
    pub(crate) fn exceeded_limit<'a>(
        &self,
        node: &Node,
        wanted: &[(&'a str, VolumeId)],
        attached: &Attached,
        arriving: &[VolumeId],
    ) -> Option<&'a str> {
        let csi_node = self.csi_nodes.get(&node.name)?;
        // As in the scheduler, a volume that was left behind on this very node counts a second time.
        let new: Vec<_> = wanted.iter().filter(|(_, id)| !attached.in_use.contains(id)).collect();
        for (driver, id) in &new {
            let Some(limit) = csi_node.driver(driver).and_then(|driver| driver.limit) else { continue };
            let distinct: HashSet<_> = new.iter().map(|(_, id)| id).collect();
            let all = attached.in_use.iter().chain(&attached.left_behind).chain(arriving).chain(distinct);
            if all.filter(|other| other.driver == id.driver).count() > limit {
                return Some(driver);
            }
        }
        None
    }

    /// The volumes that every copy of the pod has in common: those of its named claims, and its inline disks.
    fn shared_volumes<'a>(&'a self, pod: &'a Pod) -> Vec<(&'a str, VolumeId)> {
        let mut volumes = Vec::new();
        for name in &pod.volumes.claims {
            volumes.extend(self.claim(pod, name).and_then(|claim| self.claimed_volume(pod, name, claim)));
        }
        for volume in &pod.volumes.inline {
            if let Inline::InTree { plugin, handle } = volume {
                volumes.push(identify(plugin.driver, *handle));
            }
        }
        volumes
    }

    fn claimed_volume(&self, pod: &Pod, name: &str, claim: &Claim) -> Option<(&str, VolumeId)> {
        match self.volume_of(claim) {
            Some(volume) => Some(identify(volume.profile.driver.as_ref()?, volume.handle)),
            None => self.future_volume(claim.class.as_ref()?, digest((&pod.namespace, name))),
        }
    }

    /// A claim without a volume counts as one volume of its class's provisioner.
    fn future_volume(&self, class: &str, handle: u64) -> Option<(&str, VolumeId)> {
        let provisioner = self.classes.get(class)?.provisioner.as_ref()?;
        Some(identify(driver_of(provisioner), handle))
    }
}

fn identify(driver: &str, handle: u64) -> (&str, VolumeId) {
    (driver, VolumeId { driver: digest(driver), handle })
}
