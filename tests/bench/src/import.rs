//! A real hub, hosting cluster, agent and importer, which import simulated guests all at once.
//!
//! One HTTP server plays every guest's API server, by storing what it is sent. When a guest gets the agent's Deployment,
//! a simulated agent joins with the token there. One further guest accepts connections and never answers.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, State},
    http::{Method, StatusCode},
    routing::any,
};
use berth_runtime::{pki, store, token::Token};
use berth_sandbox::{Layout, Options as SandboxOptions, Role, Sandbox, wait_for};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};

use crate::{
    fleet::agent::{self, Agent},
    measure::{self, Figures},
};

const SECRETS: &str = "api/v1/namespaces/berth-agent/secrets";
const POLICY: &str = "
{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSetBinding,
  metadata: {name: default, namespace: berth-policies}, spec: {clusterSet: default}}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: hosts, namespace: berth-policies}
spec: {predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {role: host}}}}]}
---
apiVersion: berth.dev/v1alpha1
kind: ClusterImport
metadata: {name: guests, namespace: berth-policies}
spec: {placementRef: {name: hosts}, mode: Enforce, source: HostedCluster, nameTemplate: '{name}'}
";

#[derive(clap::Args)]
pub struct Options {
    /// The number of guests that answer
    #[arg(long, default_value_t = 200)]
    guests: usize,
}

/// By guest and path.
#[derive(Clone, Default)]
struct Guests(Arc<Mutex<HashMap<(usize, String), Value>>>);

pub async fn run(Options { guests }: Options, figures: &mut Figures) -> Result<()> {
    // A request to the silent guest takes 15 s to fail, so whatever it held up would take longer than that. That shows only
    // with so few guests that they do not wait for the processor.
    import_all(20, 14.0, figures).await?;
    import_all(guests, 120.0, figures).await
}

async fn import_all(guests: usize, target_seconds: f64, figures: &mut Figures) -> Result<()> {
    let dir = tempfile::Builder::new().prefix("berth-bench-").tempdir()?;
    let options = SandboxOptions { owner_crds: true, ..SandboxOptions::default() };
    let mut sandbox = Sandbox::start(&measure::program("berth")?, Layout(dir.path().into()), options, &|_| ()).await?;
    sandbox.add_cluster("host", Role::Bare).await?;
    let Sandbox { hub, clusters, .. } = &mut sandbox;
    let host = &mut clusters[0];
    host.join(hub, &["--label", "role=host"]).await?;
    host.importer.restart().await?;

    let (answering, silent) = (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
    let mut servers = vec![("a-silent-guest".to_owned(), format!("http://{}", silent.local_addr()?))];
    let address = answering.local_addr()?;
    servers.extend((0..guests).map(|number| (agent::name(number), format!("http://{address}/{number}"))));
    let routes = Router::new().route("/{guest}/{*path}", any(answer)).with_state(Guests::default());
    tokio::spawn(axum::serve(answering, routes).into_future());
    stream::iter(servers)
        .map(|(name, server)| host.load(source(&name, &server)))
        .buffered(8)
        .try_collect::<()>()
        .await?;

    let started = Instant::now();
    hub.apply(POLICY).await?;
    let status = wait_for("every guest to be imported", Duration::from_mins(10), async || {
        let status = hub.get("ClusterImport", "berth-policies/guests").await?["status"].take();
        ensure!(
            status["imported"] == guests,
            "{} are imported; the first other is {}",
            status["imported"],
            status["sources"][0]
        );
        Ok(status)
    })
    .await?;
    ensure!(status["waiting"] == 1 && status["sources"][0]["name"] == "a-silent-guest", "{}", status["sources"][0]);

    let name = format!("Until {guests} guests are imported, beside a silent one");
    figures.at_most(&name, started.elapsed().as_secs_f64(), target_seconds, "s");
    figures.note("Importer, CPU", measure::cpu(host.importer.pid()?)?.as_secs_f64(), "s");
    figures.note("Importer, peak memory", measure::memory(host.importer.pid()?, "VmHWM")?, "MiB");
    Ok(())
}

fn source(name: &str, server: &str) -> Vec<Value> {
    let kubeconfig = json!({
        "current-context": "guest",
        "contexts": [{"name": "guest", "context": {"cluster": "guest"}}],
        "clusters": [{"name": "guest", "cluster": {"server": server}}],
    });
    let metadata = json!({"name": name, "namespace": "clusters"});
    let status = json!({"kubeconfig": {"name": name}, "conditions": [{"type": "Available", "status": "True"}]});
    vec![
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig.to_string()}}),
        json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": "HostedCluster", "metadata": metadata, "status": status}),
    ]
}

async fn answer(
    State(guests): State<Guests>,
    Path((guest, path)): Path<(usize, String)>,
    method: Method,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let found = match (method, path.as_str()) {
        (_, "version") => Some(json!(k8s_openapi::apimachinery::pkg::version::Info {
            git_version: "v1.34.1".into(),
            ..<_>::default()
        })),
        (_, "api/v1/namespaces/kube-system") => Some(json!({"metadata": {"uid": agent::name(guest)}})),
        (Method::GET, SECRETS) => Some(json!({"metadata": {}, "items": []})),
        (Method::GET, _) => guests.lock().get(&(guest, path)).cloned(),
        (Method::DELETE, _) => guests.lock().remove(&(guest, path)),
        (method, _) => {
            let path = if method == Method::POST {
                format!("{path}/{}", body["metadata"]["name"].as_str().unwrap_or_default())
            } else {
                path
            };
            let is_new = guests.lock().insert((guest, path), body.clone()).is_none();
            if is_new && body["kind"] == "Deployment" {
                tokio::spawn(async move {
                    guests.run_agent(guest).await.inspect_err(|error| eprintln!("guest {guest}: {error:#}"))
                });
            }
            Some(body)
        }
    };
    let not_found = || {
        (StatusCode::NOT_FOUND, Json(json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404})))
    };
    found.map_or_else(not_found, |object| (StatusCode::OK, Json(object)))
}

impl Guests {
    fn lock(&self) -> MutexGuard<'_, HashMap<(usize, String), Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn store_identity(&self, guest: usize, state: &Value) {
        let secret = store::secret("berth-agent-identity", "", [("identity.json", state.to_string())]);
        self.lock().insert((guest, format!("{SECRETS}/berth-agent-identity")), json!(secret));
    }

    /// Joins as the real agent does, and then stays connected.
    async fn run_agent(self, number: usize) -> Result<()> {
        let secret =
            self.lock().get(&(number, format!("{SECRETS}/berth-agent-token"))).cloned().context("there is no token")?;
        let token: Token = store::text(&serde_json::from_value(secret)?, "token").unwrap_or_default().parse()?;
        let key = pki::generate_key()?;
        self.store_identity(number, &json!({"candidate": {"tokenId": token.id, "key": key.serialize_pem()}}));
        let cluster = agent::join(number, &token, &key).await?;
        let Token { id, address, ca_fingerprint, .. } = token;
        let member = json!({"cluster": cluster, "address": address, "caFingerprint": ca_fingerprint, "tokenId": id, "key": key.serialize_pem()});
        self.store_identity(number, &json!({"member": member}));

        let (deliveries, _received) = mpsc::unbounded_channel();
        let hub = agent::Hub::new(vec![address], ca_fingerprint, deliveries);
        Agent { number, key, certificate: None, policies: Vec::new() }.run(hub).await;
        Ok(())
    }
}
