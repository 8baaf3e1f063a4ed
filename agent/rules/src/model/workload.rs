//! The owners that create pods: their templates, their replica counts, and whether admission refuses their pods.
//!
//! Pods alone do not show a replica that is missing, an owner that is going away, or a template that has changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_crds::berth::Owner;
use berth_crds::kind::Kind;
use berth_crds::names::clip;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::PodSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::constraints::Constraints;
use crate::model::maps::{Namespaced, set_namespaced};
use crate::model::pod::{Pod, Summariser, controller};

const REPLICA_SETS: Kind = Kind::new("apps", "v1", "ReplicaSet", "replicasets");
const STATEFUL_SETS: Kind = Kind::new("apps", "v1", "StatefulSet", "statefulsets");
const CONTROLLERS: Kind = Kind::new("", "v1", "ReplicationController", "replicationcontrollers");
pub(crate) const CATALOGS: Kind = Kind::new("operators.coreos.com", "v1alpha1", "CatalogSource", "catalogsources");
const JOBS: Kind = Kind::new("batch", "v1", "Job", "jobs");
/// A StatefulSet or a Job reports only in an Event that it cannot create a pod.
const FAILURES: Kind = Kind { fields: "reason=FailedCreate", ..Kind::new("", "v1", "Event", "events") };
/// The fields in which OLM lets a CatalogSource place its pod.
pub(crate) const CATALOG_FIELDS: [&str; 3] = ["nodeSelector", "tolerations", "affinity"];
/// The length at which the API server's reason for refusing a pod is cut off.
const MAX_MESSAGE: usize = 400;

/// The owner's kind, if that is known to recreate an evicted pod.
pub fn recreating_kind(owner: &Owner) -> Option<&'static Kind> {
    [&REPLICA_SETS, &STATEFUL_SETS, &CONTROLLERS, &CATALOGS]
        .into_iter()
        .find(|kind| kind.group == owner.group() && kind.kind == owner.kind)
}

/// The summary of one object that creates pods.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workload {
    /// The UID, which is empty for a manifest.
    uid: Box<str>,
    /// Whether the object is deleted or being deleted.
    pub(crate) gone: bool,
    pub(crate) replicas: u64,
    /// The number of Ready pods. It is `None` for a kind that does not count its pods, and for a manifest.
    pub(crate) ready: Option<u64>,
    /// Whether it has created fewer pods than it wants.
    lacks_pods: bool,
    /// The message of its `ReplicaFailure` condition, or of a CatalogSource's `RegistryServerError`.
    failure: Option<Box<str>>,
    /// The revision that a StatefulSet gives its new pods.
    pub(crate) revision: Option<Box<str>>,
    /// The name of its own controller, such as a Deployment or an Argo Rollout.
    pub(crate) parent: Option<Box<str>>,
    /// The pod that its template would create.
    pub(crate) template: Option<Box<Pod>>,
    /// The constraints that a CatalogSource, which has no template, gives its pod.
    pub(crate) catalog_constraints: Option<Box<Constraints>>,
    /// For a CatalogSource that has failed: enough of its pod to tell which policies target it.
    catalog_pod: Option<Box<Pod>>,
}

/// An Event that says why an owner could not create a pod.
#[derive(Debug, Clone, PartialEq)]
struct CreateFailure {
    owner_uid: String,
    /// When the Event was last seen, in seconds since 1970.
    at: i64,
    message: String,
}

/// The owners of one cluster. Those that neither have nor want a pod are left out.
#[derive(Debug, Clone, Default)]
pub struct Workloads {
    by_kind: BTreeMap<&'static str, Namespaced<Box<Workload>>>,
    failures: Namespaced<CreateFailure>,
    /// The finished pods of Jobs, each as its Job's UID and its own creation time.
    finished_pods: Namespaced<(Box<str>, i64)>,
}

impl Workloads {
    pub const KINDS: &[Kind] = &[REPLICA_SETS, STATEFUL_SETS, CONTROLLERS, CATALOGS, JOBS, FAILURES];
    pub const EVENTS: Kind = FAILURES;

    /// Stores an object of one of [`Self::KINDS`], or removes it if `object` is `None`. Returns whether anything
    /// changed.
    pub(crate) fn set(
        &mut self,
        kind: &Kind,
        namespace: &str,
        name: &str,
        object: Option<&Value>,
        summariser: &mut Summariser,
    ) -> bool {
        if *kind == FAILURES {
            return set_namespaced(&mut self.failures, namespace, name, object.and_then(CreateFailure::read));
        }
        let matters = |object: &&Value| match *kind {
            // A Job's pods are never evicted, so it matters only while it cannot create them.
            JOBS => job_lacks_pods(object),
            _ => object["spec"]["replicas"] != 0 || count(&object["status"]["replicas"]) > 0,
        };
        let workload = object.filter(matters).map(|object| Box::new(Workload::of(kind, namespace, object, summariser)));
        set_namespaced(self.by_kind.entry(kind.kind).or_default(), namespace, name, workload)
    }

