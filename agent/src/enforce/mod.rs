//! Enforces the policies in this cluster's Assignments, and reports what is really so.
//!
//! The `feed` fills a `view` of the cluster, from which `steering` answers for new pods on every replica. On the
//! leader, the `engine` surveys that view, keeps the `registration` current and has the `mover` evict
//! a pod once a `dry_run` has shown that its replacement would run.
//! The `room` for each Footprint is counted from the same view.

pub(crate) mod assigned;
mod dry_run;
mod engine;
mod events;
mod feed;
mod mover;
mod registration;
mod room;
mod sources;
mod steering;
mod view;

use std::time::Duration;

use berth_crds::berth::{FootprintReport, Mode, PolicyReport};
use berth_crds::names;
use berth_proto::v1::Footprint;
use berth_rules::Cluster;
use berth_runtime::{health::Health, health::Pending, webhook};
use kube::Client;
use tokio::sync::watch;

use self::{
    engine::Engine, feed::ClusterCache, mover::Mover, registration::WebhookRegistrar, room::SlotCounter, view::View,
};
use crate::{apart, authority::Confirmation};

/// How long the API server gets to answer one request.
const API_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "enforce")]
pub struct Options {
    /// The most that any policy may do here: Audit, Enforce or Evict
    #[arg(long, value_name = "MODE", default_value = "Enforce")]
    pub max_mode: Mode,
    /// Namespaces that no policy may touch: names, or prefixes that end in *
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace_pattern)]
    pub protect_namespaces: Vec<String>,
    /// Let a policy with failurePolicy: Fail make the API server refuse its pods while no agent answers
    #[arg(long)]
    pub allow_fail_closed: bool,
    #[command(flatten)]
    pub webhook: webhook::Options,
}

impl Options {
    /// What is known of the cluster before anything has been listed.
    pub(crate) fn empty_cluster(&self, agent_namespace: &str) -> Cluster {
        Cluster {
            protected: self.protect_namespaces.iter().cloned().chain([agent_namespace.into()]).collect(),
            agent_namespace: agent_namespace.into(),
            allows_fail_closed: self.allow_fail_closed,
            ..Cluster::default()
        }
    }
}

/// What enforcement runs with, on every replica. The CRDs and the agent's namespace exist.
pub struct Context {
    pub client: Client,
    /// Writes only while this replica leads.
    pub fenced: Client,
    /// The agent's own namespace.
    pub namespace: String,
    pub options: Options,
    pub health: Health,
    /// Dropped once the webhook can answer.
    pub starting: Pending,
    /// Whether this replica leads.
    pub leading: watch::Receiver<bool>,
    pub authority: watch::Receiver<Confirmation>,
    /// One entry for each policy in the Assignments. `None` until that is known.
    pub reports: watch::Sender<Option<Vec<PolicyReport>>>,
}

/// Enforcement alone, with no Footprints.
pub async fn run(context: Context) -> anyhow::Result<()> {
    run_counting(context, watch::channel(Vec::new()).1, watch::Sender::default()).await
}

/// Like [`run`], and answers for the Footprints that the hub has `asked` about.
pub(crate) async fn run_counting(
    context: Context,
    asked: watch::Receiver<Vec<Footprint>>,
    answers: watch::Sender<Vec<FootprintReport>>,
) -> anyhow::Result<()> {
    let Context { client, fenced, namespace, options, health, starting, leading, authority, reports } = context;
    let server = webhook::Server::bind(&client, &namespace, "berth-agent", &options.webhook).await?;
    let view = View::new(options.empty_cluster(&namespace));
    let feed = ClusterCache::new(client.clone(), view.clone(), options.max_mode);
    let registrar = WebhookRegistrar::new(client.clone(), server.endpoint.clone());
    let mover = Mover::new(fenced, view.clone(), registrar.clone(), authority.clone(), leading.clone(), &health);
    let (registration, proof) = (watch::channel(None), watch::channel(None));
    let ports = engine::Ports { leading, authority, registration: registration.0, proof: proof.1, reports };
    let engine = Engine::new(feed, mover, SlotCounter::new(asked, answers), ports);

    let trust = registrar.clone();
    let ready = async {
        view.wait_ready().await;
        trust.read_ca_bundle().await;
        drop(starting);
        trust.follow_ca_bundle().await;
    };
    tokio::select! {
        served = server.serve(steering::routes(client, view.clone(), options.max_mode, &health)) => served,
        outcome = apart::run("enforcement", engine.run()) => outcome,
        _ = async { tokio::join!(ready, registrar.run(registration.1, proof.0)) } => Ok(()),
    }
}

fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|last| {
        let changed = *last != value;
        *last = value;
        changed
    });
}

/// A misspelt name would protect nothing, so one that no namespace could have is refused.
fn namespace_pattern(text: &str) -> Result<String, names::NameError> {
    let text = text.trim();
    names::dns_label(&text.strip_suffix('*').map_or(text.to_owned(), |prefix| format!("{prefix}x")))?;
    Ok(text.to_owned())
}

/// Gives up on a request that gets no answer, since the client has no timeout of its own.
async fn promptly<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(API_DEADLINE, request).await.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
}

/// An error of the API in a few words, for a finding.
fn brief(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => names::clip(&status.message, 300),
        other => names::clip(&other.to_string(), 300),
    }
}
