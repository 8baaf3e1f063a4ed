//! Serves admission and conversion webhooks with a certificate of their own, and says how to register them.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, bail};
use axum::{Router, extract::DefaultBodyLimit, http::Uri};
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{ServiceReference, WebhookClientConfig},
};
use kube::Client;

use crate::{
    authority,
    tls::{self, Protocol},
};

/// An update holds two objects of at most 3 MiB each.
const MAX_BODY: usize = 8 << 20;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "webhook")]
pub struct Options {
    /// Where to serve webhooks
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:9443")]
    pub webhook_listen: SocketAddr,
    /// The Service in --namespace whose port 443 leads here [default: berth-hub or berth-agent]
    #[arg(long, value_name = "NAME")]
    pub webhook_service: Option<String>,
    /// The https URL at which the API server reaches this process, when it runs outside the cluster
    #[arg(long, value_name = "URL", conflicts_with = "webhook_service")]
    pub webhook_url: Option<Uri>,
    /// How long each of this server's CAs lasts. It is replaced after two thirds of that
    #[arg(long, value_name = "DURATION", default_value = "26280h", value_parser = ca_lifetime)]
    pub ca_lifetime: Duration,
}

fn ca_lifetime(text: &str) -> anyhow::Result<Duration> {
    let lifetime = berth_crds::duration::parse(text)?;
    anyhow::ensure!(lifetime >= Duration::from_secs(15), "replicas need time to follow; use 15s or more");
    Ok(lifetime)
}

/// How the API server reaches and trusts this process.
#[derive(Clone)]
pub struct Endpoint {
    authority: authority::Current,
    route: Route,
}

#[derive(Clone)]
enum Route {
    Service { namespace: String, name: String },
    Url(String),
}

impl Endpoint {
    /// Resolves when the CA has been replaced since this last resolved. Every registration must then be made anew.
    pub async fn changed(&mut self) {
        if self.authority.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// The `clientConfig` of a webhook at `path`, such as `/pods`.
    pub fn client_config(&self, path: &str) -> WebhookClientConfig {
        let ca_bundle = Some(ByteString(self.authority.borrow().bundle_pem().into()));
        match self.route.clone() {
            Route::Url(base) => WebhookClientConfig { ca_bundle, service: None, url: Some(base + path) },
            Route::Service { namespace, name } => {
                let service = ServiceReference { namespace, name, path: Some(path.into()), port: Some(443) };
                WebhookClientConfig { ca_bundle, service: Some(service), url: None }
            }
        }
    }
}

pub struct Server {
    pub endpoint: Endpoint,
    listener: tls::Listener,
}

impl Server {
    /// Starts to listen. All replicas of `component` share the CA in the Secret `<component>-webhook-ca`.
    pub async fn bind(client: &Client, namespace: &str, component: &str, options: &Options) -> anyhow::Result<Self> {
        let (route, host) = match &options.webhook_url {
            Some(url) => {
                let (Some("https"), Some(host)) = (url.scheme_str(), url.host()) else {
                    bail!("--webhook-url {url} is not an https URL; write it like https://host:9443");
                };
                (Route::Url(url.to_string().trim_end_matches('/').into()), host.trim_matches(['[', ']']).to_owned())
            }
            None => {
                let name = options.webhook_service.as_deref().unwrap_or(component);
                (Route::Service { namespace: namespace.into(), name: name.into() }, format!("{name}.{namespace}.svc"))
            }
        };
        let authority =
            authority::keep(client, namespace, &format!("{component}-webhook-ca"), options.ca_lifetime).await?;
        let server = tls::Server { authority: authority.clone(), hosts: vec![host], protocol: Protocol::Webhook };
        let listener = server.listen(options.webhook_listen).await.context("check --webhook-listen")?;
        Ok(Self { endpoint: Endpoint { authority, route }, listener })
    }

    /// Answers requests. Until this is called they wait, for as long as the API server lets them.
    pub async fn serve(self, routes: Router) -> anyhow::Result<()> {
        Ok(axum::serve(self.listener, routes.layer(DefaultBodyLimit::max(MAX_BODY))).await?)
    }
}
