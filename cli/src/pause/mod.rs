//! `berth pause` and `berth resume`: make a Pause and wait until it holds everywhere, and delete one.

mod selector;
mod stops;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use berth_crds::{
    berth::{Pause, PauseScope, PauseSpec, validate},
    duration, names,
};
use berth_runtime::api::ignore_not_found;
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use serde_json::json;

use crate::{
    connection::{Connection, failed},
    named_policy,
    output::{Output, Tone, count, join_first, print_warning},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth pause --all --reason INC-4711
  berth pause infra --reason CHG-815 --for 4h
  berth pause -l region=eu --reason holidays --name freeze
It returns once no eviction can start, which takes 35 s if a cluster does not confirm. The exit code is 1 if that
cannot be said of some cluster.")]
#[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
pub struct Args {
    /// The one policy to pause, as NAME or KIND/NAME
    #[arg(group = "scope", conflicts_with = "all")]
    policy: Option<String>,
    /// Pause every policy
    #[arg(long, group = "scope")]
    all: bool,
    /// Only in the clusters with these labels
    #[arg(long, short = 'l', group = "scope", value_parser = selector::parse)]
    selector: Option<LabelSelector>,
    /// Why, for whoever finds the Pause
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// End it after this long, such as 4h [default: when it is resumed]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse_with_days)]
    lasts: Option<Duration>,
    /// The Pause's name [default: a random one]
    #[arg(long)]
    name: Option<String>,
    /// The policy's namespace
    #[arg(long, short, default_value = named_policy::DEFAULT_NAMESPACE)]
    namespace: String,
    /// Change nothing, and name the clusters that it would cover
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth resume inc-4711\n  berth resume --all")]
pub struct Resume {
    /// The Pause, as `berth status` names it
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    name: Option<String>,
    /// Delete every Pause
    #[arg(long)]
    all: bool,
    /// Change nothing, and name the Pauses that it would delete
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn pause(args: Args) -> Result<ExitCode> {
    ensure!(args.lasts != Some(Duration::ZERO), "--for 0s would pause nothing; give a longer time, or leave it out");
    args.name.as_deref().map(names::dns_subdomain).transpose().context("--name")?;
    let client = args.connection.client().await?;
    let mut spec =
        PauseSpec { reason: names::clip(&args.reason, 200), cluster_selector: args.selector, ..PauseSpec::default() };
    if let Some(policy) = &args.policy {
        spec.policies.push(named_policy::find(&client, &args.namespace, policy).await?.0);
    }
    if let Some(lasts) = args.lasts {
        let up = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
        spec.until = Some(Time((Timestamp::now() + lasts).round(up)?));
    }
    validate::first(validate::faults("Pause", &json!(spec)))?;
    let scope = PauseScope::read(&json!(spec));
    if args.dry_run {
        let clusters = stops::covered_clusters(&client, &scope).await?;
        let names = Vec::from_iter(clusters.into_iter().map(|cluster| cluster.name));
        args.output.print(&json!({"dryRun": true, "spec": spec, "covered": names}), || {
            let clusters = format!("{}: {}", count(names.len(), "cluster", "clusters"), join_first(&names, 20));
            vec![Tone::Plain.paint(&format!("The Pause would apply to {scope}. That is {clusters}"))]
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut pause = Pause { spec, ..Pause::default() };
    pause.metadata.generate_name = args.name.is_none().then(|| "pause-".into());
    pause.metadata.name = args.name;

    // The Pause comes first, since listing a large fleet takes seconds.
    let pauses = Api::<Pause>::all(client.clone());
    let params = PostParams { field_manager: Some("berth-pause".into()), ..PostParams::default() };
    let pause = pauses.create(&params, &pause).await.map_err(|error| failed("create the Pause", error))?;
    let name = pause.name_any();
    let unconfirmed = || format!("the Pause {name} is made, but it is not known to hold everywhere");
    let clusters = stops::covered_clusters(&client, &scope).await.with_context(unconfirmed)?;
    if clusters.is_empty() && !scope.clusters.requirements().is_empty() {
        pauses
            .delete(&name, &DeleteParams::default())
            .await
            .map_err(|error| failed(&format!("delete the Pause {name}"), error))?;
        bail!("no cluster has {}, so nothing is paused; correct --selector, or use --all", scope.clusters);
    }
    let outcome = stops::wait(&client, &pause, clusters).await.with_context(unconfirmed)?;
    args.output.print(&outcome, || outcome.describe(&scope))?;
    Ok(ExitCode::from(u8::from(!outcome.stopped)))
}

pub async fn resume(args: Resume) -> Result<ExitCode> {
    let pauses = Api::<Pause>::all(args.connection.client().await?);
    let listed = pauses.list(&ListParams::default()).await.map_err(|error| failed("list Pauses", error))?;
    let (ended, left): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|pause| args.all || pause.metadata.name == args.name);
    let in_force = left.iter().filter(|pause| PauseScope::read(&json!(pause.spec)).is_in_force(Timestamp::now()));
    let remaining = Vec::from_iter(in_force.map(ResourceExt::name_any));
    if let (Some(name), []) = (&args.name, &ended[..]) {
        let others =
            if remaining.is_empty() { "none applies".into() } else { format!("these apply: {}", remaining.join(", ")) };
        bail!("there is no Pause {name}; {others}");
    }
    let resumed = Vec::from_iter(ended.iter().map(ResourceExt::name_any));
    for name in resumed.iter().filter(|_| !args.dry_run) {
        let deleted = ignore_not_found(pauses.delete(name, &DeleteParams::default()).await);
        deleted.map_err(|error| failed(&format!("delete the Pause {name}"), error))?;
    }
    if !remaining.is_empty() {
        print_warning(&format!("other Pauses still apply: {}", remaining.join(", ")));
    }
    let verb = if args.dry_run { "Would delete" } else { "Deleted" };
    args.output.print(
        &json!({"resumed": resumed, "remaining": remaining, "dryRun": args.dry_run}),
        || match &resumed[..] {
            [] => vec![Tone::Plain.paint("There is no Pause.")],
            names => names.iter().map(|name| Tone::Good.paint(&format!("{verb} the Pause {name}."))).collect(),
        },
    )?;
    Ok(ExitCode::SUCCESS)
}
