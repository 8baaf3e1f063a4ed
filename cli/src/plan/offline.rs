//! `berth plan` without a hub. The files must hold every object that scheduling reads.

use std::process::ExitCode;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;

use super::args::Args;
use crate::{
    input::Warnings,
    lint,
    output::{Tone, join_first, progress, table},
    simulation::{Simulation, State, state},
};

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(!args.files.is_empty(), "there is nothing to plan; name manifests with -f, or check a hub with --live");
    let simulation = plan(args)?;
    let placements = simulation.placements.values().map(|placement| placement.object.clone());
    let items = Vec::from_iter(placements.chain(simulation.decisions.values().map(|decision| json!(decision))));
    args.output().print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), || {
        describe(&simulation, if args.all { usize::MAX } else { 5 })
    })?;
    let misconfigured = simulation.placements.values().any(|placement| state(placement).0 == State::Misconfigured);
    Ok(ExitCode::from(u8::from(misconfigured)))
}

fn plan(args: &Args) -> anyhow::Result<Simulation> {
    let mut warnings = Warnings::default();
    let _progress = progress("Planning");
    let documents = args.files.read_as_stored(args.namespace.as_deref().unwrap_or("default"), &mut warnings)?;
    lint::warn(&lint::check(&documents, &documents), &mut warnings);
    let mut simulation = Simulation::new(documents, args.strict_ocm)?;
    simulation.schedule_all(Timestamp::now())?;
    Ok(simulation)
}

fn describe(simulation: &Simulation, listed: usize) -> Vec<String> {
    if simulation.placements.is_empty() {
        return vec!["The files hold no Placement.".into()];
    }
    let mut selected = simulation.selected();
    let mut notes = Vec::new();
    let rows = simulation.placements.iter().map(|(key, placement)| {
        let (state, note) = state(placement);
        let clusters = selected.remove(key).unwrap_or_default();
        let tone = match state {
            State::Satisfied => Tone::Plain,
            State::Disabled => Tone::Faint,
            State::Unsatisfied | State::Misconfigured => Tone::Bad,
        };
        notes.extend(note.map(|note| Tone::Plain.paint(&format!("{key}: {note}"))));
        if let Some(held) = simulation.held.get(key).filter(|held| !held.is_empty()) {
            let held = join_first(held.iter().map(|removal| &removal.name), listed);
            notes.push(Tone::Bad.paint(&format!("{key}: The brake holds the removal of {held}")));
        }
        (
            tone,
            [
                key.namespace.to_string(),
                key.name.to_string(),
                format!("{state:?}"),
                clusters.len().to_string(),
                join_first(clusters.keys(), listed),
            ],
        )
    });
    let mut lines = table(&["NAMESPACE", "PLACEMENT", "STATE", "SELECTED", "CLUSTERS"], rows);
    if !notes.is_empty() {
        lines.push(String::new());
        lines.extend(notes);
    }
    lines
}
