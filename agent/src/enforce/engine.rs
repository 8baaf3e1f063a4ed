//! The loop that surveys the view whenever it changes, publishes the reports, and starts and follows moves.
//!
//! It does one thing in the cluster at a time, and decides nothing more until its own write has come back through
//! the watch. So it never reports or evicts from a view that lacks a move which it started.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_crds::berth::{MAX_FINDINGS, Move, MovePhase, PolicyReport};
use berth_rules::{Memory, Refusal, Situation, Workload, advance, has_arrived, webhook_scopes, why_failed};
use futures::future::{BoxFuture, FutureExt, OptionFuture};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::assigned::MoveRecords;
use super::events::{Events, Step};
use super::feed::ClusterCache;
use super::mover::{MoveRequest, Mover, Outcome};
use super::publish;
use super::registration::{WebhookConfig, WebhookProbeResult, policy_digest};
use super::room::SlotCounter;
use super::view::ViewData;
use crate::authority::Confirmation;

/// Surveys are at least this far apart, and further if they would take more than a fifth of a core.
const MIN_REST: Duration = Duration::from_millis(50);
const REST_AFTER_CONFLICT: Duration = Duration::from_secs(1);
const READ_MOVING_OWNERS: Duration = Duration::from_secs(2);
const READ_FAILED_OWNERS: Duration = Duration::from_secs(30);
/// How long reports may stand while a new watch holds up surveys, as one without the right to list does for ever.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
/// A refusal that has not been retried this long after it was due concerns a pod that no longer needs to move.
const FORGET_REFUSAL: SignedDuration = SignedDuration::from_mins(5);

pub struct Ports {
    pub leading: watch::Receiver<bool>,
    pub authority: watch::Receiver<Confirmation>,
    pub registration: watch::Sender<Option<WebhookConfig>>,
    pub proof: watch::Receiver<Option<WebhookProbeResult>>,
    pub reports: watch::Sender<Option<Vec<PolicyReport>>>,
}

type PendingOp = BoxFuture<'static, Outcome>;

pub struct Engine {
    feed: ClusterCache,
    mover: Mover,
    counter: SlotCounter,
    ports: Ports,
    events: Events,
    memory: Memory,
    /// The ledger that the last write replaced.
    replaced: Option<MoveRecords>,
    refusals: BTreeMap<String, Refusal>,
    owners: BTreeMap<String, Workload>,
    owners_read_at: Option<Instant>,
    rest_until: Instant,
    /// When the reports lapse, unless every watch has synced by then.
    lapse_at: Option<Instant>,
    /// When time alone may let a pod move, as the last survey saw it.
    recheck_at: Option<Timestamp>,
    /// See [`WebhookConfig::evicting_by`].
    evicting_by: Option<String>,
}

impl Engine {
    pub fn new(feed: ClusterCache, mover: Mover, counter: SlotCounter, ports: Ports) -> Self {
        let (replaced, refusals, owners, memory) = Default::default();
        Self {
            events: Events::start(mover.client()),
            memory,
            feed,
            mover,
            counter,
            ports,
            replaced,
            refusals,
            owners,
            owners_read_at: None,
            lapse_at: None,
            recheck_at: None,
            evicting_by: None,
            rest_until: Instant::now(),
        }
    }

    pub async fn run(mut self) {
        self.feed.set_leading(*self.ports.leading.borrow());
        let (mut pending_op, mut stale, mut alarm) = (None::<PendingOp>, true, None);
        loop {
            let wake = if stale { Some(self.rest_until) } else { alarm }.filter(|_| pending_op.is_none());
            stale |= tokio::select! {
                changed = self.feed.next() => {
                    if changed {
                        self.counter.notice(&self.feed);
                    }
                    changed
                }
                due = self.counter.due() => self.counter.work(&due, &mut self.feed),
                Ok(()) = self.ports.authority.changed() => true,
                Ok(()) = self.ports.proof.changed() => true,
                Ok(()) = self.ports.leading.changed() => {
                    self.feed.set_leading(*self.ports.leading.borrow());
                    self.counter.notice(&self.feed);
                    // Another leader may end moves meanwhile.
                    self.memory = Memory::default();
                    true
                }
                Some(outcome) = OptionFuture::from(pending_op.as_mut()) => {
                    pending_op = None;
                    self.absorb(outcome);
                    true
                }
                Some(()) = OptionFuture::from(wake.map(sleep_until)) => true,
            };
            if stale && pending_op.is_none() && Instant::now() >= self.rest_until {
                let (started, now) = (Instant::now(), Timestamp::now());
                pending_op = self.pass(now);
                self.rest_until = Instant::now() + MIN_REST.max(started.elapsed() * 4);
                (stale, alarm) = (false, self.alarm(started, now));
            }
        }
    }

