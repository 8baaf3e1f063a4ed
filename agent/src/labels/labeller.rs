//! The loop that evaluates the labels whenever something changes, writes the edits and publishes the reports.
//!
//! A pod that changes gets its edit without an evaluation of the others. The reports follow after [`routine_delay`].

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use berth_crds::berth::{LabelSource, MAX_FINDINGS, NodePools, PolicyReport};
use berth_crds::kind::Kind;
use berth_labels::{EvalInput, Evaluation, Limits, Policy, Target, kinds};
use berth_runtime::{cache::Cache, pace::Throttle};
use futures::future::OptionFuture;
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    backlog::Backlog,
    ownership::OwnershipStore,
    writer::{Batch, Writer},
};
use crate::{
    cache::{AssignmentCache, Effect, LabelCache, routine_delay},
    channels::{Channels, publish},
    policies::{Confirmation, LabelPolicies, is_paused},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Evaluations take at most a fifth of a core.
const PAUSE_FACTOR: u32 = 4;
const OWNERSHIP_RETRY: Duration = Duration::from_secs(5);
/// A returning cluster can be deselected for its old taint just after it connects, so pruning waits this long.
const PRUNE_DELAY: Duration = Duration::from_secs(10);
/// After a restore of the hub's etcd, every stream ends, and a guest may be back before its host's report is current.
const RELAY_DELAY: Duration = Duration::from_secs(5);
/// How long reports wait for a list, for writes or for NodePools, so that work in progress does not show as a fault.
const REPORT_DELAY: Duration = Duration::from_secs(10);
/// How long an evaluation of everything waits for a moment when no pod is being labelled, so that it can report at once.
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub struct Context {
    /// Writes only while this replica leads.
    pub client: Client,
    pub cache: Cache,
    /// The agent's own namespace.
    pub namespace: String,
    pub limits: Limits,
    pub assignments: watch::Receiver<AssignmentCache>,
    pub channels: Channels,
}

/// Each term of leadership starts from nothing, and a replica that does not lead watches nothing for labels.
pub async fn run(context: Context) -> anyhow::Result<()> {
    let mut leading = context.channels.leading.subscribe();
    loop {
        leading.wait_for(|leading| *leading).await?;
        tokio::select! {
            biased;
            _ = async { leading.wait_for(|leading| !leading).await.is_ok() } => {}
            () = Labeller::new(&context).run() => {}
        }
        publish(&context.channels.label_reports, Vec::new());
        publish(&context.channels.labeller_watches_pods, false);
    }
}

/// Keeps `start` as the time since which something has held, and returns it.
fn since(start: &mut Option<Instant>, holds: bool) -> Option<Instant> {
    *start = holds.then(|| start.unwrap_or_else(Instant::now));
    *start
}

/// The inputs of the last evaluation of everything, by which single pods are decided until the next.
struct Basis {
    policies: Vec<Policy>,
    pruned: BTreeSet<String>,
    /// Whether some kind had not been listed.
    is_listing: bool,
}

/// Lasts for one term of leadership.
struct Labeller<'a> {
    context: &'a Context,
    cache: LabelCache,
    store: OwnershipStore,
    writer: Writer,
    confirmation: watch::Receiver<Confirmation>,
    connected_since: Option<Instant>,
    /// Since when a list or a write has been under way.
    busy_since: Option<Instant>,
    /// Since when the hub has not known the NodePools, as it does not while their hosting cluster reconnects.
    unrelayed_since: Option<Instant>,
    /// The deleted policies whose pruning waits for consent. They stay in the ownership.
    unpruned: BTreeMap<String, String>,
    backlog: Backlog,
    /// What the last evaluation of everything went by, if it could write and published its reports.
    basis: Option<Basis>,
    throttle: Throttle,
}

impl<'a> Labeller<'a> {
    fn new(context: &'a Context) -> Self {
        Self {
            context,
            cache: LabelCache::new(context.cache.clone(), context.assignments.clone()),
            store: OwnershipStore::new(context.client.clone(), &context.namespace),
            writer: Writer::new(context.client.clone()),
            confirmation: context.channels.confirmation.subscribe(),
            connected_since: None,
            busy_since: None,
            unrelayed_since: None,
            unpruned: BTreeMap::new(),
            backlog: Backlog::Everything,
            basis: None,
            throttle: Throttle::new(PAUSE_FACTOR, SHORTEST_PAUSE),
        }
    }

