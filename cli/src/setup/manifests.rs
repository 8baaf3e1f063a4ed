//! What a dry run of `berth install` or `berth join` prints.

use anyhow::Result;
use berth_runtime::release::identify;
use serde_json::{Value, json};

use crate::output::{self, Format, Tone, print_warning};

#[derive(clap::Args)]
pub struct DryRun {
    /// Change nothing, and list the objects
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run: print the manifests, without any Secret
    #[arg(long = "output", short = 'o', value_name = "FORMAT")]
    format: Option<Format>,
}

impl DryRun {
    pub fn check(&self) -> Result<()> {
        anyhow::ensure!(self.dry_run || self.format.is_none(), "-o prints the manifests of a dry run; add --dry-run");
        Ok(())
    }

    pub fn print(&self, objects: Vec<Value>) -> Result<()> {
        let Some(format) = self.format else {
            let rows =
                objects.iter().map(identify).map(|(kind, key)| (Tone::Plain, [kind.to_owned(), key.to_string()]));
            output::write(&format!("{}\n", output::table(&["KIND", "NAME"], rows).join("\n")))?;
            return Ok(());
        };
        let (secrets, objects): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| object["kind"] == "Secret");
        for secret in &secrets {
            let keys = Vec::from_iter(secret["data"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()));
            print_warning(&format!(
                "the Secret {} is left out; create it yourself, with the keys: {}",
                identify(secret).1,
                keys.join(", ")
            ));
        }
        let text = match format {
            Format::Json => format!(
                "{}\n",
                output::escape_json(&format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects})))
            ),
            _ => objects.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n"),
        };
        output::write(&text)?;
        Ok(())
    }
}
