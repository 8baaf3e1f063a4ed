//! Learns from the real kube-scheduler which nodes pass all its filters for each replacement.
//!
//! The scheduler runs with its default plugins and one extender, which is served from here. It calls an extender with
//! exactly the nodes that passed, so one scheduling attempt gives a verdict on every node. The extender then refuses
//! them all, and no replacement is ever bound.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use berth_sandbox::{Binaries, ControlPlane, Layout, Objects, Port, Process, Role, STEP_TIMEOUT, condition, wait_for};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::generate::{Case, REPLACEMENT};
use crate::load::{StoredCase, store_case, store_shared};

const REQUESTS_AT_ONCE: usize = 8;

/// The names of the nodes that the scheduler accepts for a pod.
pub type Accepted = BTreeSet<String>;

/// What the extender was first offered for each pod, by the pod's UID.
#[derive(Clone, Default)]
struct Offers(Arc<Mutex<HashMap<String, Accepted>>>);

impl Offers {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Accepted>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs the cases in a control plane of their own.
pub async fn ask(cases: Vec<Case>) -> Result<Vec<(StoredCase, Accepted)>> {
    let folder = tempfile::tempdir()?;
    // Nothing would remove the not-ready taint that admission gives a new node.
    let flags = ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition".to_owned()];
    let plane = ControlPlane::start(&Layout(folder.path().to_owned()), "oracle", Role::Bare, &flags).await?;
    let shared = store_shared(&plane).await?;
    let storing = stream::iter(cases).map(|case| store_case(&plane, &shared, case));
    let cases: Vec<_> = storing.buffered(REQUESTS_AT_ONCE).try_collect().await?;

    // The scheduler starts only now, so its caches hold every object before it judges any pod.
    let (port, offers) = (Port::reserve()?, Offers::default());
    let extender = Router::new().route("/filter", post(filter)).with_state(offers.clone());
    let listener = TcpListener::bind(port.address()).await?;
    let mut scheduler = start_scheduler(&plane, &port).await?;
    tokio::select! {
        outcome = axum::serve(listener, extender) => outcome?,
        outcome = schedule(&plane, &cases, &offers) => {
            scheduler.check()?;
            outcome?;
        }
    }

    let mut offers = offers.lock();
    let with_verdict = |case: StoredCase| {
        // The extender is not called if no node passes.
        let accepted = offers.remove(uid(&case.replacement)).unwrap_or_default();
        (case, accepted)
    };
    Ok(cases.into_iter().map(with_verdict).collect())
}

async fn start_scheduler(plane: &ControlPlane, extender: &Port) -> Result<Process> {
    let configuration = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": plane.kubeconfig, "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": false},
        "percentageOfNodesToScore": 100,
        // One attempt for each pod is all that is needed.
        "podInitialBackoffSeconds": 3600, "podMaxBackoffSeconds": 3600,
        "extenders": [{
            "urlPrefix": format!("http://{extender}"), "filterVerb": "filter", "nodeCacheCapable": true,
            "httpTimeout": format!("{}s", STEP_TIMEOUT.as_secs()),
        }],
    });
    let path = plane.dir().join("kube-scheduler.json");
    fs::write(&path, configuration.to_string())?;
    let flags = vec![format!("--config={}", path.display()), "--secure-port=0".to_owned()];
    let program = Binaries::locate().await?.path("kube-scheduler");
    let mut scheduler = Process::new(&program, flags, plane.dir().join("kube-scheduler.log"));
    scheduler.start()?;
    Ok(scheduler)
}

/// Lets the cases' Pending pods go first, as they would, and then the replacements.
async fn schedule(api: &Objects, cases: &[StoredCase], offers: &Offers) -> Result<()> {
    let is_queued = |object: &&Value| {
        object["kind"] == "Pod" && object["spec"]["nodeName"].is_null() && object["spec"]["schedulingGates"].is_null()
    };
    for pod in cases.iter().flat_map(|case| &case.objects).filter(is_queued) {
        wait_for_attempt(api, pod, offers).await?;
    }
    let releasing = stream::iter(cases).map(async |case| {
        api.patch("Pod", &path(&case.replacement), json!({"spec": {"schedulingGates": null}})).await?;
        wait_for_attempt(api, &case.replacement, offers).await
    });
    releasing.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}

/// Waits until the scheduler has found nodes for the pod, or has said that there are none.
async fn wait_for_attempt(api: &Objects, pod: &Value, offers: &Offers) -> Result<()> {
    let attempted = async || {
        if offers.lock().contains_key(uid(pod)) {
            return Ok(());
        }
        let stored = api.get("Pod", &path(pod)).await?;
        let scheduled = condition(&stored, "PodScheduled");
        // An error of the scheduler's is no verdict, so it runs into the deadline and is shown.
        ensure!(scheduled["reason"] == "Unschedulable", "its condition is {scheduled}");
        Ok(())
    };
    wait_for(&format!("the scheduler to try {}", path(pod)), STEP_TIMEOUT, attempted).await
}

/// Records the nodes. A Pending pod gets the first of them by name, so that a seed always gives the same result.
async fn filter(State(offers): State<Offers>, Json(request): Json<Value>) -> Json<Value> {
    let names = request["NodeNames"].as_array().into_iter().flatten();
    let nodes: Accepted = names.filter_map(Value::as_str).map(str::to_owned).collect();
    let pod = &request["Pod"];
    let chosen = nodes.first().filter(|_| pod["metadata"]["name"] != REPLACEMENT);
    let response = json!({"NodeNames": Vec::from_iter(chosen)});
    offers.lock().entry(uid(pod).to_owned()).or_insert(nodes);
    Json(response)
}

fn uid(pod: &Value) -> &str {
    pod["metadata"]["uid"].as_str().unwrap_or_default()
}

fn path(pod: &Value) -> String {
    ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or_default()).join("/")
}
