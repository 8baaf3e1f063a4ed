//! `berth convert`. It prints nothing unless every object can be converted, and converting its output changes nothing.

mod converted;
mod differences;
mod json;
mod leftovers;
mod rule;
#[cfg(test)]
mod tests;
mod text;
mod translate;

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::ensure;
use berth_crds::v1alpha1;
use serde_json::json;

use self::{
    converted::Converted,
    differences::OtherObjects,
    json::{remove, remove_annotation},
};
use crate::{
    input::{self, Document, Files, Source, Warnings},
    output::{self, Format, Output},
};

/// Metadata that only an API server writes.
const SERVER_SET: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];
/// This annotation would describe the object as it was before the conversion.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth convert -f old.yaml > new.yaml
  kubectl get placementrules -A -o yaml | berth convert -f - | berth plan -f fleet.yaml -f -

Other documents pass through. Warnings say what is left to do by hand. The exit code is 1 if a Placement may
select other clusters than its PlacementRule, or if a PlacementRule is left as it is.")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Print YAML documents, or one JSON List
    #[arg(long = "output", short = 'o', value_name = "FORMAT", default_value = "yaml")]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(!args.files.is_empty(), "there is nothing to convert; name manifests with -f");
    let mut warnings = Warnings::unlimited();
    let sources = args.files.read_sources(&mut warnings)?;
    let converted = convert(sources, &mut warnings)?;
    drop(warnings);
    if args.format == Format::Json {
        let documents = converted.iter().flat_map(|converted| &converted.source.documents);
        let items = Vec::from_iter(documents.map(|document| &document.object));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        Output { format: Some(Format::Json) }.print(&list, Vec::new)?;
    } else {
        let mut warnings = Warnings::unlimited();
        let text = text::yaml(&converted, &mut warnings)?;
        drop(warnings);
        output::write(&text)?;
    }
    Ok(ExitCode::from(u8::from(converted.iter().any(|converted| !converted.is_equivalent))))
}

fn convert(sources: Vec<Source>, warnings: &mut Warnings) -> anyhow::Result<Vec<Converted>> {
    let mut converted = Vec::new();
    let mut namespaces = BTreeSet::new();
    let other_objects = OtherObjects::of(sources.iter().flat_map(|source| &source.documents));
    for mut source in sources {
        let mut changed = false;
        let mut is_equivalent = true;
        for document in &mut source.documents {
            if document.object["apiVersion"] == rule::API_VERSION && document.kind() == rule::KIND {
                if !other_objects.has_bindings() && namespaces.insert(document.key().namespace) {
                    leftovers::binding(document, warnings);
                }
                is_equivalent &= translate::convert(document, &other_objects, warnings)?;
            } else if document.object["apiVersion"] == v1alpha1::API_VERSION
                && v1alpha1::KINDS.contains(&document.kind())
            {
                // The check fills in defaults, so it gets a copy.
                input::admit(&mut document.clone(), "default", warnings)?;
                v1alpha1::up(&mut document.object);
            } else {
                is_equivalent &= !leftovers::passed_through(document, warnings);
                continue;
            }
            remove_server_fields(document);
            changed = true;
        }
        converted.push(Converted { source, changed, is_equivalent });
    }
    Ok(converted)
}

fn remove_server_fields(document: &mut Document) {
    // A PlacementDecision keeps its status, which is all that it holds.
    if document.kind() == "Placement" {
        remove(&mut document.object, "status");
    }
    let metadata = &mut document.object["metadata"];
    SERVER_SET.iter().for_each(|field| _ = remove(metadata, field));
    remove_annotation(metadata, LAST_APPLIED);
}
