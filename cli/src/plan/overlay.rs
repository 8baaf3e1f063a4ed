//! Works out what each object would be after `kubectl apply`, from the file and from the object on the hub.
//!
//! It is kubectl's three-way merge: a field that the file has is set, one that was last applied and that the file no
//! longer has is removed, and any other stays. A list counts as one field. Side effects get a warning.

use std::collections::{BTreeMap, HashMap};

use berth_crds::ocm::{self, CLUSTER_SET_LABEL};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    input::{Document, Step, fill_defaults},
    lint::{self, Mistake, Topic},
    output::join_first,
    simulation::is_footprint,
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const DEFAULT_SET: &str = "default";

/// Removes the defaults that admission has added to an object, since kubectl does not send those.
pub fn drop_defaults(admitted: &mut Value, written: &Value) {
    let Some(fields) = admitted.as_object_mut() else { return };
    fields.retain(|name, _| written.get(name).is_some());
    let inner = fields.iter_mut().filter(|(name, _)| *name != "metadata" && written[name.as_str()].is_object());
    inner.for_each(|(name, value)| drop_defaults(value, &written[name.as_str()]));
}

/// The files' objects as they would be stored, but without defaults. Each keeps its file's origin.
///
/// If two objects have the same name, the later one counts.
pub fn overlay(hub: &[Document], files: Vec<Document>, now: Timestamp) -> (Vec<Document>, Vec<Mistake>) {
    let stored: HashMap<_, _> =
        hub.iter().map(|document| ((document.kind(), document.key()), &document.object)).collect();
    // The controller that keeps this set also puts clusters into it.
    let has_default_set =
        hub.iter().any(|document| document.kind() == "ManagedClusterSet" && *document.key().name == *DEFAULT_SET);
    let affects_plan = |document: &Document| {
        lint::is_policy(document)
            || is_footprint(document)
            || (document.api().0 == ocm::GROUP && document.kind() != "PlacementDecision")
    };
    let files: BTreeMap<_, _> =
        files.into_iter().filter(affects_plan).map(|file| ((file.kind().to_owned(), file.key()), file)).collect();

    let mut mistakes = Vec::new();
    let applied = files.into_iter().map(|((kind, key), mut file)| {
        let live = stored.get(&(&*kind, key)).copied().unwrap_or(&Value::Null);
        let last =
            live["metadata"]["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
        let last = last.unwrap_or_default();
        let mut object = apply(live, &last, &file.object);
        if kind == "ManagedCluster" {
            admit_cluster(&mut object, live, has_default_set, now);
            mistakes.extend(removed_labels_and_taints(&file, live, &last, &object));
        } else {
            mistakes.extend(remaining_fields(&file, &object));
        }
        let status_affects_scheduling = matches!(&*kind, "ManagedCluster" | "AddOnPlacementScore");
        let mut given_status = file.object["status"].as_object().into_iter().flatten();
        if status_affects_scheduling && given_status.any(|(name, value)| *value != object["status"][name]) {
            let message = "kubectl apply writes no status, so the hub's counts and this one is ignored";
            mistakes.push(Mistake::new(Topic::IgnoredStatus, &file, vec!["status".into()], message));
        }
        file.object = object;
        if is_footprint(&file) {
            mistakes.extend(advance_generation(&mut file, live));
        }
        file
    });
    (applied.collect(), mistakes)
}

fn apply(live: &Value, last: &Value, file: &Value) -> Value {
    let mut object = live.clone();
    if live.is_null() {
        object = file.clone();
        // The API server sets these itself, whatever a dump says.
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|field, _| !matches!(&**field, "uid" | "resourceVersion" | "deletionTimestamp"));
        }
        return object;
    }
    merge(&mut object, last, file, "spec");
    merge(&mut object["metadata"], &last["metadata"], &file["metadata"], "labels");
    // kubectl adds its own annotation to every file, so it never removes all annotations at once.
    let annotations = file["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    merge(&mut object["metadata"], &last["metadata"], &json!({"annotations": annotations}), "annotations");
    object
}

