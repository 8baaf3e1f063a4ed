//! The summary of a Pod. It holds only what steering and eviction depend on, and pods share the parts that are equal.

use std::sync::Arc;

use berth_crds::berth::Owner;
use berth_crds::interner::Interner;
use berth_crds::key::ObjectKey;
use berth_crds::names::clip;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::constraints::Constraints;
use crate::model::disruption::Disruption;
use crate::model::exempt;
use crate::model::packed_labels::PackedLabels;
use crate::model::resources::Resources;
use crate::model::scheduling_needs::SchedulingNeeds;
use crate::model::storage::pod_volumes::PodVolumes;

/// The annotation that names the policies which steered a pod, separated by commas.
pub const PLACED_BY: &str = "berth.dev/placed-by";
/// The annotation that holds the [`Constraints`] which a steered pod came with.
pub const UNSTEERED: &str = "berth.dev/unsteered";
/// OLM's label on the short-lived pod with which it polls a catalog's image. That pod does not count as a replica.
/// If OLM promotes it to serve the catalog, the label stays and becomes empty.
pub(crate) const CATALOG_POLL: &str = "catalogsource.operators.coreos.com/update";
/// OLM's label on the pod that unpacks a bundle.
pub const UNPACK_LABEL: &str = "operatorframework.io/bundle-unpack-ref";
/// The length at which a message from the scheduler or a kubelet is cut off.
const MAX_MESSAGE: usize = 300;

#[derive(Debug, Clone, PartialEq)]
pub struct Pod {
    pub name: Box<str>,
    pub uid: Box<str>,
    pub namespace: Arc<String>,
    pub node: Option<Arc<String>>,
    /// The node on which the scheduler reserves capacity for this Pending pod, usually after preempting other pods
    /// there.
    pub nominated: Option<Arc<String>>,
    pub labels: Arc<PackedLabels>,
    /// The controlling owner.
    pub owner: Option<Arc<Owner>>,
    pub constraints: Arc<Constraints>,
    /// The constraints before Berth steered the pod, as its annotations give them.
    ///
    /// The pod's author can write those annotations too, so the prediction of a replacement prefers the owner's
    /// template.
    pub unsteered: Arc<Constraints>,
    pub requests: Arc<Resources>,
    pub(crate) needs: Arc<SchedulingNeeds>,
    pub(crate) volumes: Arc<PodVolumes>,
    pub(crate) disruption: Arc<Disruption>,
    /// The name of the pod's scheduler, or `None` for the default scheduler.
    pub(crate) scheduler: Option<Arc<String>>,
    /// Why it is not Ready, in the words of the scheduler or the kubelet.
    pub(crate) waiting_for: Option<Arc<String>>,
    /// The annotation [`PLACED_BY`].
    pub placed_by: Option<Arc<String>>,
    /// The creation time, in seconds since 1970.
    pub(crate) created: i64,
    pub priority: i32,
    /// Whether no policy may touch the pod, because it is a DaemonSet's pod, a mirror pod or one of KubeVirt's.
    pub exempt: bool,
    pub ready: bool,
    pub terminating: bool,
    /// Whether the scheduler has tried to place the pod and found no node.
    pub unschedulable: bool,
    /// Whether a scheduling gate keeps the pod out of the scheduler's queue.
    pub gated: bool,
    /// Whether the spec has changed since the pod was created, for instance by an in-place resize.
    pub(crate) edited: bool,
    /// Whether the pod has `resourceClaims`.
    pub(crate) claims_devices: bool,
}

/// Turns pods into summaries. The summaries from one summariser share the parts that are equal.
#[derive(Debug, Clone, Default)]
pub struct Summariser {
    texts: Interner<String>,
    labels: Interner<PackedLabels>,
    owners: Interner<Owner>,
    constraints: Interner<Constraints>,
    requests: Interner<Resources>,
    needs: Interner<SchedulingNeeds>,
    volumes: Interner<PodVolumes>,
    disruption: Interner<Disruption>,
}