    async fn run(mut self) {
        let mut deadline = None;
        loop {
            let ready_at = self.throttle.not_before();
            let wake_at = if self.backlog == Backlog::Nothing { self.when_due(deadline) } else { Some(ready_at) };
            tokio::select! {
                effect = self.cache.next() => {
                    if effect == Effect::FellBehind {
                        publish(&self.context.channels.label_reports, Vec::new());
                    }
                    self.backlog.add(effect, |target| self.writer.awaits(target));
                }
                _ = self.confirmation.changed() => {
                    if self.confirmation.borrow().is_none() {
                        self.connected_since = None;
                    }
                    self.backlog = Backlog::Everything;
                }
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
            }
            if self.when_due(deadline).is_some_and(|due| due <= Instant::now()) {
                self.backlog = Backlog::Everything;
            }
            if self.backlog == Backlog::Nothing || Instant::now() < ready_at {
                continue;
            }
            deadline = match (std::mem::take(&mut self.backlog), self.basis.take()) {
                (Backlog::Pods(pods), Some(basis)) => {
                    let due = self.reconcile_pods(&pods, basis).await;
                    let due = deadline.map_or(due, |deadline| deadline.min(due));
                    if due <= Instant::now() && self.is_quiet() { self.reconcile().await } else { Some(due) }
                }
                _ => self.reconcile().await,
            };
        }
    }

    fn is_quiet(&self) -> bool {
        self.backlog == Backlog::Nothing && !self.writer.is_waiting()
    }

    /// When to evaluate everything, given the `deadline` for that.
    fn when_due(&self, deadline: Option<Instant>) -> Option<Instant> {
        let patience = if self.basis.is_none() || self.is_quiet() { Duration::ZERO } else { QUIET_WAIT };
        Some(self.throttle.not_before().max(deadline? + patience))
    }

    /// Returns when everything must be evaluated, to bring the reports up to date or to repeat an edit.
    #[tracing::instrument(level = "debug", skip_all, fields(controller = "labels"))]
    async fn reconcile_pods(&mut self, pods: &BTreeSet<Target>, basis: Basis) -> Instant {
        let (started, snapshot) = (Instant::now(), self.cache.snapshot());
        let reports_due = started + routine_delay(snapshot.count(Kind::POD));
        let (Basis { policies, pruned, is_listing }, limits) = (&basis, &self.context.limits);
        let mut batch = self.writer.begin(snapshot);
        self.busy_since.take_if(|_| !is_listing && !self.writer.is_waiting());
        EvalInput { snapshot, policies, limits, pruned, write_errors: &BTreeMap::new(), max_findings: 0 }
            .edits_of_pods(pods, |edit| self.writer.offer(&mut batch, edit));
        self.throttle.record(started);
        self.basis = self.write(batch).await.then_some(basis);
        self.writer.due().map_or(reports_due, |due| due.min(reports_due))
    }

