//! `berth approve`: shows the removals that a Placement's brake holds, and releases those and no others.

use std::{
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use berth_crds::{condition, names, ocm::Placement};
use berth_scheduler::{APPROVAL_ANNOTATION, Key, REMOVALS_HELD, approval};
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    connection::{Connection, failed},
    input::Warnings,
    lint,
    output::{Output, Tone, complain, count, progress, table},
    preview::{self, Loss, Preview},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth approve web -n shop                                  # show the held removals, and ask
  berth approve web -n shop --dry-run                        # only show them, with their digest
  berth approve web -n shop --yes --digest 3f9a1c0b77de5e21  # release them if they are still the same

The exit code is 1 if you decline.")]
pub struct Args {
    /// The Placement's name
    placement: String,
    /// Its namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Show the held removals and their digest, and release none
    #[arg(long)]
    dry_run: bool,
    /// Refuse unless the held removals are those of the listing with this digest
    #[arg(long)]
    digest: Option<String>,
    /// Ignore spreadPolicy, PreferNoSelect and sortBy. Pass it if the hub runs with it
    #[arg(long)]
    strict_ocm: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Listing {
    namespace: String,
    name: String,
    /// How many clusters the decisions list, the held ones too.
    selected: usize,
    removals: Vec<Loss>,
    digest: Option<String>,
    approved: bool,
    /// The merge patch that releases them.
    #[serde(skip)]
    patch: serde_json::Value,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    names::dns_subdomain(&args.placement)?;
    let client = args.connection.client().await?;
    let mut listing = Listing::read(&client, &args).await?;
    let key = Key::new(&listing.namespace, &listing.name);
    let changed = || format!("the held removals of {key} have changed since that listing, so none is released");
    if args.digest.is_some() {
        ensure!(args.digest == listing.digest, "{}; review them again with --dry-run", changed());
    }
    let Some(digest) = listing.digest.clone().filter(|_| !args.dry_run) else {
        return args.output.print(&listing, || listing.describe()).map(|()| ExitCode::SUCCESS);
    };
    if !args.yes {
        if !stdin().is_terminal() {
            args.output.print(&listing, || listing.describe())?;
            bail!("there is no terminal to ask on, so none is released; add --yes --digest {digest} to release these");
        }
        if !confirm(&listing)? {
            eprintln!("None is released.");
            return Ok(ExitCode::from(1));
        }
        // An answer can take any time.
        ensure!(Listing::read(&client, &args).await?.digest == listing.digest, "{}; run this again", changed());
    }
    Api::<Placement>::namespaced(client, &key.namespace)
        .patch_metadata(&key.name, &PatchParams::default(), &Patch::Merge(&listing.patch))
        .await
        .map_err(|error| failed(&format!("approve the removals of {key}"), error))?;
    listing.approved = true;
    let done = format!("Approved {} from {key}.", count(listing.removals.len(), "removal", "removals"));
    let shown = if args.yes { listing.describe() } else { Vec::new() };
    args.output.print(&listing, || [shown, vec![Tone::Good.paint(&done)]].concat())?;
    Ok(ExitCode::SUCCESS)
}

/// Asks on standard error, which stays on the terminal when the result is piped.
fn confirm(listing: &Listing) -> anyhow::Result<bool> {
    eprintln!("{}", listing.describe().join("\n"));
    anstream::eprint!("Remove {} from its decisions? [y/N] ", count(listing.removals.len(), "cluster", "clusters"));
    let mut answer = String::new();
    stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

impl Listing {
    async fn read(client: &Client, args: &Args) -> anyhow::Result<Self> {
        let mut warnings = Warnings::default();
        let _progress = progress("Reading the hub");
        let mut preview = Preview::of_hub(&preview::snapshot(client, &[]).await?, args.strict_ocm);
        let key =
            preview.find(&args.placement, Some(args.namespace.as_deref().unwrap_or(client.default_namespace())))?;
        lint::warn(&lint::annotations(&preview.placements[&key]), &mut warnings);
        let placement: Placement = preview.placements[&key].read()?;
        let held = preview.scheduler.held_removals(&key, Timestamp::now());
        let said = placement.status.as_ref().and_then(|status| condition::find(&status.conditions, REMOVALS_HELD));
        if held.is_empty() && said.is_some_and(|it| it.status == "True") {
            let causes = "it has yet to act on a change or an approval, or it runs with another --strict-ocm";
            complain("warning", &format!("the hub still says {REMOVALS_HELD}: {causes}"));
        }
        let unseen =
            || format!("the hub has not said yet that it holds removals of {key}; check that it runs, and try again");
        let release = (!held.is_empty()).then(|| approval(&placement, &held).with_context(unseen)).transpose()?;
        Ok(Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            selected: preview.selected().get(&key).map_or(0, |clusters| clusters.len()),
            removals: held.into_iter().map(Loss::from).collect(),
            digest: release.as_deref().map(digest),
            approved: false,
            patch: json!({"metadata": {"uid": placement.metadata.uid, "annotations": {APPROVAL_ANNOTATION: release}}}),
        })
    }

    /// Never shortened, since what is not shown must not be released.
    fn describe(&self) -> Vec<String> {
        let Self { namespace, name, selected, removals, .. } = self;
        let Some(digest) = &self.digest else {
            return vec![format!("Placement {namespace}/{name} holds no removal, so there is nothing to approve.")];
        };
        let title =
            format!("Placement {namespace}/{name} holds the removal of {} of {selected} clusters", removals.len());
        let rows = removals.iter().map(|it| (Tone::Plain, [it.name.clone(), it.reason.clone()]));
        let lines = [Tone::Bold.paint(&title), String::new()].into_iter().chain(table(&["CLUSTER", "WHY"], rows));
        lines.chain([String::new(), format!("Digest: {digest}")]).collect()
    }
}

/// An approval names the Placement, the hold and each cluster, so its digest does too.
fn digest(approval: &str) -> String {
    berth_runtime::pki::sha256_hex(approval.as_bytes())[..16].into()
}
