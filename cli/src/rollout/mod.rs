//! `berth rollout`: follows a policy's change through the fleet, lists its earlier specs, and goes back to one.

mod gitops;
mod revisions;

use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_crds::berth::PolicyName;
use berth_hub::{Revision, backup::REVISION_LABEL};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, PostParams},
};
use serde_json::json;

use self::revisions::{Kept, changed_fields};
use crate::{
    connection::{Connection, failed},
    named_policy,
    output::{self, Output, Tone, join_first, print_warning},
    status,
};

pub const EXAMPLES: &str =
    "Examples:\n  berth rollout status infra --watch\n  berth rollout history infra\n  berth rollout undo infra";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each cluster's moves that are done, under way, waiting and blocked, and its next window
    #[command(after_help = "Examples:\n  berth rollout status infra\n  berth rollout status infra --watch
The exit code is 1 unless every cluster has the current generation and complies with it.")]
    Status {
        #[command(flatten)]
        target: Target,
        /// Keep showing changes until the rollout is done or has halted
        #[arg(long, short)]
        watch: bool,
        /// Show every cluster
        #[arg(long)]
        all: bool,
    },
    /// List the specs that the hub keeps of a policy
    #[command(after_help = "Examples:\n  berth rollout history infra\n  berth rollout history infra -o yaml")]
    History {
        #[command(flatten)]
        target: Target,
    },
    /// Give a policy an earlier spec. Its rollout and revisionHistoryLimit stay as they are
    #[command(after_help = "Examples:
  berth rollout undo infra
  berth rollout undo infra --to-revision 3
  berth rollout undo infra --dry-run -o yaml > infra.yaml")]
    Undo {
        #[command(flatten)]
        target: Target,
        /// The revision, as `berth rollout history` numbers it [default: the last one that differs]
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        to_revision: Option<i64>,
        /// Change nothing. With -o, print the policy to commit
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The policy, as NAME or KIND/NAME
    policy: String,
    /// The policy's namespace
    #[arg(long, short, default_value = named_policy::DEFAULT_NAMESPACE)]
    namespace: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(command: Command) -> Result<ExitCode> {
    let (Command::Status { target, .. } | Command::History { target } | Command::Undo { target, .. }) = &command;
    let (client, output) = (target.connection.client().await?, target.output);
    let (name, policy) = named_policy::find(&client, &target.namespace, &target.policy).await?;
    match command {
        Command::Status { watch, all, .. } => return status::rollout(&client, name, watch, all, output).await,
        Command::History { .. } => history(&kept(&client, &name, &policy).await?, output)?,
        Command::Undo { to_revision, dry_run, .. } => {
            undo(&client, &name, policy, to_revision, dry_run, output).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn kept(client: &Client, name: &PolicyName, policy: &DynamicObject) -> Result<Vec<Kept>> {
    let api = Api::<ControllerRevision>::namespaced(client.clone(), &name.namespace);
    let listed = api.list(&ListParams::default().labels(REVISION_LABEL)).await;
    let listed = listed.map_err(|error| failed(&format!("list ControllerRevisions in {}", name.namespace), error))?;
    let own = listed.iter().filter_map(|stored| {
        let revision = Revision::read(stored).filter(|revision| Some(&revision.uid) == policy.metadata.uid.as_ref())?;
        Some((
            revision.version.generation,
            stored.creation_timestamp().map(|time| time.0),
            revision.version.whole_spec(),
        ))
    });
    Ok(revisions::list(own.collect(), &policy.data["spec"], policy.metadata.generation.unwrap_or_default()))
}

fn history(kept: &[Kept], output: Output) -> Result<()> {
    output.print(&json!({"revisions": kept}), || {
        let row = |Kept { revision, released, current, changed, spec }: &Kept| {
            let revision = if *current { format!("{revision} (current)") } else { revision.to_string() };
            let released = released.map_or("not yet".into(), |time| format!("{time:.0}"));
            let mode = spec["mode"].as_str().unwrap_or("Audit").into();
            (if *current { Tone::Bold } else { Tone::Plain }, [revision, released, mode, join_first(changed, 6)])
        };
        output::table(&["REVISION", "RELEASED", "MODE", "CHANGED"], kept.iter().map(row))
    })
}

async fn undo(
    client: &Client,
    name: &PolicyName,
    mut policy: DynamicObject,
    to_revision: Option<i64>,
    dry_run: bool,
    output: Output,
) -> Result<()> {
    let kept = kept(client, name, &policy).await?;
    let earlier = revisions::choose(&kept, to_revision).with_context(|| format!("cannot undo the {name}"))?;
    let spec = revisions::with_pace_of(&earlier.spec, &policy.data["spec"]);
    let changed = changed_fields(&policy.data["spec"], &spec);
    policy.data["spec"] = spec;
    if !dry_run {
        if let Some(tool) = gitops::manager(&policy.metadata) {
            print_warning(&format!(
                "{tool} manages this policy, and may put its own spec back. Commit what `--dry-run -o yaml` prints, and \
                 use `berth pause` to hold the moves meanwhile"
            ));
        }
        // This names the resourceVersion that was read, so it overwrites no edit that came meanwhile.
        let params = PostParams { field_manager: Some("berth-rollout-undo".into()), ..PostParams::default() };
        let replaced =
            named_policy::api(client, name.kind, &name.namespace).replace(&name.name, &params, &policy).await;
        replaced.map_err(|error| failed(&format!("edit the {name}"), error))?;
    }
    output.print(&gitops::manifest(&policy), || {
        let (verb, revision) = (if dry_run { "would get" } else { "has" }, earlier.revision);
        let changes = if changed.is_empty() { "nothing".into() } else { changed.join(", ") };
        vec![Tone::Good.paint(&format!("The {name} {verb} the spec of revision {revision}, which changes {changes}."))]
    })
}
