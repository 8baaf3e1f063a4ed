//! `berth explain placement` for a user who may not read the clusters: what the hub has recorded in the namespace.

use std::process::ExitCode;

use anyhow::{Result, bail};
use berth_crds::key::ObjectKey;
use berth_scheduler::GroupId;
use berth_views::{
    placement::{PlacementRow, PlacementState},
    read,
};
use serde::Serialize;

use super::events::{self, EventRow};
use crate::{
    access::{Reader, Unseen},
    output::{Output, Tone, count, table},
    simulation::Simulation,
};

#[derive(Serialize)]
struct Recorded {
    #[serde(flatten)]
    placement: PlacementRow,
    /// Those that its decisions list.
    clusters: Vec<Listed>,
    events: Vec<EventRow>,
    unseen: Unseen,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    group: GroupId,
}

/// `only` are the clusters to show, or none for all.
pub async fn run(
    reader: &Reader,
    simulation: &Simulation,
    key: &ObjectKey,
    only: &[String],
    listed: usize,
    output: Output,
) -> Result<ExitCode> {
    let selection = simulation.selected().remove(key).unwrap_or_default();
    if let Some(name) = only.iter().find(|name| !selection.contains_key(*name)) {
        bail!("{key} does not select {name}. To say why, this needs the ClusterRole berth-hub-fleet-view; ask for it");
    }
    let clusters = selection.into_iter().filter(|(name, _)| only.is_empty() || only.contains(name));
    let is_its_own =
        |event: &k8s_openapi::api::core::v1::Event| event.involved_object.name.as_deref() == Some(&key.name);
    let recorded = Recorded {
        placement: PlacementRow::new(&read::placement(&simulation.placements[key].object)?),
        clusters: clusters.map(|(name, group)| Listed { name, group }).collect(),
        events: events::read(reader, "involvedObject.kind=Placement", is_its_own).await?,
        unseen: reader.unseen(),
    };
    output.print(&recorded, || recorded.lines(key, listed))?;
    Ok(ExitCode::from(u8::from(recorded.placement.state == PlacementState::Misconfigured)))
}

impl Recorded {
    fn lines(&self, key: &ObjectKey, listed: usize) -> Vec<String> {
        let PlacementRow { state, message, selected, .. } = &self.placement;
        let selected = count(usize::try_from(*selected).unwrap_or_default(), "cluster", "clusters");
        let mut lines =
            vec![Tone::Bold.paint(&format!("Placement {key} is {state:?}, and its decisions list {selected}"))];
        lines.extend((!message.is_empty()).then(|| Tone::Bad.paint(message)));
        if !self.clusters.is_empty() {
            let row = |Listed { name, group }: &Listed| {
                (Tone::Good, [name.clone(), format!("{} {}", group.index, group.name)])
            };
            lines.push(String::new());
            lines.extend(table(&["CLUSTER", "GROUP"], self.clusters.iter().take(listed).map(row)));
        }
        if self.clusters.len() > listed {
            lines.push(format!("\n{} more are left out; use --all or --cluster NAME.", self.clusters.len() - listed));
        }
        [lines, events::lines(&self.events), self.unseen.lines()].concat()
    }
}
