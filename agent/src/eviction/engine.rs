//! Evaluates the cache after it changes: publishes the reports, asks for the webhooks, and starts and follows moves.
//!
//! It does one thing in the cluster at a time, and decides nothing more until its own write has come back through
//! the watch. So it never reports or evicts from a cache that lacks a move which it started.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_crds::berth::{AssignmentStatus, MAX_FINDINGS, Move, MovePhase, MoveReport, MoveResult};
use berth_crds::key::ObjectKey;
use berth_rules::{
    Candidate, EvalInput, EvictionBackoff, RememberedMoves, Workload, advance, awaits_eviction, has_arrived,
    node_of_replacement, webhook_scopes, why_failed,
};
use berth_runtime::{pace::Throttle, webhook::redact};
use futures::future::{BoxFuture, FutureExt, OptionFuture};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    events::Events,
    ledger::{self, ReportId},
    mover::{MoveRequest, Mover, Outcome},
};
use crate::{
    cache::{ClusterCache, Impact, ViewData, routine_delay},
    channels::{Channels, publish},
    policies::{Assignments, Confirmation, MoveRecords},
    steering::{WebhookChannels, WebhookConfig, WebhookProbeResult, policy_digest},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Evaluations take at most a fifth of a core.
const PAUSE_FACTOR: u32 = 4;
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_secs(1);
const READ_MOVING_OWNERS: Duration = Duration::from_secs(2);
const READ_FAILED_OWNERS: Duration = Duration::from_secs(30);
/// How long the last reports may stand while the first list of a new watch holds up evaluations.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
/// An eviction that has not been retried this long after it was due concerns a pod that no longer needs to move.
const FORGET_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

/// The requests to the API server that an evaluation has led to.
type PendingOp = BoxFuture<'static, Outcome>;

/// The same for all ReplicaSets of a Deployment, whose pods wait for each other. Other owners may share it too.
fn without_revision(owner: &ObjectKey) -> ObjectKey {
    owner.sibling(owner.name.rsplit_once('-').map_or(&*owner.name, |(parent, _)| parent))
}

pub struct Engine {
    mover: Mover,
    events: Events,
    channels: Channels,
    webhook: WebhookChannels,
    leading: watch::Receiver<bool>,
    confirmation: watch::Receiver<Confirmation>,
    probed: watch::Receiver<Option<WebhookProbeResult>>,
    recorded_moves: watch::Receiver<BTreeSet<ReportId>>,

    needs_evaluation: bool,
    throttle: Throttle,
    /// When time alone next calls for an evaluation.
    wake_at: Option<Instant>,
    pending_op: Option<PendingOp>,
    /// When the reports are withdrawn, unless every watch is Fresh by then.
    reports_expire_at: Option<Instant>,
    /// When time alone may let a pod move, as the last evaluation saw it.
    recheck_at: Option<Timestamp>,
    /// See [`berth_rules::Evaluation::owners_to_move`]. Each is [`without_revision`].
    owners_to_move: BTreeSet<ObjectKey>,

    /// The moves seen so far, so that a record which vanishes with its Assignment can be restored.
    remembered_moves: RememberedMoves,
    /// The records that the last write replaced. While the cache still shows them, it is behind that write.
    replaced: Option<MoveRecords>,
    /// By the UID of the owner.
    backoffs: BTreeMap<String, EvictionBackoff>,
    /// The owners of the recorded moves, by UID.
    owners: BTreeMap<String, Workload>,
    owners_read_at: Option<Instant>,
    /// See [`WebhookConfig::evicting_by`].
    evicting_by: Option<String>,
}

impl Engine {
    pub fn new(mover: Mover, events: Events, channels: Channels, webhook: WebhookChannels) -> Self {
        Self {
            mover,
            events,
            leading: channels.leading.subscribe(),
            confirmation: channels.confirmation.subscribe(),
            probed: webhook.probed.subscribe(),
            recorded_moves: channels.recorded_moves.subscribe(),
            channels,
            webhook,
            needs_evaluation: true,
            throttle: Throttle::new(PAUSE_FACTOR, SHORTEST_PAUSE),
            wake_at: None,
            pending_op: None,
            reports_expire_at: None,
            recheck_at: None,
            owners_to_move: BTreeSet::new(),
            remembered_moves: RememberedMoves::default(),
            replaced: None,
            backoffs: BTreeMap::new(),
            owners: BTreeMap::new(),
            owners_read_at: None,
            evicting_by: None,
        }
    }

    pub fn cache_changed(&mut self, cache: &ClusterCache, impact: &Impact) {
        if let Impact::Routine { workload } = impact
            && !self.may_advance_a_move(workload.as_ref(), cache.assignments())
        {
            let due = Instant::now() + routine_delay(cache.view().read().cluster.pod_count());
            self.wake_at = Some(self.wake_at.map_or(due, |earlier| earlier.min(due)));
            return;
        }
        self.needs_evaluation = true;
        // This does not wait for the next evaluation, which a slow request could hold up.
        if cache.is_behind() {
            self.withdraw_reports();
            // A restore of etcd may have undone the last write, which the cache would then never show.
            self.replaced = None;
        }
    }

    /// While a pod moves, any other may take its room.
    fn may_advance_a_move(&self, workload: Option<&ObjectKey>, assignments: &Assignments) -> bool {
        let owns = |record: &Move| {
            workload.is_some_and(|key| *key.namespace == record.namespace && *key.name == record.owner.name)
        };
        workload.is_some_and(|key| self.owners_to_move.contains(&without_revision(key)))
            || assignments.moves().any(|record| record.phase == MovePhase::Moving || owns(record))
    }

    /// Drives the pending operation, and returns when something calls for an evaluation. It is safe to cancel.
    pub async fn wait(&mut self) {
        let wake_at = if self.pending_op.is_some() {
            None
        } else if self.needs_evaluation {
            Some(self.throttle.not_before())
        } else {
            self.wake_at
        };
        tokio::select! {
            _ = self.confirmation.changed() => {}
            _ = self.probed.changed() => {}
            _ = self.recorded_moves.changed() => {}
            // Another leader may end moves meanwhile.
            _ = self.leading.changed() => self.remembered_moves = RememberedMoves::default(),
            Some(outcome) = OptionFuture::from(self.pending_op.as_mut()) => {
                self.pending_op = None;
                self.finish_op(outcome);
            }
            Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
        }
        self.needs_evaluation = true;
    }

    pub fn reconcile_if_due(&mut self, cache: &ClusterCache) {
        let started = Instant::now();
        if !self.needs_evaluation || self.pending_op.is_some() || started < self.throttle.not_before() {
            return;
        }
        let _span = tracing::debug_span!("reconcile", controller = "eviction").entered();
        let now = Timestamp::now();
        self.pending_op = self.reconcile(cache, now);
        self.throttle.record(started);
        self.needs_evaluation = false;
        self.wake_at = self.next_deadline(cache.assignments(), started, now);
    }

    fn reconcile(&mut self, cache: &ClusterCache, now: Timestamp) -> Option<PendingOp> {
        if cache.is_fresh() {
            self.reports_expire_at = None;
        } else if *self.reports_expire_at.get_or_insert(Instant::now() + SYNC_TIMEOUT) <= Instant::now() {
            self.withdraw_reports();
        }
        if !*self.leading.borrow() || !cache.is_leading() || !cache.view().is_ready() {
            publish(&self.webhook.desired, None);
            self.withdraw_reports();
            return None;
        }
        self.backoffs.retain(|_, backoff| now.duration_since(backoff.retry_at) < FORGET_BACKOFF);

        let probe = self.configure_webhook(cache)?;
        let assignments = cache.assignments();
        let lacks_own_write = assignments.iter().any(|assignment| Some(&assignment.records) == self.replaced.as_ref());
        if !cache.is_fresh() || lacks_own_write {
            return None;
        }
        self.replaced = None;

        let view = cache.view().read();
        let confirmation = self.confirmation.borrow().clone();
        let mut moves: Vec<_> = assignments.moves().cloned().collect();
        let mut lost = self.remembered_moves.lost(&moves, &view.cluster);
        lost.retain(|record| assignments.iter().any(|assignment| assignment.owns_move(record)));
        moves.extend(lost.iter().cloned());
        let candidate = self.evaluate(&view, assignments, &moves, &confirmation, &probe, now);

        self.report_moves(&view, assignments);
        if let Some((records, status)) = self.advance_moves(&view, assignments, &lost, now) {
            return Some(self.mover.clone().update(records, status).boxed());
        }
        if self.owners_due(assignments).is_some_and(|due| due <= Instant::now()) {
            return Some(self.mover.clone().read_owners(moves).boxed());
        }
        let candidate = candidate?;
        let evicting_by = Some(policy_digest(&view.policies));
        if evicting_by != self.evicting_by {
            // The result of probing this configuration brings the next evaluation, which evicts.
            self.evicting_by.clone_from(&evicting_by);
            publish(&self.webhook.desired, Some(WebhookConfig { evicting_by, ..probe.config }));
            return None;
        }
        let records = assignments.records_for(&candidate.record)?.clone();
        let request = MoveRequest { candidate, records, moves, webhook_config: probe.config, confirmation };
        Some(self.mover.clone().start(request).boxed())
    }

    fn withdraw_reports(&self) {
        publish(&self.channels.node_reports, Vec::new());
    }

    /// Asks for the webhooks that the policies need. Returns the result of probing them, once that has arrived.
    fn configure_webhook(&mut self, cache: &ClusterCache) -> Option<WebhookProbeResult> {
        let probe = self.probed.borrow().clone();
        if let Some(WebhookProbeResult { outcome: Ok(steerable), .. }) = &probe
            && cache.view().read().cluster.steerable != *steerable
        {
            cache.view().write().cluster.steerable = steerable.clone();
        }
        let view = cache.view().read();
        if self.evicting_by.is_none() && cache.assignments().moves().any(|record| record.phase == MovePhase::Moving) {
            // An earlier leader started this move, and its replacement may be yet to come.
            self.evicting_by = Some(policy_digest(&view.policies));
        }
        let scopes = webhook_scopes(&view.cluster, &view.policies);
        let config = WebhookConfig { scopes, evicting_by: self.evicting_by.clone() };
        publish(&self.webhook.desired, Some(config.clone()));
        probe.filter(|probe| probe.config == config)
    }

    /// Publishes the reports, and returns the pod to move next.
    fn evaluate(
        &mut self,
        view: &ViewData,
        assignments: &Assignments,
        moves: &[Move],
        confirmation: &Confirmation,
        probe: &WebhookProbeResult,
        now: Timestamp,
    ) -> Option<Candidate> {
        let unusable = assignments.first_unusable(confirmation);
        let eval_input = EvalInput {
            cluster: &view.cluster,
            policies: &view.policies,
            moves,
            confirmed: &assignments.confirmed(confirmation),
            unusable_policy: unusable.as_deref(),
            webhook: probe.outcome.as_ref().map(drop).map_err(String::as_str),
            backoffs: &self.backoffs,
            now,
            max_findings: (MAX_FINDINGS / view.policies.len().max(1)).max(1),
        };
        let mut evaluation = eval_input.evaluate();
        // The API server quotes the webhook's secret path when it refuses a pod because the call failed.
        for finding in evaluation.reports.iter_mut().flat_map(|report| &mut report.findings) {
            finding.message = redact(&finding.message);
        }
        self.recheck_at = evaluation.recheck_at;
        self.owners_to_move = evaluation.owners_to_move.iter().map(without_revision).collect();
        self.events.record_refusals(&evaluation.reports, view);
        for report in &mut evaluation.reports {
            report.moved = ledger::moved(assignments.iter().flat_map(|held| &held.records.completed), report);
        }
        evaluation.reports.extend(assignments.unusable().cloned());
        publish(&self.channels.node_reports, evaluation.reports);
        evaluation.next
    }

    fn report_moves(&self, view: &ViewData, assignments: &Assignments) {
        let is_under_way =
            |record: &&Move| record.phase == MovePhase::Moving && !awaits_eviction(record, &view.cluster);
        let started =
            assignments.moves().filter(is_under_way).map(|record| ledger::report(record, MoveResult::Started));
        let ended = assignments.iter().flat_map(|assignment| &assignment.records.unreported).cloned();
        let reports = ledger::to_send(
            ended.chain(started).collect(),
            &self.channels.move_reports.borrow(),
            &self.recorded_moves.borrow(),
        );
        publish(&self.channels.move_reports, reports);
    }

    /// Finds an Assignment whose records are out of date, and the status that it should have instead. Each `lost` record
    /// goes back to the Assignment of its policy.
    fn advance_moves(
        &mut self,
        view: &ViewData,
        assignments: &Assignments,
        lost: &[Move],
        now: Timestamp,
    ) -> Option<(MoveRecords, AssignmentStatus)> {
        let recorded = self.recorded_moves.borrow().clone();
        for assignment in assignments.iter() {
            let MoveRecords { moves, mut unreported, mut completed, .. } = assignment.records.clone();
            unreported.retain(|report| !recorded.contains(&ledger::id(report)));
            completed.retain(|completed| assignment.holds(&completed.policy_uid));
            let mut status = AssignmentStatus { moves: Vec::new(), unreported, completed };
            for record in moves.iter().chain(lost.iter().filter(|record| assignment.owns_move(record))) {
                self.advance_move(record, view, now, &mut status);
            }
            if status.moves != moves || status.unreported != assignment.records.unreported {
                return Some((assignment.records.clone(), status));
            }
        }
        None
    }

    /// Adds the record to `status` as it should be now, unless the move is over.
    ///
    /// A record outlasts its policy until its owner has recovered, since a policy of the same name may come back.
    fn advance_move(&mut self, record: &Move, view: &ViewData, now: Timestamp, status: &mut AssignmentStatus) {
        let workload = self.owners.get(&record.owner.uid);
        let phase = advance(record, &view.cluster, &view.policies, workload, now);
        if record.phase == MovePhase::Moving && phase != Some(MovePhase::Moving) {
            let (result, detail) = if phase.is_some() {
                let Move { namespace, pod, policy, .. } = record;
                tracing::warn!(namespace, pod, policy, "a move failed");
                (MoveResult::Failed, redact(&why_failed(record, &view.cluster)))
            } else if has_arrived(record, &view.cluster, &view.policies, workload) {
                (MoveResult::Moved, String::new())
            } else {
                (MoveResult::Dropped, String::new())
            };
            let to_node = node_of_replacement(record, &view.cluster).unwrap_or_default();
            let report = MoveReport { to_node, detail, ..ledger::report(record, result) };
            self.events.record_step(record, &report);
            if !awaits_eviction(record, &view.cluster) {
                ledger::note_end(status, record, report);
            }
        }
        match phase {
            Some(phase) => status.moves.push(Move { phase, ..record.clone() }),
            None => self.remembered_moves.forget(record),
        }
    }

    fn finish_op(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Started { replaced, record } => {
                let report = ledger::report(&record, MoveResult::Started);
                self.events.record_step(&record, &report);
                self.channels.move_reports.send_modify(|reports| reports.push(report));
                self.backoffs.remove(&record.owner.uid);
                self.owners.remove(&record.owner.uid);
                self.replaced = Some(replaced);
            }
            Outcome::Updated { replaced } => self.replaced = Some(replaced),
            Outcome::Refused { owner_uid, denial } => {
                let backoff = EvictionBackoff::new(denial, self.backoffs.get(&owner_uid), Timestamp::now());
                self.backoffs.insert(owner_uid, backoff);
            }
            Outcome::Conflict => self.throttle.delay(PAUSE_AFTER_CONFLICT),
            Outcome::Owners(owners) => {
                self.owners = owners;
                self.owners_read_at = Some(Instant::now());
            }
        }
    }

    /// When to read the owners of the recorded moves again.
    fn owners_due(&self, assignments: &Assignments) -> Option<Instant> {
        let interval =
            |record: &Move| if record.phase == MovePhase::Moving { READ_MOVING_OWNERS } else { READ_FAILED_OWNERS };
        let shortest = assignments.moves().map(interval).min()?;
        Some(match self.owners_read_at {
            Some(read_at) => read_at + shortest,
            None => self.throttle.not_before(),
        })
    }

    /// When time alone next changes something. The last evaluation began at `started`, which was `now` by the wall
    /// clock.
    fn next_deadline(&self, assignments: &Assignments, started: Instant, now: Timestamp) -> Option<Instant> {
        let as_instant = |time: Timestamp| started.checked_add(Duration::try_from(time.duration_since(now)).ok()?);
        let retries = self.backoffs.values().map(|backoff| backoff.retry_at).chain(self.recheck_at);
        let deadlines = retries.filter_map(as_instant).chain(self.events.due());
        deadlines.chain(self.owners_due(assignments)).chain(self.reports_expire_at).filter(|due| *due > started).min()
    }
}
