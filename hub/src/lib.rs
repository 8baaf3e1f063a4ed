//! Berth's hub. Every replica answers webhooks, follows the fleet and serves agents. The leader also schedules
//! and keeps status.

mod fleet;
mod gateway;
mod metrics;
mod options;
pub mod placement;
mod policies;
mod registration;
mod v1alpha1;
mod webhooks;
mod write;

use std::{process::ExitCode, sync::Arc, time::Instant};

use berth_crds::manifest;
use berth_runtime::{
    process::{self, Process},
    store,
    webhook::Endpoint,
};
use futures::{FutureExt, future::OptionFuture};
use kube::{Api, Client};
pub use options::Options;
use prometheus_client::metrics::gauge::Gauge;

use crate::{
    fleet::{Fleet, Index},
    gateway::Gateway,
    options::Controller,
    webhooks::Webhooks,
};

pub async fn run(options: Options) -> ExitCode {
    process::run(&options.process, async |process| serve(&options, process).await).await
}

/// Runs `work` only if `enabled`.
async fn when(enabled: bool, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    OptionFuture::from(enabled.then_some(work)).await.unwrap_or(Ok(()))
}

async fn serve(options: &Options, process: Process) -> anyhow::Result<()> {
    let webhooks = Webhooks::bind(&process.client, options).await?;
    let endpoint = webhooks.endpoint();
    // A task of its own, so that a long scheduling run does not hold up the API server. Dropping the set ends it.
    let mut serving = tokio::task::JoinSet::new();
    serving.spawn(webhooks.serve(process.health.clone()));
    let served = async { serving.join_next().await.transpose()?.unwrap_or(Ok(())) };
    tokio::try_join!(served, control(options, process, endpoint.as_ref())).map(drop)
}

async fn control(options: &Options, process: Process, webhooks: Option<&Endpoint>) -> anyhow::Result<()> {
    let Process { client, health, election, starting } = process;
    prepare(&client, options, webhooks).await?;
    let replica = format!("berth-replica-{}", election.identity());
    let fleet = Arc::new(Fleet::new(Index::new(replica.clone())));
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
    let placement = placement::Context::new(fenced.clone(), health.clone(), options.strict_ocm);
    let mass_loss = health.metric("hub_mass_loss", "1 while too many clusters are lost to taint any", Gauge::default());
    let lead = election.lead(&options.namespace, "berth-hub", || async {
        tokio::try_join!(
            when(options.runs(Controller::Placement), placement::run(&placement)),
            when(options.runs(Controller::V1alpha1), v1alpha1::migrate(&fenced)),
            when(options.runs(Controller::Registration), registration::run(&fenced, options, &fleet, &mass_loss)),
            when(options.runs(Controller::Policies), policies::run(&fenced, &fleet)),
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
    tokio::try_join!(biased; agents, lead, started, follow_ca(&client, options, webhooks.cloned())).map(drop)
}

/// Registers the webhooks anew whenever their CA is replaced.
async fn follow_ca(client: &Client, options: &Options, webhooks: Option<Endpoint>) -> anyhow::Result<()> {
    let Some(mut endpoint) = webhooks else { return Ok(()) };
    loop {
        endpoint.changed().await;
        while let Err(error) = prepare(client, options, Some(&endpoint)).await {
            tracing::warn!("cannot register the new CA: {error:#}; trying again");
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
    }
}

/// Creates what the chosen controllers need, and nothing else.
async fn prepare(client: &Client, options: &Options, webhooks: Option<&Endpoint>) -> anyhow::Result<()> {
    let crds = if options.serves_agents() { manifest::hub() } else { manifest::hub_ocm() };
    v1alpha1::install(client, options, crds, webhooks.filter(|_| options.runs(Controller::V1alpha1))).await?;
    let own = (options.serves_agents() || options.process.leader_elect).then_some(&options.namespace);
    let policies = options.policy_namespaces.iter().filter(|_| options.runs(Controller::Policies));
    for name in own.into_iter().chain(policies) {
        store::ensure_namespace(client, store::named(name)).await?;
    }
    when(options.runs(Controller::Registration), registration::ensure_sets(client)).await
}
