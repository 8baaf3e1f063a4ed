//! `berth plan`.

use std::process::ExitCode;

use anyhow::ensure;
use berth_crds::{condition, ocm::PlacementStatus};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::{
    input::{Document, Files, Warnings},
    output::{Output, Tone, some_of, table},
    preview::Preview,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth plan -f fleet.yaml placement.yaml
  kubectl get managedclusters,managedclustersets -o yaml | berth plan -f - -f manifests/ -o json

The exit code is 1 if a Placement is misconfigured.")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The namespace of objects that name none
    #[arg(long, short, default_value = "default")]
    namespace: String,
    /// Ignore spreadPolicy, PreferNoSelect and sortBy, as OCM does
    #[arg(long)]
    strict_ocm: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(!args.files.paths.is_empty(), "there is nothing to plan; name manifests with -f");
    let documents = args.files.read_as_stored(&args.namespace, &mut Warnings::default())?;
    let mut preview = Preview::new(documents, args.strict_ocm)?;
    preview.settle(Timestamp::now())?;

    let placements = preview.placements.values().map(|placement| placement.object.clone());
    let items = Vec::from_iter(placements.chain(preview.decisions.values().map(|decision| json!(decision))));
    args.output.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), || describe(&preview))?;
    let misconfigured = preview.placements.values().any(|placement| state(placement).0 == "Misconfigured");
    Ok(ExitCode::from(u8::from(misconfigured)))
}

/// A Placement's state in one word, its tone, and what more there is to say.
fn state(placement: &Document) -> (&'static str, Tone, Option<String>) {
    let status = PlacementStatus::deserialize(&placement.object["status"]).unwrap_or_default();
    let [misconfigured, satisfied] =
        ["PlacementMisconfigured", "PlacementSatisfied"].map(|it| condition::find(&status.conditions, it));
    match (misconfigured.filter(|it| it.status == "True"), satisfied) {
        (Some(fault), _) => ("Misconfigured", Tone::Bad, Some(fault.message.clone())),
        (_, Some(satisfied)) if satisfied.status == "True" => ("Satisfied", Tone::Plain, None),
        (_, Some(short)) => ("Unsatisfied", Tone::Bad, Some(short.message.clone())),
        (_, None) => ("Disabled", Tone::Faint, None),
    }
}

fn describe(preview: &Preview) -> Vec<String> {
    if preview.placements.is_empty() {
        return vec!["The files hold no Placement.".into()];
    }
    let (mut selected, mut notes) = (preview.selected(), Vec::new());
    let rows = preview.placements.iter().map(|(key, placement)| {
        let ((state, tone, note), clusters) = (state(placement), selected.remove(key).unwrap_or_default());
        notes.extend(note.map(|note| Tone::Plain.paint(&format!("{key}: {note}"))));
        (
            tone,
            [
                key.namespace.to_string(),
                key.name.to_string(),
                state.into(),
                clusters.len().to_string(),
                some_of(&clusters, 5),
            ],
        )
    });
    let mut lines = table(&["NAMESPACE", "PLACEMENT", "STATE", "SELECTED", "CLUSTERS"], rows);
    lines.extend((!notes.is_empty()).then(String::new).into_iter().chain(notes));
    lines
}