    /// What is known of this owner, if it is of a kind that recreates pods.
    pub(crate) fn get(&self, namespace: &str, owner: &Owner) -> Option<&Workload> {
        let workload = self.by_kind.get(recreating_kind(owner)?.kind)?.get(namespace)?.get(owner.name.as_str())?;
        (workload.uid.is_empty() || *workload.uid == owner.uid).then_some(workload)
    }

    /// Whether this object of one of [`Self::KINDS`] may tell of a pod that cannot be created.
    pub fn may_report_refusal(&self, kind: &Kind, namespace: &str, name: &str) -> bool {
        let workload = self.by_kind.get(kind.kind).and_then(|all| all.get(namespace)?.get(name));
        self.failures.contains_key(namespace) || workload.is_some_and(|workload| workload.failure.is_some())
    }

    /// Stores a finished pod, or removes it if `pod` is `None`. Such a pod still shows when its Job could last create
    /// one.
    pub(crate) fn set_finished_pod(&mut self, namespace: &str, name: &str, pod: Option<&core::Pod>) -> bool {
        let created_for_job = pod.and_then(|pod| {
            let job = controller(&pod.metadata).filter(|owner| owner.kind == JOBS.kind)?;
            Some((job.uid.into(), pod.metadata.creation_timestamp.as_ref()?.0.as_second()))
        });
        set_namespaced(&mut self.finished_pods, namespace, name, created_for_job)
    }

    /// The pods that the namespace's workloads cannot create, each with the API server's reason. `pods` are the pods
    /// that exist in the namespace.
    pub(crate) fn refused<'a>(
        &'a self,
        namespace: &str,
        pods: impl Iterator<Item = &'a Pod>,
    ) -> Vec<(&'a Pod, &'a str)> {
        let workloads = self.by_kind.values().filter_map(|kind| kind.get(namespace)).flat_map(BTreeMap::values);
        let lacking: Vec<_> = workloads.filter(|workload| workload.lacks_pods && !workload.gone).collect();
        if lacking.is_empty() {
            return Vec::new();
        }
        let running = pods.filter_map(|pod| Some((pod.owner.as_ref()?.uid.as_str(), pod.created)));
        let finished = self.finished_pods.get(namespace).into_iter().flat_map(BTreeMap::values);
        let mut newest_pod = HashMap::<&str, i64>::new();
        for (owner_uid, created) in running.chain(finished.map(|(owner_uid, created)| (&**owner_uid, *created))) {
            let newest = newest_pod.entry(owner_uid).or_insert(created);
            *newest = created.max(*newest);
        }
        // An Event outlives its cause. A pod that was created after it shows that the cause is gone.
        let mut failures: Vec<_> = self.failures.get(namespace).into_iter().flat_map(BTreeMap::values).collect();
        failures.retain(|failure| Some(&failure.at) >= newest_pod.get(failure.owner_uid.as_str()));
        failures.sort_by_key(|failure| failure.at);
        let last_failure: HashMap<&str, &str> =
            failures.into_iter().map(|failure| (failure.owner_uid.as_str(), failure.message.as_str())).collect();

        let refused = lacking.into_iter().filter_map(|workload| {
            let catalog_pod = workload.catalog_pod.as_deref().filter(|_| !newest_pod.contains_key(&*workload.uid));
            let reason = workload.failure.as_deref().or_else(|| last_failure.get(&*workload.uid).copied());
            workload.template.as_deref().or(catalog_pod).zip(reason)
        });
        refused.collect()
    }
}

impl Workload {
    /// Summarises an owner that was just read. `object` is what the API server has under the owner's name, if anything.
    pub fn read(namespace: &str, owner: &Owner, object: Option<&Value>) -> Self {
        match recreating_kind(owner).zip(object.filter(|object| object["metadata"]["uid"] == *owner.uid)) {
            Some((kind, object)) => Self::of(kind, namespace, object, &mut Summariser::default()),
            None => Self { gone: true, ..Self::default() },
        }
    }