    /// Does nothing unless the Assignments are Fresh. Returns when time alone next changes something.
    #[tracing::instrument(level = "debug", skip_all, fields(controller = "labels"))]
    async fn reconcile(&mut self) -> Option<Instant> {
        let began = Instant::now();
        let limits = &self.context.limits;
        let confirmation = self.confirmation.borrow_and_update().clone();
        let mut assigned = LabelPolicies::of(self.cache.assignments()?, &confirmation);
        let connected_since = since(&mut self.connected_since, confirmation.is_some());
        let [prune_at, relay_at] = [PRUNE_DELAY, RELAY_DELAY].map(|delay| Some(connected_since? + delay));
        if relay_at.is_some_and(|at| at > began) {
            for pools in assigned.policies.iter_mut().filter_map(|policy| policy.node_pools.as_mut()) {
                *pools = NodePools::unknown("the agent has only just connected");
            }
        }

        // The ownership is stored first, so that no label is written which a restart would forget.
        let stored = self.store.update(|ownership| ownership.record(&assigned.policies, limits)).await;
        let ownership = self.store.ownership();
        let may_prune = stored.is_ok() && assigned.is_complete && prune_at.is_some_and(|at| at <= Instant::now());
        let mut deleted =
            BTreeSet::from_iter(ownership.ids().filter(|id| may_prune && !assigned.ids.contains(*id)).cloned());
        deleted.retain(|id| !is_paused(&confirmation, id));
        let pruned = deleted.iter().filter(|id| ownership.prunes(id)).cloned().collect();

        let mut kinds = BTreeSet::from_iter(assigned.policies.iter().flat_map(Policy::kinds));
        kinds.extend(ownership.targets().flat_map(kinds::to_write));
        publish(&self.context.channels.labeller_watches_pods, kinds.contains(&Kind::POD));
        self.cache.follow(&kinds, assigned.policies.iter().any(|policy| policy.reads(LabelSource::Node)));
        let is_listing = self.cache.snapshot().lacks(kinds).is_some();

        let (mut reports, batch) = self.evaluate(&assigned.policies, &pruned, stored.as_ref().err());
        deleted.retain(|id| !self.unpruned.contains_key(id));
        let found_no_edit = batch.idle;
        if !self.write(batch).await {
            return None;
        }
        let is_busy = is_listing || self.writer.is_waiting();
        let is_unrelayed = assigned.policies.iter().any(|policy| {
            policy.reads(LabelSource::NodePool)
                && policy.node_pools.as_ref().is_some_and(|pools| !pools.error.is_empty())
        });
        let waits = [since(&mut self.busy_since, is_busy), since(&mut self.unrelayed_since, is_unrelayed)];
        let report_at = waits.into_iter().flatten().max().map(|since| since + REPORT_DELAY);
        let is_reported = report_at.is_none_or(|at| at <= Instant::now());
        if is_reported {
            reports.extend(assigned.unusable);
            publish(&self.context.channels.label_reports, reports);
        }

        let mut is_stored = stored.is_ok();
        if found_no_edit && !is_busy && is_stored {
            match self.store.update(|ownership| ownership.forget_finished(&assigned.policies, &deleted, limits)).await {
                // A watch may no longer be needed.
                Ok(true) => self.backlog = Backlog::Everything,
                Ok(false) => {}
                Err(_) => is_stored = false,
            }
        }
        self.basis = (is_stored && is_reported).then_some(Basis { policies: assigned.policies, pruned, is_listing });
        let retry_at = (!is_stored).then(|| Instant::now() + OWNERSHIP_RETRY);
        let ahead = [prune_at, relay_at, report_at].into_iter().flatten().filter(|at| *at > began);
        ahead.chain(retry_at).chain(self.writer.due()).min()
    }

    /// With an `ownership_error`, nothing is written, and each policy that would write reports that error.
    fn evaluate(
        &mut self,
        policies: &[Policy],
        pruned: &BTreeSet<String>,
        ownership_error: Option<&String>,
    ) -> (Vec<PolicyReport>, Batch) {
        let started = Instant::now();
        let limits = &self.context.limits;
        let snapshot = self.cache.snapshot();
        let refusals = &self.writer.refusals();
        let listed = (MAX_FINDINGS / policies.len().max(1)).max(1);
        let mut batch = self.writer.begin(snapshot);
        let Evaluation { mut reports, unpruned, .. } =
            EvalInput { snapshot, policies, limits, pruned, write_errors: refusals, max_findings: listed }
                .evaluate_into(|edit| {
                    if ownership_error.is_none() {
                        self.writer.offer(&mut batch, edit);
                    }
                });
        for (_, message) in unpruned.iter().filter(|(id, _)| !self.unpruned.contains_key(*id)) {
            tracing::warn!("{message}");
        }
        self.unpruned = unpruned;
        if let Some(error) = ownership_error {
            let writers = policies.iter().filter(|policy| policy.writes(limits));
            let writers = BTreeSet::from_iter(writers.map(|policy| &policy.report.uid));
            for report in reports.iter_mut().filter(|report| writers.contains(&report.uid)) {
                report.compliant = false;
                report.error.clone_from(error);
            }
        }
        self.throttle.record(started);
        (reports, batch)
    }

    /// Writes the batch while the cache keeps following the cluster. It stops early if the hub's confirmation changes
    /// or the cache falls behind. Returns whether the cache has kept up.
    async fn write(&mut self, batch: Batch) -> bool {
        let _acting = self.context.channels.acting.read().await;
        let fell_behind = AtomicBool::new(false);
        let is_cancelled = || fell_behind.load(Ordering::Relaxed) || self.confirmation.has_changed().unwrap_or(true);
        let mut writing = pin!(self.writer.write(batch, is_cancelled));
        loop {
            tokio::select! {
                biased;
                () = &mut writing => return !fell_behind.load(Ordering::Relaxed),
                effect = self.cache.next() => {
                    if effect == Effect::FellBehind {
                        fell_behind.store(true, Ordering::Relaxed);
                        publish(&self.context.channels.label_reports, Vec::new());
                    }
                    self.backlog.add(effect, |_| true);
                }
            }
        }
    }
}
