//! Records Events at a bounded rate, apart from the writes that they tell of.
//!
//! Nothing waits for an Event. One that finds the queue full, or that the API server refuses, is counted and dropped.

use std::sync::Arc;
use std::time::Duration;

use berth_crds::ocm::{Placement, PlacementDecision};
use berth_scheduler::{Event, Run};
use futures::{FutureExt, future};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::Context;
use super::precedence::Precedence;

/// Open Cluster Management's name, which users' alerts may select.
const CONTROLLER: &str = "placement-controller";
const QUEUE: usize = 1024;
/// Routine Events have an allowance of this many, so that they neither crowd out why a cluster left nor add much to
/// the writes that they tell of. It grows by one after each `ROUTINE_INTERVAL`.
const ROUTINE_BURST: usize = 50;
const ROUTINE_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(50);
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<api::Event>,
    allowance: Arc<Semaphore>,
    dropped: Counter,
}

impl Recorder {
    /// Events are written while the future is polled.
    pub fn new(context: &Context) -> (Self, impl Future<Output = ()> + use<>) {
        let ((queue, waiting), dropped) = (mpsc::channel(QUEUE), context.dropped_events.clone());
        let allowance = Arc::new(Semaphore::new(ROUTINE_BURST));
        let draining = drain(context.client.clone(), context.precedence.clone(), waiting, dropped.clone());
        (Self { queue, allowance: allowance.clone(), dropped }, future::join(draining, refill(allowance)).map(drop))
    }

    pub fn record(&self, run: &Run, event: &Event) {
        let is_allowed = !event.is_routine() || self.allowance.forget_permits(1) == 1;
        if !is_allowed || self.queue.try_send(object(run, event)).is_err() {
            self.dropped.inc();
        }
    }
}

async fn refill(allowance: Arc<Semaphore>) {
    loop {
        sleep(ROUTINE_INTERVAL).await;
        allowance.add_permits(usize::from(allowance.available_permits() < ROUTINE_BURST));
    }
}

async fn drain(client: Client, precedence: Precedence, mut waiting: mpsc::Receiver<api::Event>, dropped: Counter) {
    let (mut is_failing, mut was_idle) = (false, true);
    while let Some(event) = waiting.recv().await {
        // Only the first of a burst gives way, or a busy hub would hardly record any.
        if std::mem::replace(&mut was_idle, false) {
            precedence.give_way().await;
        }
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
        was_idle = waiting.is_empty();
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