    fn of(kind: &Kind, namespace: &str, object: &Value, summariser: &mut Summariser) -> Self {
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let status = &object["status"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let reference = OwnerReference {
            api_version: kind.api_version(),
            kind: kind.kind.into(),
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            controller: Some(true),
            block_owner_deletion: None,
        };
        let uid = reference.uid.as_str().into();
        let mut pod_of = |template: &Value| {
            let template = core::PodTemplateSpec::deserialize(template).ok()?;
            let mut metadata = template.metadata.unwrap_or_default();
            metadata.namespace = Some(namespace.into());
            metadata.owner_references = Some(vec![reference.clone()]);
            summariser.summarise(&core::Pod { metadata, spec: template.spec, status: None }).map(Box::new)
        };
        let catalog_has_failed = *kind == CATALOGS && status["reason"] == "RegistryServerError";
        let catalog_labels = json!({"olm.catalogSource": reference.name, "olm.managed": "true"});
        let catalog_template = catalog_has_failed.then(|| json!({"metadata": {"labels": catalog_labels}, "spec": {}}));

        let replicas = spec["replicas"].as_u64().unwrap_or(1);
        let counts_replicas = status.is_object() && ![CATALOGS, JOBS].contains(kind);
        let failure = items(&status["conditions"]).find(|condition| {
            condition["type"] == "ReplicaFailure"
                && condition["status"] == "True"
                && condition["reason"] != "FailedDelete"
        });
        let parent = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true);
        Self {
            uid,
            gone: !metadata["deletionTimestamp"].is_null(),
            replicas,
            ready: counts_replicas.then(|| count(&status["readyReplicas"])),
            lacks_pods: *kind == JOBS
                || catalog_has_failed
                || (counts_replicas && count(&status["replicas"]) < replicas),
            failure: failure
                .or(catalog_has_failed.then_some(status))
                .map(|source| clip(&text(&source["message"]), MAX_MESSAGE).into()),
            revision: status["updateRevision"].as_str().map(Box::from),
            parent: parent.map(|owner| text(&owner["name"]).into()),
            template: pod_of(&spec["template"]),
            catalog_pod: catalog_template.as_ref().and_then(&mut pod_of),
            catalog_constraints: (*kind == CATALOGS).then(|| catalog_constraints(object).into()),
        }
    }

    /// The constraints that `pod` had before Berth steered it, with whatever admission had added by then.
    ///
    /// If the template itself has Berth's annotations, those on the pod may come from its author, and are ignored.
    pub(crate) fn original_constraints<'a>(&self, pod: &'a Pod) -> &'a Arc<Constraints> {
        let forged = self.template.as_ref().is_some_and(|template| template.is_steered());
        if forged { &pod.constraints } else { &pod.unsteered }
    }
}

impl CreateFailure {
    fn read(event: &Value) -> Option<Self> {
        if event["reason"] != "FailedCreate" {
            return None;
        }
        let times = [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
        let at = times.into_iter().filter_map(|time| time.as_str()?.parse::<Timestamp>().ok()).max()?;
        Some(Self {
            owner_uid: event["involvedObject"]["uid"].as_str()?.into(),
            at: at.as_second(),
            message: clip(event["message"].as_str()?, MAX_MESSAGE),
        })
    }
}

/// Whether the Job is running, and has fewer pods than it has work for.
fn job_lacks_pods(job: &Value) -> bool {
    let spec = &job["spec"];
    let status = &job["status"];
    // Every condition that a Job can have means that it is suspended, ending or finished.
    let is_idle =
        spec["suspend"] == true || items(&status["conditions"]).any(|condition| condition["status"] == "True");
    let parallelism = spec["parallelism"].as_u64().unwrap_or(1);
    let succeeded = count(&status["succeeded"]);
    let wanted = match spec["completions"].as_u64() {
        Some(completions) => parallelism.min(completions.saturating_sub(succeeded)),
        None if succeeded > 0 => 0,
        None => parallelism,
    };
    !is_idle && count(&status["active"]) < wanted
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The [`CATALOG_FIELDS`] that OLM gives this CatalogSource's pod.
pub(crate) fn catalog_placement(catalog: &Value) -> Value {
    let mut placement = json!({"nodeSelector": {"kubernetes.io/os": "linux"}});
    for field in CATALOG_FIELDS {
        let value = &catalog["spec"]["grpcPodConfig"][field];
        if !value.is_null() {
            placement[field] = value.clone();
        }
    }
    placement
}

fn catalog_constraints(catalog: &Value) -> Constraints {
    Constraints::of(&PodSpec::deserialize(&catalog_placement(catalog)).unwrap_or_default())
}
