//! Probes the cluster's API server, for its health and its version.

use std::time::Duration;

use berth_runtime::api::{describe, with_timeout_of};
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::channels::publish;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the API server must fail before the hub is told.
pub const FAILURE_TOLERANCE: Duration = Duration::from_secs(20);

/// `failure` is empty while the API server is well.
pub async fn probe_api_server(
    client: Client,
    version: watch::Sender<String>,
    failure: watch::Sender<String>,
) -> anyhow::Result<()> {
    let mut last_success = Instant::now();
    loop {
        match with_timeout_of(PROBE_TIMEOUT, probe(&client)).await {
            Ok(found) => {
                last_success = Instant::now();
                publish(&version, found);
                publish(&failure, String::new());
            }
            Err(error) if last_success.elapsed() >= FAILURE_TOLERANCE && failure.borrow().is_empty() => {
                failure.send_replace(format!("The API server is not well: {}", describe(&error)));
            }
            Err(_) => {}
        }
        sleep(PROBE_INTERVAL).await;
    }
}

/// Returns the version of Kubernetes.
async fn probe(client: &Client) -> kube::Result<String> {
    let liveness = http::Request::get("/livez").body(Vec::new()).map_err(kube::Error::HttpError)?;
    client.request_text(liveness).await?;
    Ok(client.apiserver_version().await?.git_version)
}
