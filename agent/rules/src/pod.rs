//! What is remembered of a pod: only what placing and moving it depends on, shared with its siblings where equal.

use std::sync::Arc;

use berth_crds::berth::Owner;
use k8s_openapi::api::core::v1::{self as core, PodSpec};

use crate::neighbours::Neighbours;
use crate::pool::Pool;
use crate::{Constraints, Labels, Resources, exempt};

/// The annotation that names the policy which steered a pod.
pub const PLACED_BY: &str = "berth.dev/placed-by";
/// The annotation that holds a steered pod's own [`Constraints`], which its replacement starts from.
pub const UNSTEERED: &str = "berth.dev/unsteered";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

#[derive(Debug, Clone, PartialEq)]
pub struct Pod {
    pub name: Box<str>,
    pub uid: Box<str>,
    pub namespace: Arc<String>,
    pub node: Option<Arc<String>>,
    pub labels: Arc<Labels>,
    /// The controlling owner.
    pub owner: Option<Arc<Owner>>,
    pub constraints: Arc<Constraints>,
    /// The constraints before Berth steered the pod.
    pub unsteered: Arc<Constraints>,
    pub requests: Arc<Resources>,
    pub(crate) neighbours: Arc<Neighbours>,
    pub(crate) storage: Arc<Storage>,
    /// A DaemonSet, mirror, virtual machine or disk pod, which is never touched.
    pub exempt: bool,
    pub ready: bool,
    pub terminating: bool,
    /// The scheduler has tried, and found no node.
    pub unschedulable: bool,
    pub(crate) claims_devices: bool,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Storage {
    pub claims: Vec<String>,
    /// A volume whose data a move would lose.
    pub local_data: Option<String>,
}

/// Turns pods into summaries. Those made by one summariser share their equal parts.
#[derive(Debug, Default)]
pub struct Summariser {
    names: Pool<String>,
    labels: Pool<Labels>,
    owners: Pool<Owner>,
    constraints: Pool<Constraints>,
    requests: Pool<Resources>,
    neighbours: Pool<Neighbours>,
    storage: Pool<Storage>,
}

impl Summariser {
    /// `None` for a pod that has finished, since it holds nothing and needs no place.
    pub fn summarise(&mut self, pod: &core::Pod) -> Option<Pod> {
        let (meta, spec, status) = (&pod.metadata, pod.spec.as_ref()?, pod.status.as_ref());
        if matches!(status.and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed")) {
            return None;
        }
        let condition = |kind| status?.conditions.iter().flatten().find(|it| it.type_ == kind);
        let annotation = |key| meta.annotations.as_ref()?.get(key).map(String::as_str);
        let namespace = self.names.share(meta.namespace.clone().unwrap_or_default());
        let labels = self.labels.share(meta.labels.clone().unwrap_or_default());
        let owner = meta.owner_references.iter().flatten().find(|it| it.controller == Some(true)).map(|it| Owner {
            api_version: it.api_version.clone(),
            kind: it.kind.clone(),
            name: it.name.clone(),
            uid: it.uid.clone(),
        });
        let constraints = self.constraints.share(Constraints::of(spec));
        let unsteered = annotation(UNSTEERED).and_then(|json| serde_json::from_str(json).ok());
        Some(Pod {
            name: meta.name.as_deref().unwrap_or_default().into(),
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            node: spec.node_name.clone().filter(|name| !name.is_empty()).map(|name| self.names.share(name)),
            exempt: annotation("kubernetes.io/config.mirror").is_some() || is_exempt(owner.as_ref(), &labels),
            owner: owner.map(|owner| self.owners.share(owner)),
            unsteered: unsteered.map_or_else(|| constraints.clone(), |it| self.constraints.share(it)),
            requests: self.requests.share(Resources::requested_by(spec)),
            neighbours: self.neighbours.share(Neighbours::of(spec, &namespace, &labels)),
            storage: self.storage.share(storage(spec, annotation(DISPOSABLE_VOLUMES).unwrap_or_default())),
            ready: condition("Ready").is_some_and(|it| it.status == "True"),
            terminating: meta.deletion_timestamp.is_some(),
            unschedulable: condition("PodScheduled").is_some_and(|it| it.reason.as_deref() == Some("Unschedulable")),
            claims_devices: spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()),
            namespace,
            labels,
            constraints,
        })
    }
}

impl Pod {
    /// Ready, and not on its way out.
    pub fn serving(&self) -> bool {
        self.ready && !self.terminating
    }

    /// The name of the Deployment that the pod belongs to. A Deployment names its ReplicaSets after their hash.
    pub(crate) fn deployment(&self) -> Option<&str> {
        let owner = self.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        owner.name.strip_suffix(self.labels.get("pod-template-hash")?.as_str())?.strip_suffix('-')
    }
}

fn is_exempt(owner: Option<&Owner>, labels: &Labels) -> bool {
    let kind = owner.map(|owner| owner.kind.as_str());
    kind == Some("DaemonSet") || exempt::is_mirror_or_guest(kind, labels)
}

fn storage(spec: &PodSpec, disposable: &str) -> Storage {
    let volumes = || spec.volumes.iter().flatten();
    let local = volumes().filter(|it| it.empty_dir.is_some() || it.host_path.is_some() || it.ephemeral.is_some());
    Storage {
        claims: volumes().filter_map(|it| Some(it.persistent_volume_claim.as_ref()?.claim_name.clone())).collect(),
        local_data: local.map(|it| &it.name).find(|name| !disposable.split(',').any(|it| it.trim() == *name)).cloned(),
    }
}
