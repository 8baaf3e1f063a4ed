//! Starts the parts of a running hub, each as a task of its own, and ends when one of them fails.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_runtime::{
    clock::Clock,
    events::Recorder,
    health::{Health, Pending, require},
    process::Process,
    tasks::Tasks,
};
use kube::{Api, Client};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use crate::{
    controllers::{orphan_reports, placement, policies, previews, registration, v1alpha1_migration},
    fleet::{self, Fleet, Index},
    gateway::{self, Gateway},
    heartbeat,
    history::{History, retention},
    import::manifest_work::WorkWriter,
    install, metrics,
    options::{Controller, Options},
    webhooks::Webhooks,
};

/// Fast enough for the 20 joins a second that the gateway allows.
const CLUSTER_EVENT_INTERVAL: Duration = Duration::from_millis(20);

pub async fn serve(options: &Options, process: Process) -> anyhow::Result<()> {
    let Process { client, cache, health, election, starting } = process;
    // Taints, tolerations, rollouts and tokens all go by this machine's clock.
    let clock = Clock::default();
    clock.wait_for_agreement(&client, &health).await?;
    let mut tasks = Tasks::default();
    let clock_client = client.clone();
    tasks.spawn("clock", async move { clock.fail_on_jump(&clock_client).await });

    let replica = format!("berth-replica-{}", election.identity());
    let fleet = Arc::new(Fleet::new(Index::new(replica.clone())));
    let webhooks = Webhooks::bind(&client, options, &fleet).await?;
    let endpoint = webhooks.endpoint();
    tasks.spawn("webhooks", webhooks.serve(health.clone()));
    install::all(&client, options, endpoint.as_ref()).await?;
    if let Some(endpoint) = endpoint {
        tasks.spawn(
            "webhook configurations",
            install::keep_registered(client.clone(), options.clone(), health.clone(), endpoint),
        );
    }

    let dropped =
        health.metric("hub_dropped_events", "Events about clusters that were not recorded", Counter::default());
    let (recorder, recording) = Recorder::new(client.clone(), "berth-hub", CLUSTER_EVENT_INTERVAL, dropped);
    tasks.spawn("cluster events", recording);
    let served_fleet = options.serves_agents().then(|| fleet.clone());
    // A hub that serves no agents installs none of Berth's own CRDs.
    let history =
        options.serves_agents().then(|| History::start(&client, options.history_retention, &health, &mut tasks));
    let mut klusterlets = None;
    if let Some(history) = history.clone() {
        metrics::totals::publish(&health, fleet.clone());
        if options.metrics_by_object {
            metrics::by_object::publish(&health, fleet.clone());
        }
        let gateway =
            Gateway::new(&client, options, fleet.clone(), &replica, recorder.clone(), history, &health).await?;
        gateway::publish(&gateway).await?;
        tasks.spawn("confirmations", gateway.store_confirmations());
        if options.import_klusterlets {
            klusterlets =
                options.agent_image.clone().zip(options.gateway_address.clone().map(|gateway_address| WorkWriter {
                    client: election.fenced(),
                    namespace: options.namespace.clone(),
                    gateway_address,
                    ca: gateway.ca(),
                }));
        }
        tasks.spawn("index", fleet::follow(fleet.clone(), &cache, options).await);
        let leases = Api::namespaced(client.clone(), &options.namespace);
        tasks.spawn("heartbeat", heartbeat::run(leases, replica, fleet.clone()));
        tasks.spawn("gateway", gateway::serve(gateway, health.pending("the fleet's caches")));
    }
    tasks.spawn("readiness", keep_readiness(client, health.clone(), served_fleet.clone(), starting));

    let fenced = election.fenced();
    let leader = Leader {
        placement: placement::Context::new(
            fenced.clone(),
            cache,
            health.clone(),
            options.strict_ocm,
            served_fleet,
            history.clone(),
        ),
        mass_loss: health.metric("hub_mass_loss", "1 while too many clusters are lost to taint any", Gauge::default()),
        client: fenced,
        options: options.clone(),
        fleet,
        recorder,
        history,
        klusterlets,
    };
    tokio::select! {
        outcome = tasks.join() => outcome,
        outcome = election.lead(&options.namespace, "berth-hub", || leader.run_controllers()) => outcome,
    }
}

/// `fleet` is absent if the hub serves no agents.
async fn keep_readiness(
    client: Client,
    health: Health,
    fleet: Option<Arc<Fleet>>,
    starting: Pending,
) -> anyhow::Result<()> {
    if let Some(fleet) = &fleet {
        fleet.current().await;
    }
    drop(starting);
    let sees_heartbeats =
        || fleet.as_ref().is_none_or(|fleet| fleet.read().liveness.healthy_since(Instant::now()).is_some());
    tokio::join!(
        require(|| health.pending("the API server"), || async { client.apiserver_version().await.is_ok() }),
        require(|| health.pending_excludable("this replica's heartbeats"), || async { sees_heartbeats() }),
    );
    Ok(())
}

/// What the controllers run with.
#[derive(Clone)]
struct Leader {
    /// Writes only while this replica leads.
    client: Client,
    options: Options,
    fleet: Arc<Fleet>,
    recorder: Recorder,
    /// Absent if the hub serves no agents.
    history: Option<History>,
    placement: placement::Context,
    mass_loss: Gauge,
    /// The agents' image and the writer of ManifestWorks, with `--import-klusterlets`.
    klusterlets: Option<(String, WorkWriter)>,
}

impl Leader {
    /// Runs for one term of leadership. A controller that reads the whole fleet in one pass has a thread of its own.
    async fn run_controllers(&self) -> anyhow::Result<()> {
        let mut tasks = Tasks::default();
        if self.options.runs(Controller::Placement) {
            tasks.spawn("placement", placement::run(self.placement.clone()));
        }
        if self.options.runs(Controller::V1alpha1) {
            let client = self.client.clone();
            tasks.spawn("v1alpha1 migration", async move { v1alpha1_migration::run(&client).await });
        }
        if self.options.runs(Controller::Registration) {
            let Self { client, options, fleet, recorder, mass_loss, .. } = self.clone();
            let controller = async move { registration::run(&client, &options, &fleet, &recorder, &mass_loss).await };
            tasks.spawn_thread("registration", controller);
        }
        if let Some(history) = self.history.clone().filter(|_| self.options.runs(Controller::Policies)) {
            let Self { client, fleet, klusterlets, .. } = self.clone();
            tasks.spawn_thread("policies", async move { policies::run(&client, &fleet, &history, klusterlets).await });
            let Self { client, fleet, .. } = self.clone();
            tasks.spawn("previews", async move { previews::run(&client, &fleet).await });
        }
        if let Some(history) = self.history.clone() {
            let (client, kept_for) = (self.client.clone(), self.options.history_retention);
            tasks.spawn("history retention", async move { retention::run(&client, &history, kept_for).await });
            let Self { client, fleet, .. } = self.clone();
            tasks.spawn("orphan reports", async move { orphan_reports::run(&client, &fleet).await });
        }
        tasks.join().await?;
        // A hub with nothing left to do, as beside Open Cluster Management, keeps running.
        std::future::pending().await
    }
}
