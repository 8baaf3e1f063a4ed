//! `berth approve`: shows the removals that the brake holds, and releases those and no others.

mod listing;

use std::{
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use berth_crds::{names, ocm::Placement};
use berth_views::placement::holds_removals;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};

use self::listing::{Listing, Review};
use crate::{
    access::Reader,
    connection::{Connection, failed},
    input::{Document, Warnings},
    lint,
    output::{Output, Tone, count, print_error, print_warning, progress},
    simulation::{self, Simulation},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth approve web -n shop                                  # show the held removals, and ask
  berth approve web -n shop --dry-run                        # only show them, with their digest
  berth approve web -n shop --yes --digest 3f9a1c0b77de5e21  # release them if they are still the same
  berth approve --all -n shop                                # those of every Placement in the namespace

The exit code is 1 if you decline.")]
pub struct Args {
    /// The Placement's name
    #[arg(required_unless_present = "all", conflicts_with_all = ["all", "all_namespaces"])]
    placement: Option<String>,
    /// Every Placement of the namespace that holds removals, as after a binding was deleted on purpose
    #[arg(long)]
    all: bool,
    /// With --all, in every namespace
    #[arg(long, short = 'A', requires = "all")]
    all_namespaces: bool,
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
    /// Decide as Open Cluster Management does. Pass it if the hub runs with it
    #[arg(long)]
    strict_ocm: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.placement.as_deref().map(names::dns_subdomain).transpose()?;
    let client = args.connection.client().await?;
    let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let scope = match &args.placement {
        Some(name) => format!("Placement {namespace}/{name}"),
        None if args.all_namespaces => "the hub".into(),
        None => format!("the namespace {namespace}"),
    };
    let mut review = read(&client, &args, namespace).await?;
    let changed = || format!("the held removals of {scope} have changed since that listing, so none is released");
    if args.digest.is_some() {
        ensure!(args.digest == review.digest, "{}; review them again with --dry-run", changed());
    }
    let Some(digest) = review.digest.clone() else {
        let nothing = format!("Nothing to approve: {scope} holds no removal.");
        return args.print(&review, vec![Tone::Plain.paint(&nothing)]).map(|()| ExitCode::SUCCESS);
    };
    if args.dry_run {
        return args.print(&review, review.describe()).map(|()| ExitCode::SUCCESS);
    }
    if !args.yes {
        if !stdin().is_terminal() {
            args.print(&review, review.describe())?;
            bail!("there is no terminal to ask on, so none is released; add --yes --digest {digest} to release these");
        }
        if !confirm(&review)? {
            eprintln!("None is released.");
            return Ok(ExitCode::from(1));
        }
        // The held removals may have changed while the user was being asked.
        ensure!(read(&client, &args, namespace).await?.digest == review.digest, "{}; run this again", changed());
    }
    let mut lines = if args.yes { review.describe() } else { Vec::new() };
    for listing in &mut review.placements {
        match release(&client, listing).await {
            Ok(done) => lines.push(Tone::Good.paint(&done)),
            Err(error) => print_error(&format!("{error:#}")),
        }
    }
    args.print(&review, lines)?;
    Ok(ExitCode::from(if review.placements.iter().all(|listing| listing.approved) { 0 } else { 2 }))
}

impl Args {
    fn print(&self, review: &Review, lines: Vec<String>) -> anyhow::Result<()> {
        match &review.placements[..] {
            [named] if !self.all => self.output.print(named, || lines),
            _ => self.output.print(review, || lines),
        }
    }
}

/// Reviews the named Placement, even if it holds no removal, or with `--all` each Placement that holds one.
async fn read(client: &Client, args: &Args, namespace: &str) -> anyhow::Result<Review> {
    let _progress = progress("Reading the hub");
    let reader = Reader::new(client.clone(), Some(namespace).filter(|_| !args.all_namespaces));
    let mut simulation = Simulation::of_hub(simulation::snapshot(&reader, &[]).await?, args.strict_ocm);
    let unseen = reader.unseen();
    let keys = match &args.placement {
        Some(name) => vec![simulation.find(name, Some(namespace))?],
        None => {
            let in_scope =
                simulation.placements.iter().filter(|(key, _)| args.all_namespaces || *key.namespace == *namespace);
            ensure!(
                args.all_namespaces || in_scope.clone().next().is_some(),
                "the namespace {namespace:?} has no Placement; check -n, or use -A"
            );
            in_scope.filter(|(_, placement)| says_held(placement)).map(|(key, _)| key.clone()).collect()
        }
    };
    let selections = simulation.selected();
    let mut listings = Vec::new();
    let mut warnings = Warnings::default();
    for key in keys {
        lint::warn(&lint::annotations(&simulation.placements[&key]), &mut warnings);
        let selected = selections.get(&key).map_or(0, |clusters| clusters.len());
        let listing = if unseen.is_empty() {
            Listing::of(&mut simulation, &key, selected)
        } else {
            Listing::from_status(&simulation.placements[&key], selected, &unseen)
        };
        match listing {
            Ok(listing) if args.all && listing.digest.is_none() => {}
            Ok(listing) => listings.push(listing),
            Err(error) if args.all => print_warning(&format!("{key} is left out: {error:#}")),
            Err(error) => return Err(error),
        }
    }
    Ok(Review::new(listings))
}

fn says_held(placement: &Document) -> bool {
    berth_views::read::placement_status(&placement.object).is_ok_and(|status| holds_removals(&status))
}

/// Asks on standard error, which stays on the terminal when the result is piped.
fn confirm(review: &Review) -> anyhow::Result<bool> {
    eprintln!("{}", review.describe().join("\n"));
    anstream::eprint!("Release {}? [y/N] ", describe_number(review.removals()));
    let mut answer = String::new();
    stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// Writes the approval, and returns the line to print.
async fn release(client: &Client, listing: &mut Listing) -> anyhow::Result<String> {
    let Listing { namespace, name, removals, patch, approved, .. } = listing;
    Api::<Placement>::namespaced(client.clone(), namespace)
        .patch_metadata(name, &PatchParams::default(), &Patch::Merge(&*patch))
        .await
        .map_err(|error| failed(&format!("approve the removals of {namespace}/{name}"), error))?;
    *approved = true;
    Ok(format!("Approved {} from {namespace}/{name}.", describe_number(removals.len())))
}

/// A listing that is made from a status has no removals of its own.
fn describe_number(removals: usize) -> String {
    if removals == 0 { "the held removals".into() } else { count(removals, "removal", "removals") }
}
