//! `berth explain pod` for a user of one namespace: what the pod and the namespace's Events record.
//!
//! Such a user may read neither nodes nor policies, so there is no verdict.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use berth_rules::{ConstraintOrigin, recorded_origins};
use k8s_openapi::api::core::v1::Event;
use serde::Serialize;

use super::events::{self, EventRow};
use crate::{
    access::{Reader, Unseen},
    audit::ClusterSnapshot,
    output::{Output, Tone, table},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Recorded<'a> {
    namespace: &'a str,
    name: &'a str,
    /// False for a pod that is known only from Events.
    exists: bool,
    owner: Option<String>,
    node: Option<&'a str>,
    /// The NodePlacements that have steered it.
    placed_by: Option<&'a str>,
    constraints: Vec<ConstraintOrigin>,
    /// The agent's, for this pod and for its owner's other pods.
    events: Vec<EventRow>,
    unseen: Unseen,
}

pub async fn run(reader: &Reader, audited: &ClusterSnapshot, name: &str, output: Output) -> Result<ExitCode> {
    let namespace = reader.namespace();
    let pod = audited.cluster.pods.get(namespace).and_then(|pods| pods.get(name));
    let owner = pod.and_then(|pod| pod.owner.as_deref());
    let concerns_pod = |event: &Event| {
        let mut words = event.message.as_deref().unwrap_or_default().split([' ', ',', ':']).skip(2);
        owner.is_some_and(|owner| event.involved_object.uid.as_ref() == Some(&owner.uid))
            || words.any(|word| word == name)
    };
    let events = events::read(reader, "reportingComponent=berth-agent", concerns_pod).await?;
    ensure!(
        pod.is_some() || !events.is_empty(),
        "the namespace {namespace} has no pod {name}, and no Event tells of its move; check the name and -n"
    );
    let recorded = Recorded {
        namespace,
        name,
        exists: pod.is_some(),
        owner: owner.map(ToString::to_string),
        node: pod.and_then(|pod| pod.node.as_deref()).map(String::as_str),
        placed_by: pod.and_then(|pod| pod.placed_by.as_deref()).map(String::as_str),
        constraints: pod.map(|pod| recorded_origins(pod)).unwrap_or_default(),
        events,
        unseen: reader.unseen(),
    };
    output.print(&recorded, || recorded.lines())?;
    Ok(ExitCode::SUCCESS)
}

impl Recorded<'_> {
    fn lines(&self) -> Vec<String> {
        let state = match self.placed_by {
            _ if !self.exists => "is gone".into(),
            Some(policies) => format!("was steered by the NodePlacement {policies}"),
            None => "was not steered by any NodePlacement".into(),
        };
        let mut lines = vec![Tone::Bold.paint(&format!("Pod {}/{} {state}", self.namespace, self.name))];
        if self.exists {
            let [owner, node] = [self.owner.as_deref(), self.node].map(|name| name.unwrap_or("none"));
            lines.push(Tone::Plain.paint(&format!("Node: {node}. Owner: {owner}.")));
        }
        if !self.constraints.is_empty() {
            let row = |ConstraintOrigin { field, value, from, state, .. }: &ConstraintOrigin| {
                (Tone::Plain, [field.to_string(), value.clone(), from.clone(), format!("{state:?}")])
            };
            lines.push(String::new());
            lines.extend(table(&["CONSTRAINT", "VALUE", "FROM", "ON THE POD"], self.constraints.iter().map(row)));
        }
        [lines, events::lines(&self.events), self.unseen.lines()].concat()
    }
}
