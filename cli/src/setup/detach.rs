//! `berth detach`: retires a cluster. It removes the agent, and then the cluster from the hub.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use berth_agent::InstalledAgent;

use super::{
    imports, removal,
    target::{Target, cluster_name, has_joined},
    wait::Timeout,
};
use crate::hub::{Hub, HubArgs, Registration};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth detach east-1
  berth detach east-1 --cluster-context prod-east --dry-run
  berth detach east-1 --hub-only    # for a cluster that is gone")]
pub struct Args {
    /// The cluster. By default it is reached through the context that joined it, or else the one with its name
    #[arg(value_name = "NAME", value_parser = cluster_name)]
    name: String,
    /// Only remove it from the hub. Its agent, if it has one, keeps steering by the policies that it has
    #[arg(long, conflicts_with_all = ["cluster_context", "cluster_kubeconfig"])]
    hub_only: bool,
    /// Change nothing, and say what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (hub, name) = (args.hub.connect().await?, &args.name);
    let registration = hub.registration(name).await?;
    ensure!(
        registration.is_some() || args.target.is_given(),
        "this hub has no cluster {name}; to remove an agent that is left, add --cluster-context"
    );
    imports::ensure_not_imported(&hub, name, false).await?;
    let mut agent = None;
    if !args.hub_only {
        let found =
            args.target.find_known(&args.hub.connection, name, registration.as_ref().map(|known| &known.cluster)).await;
        let found =
            found.map_err(|error| error.context(format!("{name} is not detached; if it is gone, add --hub-only")))?;
        ensure_is_cluster(&hub, name, registration.as_ref(), &found).await?;
        agent = Some(found);
    }

    if args.dry_run {
        if let Some(agent) = &agent {
            let (pruned, namespace) = (removal::pruned_by(&removal::prunable(agent).await?.edits), &agent.namespace);
            let whole = if removal::has_own_namespace(agent).await? { "with all of" } else { "from" };
            println!("Would prune {pruned}, and remove the agent {whole} the namespace {namespace}");
        }
        println!("managedcluster/{name} detached (dry run)");
        return Ok(ExitCode::SUCCESS);
    }
    hub.delete_manifest_work(name).await?;
    // The hub's record goes last, since a repeated run checks the cluster against it.
    if let Some(agent) = &agent {
        if let Some(token) = &agent.token
            && hub.token(&token.id).await?.is_some_and(|record| record.cluster.as_ref() == Some(name))
        {
            hub.revoke(token).await?;
        }
        let removed = async {
            removal::stop(agent).await?;
            removal::clean_up(agent, args.timeout).await?;
            removal::remove_crds(&agent.client).await?;
            removal::remove_objects(agent, removal::has_own_namespace(agent).await?, args.timeout).await
        };
        removed
            .await
            .map_err(|error| error.context("the detach is not finished; run the command again to finish it"))?;
    }
    if let Some(registration) = hub.registration(name).await? {
        hub.forget(&registration).await?;
    }
    println!("managedcluster/{name} detached");
    Ok(ExitCode::SUCCESS)
}

/// A context may lead anywhere, and the agent of another cluster or of another hub must stay.
async fn ensure_is_cluster(
    hub: &Hub,
    name: &str,
    registration: Option<&Registration>,
    agent: &InstalledAgent,
) -> Result<()> {
    if has_joined(agent, registration) {
        return Ok(());
    }
    let pin = registration.and_then(|registration| registration.pin.as_ref());
    let is_this = match (&agent.identity.member, pin) {
        (_, Some(pin)) if pin.excludes(&agent.kube_system_uid) => false,
        (Some(member), _) => member.cluster == name && hub.is_hub_of(member).await?,
        // An agent of the first release pins no UID. This may be what an interrupted detach has left of one.
        (None, Some(pin)) if pin.kube_system_uid.is_empty() => {
            agent.deployment.is_none() && hub.why_not_connected(name, "").await?.is_some()
        }
        (None, Some(_)) => true,
        // It never joined, so only its token says who it was to be.
        (None, None) => match &agent.token {
            Some(token) => hub
                .token(&token.id)
                .await?
                .is_some_and(|record| record.cluster.as_deref().or(agent.flag("--cluster-name")) == Some(name)),
            None => agent.deployment.is_none(),
        },
    };
    if !is_this {
        bail!(
            "that context leads to another cluster than this hub's {name}; give its --cluster-context, or add --hub-only"
        );
    }
    Ok(())
}