/// Gives a new or changed Footprint its next generation, for which no agent has counted slots yet.
fn advance_generation(footprint: &mut Document, live: &Value) -> Option<Mistake> {
    fill_defaults(footprint);
    (footprint.object["spec"] != live["spec"]).then(|| {
        footprint.object["metadata"]["generation"] = (live["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
        let message = "agents count its slots only once it is applied, so this plan finds none; apply it first";
        Mistake::new(Topic::Uncounted, footprint, vec!["spec".into()], message)
    })
}

/// Merges one field into `live`, from the last applied configuration and the file.
fn merge(live: &mut Value, last: &Value, file: &Value, field: &str) {
    let Some(live) = live.as_object_mut() else { return };
    match (live.get_mut(field), &last[field], &file[field]) {
        (_, Value::Null, Value::Null) => {}
        (_, _, Value::Null) => _ = live.remove(field),
        (Some(inner @ Value::Object(_)), last, file @ Value::Object(given)) => {
            let dropped =
                last.as_object().into_iter().flat_map(|fields| fields.keys()).filter(|name| !given.contains_key(*name));
            given.keys().chain(dropped).for_each(|field| merge(inner, last, file, field));
        }
        (_, _, value) => _ = live.insert(field.into(), value.clone()),
    }
}

fn taints(cluster: &Value) -> impl Iterator<Item = &Value> {
    cluster["spec"]["taints"].as_array().into_iter().flatten()
}

/// Does what a hub's webhook does: it sets `timeAdded` on new taints, and gives a cluster without a set the default one.
fn admit_cluster(cluster: &mut Value, live: &Value, has_default_set: bool, now: Timestamp) {
    if has_default_set && cluster["metadata"]["labels"][CLUSTER_SET_LABEL].as_str().is_none_or(str::is_empty) {
        cluster["metadata"]["labels"][CLUSTER_SET_LABEL] = DEFAULT_SET.into();
    }
    for taint in cluster.pointer_mut("/spec/taints").and_then(Value::as_array_mut).into_iter().flatten() {
        let same = |other: &&Value| {
            ["key", "value", "effect"]
                .iter()
                .all(|field| other[field].as_str().unwrap_or("") == taint[field].as_str().unwrap_or(""))
        };
        let added = taints(live).find(same).map_or_else(|| json!(format!("{now:.0}")), |old| old["timeAdded"].clone());
        taint["timeAdded"] = added;
    }
}

/// Warns of labels and taints that somebody else has set, and that applying the file would remove.
fn removed_labels_and_taints(file: &Document, live: &Value, last: &Value, after: &Value) -> Vec<Mistake> {
    let labels = live["metadata"]["labels"].as_object().into_iter().flatten();
    let labels = labels.filter(|(key, value)| {
        let [last, file, after] = [last, &file.object, after].map(|object| &object["metadata"]["labels"][key]);
        last.is_null() && file.is_null() && after != *value
    });
    let labels = Vec::from_iter(labels.map(|(key, _)| key.as_str()));
    let lost = taints(live).filter(|taint| taints(last).chain(taints(after)).all(|other| other["key"] != taint["key"]));
    let lost = Vec::from_iter(lost.filter_map(|taint| taint["key"].as_str()));
    let cases = [(["metadata", "labels"], labels, "write labels: {}"), (["spec", "taints"], lost, "list them here")];
    let found = cases.into_iter().filter(|(_, names, _)| !names.is_empty()).map(|(path, names, remedy)| {
        let what = path[1];
        let names = join_first(names, 5);
        let message = format!("kubectl apply also removes {what} that others set ({names}); {remedy} to keep them");
        Mistake::new(Topic::Collateral, file, path.map(Step::from).into(), &message)
    });
    found.collect()
}

/// Warns of the fields of a spec that stay on the hub although the file does not have them.
fn remaining_fields(file: &Document, after: &Value) -> Option<Mistake> {
    fn extra(path: &str, after: &Value, file: &Value) -> Vec<String> {
        let fields = after.as_object().into_iter().flatten().flat_map(|(name, value)| match &file[name] {
            Value::Null if value.as_object().is_none_or(|fields| !fields.is_empty()) => vec![format!("{path}.{name}")],
            // The file has only the default here.
            given if !value.is_object() && given != value => vec![format!("{path}.{name}")],
            given => extra(&format!("{path}.{name}"), value, given),
        });
        fields.collect()
    }
    let mut alone = file.clone();
    fill_defaults(&mut alone);
    let kept = Some(extra("spec", &after["spec"], &alone.object["spec"])).filter(|kept| !kept.is_empty())?;
    let message = format!(
        "the hub's {} would stay, as kubectl apply removes only what it set; remove that on the hub if it should go",
        join_first(kept, 5)
    );
    Some(Mistake::new(Topic::Leftover, file, vec!["spec".into()], &message))
}
