//! Gives the Events of a run the form that Open Cluster Management's have, and tells the history of it.

use berth_crds::berth::{EntryType, HistoryEntry, Topic};
use berth_crds::ocm::{Placement, PlacementDecision};
use berth_runtime::events::{Event, Recorder, Severity};
use berth_runtime::pki::random_hex;
use berth_scheduler::Run;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

use crate::history::History;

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

/// `is_whole` is false if only some of the run's edits were made.
pub fn record_history(history: &History, run: &Run, is_whole: bool) {
    let Some(changes) = &run.changes else { return };
    let entry = |type_| HistoryEntry {
        placement: run.placement.to_string(),
        ..HistoryEntry::new(type_, random_hex(8), Timestamp::now())
    };
    if is_whole && run.consumes_approval && changes.removed_count() > 0 {
        let count = Some(changes.removed_count());
        history.record(Topic::Placements, HistoryEntry { count, ..entry(EntryType::RemovalsApproved) });
    }
    let clusters = Some(changes.clone());
    let detail = if is_whole { String::new() } else { "only a part of this was written".into() };
    history.record(Topic::Placements, HistoryEntry { clusters, detail, ..entry(EntryType::DecisionsChanged) });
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