    fn pass(&mut self, now: Timestamp) -> Option<PendingOp> {
        self.lapse_at = self.lapse_at.or(Some(Instant::now() + SYNC_TIMEOUT)).filter(|_| !self.feed.is_synced());
        if !*self.ports.leading.borrow() || !self.feed.view.is_ready() {
            publish(&self.ports.registration, None);
            publish(&self.ports.reports, None);
            return None;
        }
        if self.feed.is_behind() || self.lapse_at.is_some_and(|at| at <= Instant::now()) {
            publish(&self.ports.reports, None);
        }
        self.refusals.retain(|_, refusal| now.duration_since(refusal.retry_at) < FORGET_REFUSAL);
        let view = self.feed.view.clone();
        if let Some(WebhookProbeResult { outcome: Ok(steerable), .. }) = &*self.ports.proof.borrow()
            && view.read().cluster.steerable != *steerable
        {
            view.write().cluster.steerable = steerable.clone();
        }
        let (known, assigned) = (view.read(), &self.feed.assigned);
        if self.evicting_by.is_none() && assigned.moves().any(|record| record.phase == MovePhase::Moving) {
            // An earlier leader started this move, and its replacement may be yet to come.
            self.evicting_by = Some(policy_digest(&known.policies));
        }
        let scopes = webhook_scopes(&known.cluster, &known.policies);
        let registration = WebhookConfig { scopes, evicting_by: self.evicting_by.clone() };
        publish(&self.ports.registration, Some(registration.clone()));
        let proof = self.ports.proof.borrow().clone().filter(|proof| proof.registration == registration)?;
        if !self.feed.is_synced() || assigned.0.values().any(|entry| Some(&entry.ledger) == self.replaced.as_ref()) {
            return None;
        }

        let authority = self.ports.authority.borrow().clone();
        let mut moves: Vec<_> = assigned.moves().cloned().collect();
        let mut lost = self.memory.lost(&moves, &known.cluster);
        lost.retain(|record| assigned.0.values().any(|entry| entry.answers_for(record)));
        moves.extend(lost.iter().cloned());
        let unusable = assigned.first_unusable(&authority);
        let situation = Situation {
            cluster: &known.cluster,
            policies: &known.policies,
            moves: &moves,
            confirmed: &assigned.confirmed(&authority),
            unusable: unusable.as_deref(),
            webhook: proof.outcome.as_ref().map(drop).map_err(String::as_str),
            refusals: &self.refusals,
            now,
            listed: (MAX_FINDINGS / known.policies.len().max(1)).max(1),
        };
        let mut survey = situation.survey();
        // The API server quotes the webhook's secret path when it refuses a pod because the call failed.
        for finding in survey.reports.iter_mut().flat_map(|report| &mut report.findings) {
            finding.message = berth_runtime::webhook::redact(&finding.message);
        }
        self.recheck_at = survey.recheck_at;
        self.events.refusals(&survey.reports, &known.cluster);
        publish(&self.ports.reports, Some(survey.reports.into_iter().chain(assigned.unusable().cloned()).collect()));

        let mover = self.mover.clone();
        if let Some((ledger, moves)) = self.progress(&known, &lost, now) {
            return Some(mover.update(ledger, moves).boxed());
        }
        if self.owners_due().is_some_and(|due| due <= Instant::now()) {
            return Some(mover.read_owners(moves).boxed());
        }
        let candidate = survey.next?;
        let evicting_by = Some(policy_digest(&known.policies));
        if evicting_by != self.evicting_by {
            // The proof of this registration brings the next pass, which evicts.
            self.evicting_by.clone_from(&evicting_by);
            publish(&self.ports.registration, Some(WebhookConfig { evicting_by, ..registration }));
            return None;
        }
        let ledger = self.feed.assigned.records_for(&candidate.record)?.clone();
        Some(mover.start(MoveRequest { candidate, ledger, moves, registration, authority }).boxed())
    }

