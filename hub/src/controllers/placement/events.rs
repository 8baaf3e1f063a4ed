//! Gives the Events of a run the form that Open Cluster Management's have.

use berth_crds::ocm::{Placement, PlacementDecision};
use berth_runtime::events::{Event, Recorder, Severity};
use berth_scheduler::Run;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

/// Open Cluster Management's name, which users' alerts may select.
const CONTROLLER: &str = "placement-controller";

/// Records the run's Events about the PlacementDecision of this name, or about the Placement itself if that is empty.
pub fn record(recorder: &Recorder, run: &Run, decision: &str) {
    let namespace = &run.placement.namespace;
    for event in run.events.iter().filter(|event| &*event.decision == decision) {
        let placement = reference::<Placement>(namespace, &run.placement.name);
        recorder.record(Event {
            regarding: ObjectReference { uid: Some(run.uid.to_string()), ..placement },
            related: (!decision.is_empty()).then(|| reference::<PlacementDecision>(namespace, decision)),
            controller: CONTROLLER,
            severity: if event.is_warning { Severity::Warning } else { Severity::Normal },
            reason: event.reason,
            action: event.action,
            note: event.note.clone(),
            id: None,
            is_routine: event.is_routine(),
        });
    }
}

fn reference<K: Resource<DynamicType = ()>>(namespace: &str, name: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(K::api_version(&()).into()),
        kind: Some(K::kind(&()).into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        ..Default::default()
    }
}
