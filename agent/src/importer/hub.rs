//! Calls the hub as the hosting cluster, with the identity that its agent has stored.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_proto::v1::hub_client::HubClient;
use kube::Client;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tonic::{Response, Status, transport::Channel};

use crate::link::{HubError, Identity, explain};

/// Longer than the hub works on a call.
const TIMEOUT: Duration = Duration::from_secs(30);
/// For this long, the guests' tasks share one failure to connect, instead of each trying in turn.
const REDIAL_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Hub {
    pub client: HubClient<Channel>,
    pub address: String,
}

enum State {
    Closed,
    Open(Hub, Instant),
    Failed(String, Instant),
}

pub struct HubLink {
    client: Client,
    namespace: String,
    state: Mutex<State>,
}

impl HubLink {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into(), state: Mutex::new(State::Closed) }
    }

    /// The hub closes a connection that has been idle, so a call that finds it broken is made once more.
    pub async fn call<T, F>(&self, call: impl Fn(Hub) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        match self.call_once(&call).await {
            Err(error) if !error.is::<HubError>() => self.call_once(&call).await,
            answer => answer,
        }
    }

    async fn call_once<T, F>(&self, call: &impl Fn(Hub) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (hub, opened) = self.connection().await?;
        let answer = timeout(TIMEOUT, call(hub))
            .await
            .context("the hub does not answer")
            .and_then(|answer| answer.map_err(explain));
        // A refused key may have been replaced, as when the cluster has moved to another hub.
        let is_useless = |error: &anyhow::Error| {
            error.downcast_ref::<HubError>().is_none_or(|error| error.code == tonic::Code::PermissionDenied)
        };
        if answer.as_ref().is_err_and(is_useless) {
            let mut state = self.state.lock().await;
            if matches!(&*state, State::Open(_, since) if *since == opened) {
                *state = State::Closed;
            }
        }
        answer.map(Response::into_inner)
    }

    async fn connection(&self) -> Result<(Hub, Instant)> {
        let mut state = self.state.lock().await;
        loop {
            *state = match &*state {
                State::Open(hub, since) => return Ok((hub.clone(), *since)),
                State::Failed(cause, at) if at.elapsed() < REDIAL_AFTER => return Err(anyhow!(cause.clone())),
                _ => match self.dial().await {
                    Ok(hub) => State::Open(hub, Instant::now()),
                    Err(error) => State::Failed(format!("{error:#}"), Instant::now()),
                },
            };
        }
    }

    async fn dial(&self) -> Result<Hub> {
        let mut identity = Identity::load(&self.client, &self.namespace).await?.read_only();
        let connection = identity.connect().await?.context("the hub has not accepted this cluster")?;
        Ok(Hub { client: connection.hub, address: connection.address })
    }
}