    /// A ledger that is out of date, and the moves that it should hold. `lost` records go back to their policy's.
    ///
    /// A record outlasts its policy until its owner has recovered, since a policy of the same name may come back.
    fn progress(&mut self, known: &ViewData, lost: &[Move], now: Timestamp) -> Option<(MoveRecords, Vec<Move>)> {
        let entries = || self.feed.assigned.0.values();
        let mut advanced = |record: &Move| {
            let policy = known.policies.iter().find(|policy| policy.id.answers_for(record));
            let workload = self.owners.get(&record.owner.uid);
            let phase = advance(record, &known.cluster, policy, workload, now);
            if record.phase == MovePhase::Moving && phase != Some(MovePhase::Moving) {
                let step = match (phase, policy) {
                    (Some(_), _) => Step::Failed(why_failed(record, &known.cluster)),
                    (None, Some(policy)) if has_arrived(record, &known.cluster, policy, workload) => Step::Arrived,
                    (None, _) => Step::Dropped,
                };
                if phase.is_some() {
                    let Move { namespace, pod, policy, .. } = record;
                    tracing::warn!(namespace, pod, policy, "a move failed");
                }
                self.events.step(record, step);
            }
            if phase.is_none() {
                self.memory.forget(record);
            }
            Some(Move { phase: phase?, ..record.clone() })
        };
        entries().find_map(|entry| {
            let records = entry.ledger.moves.iter().chain(lost.iter().filter(|record| entry.answers_for(record)));
            let moves: Vec<_> = records.filter_map(&mut advanced).collect();
            (moves != entry.ledger.moves).then(|| (entry.ledger.clone(), moves))
        })
    }

    fn absorb(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Started { replaced, record } => {
                self.events.step(&record, Step::Started);
                self.refusals.remove(&record.owner.uid);
                self.owners.remove(&record.owner.uid);
                self.replaced = Some(replaced);
            }
            Outcome::Updated { replaced } => self.replaced = Some(replaced),
            Outcome::Refused { owner_uid, denial } => {
                let refusal = Refusal::new(denial, self.refusals.get(&owner_uid), Timestamp::now());
                self.refusals.insert(owner_uid, refusal);
            }
            Outcome::Conflict => self.rest_until = Instant::now() + REST_AFTER_CONFLICT,
            Outcome::Owners(owners) => (self.owners, self.owners_read_at) = (owners, Some(Instant::now())),
        }
    }

    fn owners_due(&self) -> Option<Instant> {
        let pause =
            |record: &Move| if record.phase == MovePhase::Moving { READ_MOVING_OWNERS } else { READ_FAILED_OWNERS };
        let due = |record| self.owners_read_at.map_or(self.rest_until, |read_at| read_at + pause(record));
        self.feed.assigned.moves().map(due).min()
    }

    /// When time alone next changes something, after a pass that started at `started`, which was `now`.
    fn alarm(&self, started: Instant, now: Timestamp) -> Option<Instant> {
        let times = self.refusals.values().map(|refusal| refusal.retry_at).chain(self.recheck_at);
        let waits = times.filter_map(|time| Duration::try_from(time.duration_since(now)).ok());
        let alarms = waits.filter_map(|wait| started.checked_add(wait)).chain(self.events.due());
        alarms.chain(self.owners_due()).chain(self.lapse_at).filter(|due| *due >= started).min()
    }
}
