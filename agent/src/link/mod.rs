//! The agent's side of the link: join, stay connected, store what the hub sends, and report back.

mod assignments;
mod dial;
mod identity;
mod inventory;
mod redial;
mod settle;
mod standby;
mod state;
mod stream;

use std::{convert::Infallible, path::PathBuf, time::Duration};

use anyhow::Context;
use berth_crds::{
    berth::{Assignment, FootprintReport, PolicyReport},
    duration, names,
};
use berth_proto::v1::Footprint;
use berth_runtime::{health::Health, token::Token};
use kube::{Api, Client, api::ListParams};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub use self::{
    dial::{dial, explain},
    identity::joined_hub,
    state::LinkState,
};
use self::{
    identity::{CannotJoin, Identity},
    redial::{Failure, Redial},
};
use crate::authority::Confirmation;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "link")]
pub struct Options {
    /// The join token from `berth token create`. It is needed only until the agent has joined
    #[arg(long, env = "BERTH_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the join token
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// The name to join under, if the token does not fix one
    #[arg(long, value_name = "NAME", value_parser = |name: &str| names::dns_label(name).map(|()| name.to_owned()))]
    cluster_name: Option<String>,
    /// How long to keep the policies that were withdrawn during an outage. Only connected time counts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    settle: Duration,
}

impl Options {
    fn token(&self) -> anyhow::Result<Option<Token>> {
        let Some(path) = &self.token_file else {
            return Ok(self.token.as_deref().filter(|text| !text.is_empty()).map(str::parse).transpose()?);
        };
        Ok(Some(Token::read(path).with_context(|| format!("cannot use --token-file {}", path.display()))?))
    }
}

pub struct Link {
    client: Client,
    namespace: String,
    token: Option<Token>,
    options: Options,
    reports: watch::Receiver<Option<Vec<PolicyReport>>>,
    leading: watch::Sender<bool>,
    authority: watch::Sender<Confirmation>,
    /// They outlast a stream, so that reconnecting does not list every pod again.
    footprints: watch::Sender<Vec<Footprint>>,
    room: watch::Sender<Vec<FootprintReport>>,
    agent_id: String,
    /// What this replica last led with. It lets it tell the hub of an API server that no longer answers.
    last_identity: watch::Sender<Option<Identity>>,
    state: watch::Sender<Option<LinkState>>,
    connected: Gauge,
    lease_failing: Gauge,
}

/// Runs a closure when dropped, also when the future that holds it is cancelled.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Link {
    pub fn new(
        client: Client,
        namespace: &str,
        options: Options,
        reports: watch::Receiver<Option<Vec<PolicyReport>>>,
        health: &Health,
    ) -> Self {
        // An agent that has joined needs no token, so a file that is gone must not stop it from steering.
        let token = options.token().inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        Self {
            client,
            namespace: namespace.into(),
            token,
            options,
            reports,
            leading: watch::Sender::new(false),
            authority: watch::Sender::new(None),
            footprints: watch::Sender::default(),
            room: watch::Sender::default(),
            agent_id: redial::new_agent_id(),
            last_identity: watch::Sender::new(None),
            state: watch::Sender::new(None),
            lease_failing: health.metric(
                "agent_lease_failing",
                "1 while the API server keeps this replica from reading or writing its Lease",
                Gauge::default(),
            ),
            connected: health.metric(
                "agent_connected",
                "1 while this replica has a stream to the hub",
                Gauge::default(),
            ),
        }
    }

    /// Whether this replica leads, and what the hub confirms.
    pub fn signals(&self) -> (watch::Receiver<bool>, watch::Receiver<Confirmation>) {
        (self.leading.subscribe(), self.authority.subscribe())
    }

    /// The Footprints that the hub last asked about, and where the answers go.
    pub fn footprints(&self) -> (watch::Receiver<Vec<Footprint>>, watch::Sender<Vec<FootprintReport>>) {
        (self.footprints.subscribe(), self.room.clone())
    }

    /// Runs for one term of leadership.
    pub async fn run(&self) -> anyhow::Result<()> {
        self.leading.send_replace(true);
        self.state.send_replace(None);
        let _term = Finally(|| {
            self.leading.send_replace(false);
            self.footprints.send_replace(Vec::new());
        });
        let (local, wanted, warnings) = (watch::Sender::default(), watch::Sender::new(None), watch::Sender::default());
        let ends =
            stream::Session { link: self, local: &local, wanted: &wanted, recovered: None.into(), warnings: &warnings };
        tokio::select! {
            () = inventory::observe(&self.client, &local) => Ok(()),
            () = assignments::keep(&self.client, wanted.subscribe(), self.options.settle, &warnings) => Ok(()),
            never = state::publish(&self.client, &self.namespace, self.state.subscribe()) => match never {},
            Err(error) = self.stay_connected(ends) => Err(error),
        }
    }

    async fn stay_connected(&self, ends: stream::Session<'_>) -> anyhow::Result<Infallible> {
        let (mut redial, mut identity) = (Redial::new(self.agent_id.clone()), None);
        loop {
            let (started, mut opened) = (Instant::now(), None);
            let attempt = async {
                let identity = match &mut identity {
                    Some(identity) => identity,
                    None => identity.insert(Identity::load(&self.client, &self.namespace).await?),
                };
                identity.enrol(self.token.as_ref(), self.options.cluster_name.as_deref()).await?;
                self.last_identity.send_replace(Some(identity.clone()));
                stream::run_session(identity, &redial.agent_id, &ends, &mut opened).await
            };
            // Success means that the certificate is due for renewal, or that the cluster is still not accepted.
            let Err(error) = attempt.await else {
                redial.succeeded();
                continue;
            };
            ends.recovered.set(None);
            self.state.send_replace(Some(LinkState::Failing(names::clip(&format!("{error:#}"), 600))));
            if error.is::<CannotJoin>() && self.has_nothing_to_enforce().await {
                return Err(error);
            }
            if error.is::<kube::Error>() {
                identity = None;
            }
            sleep(redial.failed(Failure { error: &error, started, opened })).await;
        }
    }

    /// An agent that can neither join nor steer exits, where people will notice.
    async fn has_nothing_to_enforce(&self) -> bool {
        let assignments = Api::<Assignment>::all(self.client.clone());
        assignments.list_metadata(&ListParams::default().limit(1)).await.is_ok_and(|list| list.items.is_empty())
    }
}
