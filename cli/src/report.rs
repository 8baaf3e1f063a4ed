//! `berth report`: one dated document of what was declared and what was observed, for an auditor.

use std::process::ExitCode;

use anyhow::Result;
use berth_console::{Context, Overview, report::Report};
use jiff::Timestamp;

use crate::{
    fleet_source::{FleetSource, Opened, doubts},
    hub_kinds::DECISION,
    observe::{KindsToRead, Objects},
    output::{self, Format, Output},
};

const FORMATS: [(&str, Format); 3] = [("html", Format::Html), ("csv", Format::Csv), ("json", Format::Json)];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth report > report.html
  berth report -o csv > report.csv
  berth report -f dump.yaml -o json

The exit code is 1 if something needs attention, as for `berth status`.")]
pub struct Args {
    /// The format. html is one file that opens offline [default: html]
    #[arg(long = "output", short = 'o', value_name = "FORMAT", value_parser = Format::parser(&FORMATS))]
    format: Option<Format>,
    #[command(flatten)]
    source: FleetSource,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (source, opened) = args.source.open().await?;
    let objects = match opened {
        Opened::Dump(documents) => Objects::load(documents, |_| {})?,
        Opened::Hub(reader) => {
            let kinds = KindsToRead::of_hub(&reader, &[DECISION], false).await?;
            Objects::of_cluster(kinds.fetch(&reader).await?, &reader).await?
        }
    };
    let (doubts, now) = (doubts(&objects, None), Timestamp::now());
    let overview = Overview::new(&objects.hub, &source, &doubts, now);
    let report = Report::new(Context { hub: &objects.hub, overview: &overview, source: &source, doubts: &doubts, now });
    match args.format {
        None | Some(Format::Html) => _ = output::write(&report.html())?,
        Some(Format::Csv) => _ = output::write(&String::from_utf8(report.csv()?)?)?,
        format => Output { format }.print(&report, Vec::new)?,
    }
    Ok(ExitCode::from(u8::from(!report.healthy)))
}
