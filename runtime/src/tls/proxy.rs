//! Opens a TCP connection, through the HTTP proxy in `HTTPS_PROXY` unless `NO_PROXY` lists the host.

use anyhow::{Context, ensure};
use axum::http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use tokio::net::TcpStream;
use tower::ServiceExt;

pub async fn connect(address: &str) -> anyhow::Result<TcpStream> {
    let target: Uri = format!("https://{address}").parse()?;
    let Some(proxy) = Matcher::from_env().intercept(&target) else { return Ok(TcpStream::connect(address).await?) };
    // The matcher has taken any password out of the address.
    let through = proxy.uri().clone();
    ensure!(
        through.scheme_str() == Some("http"),
        "the proxy {through} is not supported; set HTTPS_PROXY to an http:// one"
    );
    let mut tunnel = Tunnel::new(through.clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let connected =
        tunnel.oneshot(target).await.with_context(|| format!("through the proxy {through}; check HTTPS_PROXY"))?;
    Ok(connected.into_inner())
}
