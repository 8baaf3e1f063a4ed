//! What the leader's link and the standby link share, for the life of the process.

use berth_runtime::{health::Health, token::Token};
use kube::Client;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;

use super::{identity::Identity, options::Options, redial::new_agent_id, state::LinkState};
use crate::channels::Channels;

pub struct Link {
    pub(super) client: Client,
    pub(super) namespace: String,
    pub(super) token: Option<Token>,
    pub(super) options: Options,
    pub(super) channels: Channels,
    pub(super) agent_id: String,
    /// The identity that this replica last led with. The standby link uses it when the Secret cannot be read.
    pub(super) last_identity: watch::Sender<Option<Identity>>,
    pub(super) state: watch::Sender<Option<LinkState>>,
    pub(super) connected: Gauge,
    pub(super) lease_failing: Gauge,
}

impl Link {
    pub fn new(client: Client, namespace: &str, options: Options, channels: Channels, health: &Health) -> Self {
        // An agent that has joined needs no token, so a file that is gone must not stop it from steering.
        let token = options.token().inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        Self {
            client,
            namespace: namespace.into(),
            token,
            options,
            channels,
            agent_id: new_agent_id(),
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
}

/// Runs a closure when dropped, also when the future that holds it is cancelled.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