impl Summariser {
    /// Returns `None` for a pod that has finished, since it uses no resources and needs no node.
    pub fn summarise(&mut self, pod: &core::Pod) -> Option<Pod> {
        let meta = &pod.metadata;
        let spec = pod.spec.as_ref()?;
        let status = pod.status.as_ref();
        if matches!(status.and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed")) {
            return None;
        }
        let annotation = |key| meta.annotations.as_ref()?.get(key).map(String::as_str);
        let namespace = self.texts.intern(meta.namespace.clone().unwrap_or_default());
        let labels = self.labels.intern(meta.labels.as_ref().map(PackedLabels::from).unwrap_or_default());
        let owner = controller(meta);
        let owner_kind = owner.as_ref().map(|owner| owner.kind.as_str());
        let exempt = owner_kind == Some("DaemonSet") || exempt::is_mirror_or_guest(owner_kind, &labels);
        let polls_a_catalog =
            owner_kind == Some("CatalogSource") && labels.get(CATALOG_POLL).is_some_and(|name| !name.is_empty());

        let constraints = self.constraints.intern(Constraints::of(spec));
        let placed_by = self.text(annotation(PLACED_BY));
        let unsteered = placed_by.as_ref().and_then(|_| serde_json::from_str(annotation(UNSTEERED)?).ok());
        let ready = condition(pod, "Ready").is_some_and(|ready| ready.status == "True");
        let scheduling_reason = condition(pod, "PodScheduled").and_then(|scheduled| scheduled.reason.as_deref());
        Some(Pod {
            name: meta.name.as_deref().unwrap_or_default().into(),
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            node: self.text(spec.node_name.as_deref()),
            nominated: self.text(status.and_then(|status| status.nominated_node_name.as_deref())),
            owner: owner.filter(|_| !polls_a_catalog).map(|owner| self.owners.intern(owner)),
            unsteered: unsteered.map_or_else(|| constraints.clone(), |own: Constraints| self.constraints.intern(own)),
            requests: self.requests.intern(Resources::held_by(pod)),
            needs: self.needs.intern(SchedulingNeeds::of(spec, &namespace, &labels)),
            volumes: self.volumes.intern(PodVolumes::of(pod)),
            disruption: self.disruption.intern(Disruption::of(pod)),
            scheduler: self.text(spec.scheduler_name.as_deref().filter(|name| *name != "default-scheduler")),
            waiting_for: if ready { None } else { self.text(waiting_for(pod).as_deref()) },
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            priority: priority(spec),
            terminating: meta.deletion_timestamp.is_some(),
            unschedulable: matches!(scheduling_reason, Some("Unschedulable" | "SchedulerError")),
            gated: spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()),
            edited: meta.generation > Some(1),
            claims_devices: spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()),
            namespace,
            labels,
            constraints,
            exempt,
            ready,
            placed_by,
        })
    }

    fn text(&mut self, text: Option<&str>) -> Option<Arc<String>> {
        text.filter(|text| !text.is_empty()).map(|text| self.texts.intern(text.to_owned()))
    }
}

impl Pod {
    /// Whether the pod is Ready and not terminating.
    pub fn serving(&self) -> bool {
        self.ready && !self.terminating
    }

    pub fn owner_key(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(&self.namespace, &self.owner.as_ref()?.name))
    }

    /// Whether the pod has been through steering, even if that changed nothing.
    pub(crate) fn is_steered(&self) -> bool {
        self.placed_by.is_some()
    }

    /// Whether steering has changed the pod's constraints, with this policy among those that steered it.
    pub(crate) fn was_changed_by(&self, policy: &str) -> bool {
        self.placed_by.as_ref().is_some_and(|names| names.split(',').any(|name| name == policy))
            && self.unsteered != self.constraints
    }

    /// Whether the scheduler is looking for a node for it. A gated pod is not in its queue, and reserves nothing.
    pub(crate) fn is_queued(&self) -> bool {
        self.node.is_none() && !self.terminating && !self.gated
    }

    /// Whether the pod still waits for a node after the scheduler has tried to find one.
    pub(crate) fn is_stuck(&self) -> bool {
        self.unschedulable && self.is_queued()
    }

    /// Whether the pod belongs to one of OLM's unpack Jobs.
    pub(crate) fn unpacks_a_bundle(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == "Job") && self.labels.get(UNPACK_LABEL).is_some()
    }

    /// The name of the Deployment that the pod belongs to.
    pub fn deployment(&self) -> Option<&str> {
        self.replica_set_prefix("pod-template-hash")
    }

    /// The name of the Deployment or Rollout above the pod's ReplicaSet. That is the ReplicaSet's name without the hash
    /// that the pod has in `hash_label`.
    pub(crate) fn replica_set_prefix(&self, hash_label: &str) -> Option<&str> {
        let owner = self.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        owner.name.strip_suffix(self.labels.get(hash_label)?)?.strip_suffix('-')
    }
}

/// The object's controlling owner.
pub(crate) fn controller(metadata: &ObjectMeta) -> Option<Owner> {
    let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?.clone();
    Some(Owner { api_version: owner.api_version, kind: owner.kind, name: owner.name, uid: owner.uid })
}

/// The pod's priority. A manifest names only its PriorityClass, but the values of Kubernetes' two built-in classes are
/// fixed.
fn priority(spec: &core::PodSpec) -> i32 {
    spec.priority.unwrap_or(match spec.priority_class_name.as_deref() {
        Some("system-node-critical") => 2_000_001_000,
        Some("system-cluster-critical") => 2_000_000_000,
        _ => 0,
    })
}

fn condition<'a>(pod: &'a core::Pod, kind: &str) -> Option<&'a core::PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

/// The first thing that keeps the pod from being Ready: the scheduler, a container that cannot start, or a probe.
fn waiting_for(pod: &core::Pod) -> Option<String> {
    let unmet = |kind| condition(pod, kind).filter(|condition| condition.status != "True")?.message.clone();
    let container = || {
        let status = pod.status.as_ref()?;
        let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        containers.find_map(|container| {
            let waiting = container.state.as_ref()?.waiting.as_ref()?;
            let reason = waiting.reason.as_deref().filter(|reason| *reason != "PodInitializing")?;
            let detail = waiting.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
            Some(format!("container {} is in {reason}{detail}", container.name))
        })
    };
    let message = unmet("PodScheduled").or_else(container).or_else(|| unmet("Ready"))?;
    Some(clip(&message, MAX_MESSAGE))
}
