//! Says each step on standard error, and waits for a cluster with a deadline.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use berth_agent::{InstalledAgent, LinkState};
use berth_charts::{Chart, Release};
use berth_crds::{duration, names::clip};
use berth_runtime::release::{self, request};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use crate::{hub::Hub, output::progress};

const POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, clap::Args)]
pub struct Timeout {
    /// How long to wait for each step
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    pub timeout: Duration,
}

pub fn step(done: &str) {
    eprintln!("{}", clip(done, 2000));
}

/// Runs `work` unless Ctrl-C or SIGTERM comes first, so that the caller can still clean up.
pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    }
}

impl Timeout {
    /// The time that has just run out may have been short.
    pub const FOR_UNDOING: Self = Self { timeout: Duration::from_mins(2) };

    /// Polls until `why_not` has no reason left. An error may pass too, so only the last one counts.
    pub async fn until(self, what: &str, mut why_not: impl AsyncFnMut() -> Result<Option<String>>) -> Result<()> {
        let (_progress, deadline) = (progress(format!("Waiting for {what}")), Instant::now() + self.timeout);
        loop {
            let reason = match why_not().await {
                Ok(None) => return Ok(()),
                Ok(Some(reason)) => reason,
                Err(error) => format!("{error:#}"),
            };
            if Instant::now() >= deadline {
                return Err(anyhow!("gave up waiting for {what} after {:?}: {reason}", self.timeout));
            }
            sleep(POLL).await;
        }
    }

    pub async fn rolled_out(self, client: &Client, chart: Chart, namespace: &str) -> Result<()> {
        let (deployments, own) = (
            Api::<Deployment>::namespaced(client.clone(), namespace),
            ListParams::default().labels(&Release::selector(chart)),
        );
        let why_not = async || {
            let deployments = request("list Deployments", deployments.list(&own)).await?;
            let Some(waiting) = deployments.iter().find(|deployment| !release::is_rolled_out(deployment)) else {
                return Ok(None);
            };
            let cause = pod_trouble(client, chart, namespace)
                .await?
                .or_else(|| condition_message(&json!(waiting), "ReplicaFailure", "True"));
            Ok(Some(format!(
                "the Deployment {} is not rolled out: {}",
                waiting.name_any(),
                cause.unwrap_or("its pods are not ready".into())
            )))
        };
        self.until(&format!("the pods of {}", chart.name()), why_not).await
    }

    /// Waits until the agent has joined `hub` as `name`, and is connected there.
    pub async fn connected(self, hub: &Hub, name: &str, agent: &InstalledAgent) -> Result<()> {
        let why_not = async || {
            let identity = berth_agent::stored_identity(&agent.client, &agent.namespace).await?;
            let pin = hub.registration(name).await?.and_then(|registration| registration.pin);
            let has_key = pin.zip(identity.member).is_some_and(|(pin, member)| pin.key == member.key);
            let reason = if has_key {
                hub.why_not_connected(name, &agent.kube_system_uid).await?
            } else {
                Some("it has not joined")
            };
            let Some(reason) = reason else { return Ok(None) };
            let cause = match LinkState::read(&agent.client, &agent.namespace).await? {
                Some(LinkState::Failing(cause)) => Some(cause),
                _ => pod_trouble(&agent.client, Chart::Agent, &agent.namespace).await?,
            };
            let advice = || format!("see the log of the Deployment {}/berth-agent", agent.namespace);
            Ok(Some(format!("{reason}: {}", cause.unwrap_or_else(advice))))
        };
        self.until(&format!("{name} to be Available"), why_not).await
    }
}

fn condition_message(object: &Value, type_: &str, status: &str) -> Option<String> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    Some(
        conditions.find(|condition| condition["type"] == type_ && condition["status"] == status)?["message"]
            .as_str()?
            .into(),
    )
}

/// Why one of the chart's pods does not run, in the words of the scheduler, the kubelet or the container.
async fn pod_trouble(client: &Client, chart: Chart, namespace: &str) -> Result<Option<String>> {
    let (pods, own) =
        (Api::<Pod>::namespaced(client.clone(), namespace), ListParams::default().labels(&Release::selector(chart)));
    Ok(request("list pods", pods.list(&own)).await?.iter().find_map(|pod| {
        let pod = json!(pod);
        let container = &pod["status"]["containerStatuses"][0];
        let said = ["/lastState/terminated/message", "/state/waiting/message", "/state/waiting/reason"];
        let said = said
            .into_iter()
            .filter(|_| container["ready"] != true)
            .find_map(|pointer| container.pointer(pointer)?.as_str()?.lines().last());
        said.map(String::from).or_else(|| condition_message(&pod, "PodScheduled", "False"))
    }))
}
