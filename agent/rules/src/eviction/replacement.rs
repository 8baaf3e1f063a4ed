//! The pod that an owner creates after an eviction: as a manifest for the dry run, and as a prediction that needs no
//! API server.
//!
//! Both start from the owner's template. A running pod may have been resized, relabelled or changed by admission.

use std::sync::Arc;

use berth_crds::berth::Move;
use serde_json::{Value, json};

use crate::model::constraints::Constraints;
use crate::model::pod::{PLACED_BY, Pod, UNSTEERED};
use crate::model::resources::Resources;
use crate::model::workload::{CATALOG_FIELDS, Workload, catalog_placement};

/// The annotation on a dry run that holds the UID of the pod to be replaced. The dry run may take over that pod's
/// claims.
pub const REPLACES: &str = "berth.dev/replaces";
/// Labels that a StatefulSet gives a new pod beside those of its template.
const MEMBER_LABELS: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];
/// The fields of a running pod's spec that the scheduler or admission filled in, and that a new pod must not have.
const ASSIGNED_FIELDS: [&str; 5] = ["nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"];

/// The pod to dry-run for a move. `owner` and `running` are the owner and the pod as the API server holds them.
///
/// It is built as JSON, so that fields which this version does not know reach admission too.
pub fn replacement_manifest(record: &Move, owner: &Value, running: &Value) -> Value {
    let template = &owner["spec"]["template"];
    let source = if template.is_object() { template } else { running };
    let fields_of = |value: &Value| Value::Object(value.as_object().cloned().unwrap_or_default());
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            // A StatefulSet member's own name is taken until the eviction.
            "generateName": format!("{}-", record.owner.name),
            "namespace": record.namespace,
            "labels": fields_of(&source["metadata"]["labels"]),
            "annotations": fields_of(&source["metadata"]["annotations"]),
            // OwnerReferencesPermissionEnforcement lets only the owner's own controller block its deletion.
            "ownerReferences": [{
                "apiVersion": record.owner.api_version,
                "kind": record.owner.kind,
                "name": record.owner.name,
                "uid": record.owner.uid,
                "controller": true,
                "blockOwnerDeletion": false,
            }],
        },
        "spec": fields_of(&source["spec"]),
    });
    if !template.is_object() {
        strip_assigned_fields(&mut pod, owner);
    }
    if record.owner.kind == "StatefulSet" {
        give_member_identity(&mut pod, &record.pod, owner, running);
    }
    pod["metadata"]["annotations"][REPLACES] = json!(record.pod_uid);
    pod
}

/// A CatalogSource has no template, so its replacement is a copy of the running pod. This removes from the copy what
/// the scheduler, admission and Berth added.
fn strip_assigned_fields(pod: &mut Value, catalog: &Value) {
    let was_steered = pod["metadata"]["annotations"][PLACED_BY].is_string();
    remove(&mut pod["metadata"]["annotations"], &[PLACED_BY, UNSTEERED]);
    remove(&mut pod["spec"], &ASSIGNED_FIELDS);
    if was_steered {
        // The CatalogSource says which constraints the pod started with. Berth's annotation is not trusted, because the
        // pod's author could have written it.
        let own = catalog_placement(catalog);
        for field in CATALOG_FIELDS {
            pod["spec"][field] = own[field].clone();
        }
    }
}

/// Gives the pod the labels, the hostname and the claims of the StatefulSet's member of this name.
fn give_member_identity(pod: &mut Value, member: &str, stateful_set: &Value, running: &Value) {
    for key in MEMBER_LABELS {
        if let Some(value) = running["metadata"]["labels"].get(key) {
            pod["metadata"]["labels"][key] = value.clone();
        }
    }
    pod["spec"]["hostname"] = json!(member);
    pod["spec"]["subdomain"] = stateful_set["spec"]["serviceName"].clone();

    let templates = stateful_set["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
    let claims: Vec<&str> = templates.filter_map(|claim| claim["metadata"]["name"].as_str()).collect();
    let claim_volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": format!("{name}-{member}")}});
    let mut volumes: Vec<Value> = claims.iter().map(claim_volume).collect();
    // A claim template wins over a volume of the same name.
    let own_volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.extend(own_volumes.filter(|volume| claims.iter().all(|name| volume["name"] != *name)).cloned());
    pod["spec"]["volumes"] = json!(volumes);
}

fn remove(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

/// The replacement of `pod` as it would reach Berth's webhook. It keeps the name, the UID and the node of `pod`.
///
/// If the owner's template is not known, the prediction is the running pod without Berth's patch.
pub(crate) fn predict(pod: &Pod, workload: Option<&Workload>) -> Pod {
    let running = Pod { constraints: pod.unsteered.clone(), gated: false, ..pod.clone() };
    let Some(workload) = workload else { return running };
    let Some(template) = &workload.template else {
        return match workload.catalog_constraints.as_deref().filter(|_| pod.is_steered()) {
            Some(own) => Pod { constraints: Arc::new(own.clone()), ..running },
            None => running,
        };
    };

    // Admission is expected to add the same tolerations as before, and a RuntimeClass the same node selector.
    let original_constraints = workload.original_constraints(pod);
    let mut constraints = Constraints::clone(&template.constraints);
    for toleration in &original_constraints.tolerations {
        if pod.constraints.tolerations.contains(toleration) && !constraints.tolerations.contains(toleration) {
            constraints.tolerations.push(toleration.clone());
        }
    }
    if template.needs.has_runtime_class {
        constraints.node_selector.extend(original_constraints.node_selector.clone());
    }
    // Admission also adds default requests and sidecars again. The running pod shows those, unless it may have been
    // resized.
    let requests = if pod.edited {
        template.requests.clone()
    } else {
        Arc::new(Resources::clone(&template.requests).max(&pod.requests))
    };
    let mut labels = template.labels.unpack();
    // A StatefulSet's member keeps its identity, which determines its claims and some of its affinity.
    let is_member = pod.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
    if is_member {
        labels.extend(MEMBER_LABELS.iter().filter_map(|key| Some((key.to_string(), pod.labels.get(key)?.to_owned()))));
    }
    let layout_source = if is_member { pod } else { template };
    Pod {
        labels: Arc::new((&labels).into()),
        constraints: Arc::new(constraints),
        requests,
        needs: layout_source.needs.clone(),
        volumes: layout_source.volumes.clone(),
        scheduler: template.scheduler.clone().or_else(|| pod.scheduler.clone()),
        gated: template.gated,
        claims_devices: template.claims_devices,
        ..running
    }
}
