//! Carries out the LabelPropagations in this cluster's Assignments, on the leader.
//!
//! The `feed` keeps a snapshot of just the kinds that the policies need. Each pass surveys it, brings the `ledger` up
//! to date, and hands the edits to the `writer`. Without the hub, labels are still added and changed but never removed.

mod feed;
mod held;
mod ledger;
mod writer;

use std::{collections::BTreeSet, time::Duration};

use berth_crds::{
    berth::{MAX_FINDINGS, PolicyReport, validate},
    names,
};
use berth_labels::{Kind, Limits, Policy, Situation};
use futures::future::OptionFuture;
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use self::{feed::LabelCache, ledger::OwnershipStore, writer::Writer};
use crate::authority::Confirmation;

/// Passes are at least this far apart, and further if they would take more than a fifth of a core.
const MIN_REST: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(5);
/// A returning cluster can be deselected for its old taint just after it connects, so pruning waits this long.
const PRUNE_DELAY: Duration = Duration::from_secs(10);
/// How long reports wait for a list or for writes, so that work in progress does not show as a fault.
const REPORT_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "labeller")]
pub struct Options {
    /// Labels that grant privileges and that a policy may still write here: keys, in which * stands for any text
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    #[arg(value_parser = |key: &str| validate::key_pattern(key.trim()).map(|()| key.trim().to_owned()))]
    pub allow_labels: Vec<String>,
}

pub struct Context {
    pub client: Client,
    /// The agent's own namespace.
    pub namespace: String,
    pub limits: Limits,
    pub leading: watch::Receiver<bool>,
    pub authority: watch::Receiver<Confirmation>,
    /// One entry for each LabelPropagation in the Assignments.
    pub reports: watch::Sender<Vec<PolicyReport>>,
}

/// Each term of leadership starts from nothing, and a replica that does not lead watches nothing.
pub async fn run(context: Context) {
    let mut leading = context.leading.clone();
    while leading.wait_for(|leading| *leading).await.is_ok() {
        tokio::select! {
            biased;
            _ = async { leading.wait_for(|leading| !leading).await.is_ok() } => {}
            () = Term::new(&context).run() => {}
        }
        context.reports.send_replace(Vec::new());
    }
}

struct Term<'a> {
    context: &'a Context,
    feed: LabelCache,
    store: OwnershipStore,
    writer: Writer,
    authority: watch::Receiver<Confirmation>,
    connected_since: Option<Instant>,
    busy_since: Option<Instant>,
    rest_until: Instant,
}

impl<'a> Term<'a> {
    fn new(context: &'a Context) -> Self {
        Self {
            context,
            feed: LabelCache::new(context.client.clone()),
            store: OwnershipStore::new(context.client.clone(), &context.namespace),
            writer: Writer::new(context.client.clone()),
            authority: context.authority.clone(),
            connected_since: None,
            busy_since: None,
            rest_until: Instant::now(),
        }
    }

    async fn run(mut self) {
        let (mut stale, mut alarm) = (true, None);
        loop {
            let wake = if stale { Some(self.rest_until) } else { alarm };
            stale |= tokio::select! {
                changed = self.feed.next() => changed || self.writer.is_waiting(),
                Ok(()) = self.authority.changed() => {
                    self.connected_since.take_if(|_| self.authority.borrow().is_none());
                    true
                }
                Some(()) = OptionFuture::from(wake.map(sleep_until)) => true,
            };
            if stale && self.feed.has_assignments() && Instant::now() >= self.rest_until {
                (stale, alarm) = (false, self.pass().await);
            } else if !self.feed.has_assignments() {
                (stale, alarm) = (false, None);
            }
        }
    }

    /// Returns when time alone next changes something.
    async fn pass(&mut self) -> Option<Instant> {
        let began = Instant::now();
        let (limits, authority) = (&self.context.limits, self.authority.borrow_and_update().clone());
        let held = held::read(self.feed.assignments(), &authority);
        self.connected_since = authority.as_ref().map(|_| self.connected_since.unwrap_or_else(Instant::now));
        let steady_at = self.connected_since.map(|since| since + PRUNE_DELAY);

        // The ledger goes first, so that no label is written which a restart would forget.
        let stored = self.store.update(|ledger| ledger.enter(&held.policies, limits)).await;
        let ledger = self.store.ledger();
        let may_prune = stored.is_ok() && held.is_whole && steady_at.is_some_and(|at| at <= Instant::now());
        let gone = BTreeSet::from_iter(ledger.ids().filter(|id| may_prune && !held.ids.contains(*id)).cloned());
        let pruned = gone.iter().filter(|id| ledger.prunes(id)).cloned().collect();
        let kinds = held.policies.iter().flat_map(Policy::kinds).chain(ledger.targets().flat_map(Kind::to_write));
        let kinds = BTreeSet::from_iter(kinds);
        self.feed.follow(&kinds);

        let (started, snapshot, refusals) = (Instant::now(), &self.feed.snapshot, &self.writer.refusals());
        let listed = (MAX_FINDINGS / held.policies.len().max(1)).max(1);
        let situation = Situation { snapshot, policies: &held.policies, limits, pruned: &pruned, refusals, listed };
        let mut batch = self.writer.begin(snapshot);
        let take = |edit| {
            if stored.is_ok() {
                self.writer.offer(&mut batch, edit);
            }
        };
        let mut reports = situation.survey_into(take);
        let rest = MIN_REST.max(started.elapsed() * 4);
        if let Err(error) = &stored {
            for report in reports.iter_mut().filter(|report| report.mode != "Audit") {
                (report.compliant, report.error) = (false, error.clone());
            }
        }

        let (listing, idle) = (snapshot.lacks(kinds).is_some(), batch.idle);
        self.writer.write(batch, || self.authority.has_changed().unwrap_or(true)).await;
        let busy = listing || self.writer.is_waiting();
        self.busy_since = busy.then(|| self.busy_since.unwrap_or_else(Instant::now));
        let report_at = self.busy_since.map(|since| since + REPORT_DELAY);
        if report_at.is_none_or(|at| at <= Instant::now()) {
            reports.extend(held.unusable);
            self.context.reports.send_if_modified(|last| std::mem::replace(last, reports.clone()) != reports);
        }
        let mut retry_at = stored.is_err().then(|| Instant::now() + RETRY);
        if idle && !busy && stored.is_ok() {
            retry_at = match self.store.update(|ledger| ledger.close(&held.policies, &gone, limits)).await {
                // A watch may no longer be needed.
                Ok(changed) => changed.then(Instant::now),
                Err(_) => Some(Instant::now() + RETRY),
            };
        }
        self.rest_until = Instant::now() + rest;
        let ahead = [steady_at, report_at].into_iter().flatten().filter(|at| *at >= began);
        ahead.chain(retry_at).chain(self.writer.due()).min()
    }
}

/// Gives up on a request that gets no answer, and puts its error in a few words.
async fn promptly<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, (u16, String)> {
    match timeout(2 * RETRY, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err((status.code, names::clip(&status.message, 300))),
        Ok(Err(error)) => Err((0, names::clip(&error.to_string(), 300))),
        Err(_) => Err((0, "the API server does not answer".into())),
    }
}
