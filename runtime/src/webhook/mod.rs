//! Serves admission and conversion webhooks with a certificate of their own, and says how to register them.
//!
//! Every route is served only at a secret path, which [`Endpoint`] writes into its registration. So a caller that
//! cannot read the webhook's configuration gets no answer, and a route needs no check of its own.

mod paths;
mod rotation;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use axum::{
    Router, ServiceExt,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, Uri},
    middleware::map_request_with_state,
};
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{ServiceReference, WebhookClientConfig},
};
use kube::{Api, Client};
use tokio::sync::watch;
use tower::Layer;

pub use self::paths::redact;
use self::{
    paths::Paths,
    rotation::{Feedback, Rotation},
};
use crate::{
    ca,
    tls::{self, Protocol},
};

/// A new installation stores its paths within this time of its CA. An older CA without paths is an earlier release's.
const INSTALLATION_TIME: Duration = Duration::from_secs(60);
/// An update holds two objects of at most 3 MiB each.
const MAX_BODY: usize = 8 << 20;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "webhook")]
pub struct Options {
    /// Where to serve webhooks
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:9443")]
    pub webhook_listen: SocketAddr,
    /// The Service in --namespace whose port 443 leads here [default: the program's name]
    #[arg(long, value_name = "NAME")]
    pub webhook_service: Option<String>,
    /// The https URL at which the API server reaches this process, when it runs outside the cluster
    #[arg(long, value_name = "URL", conflicts_with = "webhook_service")]
    pub webhook_url: Option<Uri>,
    /// Serve webhooks with the files tls.crt, tls.key and ca.crt in this folder [default: a certificate of its own]
    #[arg(long, value_name = "DIR")]
    pub webhook_cert_dir: Option<PathBuf>,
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
    ca: ca::Current,
    mounted: Option<Arc<tls::Mounted>>,
    /// The CAs of a mounted certificate, in PEM. Replicas that have none yet still serve under `authority`.
    mounted_cas: watch::Receiver<String>,
    paths: watch::Receiver<Paths>,
    /// The paths' generation when [`Self::changed`] last resolved.
    seen_generation: u64,
    feedback: Arc<Feedback>,
    route: Route,
}

#[derive(Clone)]
enum Route {
    Service { namespace: String, name: String },
    Url(String),
}

impl Endpoint {
    /// Resolves when the CA or the paths have changed since this last resolved. Every registration must then be made
    /// anew, and confirmed.
    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.ca.changed() => {}
            Ok(()) = self.mounted_cas.changed() => {}
            Ok(()) = self.paths.changed() => {}
            else => std::future::pending().await,
        }
        self.seen_generation = self.paths.borrow().generation;
    }

    /// Says that every registration has been made since [`Self::changed`] last resolved. Earlier paths are then retired.
    pub fn confirm_registered(&self) {
        self.feedback.record_registration(self.seen_generation);
    }

    pub fn is_mounted(&self) -> bool {
        self.mounted.is_some()
    }

    /// Says which CAs the API server trusts. While a mounted certificate's are not among them, the server serves its own.
    pub fn set_registered_bundle(&self, pem: Vec<u8>) {
        if let Some(mounted) = &self.mounted {
            mounted.set_registered_bundle(String::from_utf8_lossy(&pem).into_owned());
        }
    }

    /// The `clientConfig` of the webhook at `route`, such as `/pods`.
    pub fn client_config(&self, route: &str) -> WebhookClientConfig {
        self.client_config_at(&self.paths.borrow().path(route))
    }

    /// The `clientConfig` of a CRD's conversion webhook. Its path is never replaced, since each change to a CRD ends all
    /// watches of its kind. Many can read a CRD, so the route must tell a caller nothing that the caller did not send.
    pub fn conversion_config(&self, route: &str) -> WebhookClientConfig {
        self.client_config_at(&self.paths.borrow().stable_path(route))
    }

    fn client_config_at(&self, path: &str) -> WebhookClientConfig {
        let ca_bundle = Some(ByteString((self.ca.borrow().bundle_pem() + &self.mounted_cas.borrow()).into()));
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
    /// Starts to listen. All replicas of `component` share the CA and the paths in the Secret `<component>-webhook-ca`.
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
        let secret = format!("{component}-webhook-ca");
        let ca = ca::keep(client, namespace, &secret, options.ca_lifetime).await?;
        let is_upgrade = ca.borrow().made_at() + INSTALLATION_TIME < ca.now();
        let (secrets, feedback) = (Api::namespaced(client.clone(), namespace), Arc::<Feedback>::default());
        let rotation = Rotation { secrets, name: secret.clone(), feedback: feedback.clone() };
        let paths = rotation.start(Paths::generate(is_upgrade)).await;
        let paths =
            paths.with_context(|| format!("cannot keep the webhooks' paths in the Secret {namespace}/{secret}"))?;
        let seen_generation = paths.borrow().generation;
        let folder = options.webhook_cert_dir.clone().map(|dir| tls::MountedFolder { dir, host: host.clone() });
        let (mounted, mounted_cas) = folder.map(tls::MountedFolder::follow).transpose()?.unzip();
        let mounted_cas = mounted_cas.unwrap_or_else(|| watch::channel(String::new()).1);
        let server =
            tls::Server { ca: ca.clone(), hosts: vec![host], protocol: Protocol::Webhook, mounted: mounted.clone() };
        let listener = server.listen(options.webhook_listen).await.context("check --webhook-listen")?;
        let endpoint = Endpoint { ca, mounted, mounted_cas, paths, seen_generation, feedback, route };
        Ok(Self { endpoint, listener })
    }

    /// Answers requests. Until this is called they wait, for as long as the API server lets them.
    pub async fn serve(self, routes: Router) -> anyhow::Result<()> {
        let routes = routes.layer(DefaultBodyLimit::max(MAX_BODY));
        let guarded = map_request_with_state(self.endpoint, authenticate).layer(routes);
        Ok(axum::serve(self.listener, guarded.into_make_service()).await?)
    }
}

/// Refuses a request before its body is read, or takes the secret off its path so that no route or metric sees it.
async fn authenticate(State(endpoint): State<Endpoint>, mut request: Request) -> Result<Request, StatusCode> {
    let route = endpoint.paths.borrow().route(request.uri().path()).and_then(|route| route.parse().ok());
    *request.uri_mut() = route.ok_or(StatusCode::NOT_FOUND).inspect_err(|_| endpoint.feedback.record_refusal())?;
    Ok(request)
}
