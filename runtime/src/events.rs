//! Writes a process's Events, at a bounded rate.
//!
//! Nothing waits for an Event. One that finds the queue full, or that the API server refuses, is counted and dropped.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as events},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, api::PostParams};
use prometheus_client::metrics::counter::Counter;
use tokio::{sync::mpsc, time::sleep};

use crate::{
    api,
    pace::{Backoff, RateLimit},
    store,
};

const QUEUE: usize = 1024;
/// The API server takes a note of 1,024 bytes.
const MAX_NOTE_BYTES: usize = 1024;
/// The first Event of a burst waits this long, so that the writes that it describes go first.
const BURST_DELAY: Duration = Duration::from_millis(200);
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub regarding: ObjectReference,
    pub related: Option<ObjectReference>,
    /// Its `reportingController`.
    pub controller: &'static str,
    pub severity: Severity,
    pub reason: &'static str,
    /// What the controller did, such as `Join`.
    pub action: &'static str,
    pub note: String,
    /// Makes its name. Of Events with the same `regarding` and ID, only the first is stored, also across restarts.
    pub id: Option<u64>,
    /// Routine Events have a small allowance, so that they crowd out no others.
    pub is_routine: bool,
}

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<events::Event>,
    instance: &'static str,
    routine: Arc<Mutex<RateLimit>>,
    dropped: Counter,
}

impl Recorder {
    /// Events are written while the future is polled, with `interval` between them.
    pub fn new(
        client: Client,
        instance: &'static str,
        interval: Duration,
        dropped: Counter,
    ) -> (Self, impl Future<Output = anyhow::Result<()>> + use<>) {
        let (queue, waiting) = mpsc::channel(QUEUE);
        let routine = Arc::new(Mutex::new(RateLimit::new(Duration::from_millis(500), 50)));
        (Self { queue, instance, routine, dropped: dropped.clone() }, write_all(client, waiting, interval, dropped))
    }

    /// Returns whether the Event was queued.
    pub fn record(&self, event: Event) -> bool {
        let is_allowed = !event.is_routine || self.routine.lock().unwrap_or_else(PoisonError::into_inner).allows();
        let is_queued = is_allowed && self.queue.try_send(self.object(event)).is_ok();
        if !is_queued {
            self.dropped.inc();
        }
        is_queued
    }

    fn object(&self, event: Event) -> events::Event {
        let Event { regarding, related, controller, severity, reason, action, mut note, id, .. } = event;
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        // Kubernetes keeps the Events of cluster-scoped objects in `default`.
        let namespace = Some(regarding.namespace.clone().unwrap_or_else(|| "default".into()));
        let subject = regarding.name.as_deref().unwrap_or_default();
        let subject = subject[..subject.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let suffix = id.map_or_else(|| crate::pki::random_hex(8), |id| format!("{id:016x}"));
        events::Event {
            metadata: ObjectMeta { namespace, name: Some(format!("{subject}.{suffix}")), ..ObjectMeta::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(format!("{severity:?}")),
            reason: Some(reason.into()),
            action: Some(action.into()),
            note: Some(note),
            regarding: Some(regarding),
            related,
            reporting_controller: Some(controller.into()),
            reporting_instance: Some(self.instance.into()),
            ..events::Event::default()
        }
    }
}

async fn write_all(
    client: Client,
    mut waiting: mpsc::Receiver<events::Event>,
    interval: Duration,
    dropped: Counter,
) -> anyhow::Result<()> {
    let (mut was_idle, mut was_failing) = (true, false);
    while let Some(event) = waiting.recv().await {
        if was_idle {
            sleep(BURST_DELAY).await;
        }
        let written = write(&client, &event).await;
        if let Err(error) = &written {
            dropped.inc();
            if !was_failing {
                tracing::warn!(error = api::describe(error), "an Event was not recorded");
            }
        }
        was_failing = written.is_err();
        sleep(interval).await;
        was_idle = waiting.is_empty();
    }
    Ok(())
}

/// Each Event has its name from the start, so another attempt cannot store it twice.
async fn write(client: &Client, event: &events::Event) -> kube::Result<()> {
    let events = Api::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));
    for _ in 1..ATTEMPTS {
        match store::created(api::with_timeout(events.create(&PostParams::default(), event)).await) {
            Err(kube::Error::Api(status)) if status.code < 500 && status.code != 429 => {
                return Err(kube::Error::Api(status));
            }
            Err(_) => sleep(backoff.pause()).await,
            Ok(()) => return Ok(()),
        }
    }
    store::created(api::with_timeout(events.create(&PostParams::default(), event)).await)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fake::{FakeApi, Reply};

    fn event(note: &str, is_routine: bool) -> Event {
        Event {
            regarding: ObjectReference { name: Some("east".into()), ..ObjectReference::default() },
            related: None,
            controller: "test",
            severity: Severity::Normal,
            reason: "Tested",
            action: "Test",
            note: note.into(),
            id: None,
            is_routine,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn routine_events_leave_room_for_the_others_and_each_drop_is_counted() {
        let (client, dropped) = (FakeApi::start().1, Counter::default());
        let (recorder, _writing) = Recorder::new(client, "test", Duration::ZERO, dropped.clone());
        let queued = [true, false].map(|routine| (0..2000).filter(|_| recorder.record(event("", routine))).count());
        assert_eq!((queued, dropped.get()), ([50, QUEUE - 50], 4000 - QUEUE as u64));
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_is_tried_again_under_its_name_unless_it_is_refused() {
        let ((mut api, client), dropped) = (FakeApi::start(), Counter::default());
        let (recorder, writing) = Recorder::new(client, "test", Duration::ZERO, dropped.clone());
        tokio::spawn(writing);
        for note in ["é".repeat(600), "refused".into(), "last".into()] {
            recorder.record(event(&note, false));
        }
        let mut sent = Vec::<Value>::new();
        for (code, reason) in [(503, ""), (409, "AlreadyExists"), (403, "Forbidden"), (503, "")] {
            let request = api.next().await;
            assert!(request.uri.starts_with("/apis/events.k8s.io/v1/namespaces/default/events"));
            sent.push(request.body.clone());
            request.reply(Reply::status(code, reason));
        }
        assert_eq!(sent[0], sent[1]);
        assert_eq!([&sent[0]["note"], &sent[2]["note"], &sent[3]["note"]], [&*"é".repeat(512), "refused", "last"]);
        assert_eq!(dropped.get(), 1);
    }
}
