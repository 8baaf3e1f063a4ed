//! Starts the agent's tasks. The process exits if one of them fails or panics.

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;
use berth_crds::manifest;
use berth_runtime::{
    health::Pending,
    install,
    process::{self, Process},
    store,
    tasks::Tasks,
    webhook,
};
use tokio::sync::watch;

use crate::{
    cache::{self, ClusterCache, View},
    capacity::SlotCounter,
    channels::Channels,
    enforcement,
    eviction::{Engine, Events, Mover},
    importer, labels,
    link::{self, Link},
    node_pools,
    options::Options,
    preview::Previewer,
    steering::{self, WebhookChannels, WebhookRegistrar},
    uninstall,
};

pub async fn run(options: Options) -> ExitCode {
    let process_options = options.process.clone();
    if options.uninstall {
        return process::run(&process_options, true, async |process| uninstall::run(&process.client).await).await;
    }
    if options.import.importer {
        let import =
            async |process| importer::run(&options.import, &options.namespace, options.max_mode, process).await;
        return process::run(&process_options, false, import).await;
    }
    process::run(&process_options, false, async |process| serve(options, process).await).await
}

async fn serve(options: Options, Process { client, cache, health, election, starting }: Process) -> Result<()> {
    let channels = Channels::default();
    let link = Link::new(client.clone(), &options.namespace, options.link.clone(), channels.clone(), &health);
    let link = Arc::new(link);
    install::crds(&client, manifest::agent(), false).await?;
    store::ensure_namespace(&client, store::named(&options.namespace)).await?;

    let mut tasks = Tasks::default();
    tasks.spawn("link", link::lead(link.clone(), election.clone(), cache.clone()));
    tasks.spawn("standby link", link::stand_by(link, election.failures()));

    let (parsed, assignments) = watch::channel(cache::AssignmentCache::default());
    tasks.spawn("Assignment cache", cache::follow_assignments(cache.clone(), options.max_mode, parsed));
    let relay =
        importer::reports::relay(cache.clone(), options.namespace.clone(), assignments.clone(), channels.clone());
    tasks.spawn("import reports", relay);
    tasks.spawn("NodePool reports", node_pools::report(cache.clone(), channels.clone()));

    let server = webhook::Server::bind(&client, &options.namespace, "berth-agent", &options.webhook).await?;
    let view = View::new(options.empty_cluster());
    let registrar = WebhookRegistrar::new(client.clone(), server.endpoint.clone());
    let webhook_channels = WebhookChannels::default();
    tasks.spawn("webhook", server.serve(steering::routes(client.clone(), view.clone(), options.max_mode, &health)));
    tasks.spawn("webhook configuration", registrar.clone().run(webhook_channels.clone()));
    tasks.spawn("readiness", become_ready(view.clone(), registrar.clone(), starting));

    let events = Events::start(election.fenced(), &health, &mut tasks);
    let mover = Mover::new(election.fenced(), view.clone(), Arc::new(registrar), channels.clone(), &health);
    let engine = Engine::new(mover, events, channels.clone(), webhook_channels);
    let previewer = Previewer {
        client: client.clone(),
        namespace: options.namespace.clone(),
        limits: options.label_limits(),
        view: view.clone(),
        assignments: assignments.clone(),
        channels: channels.clone(),
    };
    tasks.spawn("previews", previewer.run());
    let cluster = ClusterCache::new(cache.clone(), view, assignments.clone(), &channels);
    let labeller = labels::Context {
        client: election.fenced(),
        cache,
        namespace: options.namespace.clone(),
        limits: options.label_limits(),
        assignments,
        channels: channels.clone(),
    };
    // These two compute for long. A thread each also saves memory: the C allocator keeps a heap for each thread, and
    // a task that moves between threads grows every one of them.
    tasks.spawn_thread("enforcement", enforcement::run(cluster, SlotCounter::new(&channels), engine));
    tasks.spawn_thread("labeller", labels::run(labeller));
    tasks.join().await
}

/// Makes the process ready once the webhook can answer, and then keeps its certificate trusted.
async fn become_ready(view: View, registrar: WebhookRegistrar, starting: Pending) -> Result<()> {
    view.wait_ready().await;
    registrar.read_ca_bundle().await;
    drop(starting);
    registrar.follow_ca_bundle().await;
    Ok(())
}
