//! The changes whose effect on decisions cannot be worked out by a user who may not read the clusters.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    input::Document,
    lint::is_policy,
    simulation::{self, Simulation, State},
};

#[derive(Debug, Serialize)]
pub struct Unforeseen {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub new: bool,
    /// Why a Placement would be misconfigured, which does not depend on the clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// Those of `applied` that the scheduler reads, and that differ from the hub's.
pub fn unforeseen(
    hub: &[Document],
    applied: &[Document],
    strict_ocm: bool,
    now: Timestamp,
) -> anyhow::Result<Vec<Unforeseen>> {
    let stored =
        HashMap::<_, _>::from_iter(hub.iter().map(|document| ((document.kind(), document.key()), &document.object)));
    let mut simulation = Simulation::of_hub(hub.iter().chain(applied), strict_ocm);
    simulation.schedule_all(now)?;
    let changes = applied.iter().filter(|file| !is_policy(file)).filter_map(|file| {
        let (kind, key) = (file.kind(), file.key());
        let old = stored.get(&(kind, key.clone()));
        let state = simulation.placements.get(&key).filter(|_| kind == "Placement").map(simulation::state);
        old.is_none_or(|old| scheduled_by(old) != scheduled_by(&file.object)).then(|| Unforeseen {
            kind: kind.into(),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            new: old.is_none(),
            problem: state.filter(|(state, _)| *state == State::Misconfigured).and_then(|(_, message)| message),
        })
    });
    Ok(changes.collect())
}

/// The spec, the labels, and the annotations apart from kubectl's.
fn scheduled_by(object: &Value) -> impl PartialEq {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let annotations = Vec::from_iter(annotations.filter(|(key, _)| !key.starts_with("kubectl.kubernetes.io/")));
    (&object["spec"], &object["metadata"]["labels"], annotations)
}
