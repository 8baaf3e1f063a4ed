//! Listens for agents, and publishes what join tokens must point at.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use berth_proto::v1::hub_server::HubServer;
use berth_runtime::{health::Pending, store, tls, token};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::Patch};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tower::ServiceExt;

use super::{
    context::Gateway,
    idle_timeout::{self, IdleTimeout},
    service::Service,
};
use crate::write;

/// For every call but a stream, since it is read before its caller is known. A join has at most two certificate requests
/// of 4 KiB, and an import 8 KiB of labels.
const MAX_UNAUTHENTICATED_MESSAGE: usize = 16 * 1024;
const OPEN_PATH: &str = "/berth.v1.Hub/Open";

/// Writes the hub's address and its CA's fingerprint into a ConfigMap, for `berth token create`.
pub async fn publish(gateway: &Gateway) -> anyhow::Result<()> {
    let mut data = BTreeMap::from([(token::FINGERPRINT_KEY.into(), gateway.ca.borrow().fingerprint())]);
    data.extend(gateway.options.gateway_address.clone().map(|address| (token::ADDRESS_KEY.into(), address)));
    let name = token::GATEWAY_CONFIG_MAP;
    let published = ConfigMap { metadata: store::named(name), data: Some(data), ..ConfigMap::default() };
    let config_maps = Api::<ConfigMap>::namespaced(gateway.client.clone(), &gateway.options.namespace);
    let written = config_maps.patch(name, &write::apply(), &Patch::Apply(published)).await;
    written.map(drop).with_context(|| format!("cannot write the ConfigMap {name}"))
}

/// Publishes each new CA. Tokens that name an earlier one work too, so a failure only needs to be logged.
async fn republish(gateway: &Gateway) -> Infallible {
    let mut ca = gateway.ca.clone();
    while ca.changed().await.is_ok() {
        if let Err(error) = publish(gateway).await {
            tracing::warn!("{error:#}");
        }
    }
    std::future::pending().await
}

/// Begins to listen once the index is current, and then drops `starting`.
pub async fn serve(gateway: Gateway, starting: Pending) -> anyhow::Result<()> {
    gateway.fleet.current().await;
    let tls = tls::Server {
        ca: gateway.ca.clone(),
        hosts: vec![tls::HUB_NAME.into()],
        protocol: tls::Protocol::Gateway,
        mounted: None,
    };
    let listener = tls.listen(gateway.options.gateway_listen).await.context("check --gateway-listen")?;
    tracing::info!(address = %listener.address, "serving agents");
    drop(starting);

    let gateway = Arc::new(gateway);
    let limited_to = |bytes| HubServer::new(Service(gateway.clone())).max_decoding_message_size(bytes);
    let streams = limited_to(berth_proto::MAX_AGENT_MESSAGE);
    let other_calls = limited_to(MAX_UNAUTHENTICATED_MESSAGE);
    let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        let server = if request.uri().path() == OPEN_PATH { &streams } else { &other_calls };
        server.clone().oneshot(request)
    });
    let connections = ReceiverStream::new(listener.connections)
        .map(|connection| Ok::<_, Infallible>(IdleTimeout::new(connection, idle_timeout::LIMIT)));
    let served = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(90)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .max_concurrent_streams(4)
        .serve_with_incoming(service, connections);
    tokio::select! {
        served = served => Ok(served?),
        never = republish(&gateway) => match never {},
    }
}
