//! Opens a gRPC channel to the hub.

use std::{io, time::Duration};

use anyhow::Context;
use berth_proto::v1::hub_client::HubClient;
use berth_runtime::{pki::Credential, tls};
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};

/// Connects to `address` (`host:port`), which must show a certificate from the CA with this fingerprint.
pub async fn dial(
    address: &str,
    fingerprint: &str,
    credential: Option<Credential>,
) -> anyhow::Result<HubClient<Channel>> {
    // The channel gets this one connection. Reconnecting is left to the caller, who also handles renewal and pauses.
    let mut connection = Some(TokioIo::new(tls::dial_hub(address, fingerprint, credential).await?));
    let once = tower::service_fn(move |_| std::future::ready(connection.take().ok_or(io::Error::other("closed"))));
    let channel = Endpoint::from_shared(format!("http://{address}"))?
        .http2_keep_alive_interval(Duration::from_secs(15))
        .keep_alive_timeout(Duration::from_secs(10))
        .connect_with_connector(once)
        .await;
    Ok(HubClient::new(channel.with_context(|| format!("cannot speak gRPC with the hub at {address}"))?))
}
