//! The controller's loop: apply changes, run the Placements that are due, and collect the outcomes of their writes.

use std::time::Duration;

use berth_crds::key::ObjectKey;
use berth_runtime::{events::Recorder, tasks::Tasks};
use berth_scheduler::{FootprintSync, Scheduler};
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::context::Context;
use super::expectations::Expectations;
use super::informers::{self, Event, Informers};
use super::write::{Outcome, Writer};

/// How many Placements may be writing at once.
const MAX_WRITING: usize = 32;
/// Changes and runs alternate in batches of these sizes, so that neither starves the other.
const CHANGE_BATCH: usize = 512;
const RUN_BATCH: usize = 32;
/// Placements are due by the wall clock, which can jump while the task sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const EVENT_INTERVAL: Duration = Duration::from_millis(50);

/// Runs while this replica leads, and is dropped when it stops.
pub async fn run(context: Context) -> anyhow::Result<()> {
    let (recorder, recording) =
        Recorder::new(context.client.clone(), "berth-hub", EVENT_INTERVAL, context.dropped_events.clone());
    let mut tasks = Tasks::default();
    tasks.spawn("placement events", recording);
    let (capacity_sender, capacity) = mpsc::channel(1);
    if let Some(fleet) = &context.fleet {
        tasks.spawn_thread("capacity", informers::follow_capacity(fleet.clone(), capacity_sender));
    }
    let inputs = informers::subscribe(&context.cache, capacity);
    tasks.spawn_thread("scheduler", Controller::new(context, recorder).run(inputs));
    tasks.join().await
}

struct Controller {
    context: Context,
    recorder: Recorder,
    scheduler: Scheduler,
    expectations: Expectations,
    writing: JoinSet<Outcome>,
}

/// The gauges describe the leader, so they return to 0 when a term ends.
impl Drop for Controller {
    fn drop(&mut self) {
        self.context.removals_held.set(0);
        self.context.waiting_for_capacity.set(0);
    }
}

impl Controller {
    fn new(context: Context, recorder: Recorder) -> Self {
        let mut scheduler = Scheduler::new(context.strict_ocm).with_status_counts();
        scheduler.set_footprint_sync(if context.fleet.is_some() {
            FootprintSync::Syncing
        } else {
            FootprintSync::Disabled
        });
        Self { context, recorder, scheduler, expectations: Expectations::default(), writing: JoinSet::new() }
    }

    async fn run(mut self, inputs: impl Stream<Item = Event> + Unpin) -> anyhow::Result<()> {
        let mut starting = Some(self.context.health.pending_excludable("placements"));
        let mut inputs = inputs.ready_chunks(CHANGE_BATCH);
        let mut informers = Informers::default();
        loop {
            let mut pause = self.expectations.advance(&self.scheduler, Instant::now()).unwrap_or(LONGEST_SLEEP);
            if informers.is_fresh() {
                starting.take();
                self.run_due_placements();
                pause = pause.min(self.time_to_next_run().unwrap_or(LONGEST_SLEEP));
            }
            tokio::select! {
                Some(batch) = inputs.next() => batch.into_iter().for_each(|input| informers.apply(input, &mut self.scheduler)),
                Some(outcome) = self.writing.join_next() => self.finish_writing(outcome?),
                () = sleep(pause.min(LONGEST_SLEEP)) => {}
            }
        }
    }

    fn run_due_placements(&mut self) {
        let now = Timestamp::now();
        let limit = RUN_BATCH.min(MAX_WRITING - self.writing.len());
        let due = self.scheduler.queued().take_while(|(time, _)| *time <= now).map(|(_, key)| key);
        let due: Vec<ObjectKey> = due.filter(|key| self.expectations.is_free(key)).take(limit).cloned().collect();
        for key in due {
            let span = tracing::debug_span!("reconcile", controller = "placement", placement = %key);
            // Unfinished CEL work ends the batch, so that the changes that came meanwhile go before more of it.
            let Some(run) = span.in_scope(|| self.scheduler.step(&key, now)) else { break };
            self.context.runs.inc();
            if run.writes_nothing() {
                self.expectations.forget(&key);
            } else {
                self.expectations.begin(key);
                self.writing.spawn(Writer::new(&self.context, self.recorder.clone(), run).write().instrument(span));
            }
        }
        self.context.removals_held.set(self.scheduler.removals_held() as i64);
        self.context.waiting_for_capacity.set(self.scheduler.waiting_for_capacity() as i64);
    }

    fn time_to_next_run(&self) -> Option<Duration> {
        if self.writing.len() >= MAX_WRITING {
            return None;
        }
        let (due_at, _) = self.scheduler.queued().find(|(_, key)| self.expectations.is_free(key))?;
        Some(due_at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    }

    fn finish_writing(&mut self, outcome: Outcome) {
        if outcome.failed {
            self.scheduler.retry(&outcome.placement);
        }
        self.expectations.end(outcome, Instant::now());
    }
}
