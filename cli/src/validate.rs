//! `berth validate`: lists the faults for which a hub would refuse an object, or ignore a part of it.

use std::process::ExitCode;

use anyhow::ensure;
use serde::Serialize;
use serde_json::json;

use crate::{
    input::{self, Document, Files, Warnings},
    output::{Output, Tone, count},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth validate -f policies
  berth validate -k overlays/production

It needs no cluster, and passes over other products' kinds. The exit code is 1 if it finds a fault.")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Fault {
    /// `file:line`.
    place: String,
    kind: String,
    name: String,
    message: String,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(!args.files.is_empty(), "there is nothing to validate; name manifests with -f or -k");
    let mut checked = 0;
    let mut faults = Vec::new();
    for document in args.files.read(&mut Warnings::default())? {
        checked += usize::from(input::definition(&document).is_some());
        faults.extend(faults_of(document));
    }
    ensure!(checked > 0 || !faults.is_empty(), "the files hold none of Berth's kinds; check -f, or add -R");
    args.output.print(&json!({"checked": checked, "faults": faults}), || {
        let lines = faults.iter().map(|fault| {
            Tone::Bad.paint(&format!("{}: {} {}: {}", fault.place, fault.kind, fault.name, fault.message))
        });
        lines.chain([format!("Checked {}. Faults: {}.", count(checked, "object", "objects"), faults.len())]).collect()
    })?;
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}

fn faults_of(mut document: Document) -> Vec<Fault> {
    let mut warnings = Warnings::unlimited();
    let kind = document.kind().to_owned();
    let name = document.key().name;
    let error = input::admit(&mut document, "default", &mut warnings).err();
    let errors = error.map(|error| format!("{error:#}")).unwrap_or_default();
    let warnings = warnings.take();
    let lines = warnings.iter().map(String::as_str).chain(errors.lines());
    let fault = |line: &str| {
        let (place, message) = line.split_once(": ").unwrap_or(("", line));
        Fault { place: place.into(), kind: kind.clone(), name: name.to_string(), message: message.into() }
    };
    lines.map(fault).collect()
}
