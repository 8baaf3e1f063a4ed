//! Berth's hub. Every replica answers webhooks, follows the fleet and serves agents. The leader also schedules
//! and keeps status.

mod advice;
pub mod backup;
mod cluster_events;
mod fleet;
mod gateway;
mod metrics;
mod neighbour;
mod options;
pub mod placement;
mod policies;
pub mod preflight;
mod registration;
mod restore;
mod uninstall;
mod v1alpha1;
mod webhooks;
mod write;

pub use fleet::{HEARTBEAT, REPLICA_LABEL};

use std::{process::ExitCode, sync::Arc, time::Instant};

use berth_crds::manifest;
use berth_runtime::{
    clock::Clock,
    election::Election,
    health::Health,
    process::{self, Process},
    store,
    webhook::Endpoint,
};
use futures::{FutureExt, future::OptionFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{Api, Client, ResourceExt};
pub use options::Options;
use prometheus_client::metrics::gauge::Gauge;

use crate::{
    fleet::{Fleet, Index},
    gateway::Gateway,
    neighbour::Neighbour,
    options::Controller,
    webhooks::Webhooks,
};

pub async fn run(options: Options) -> ExitCode {
    let one_shot = options.uninstall || options.restore.is_some();
    let mut is_outdated = false;
    let work = async |process: Process| {
        if options.uninstall {
            return uninstall::run(&process.client).await;
        }
        if let Some(backup) = &options.restore {
            return restore::run(&process.client, &options, backup).await;
        }
        let mut neighbour = Neighbour::find(&process.client, &options).await?;
        let share = neighbour.share(&options);
        tokio::select! {
            biased;
            () = neighbour.changed(&options, &share) => is_outdated = true,
            outcome = serve(&share, process) => outcome?,
        }
        Ok(())
    };
    let code = process::run(&options.process, one_shot, work).await;
    if !is_outdated {
        return code;
    }
    // The controllers decide which webhooks, watches and metrics there are, and a start sets all of those up.
    tracing::warn!("Open Cluster Management has come, gone or handed over; starting again with other controllers");
    process::start_again()
}

/// Runs `work` only if `enabled`.
async fn when(enabled: bool, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    OptionFuture::from(enabled.then_some(work)).await.unwrap_or(Ok(()))
}

async fn serve(options: &Options, process: Process) -> anyhow::Result<()> {
    // Taints, tolerations, rollouts and tokens all go by this machine's clock.
    let (clock, client) = (Clock::default(), process.client.clone());
    clock.wait_for_agreement(&client, &process.health).await?;
    let fleet = Arc::new(Fleet::new(Index::new(replica_name(&process.election))));
    let webhooks = Webhooks::bind(&process.client, options, &fleet).await?;
    let endpoint = webhooks.endpoint();
    // A task of its own, so that a long scheduling run does not hold up the API server. Dropping the set ends it.
    let mut serving = tokio::task::JoinSet::new();
    serving.spawn(webhooks.serve(process.health.clone()));
    let served = async { serving.join_next().await.transpose()?.unwrap_or(Ok(())) };
    tokio::try_join!(served, control(options, process, fleet, endpoint.as_ref()), clock.fail_on_jump(&client)).map(drop)
}

/// The name of this replica's heartbeat Lease.
fn replica_name(election: &Election) -> String {
    format!("berth-replica-{}", election.identity())
}

async fn control(
    options: &Options,
    process: Process,
    fleet: Arc<Fleet>,
    webhooks: Option<&Endpoint>,
) -> anyhow::Result<()> {
    let Process { client, health, election, starting, .. } = process;
    prepare(&client, options, webhooks).await?;
    let replica = replica_name(&election);
    // The gateway becomes current only by its heartbeat, which starts after every watch has been announced.
    let agents = when(options.serves_agents(), async {
        metrics::publish(&health, fleet.clone());
        let gateway = Gateway::new(&client, options, fleet.clone(), &replica, &health).await?;
        let (follow, leases) =
            (fleet::follow(&fleet, &client, options), Api::namespaced(client.clone(), &options.namespace));
        tokio::select! {
            () = follow => Ok(()),
            () = gateway::replica::beat(&leases, &replica, &fleet) => Ok(()),
            outcome = gateway.serve(health.pending("the fleet's caches")) => outcome,
        }
    });

    let fenced = election.fenced();
    let placement = placement::Context::new(fenced.clone(), health.clone(), options.strict_ocm)
        .with_fleet(options.serves_agents().then(|| fleet.clone()));
    let mass_loss = health.metric("hub_mass_loss", "1 while too many clusters are lost to taint any", Gauge::default());
    let lead = election.lead(&options.namespace, "berth-hub", || async {
        tokio::try_join!(
            when(options.runs(Controller::Placement), placement::run(&placement)),
            when(options.runs(Controller::V1alpha1), v1alpha1::migrate(&fenced)),
            when(options.runs(Controller::Registration), registration::run(&fenced, options, &fleet, &mass_loss)),
            when(options.runs(Controller::Policies), policies::run(&fenced, &fleet)),
            when(options.serves_agents(), fleet::sweep(&fenced, &fleet)),
        )
        .map(drop)
    });
    let started = async {
        when(options.serves_agents(), fleet.current().map(Ok)).await?;
        drop(starting);
        let hears = || !options.serves_agents() || fleet.read().presence.awake_since(Instant::now()).is_some();
        health.require("the API server", || async { hears() && client.apiserver_version().await.is_ok() }).await;
        Ok(())
    };
    tokio::try_join!(biased; agents, lead, started, keep_registered(&client, options, &health, webhooks)).map(drop)
}

/// Registers the webhooks anew whenever their CA or their paths are replaced.
async fn keep_registered(
    client: &Client,
    options: &Options,
    health: &Health,
    webhooks: Option<&Endpoint>,
) -> anyhow::Result<()> {
    let Some(mut endpoint) = webhooks.cloned() else { return Ok(()) };
    loop {
        // A replica that never becomes ready must not move the paths on, since the older ones then stay and serve.
        tokio::select! {
            () = endpoint.changed() => {}
            () = health.wait_ready() => {
                endpoint.confirm_registered();
                endpoint.changed().await;
            }
        }
        while let Err(error) = register(client, options, Some(&endpoint)).await {
            tracing::warn!("cannot register the webhooks anew: {error:#}; trying again");
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
    }
}

/// Creates what the chosen controllers need, and nothing else.
async fn prepare(client: &Client, options: &Options, webhooks: Option<&Endpoint>) -> anyhow::Result<()> {
    register(client, options, webhooks).await?;
    let own = (options.serves_agents() || options.process.election.leader_elect).then_some(&options.namespace);
    let policies = options.policy_namespaces.iter().filter(|_| options.runs(Controller::Policies));
    for name in own.into_iter().chain(policies) {
        store::ensure_namespace(client, store::named(name)).await?;
    }
    when(options.runs(Controller::Registration), registration::ensure_sets(client)).await
}

/// Installs the CRDs and the webhooks of the chosen controllers, and removes the webhooks of the others.
async fn register(client: &Client, options: &Options, webhooks: Option<&Endpoint>) -> anyhow::Result<()> {
    let of = |controller| webhooks.filter(|_| options.runs(controller));
    v1alpha1::install(client, options, crds(client, options).await?, of(Controller::V1alpha1)).await?;
    advice::install(client, webhooks.filter(|_| options.warns())).await?;
    policies::admission::install(client, of(Controller::Policies)).await?;
    registration::admission::install(client, of(Controller::Registration)).await
}

async fn crds(client: &Client, options: &Options) -> anyhow::Result<Vec<Crd>> {
    if !options.serves_agents() {
        return Ok(manifest::hub_ocm());
    }
    let mut crds = manifest::hub();
    // A hub that only reads Open Cluster Management's kinds must not get in the way of their installer.
    if !options.runs(Controller::Placement) && !options.runs(Controller::Registration) {
        crds.retain(|crd| crd.spec.names.kind != "AddOnPlacementScore");
        for name in crds.iter().filter(|crd| crd.spec.group == berth_crds::ocm::GROUP).map(Crd::name_any) {
            anyhow::ensure!(
                Api::<Crd>::all(client.clone()).get_metadata_opt(&name).await?.is_some(),
                "there is no CRD {name}; install ACM or OCM first, or add placement and registration to --controllers"
            );
        }
    }
    Ok(crds)
}
