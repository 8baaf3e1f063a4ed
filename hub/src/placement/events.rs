//! Records Events at a bounded rate, apart from the writes that they tell of.
//!
//! Nothing waits for an Event. One that finds the queue full, or that the API server refuses, is counted and dropped.

use std::time::Duration;

use berth_crds::ocm::{Placement, PlacementDecision};
use berth_scheduler::{Event, Run};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

/// Open Cluster Management's name, which users' alerts may select.
const CONTROLLER: &str = "placement-controller";
const QUEUE: usize = 1024;
/// Routine Events may take only this much of the queue, so that they never crowd out why a cluster left.
const ROUTINE_QUEUE: usize = 256;
const PAUSE: Duration = Duration::from_millis(50);
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<api::Event>,
    dropped: Counter,
}

impl Recorder {
    /// Events are written while the future is polled.
    pub fn new(client: Client, dropped: Counter) -> (Self, impl Future<Output = ()>) {
        let (queue, waiting) = mpsc::channel(QUEUE);
        (Self { queue, dropped: dropped.clone() }, drain(client, waiting, dropped))
    }

    pub fn record(&self, run: &Run, event: &Event) {
        let is_crowded = event.is_routine() && QUEUE - self.queue.capacity() >= ROUTINE_QUEUE;
        if is_crowded || self.queue.try_send(object(run, event)).is_err() {
            self.dropped.inc();
        }
    }
}

async fn drain(client: Client, mut waiting: mpsc::Receiver<api::Event>, dropped: Counter) {
    let mut is_failing = false;
    while let Some(event) = waiting.recv().await {
        let events = Api::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
        let error = match timeout(REQUEST_DEADLINE, events.create(&PostParams::default(), &event)).await {
            Ok(reply) => reply.err().map(|error| error.to_string()),
            Err(elapsed) => Some(elapsed.to_string()),
        };
        if let Some(error) = error.as_ref().filter(|_| !is_failing) {
            tracing::warn!(?error, "an Event was not recorded; decisions are not affected");
        }
        is_failing = error.is_some();
        dropped.inc_by(is_failing.into());
        sleep(PAUSE).await;
    }
}

fn object(run: &Run, event: &Event) -> api::Event {
    let (namespace, name) = (&run.placement.namespace, &run.placement.name);
    api::Event {
        metadata: ObjectMeta {
            namespace: Some(namespace.to_string()),
            generate_name: Some(format!("{name}-")),
            ..Default::default()
        },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason.into()),
        action: Some(event.action.into()),
        note: Some(event.note.clone()),
        regarding: Some(ObjectReference { uid: Some(run.uid.to_string()), ..reference::<Placement>(namespace, name) }),
        related: (!event.decision.is_empty()).then(|| reference::<PlacementDecision>(namespace, &event.decision)),
        reporting_controller: Some(CONTROLLER.into()),
        reporting_instance: Some("berth-hub".into()),
        ..Default::default()
    }
}

fn reference<K: Resource<DynamicType = ()>>(namespace: &str, name: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(K::api_version(&()).into()),
        kind: Some(K::kind(&()).into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        ..Default::default()
    }
}
