//! Keeps a stream's ClusterReport as its agent reports.
//!
//! The report names the one stream that may write it. So a late report neither overwrites a newer stream's nor
//! brings back a report that was deleted.

use std::{convert::Infallible, sync::atomic::Ordering, time::Duration};

use berth_crds::{
    berth::{ClusterReport, ClusterReportBody, Link, Warning},
    ocm::ManagedCluster,
};
use berth_runtime::{
    api::{self, with_timeout},
    store,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use kube::Resource;
use serde_json::{Value, json};
use tokio::{
    sync::{SemaphorePermit, watch},
    time::{Instant, sleep, sleep_until},
};
use tonic::Status;

use super::{
    agent_state::AgentState,
    context::unavailable,
    inventory_writer::{self, Applied},
    report_api::{self, create, patch, permit, urgent_permit},
    report_content::{Difference, Fingerprint, report},
    session::{Arrival, Session},
    takeover,
};
use crate::fleet::{Receipt, Report, ReportVersion, pin};

/// The least time between two writes for one cluster.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a write that a receipt stands for holds back, so that it does not slow the rest of the fleet's answers.
const LATE_WRITE_DELAY: Duration = Duration::from_secs(3);
/// How often a new stream tries to put its name into a report that others keep changing.
const CLAIM_ATTEMPTS: usize = 5;

/// The stream's last write.
struct Stored<'a> {
    fingerprint: Fingerprint,
    version: ReportVersion,
    /// What the agent has confirmed since then. While there is one, a write is owed.
    receipt: Option<Receipt<'a>>,
    /// When that write may be made.
    owed_from: Instant,
}

impl<'a> Stored<'a> {
    fn new(report: &ClusterReportBody, resource_version: &str) -> Self {
        let version = ReportVersion::of(&report.link, resource_version);
        Self { fingerprint: Fingerprint::of(report), version, receipt: None, owed_from: Instant::now() }
    }

    /// Returns whether the write of `report` can wait. It can if writes queue up, and a receipt says all that is new.
    fn stands_for(&mut self, session: &'a Session, report: &ClusterReportBody) -> bool {
        let gateway = &session.gateway;
        self.receipt = match (self.fingerprint.difference_to(report), self.receipt.take()) {
            (Difference::None, None) => return true,
            (Difference::Generations(later), Some(receipt)) => receipt.renew(later),
            (Difference::Generations(later), None) if gateway.write_permits.available_permits() == 0 => {
                self.owed_from = Instant::now() + LATE_WRITE_DELAY;
                gateway.fleet.receipts.issue(self.version, later)
            }
            _ => None,
        };
        self.receipt.is_some()
    }

    /// A receipt has skipped the queue of writes, so the report that contradicts it must skip that too.
    async fn correct_receipt(
        &mut self,
        session: &'a Session,
        states: &watch::Receiver<AgentState>,
        applied: Option<&Applied>,
    ) -> Result<(), Status> {
        let warning = applied.and_then(|applied| applied.warning.as_ref());
        if self.receipt.is_none() || self.stands_for(session, &report(session, &states.borrow(), warning)) {
            return Ok(());
        }
        let _permit = session.gateway.correction_permits.acquire().await.map_err(unavailable)?;
        *self = Box::pin(write_report(session, states, warning)).await?;
        Ok(())
    }
}

/// What in the index calls for a new look at a stream's report and inventory when it changes.
#[derive(PartialEq)]
struct FromIndex {
    completed_syncs: u64,
    has_klusterlet: bool,
    omissions: Vec<Warning>,
}

impl FromIndex {
    fn read(session: &Session) -> Self {
        let (index, cluster) = (session.gateway.fleet.read(), &session.identity.cluster);
        Self {
            completed_syncs: index.freshness.completed_syncs(),
            has_klusterlet: index.klusterlet_time_left(cluster, Timestamp::now()).is_some(),
            omissions: index.omission_warnings(cluster),
        }
    }
}

/// `predecessor` is the session that the report names, if there is a report.
pub(super) async fn store(
    session: &Session,
    predecessor: Option<String>,
    mut states: watch::Receiver<AgentState>,
) -> Result<Infallible, Status> {
    let mut changes = session.gateway.fleet.subscribe(&session.identity.cluster);
    let mut arrival = Some(Arrival::new(session));
    let mut stored = Box::pin(claim_report(session, predecessor, &states)).await?;
    let mut applied = None::<Applied>;
    let mut seen = FromIndex::read(session);
    let (mut needs_pass, mut late_turn) = (true, None);
    loop {
        let earlier = std::mem::replace(&mut seen, FromIndex::read(session));
        let version = stored.version;
        // Most changes of the index, such as a policy on its way to the whole fleet, do not bear on the report.
        if needs_pass || seen != earlier || late_turn.is_some() {
            // After a restore of etcd, what this stream has written may be gone.
            let has_listed_again = seen.completed_syncs != earlier.completed_syncs;
            applied.take_if(|_| has_listed_again);
            states.mark_unchanged();
            Box::pin(stored.correct_receipt(session, &states, applied.as_ref())).await?;
            Box::pin(inventory_writer::update(session, &states, &mut applied)).await?;
            let warning = applied.as_ref().and_then(|applied| applied.warning.as_ref());
            let can_wait = (late_turn.is_none() || stored.receipt.is_none()) && {
                let report = report(session, &states.borrow(), warning);
                stored.stands_for(session, &report) && (!has_listed_again || is_indexed_as(session, report))
            };
            if !can_wait {
                let _permit = permit(session).await?;
                stored = Box::pin(write_report(session, &states, warning)).await?;
            }
        }
        drop(late_turn.take());
        if lacks_pinned_uid(session) {
            Box::pin(pin_uid(session)).await?;
        }
        sleep(WRITE_INTERVAL).await;
        // The index may have changed while this pass waited, and changed back.
        needs_pass = stored.version != version || seen != earlier;
        tokio::select! {
            biased;
            turn = turn_to_write_late(session, stored.owed_from), if stored.receipt.is_some() => late_turn = turn,
            _ = states.changed() => needs_pass = true,
            _ = changes.changed() => {}
        }
        if is_indexed(session) {
            arrival.take();
        } else {
            let _permit = permit(session).await?;
            Box::pin(still_owned(session)).await?;
        }
    }
}

async fn turn_to_write_late(session: &Session, not_before: Instant) -> Option<SemaphorePermit<'_>> {
    sleep_until(not_before).await;
    session.gateway.late_write_turns.acquire().await.ok()
}

/// A permit can take long when a whole fleet reports, so the newest state is read only once there is one.
async fn write_report<'a>(
    session: &'a Session,
    states: &watch::Receiver<AgentState>,
    of_inventory: Option<&Warning>,
) -> Result<Stored<'a>, Status> {
    let report = report(session, &states.borrow(), of_inventory);
    let version = patch(session, &session.link.session, parts(&report)).await?.ok_or_else(superseded)?;
    Ok(Stored::new(&report, &version))
}

fn is_indexed_as(session: &Session, report: ClusterReportBody) -> bool {
    let expected = Report::from(report);
    session.gateway.fleet.read().reports.get(&session.identity.cluster).is_some_and(|indexed| {
        indexed.link == expected.link
            && indexed.policies == expected.policies
            && indexed.footprints == expected.footprints
            && indexed.guests == expected.guests
    })
}

fn superseded() -> Status {
    Status::aborted("the ClusterReport was deleted, or another agent with the same key has connected")
}

fn is_ours(session: &Session, link: &Link) -> bool {
    link.session == session.link.session && link.connected
}

fn is_indexed(session: &Session) -> bool {
    let index = session.gateway.fleet.read();
    index.reports.get(&session.identity.cluster).is_some_and(|report| is_ours(session, &report.link))
}

/// Ends the stream if the report no longer names it. The index may just be behind, so the API server decides.
async fn still_owned(session: &Session) -> Result<(), Status> {
    if is_indexed(session) {
        return Ok(());
    }
    let report = report_api::get(session).await?;
    if report.is_some_and(|report| is_ours(session, &report.spec.link)) { Ok(()) } else { Err(superseded()) }
}

/// The parts of a report that its stream writes.
fn parts(report: &ClusterReportBody) -> Vec<(&'static str, Value)> {
    let ClusterReportBody { link, summary, policies, footprints, guests, warnings, .. } = report;
    vec![
        ("/link", json!(link)),
        ("/reportedAt", json!(Time(Timestamp::now()))),
        ("/summary", json!(summary)),
        ("/policies", json!(policies)),
        ("/footprints", json!(footprints)),
        ("/guests", if guests.is_empty() { Value::Null } else { json!(guests) }),
        ("/warnings", if warnings.is_empty() { Value::Null } else { json!(warnings) }),
    ]
}

/// Takes the report over from `predecessor` and from no other stream.
async fn claim_report<'a>(
    session: &'a Session,
    mut predecessor: Option<String>,
    states: &watch::Receiver<AgentState>,
) -> Result<Stored<'a>, Status> {
    for _ in 0..CLAIM_ATTEMPTS {
        // A whole fleet may wait here, so what comes after the wait is boxed.
        let permit = urgent_permit(session).await?;
        if let Some(stored) = Box::pin(try_claim(session, predecessor.as_deref(), states)).await? {
            session.has_claimed_report.store(true, Ordering::Relaxed);
            return Ok(stored);
        }
        drop(permit);
        // Another stream was quicker, and the index needs a moment to show it.
        sleep(WRITE_INTERVAL).await;
        predecessor = Box::pin(takeover::wait_to_take_over(session)).await?;
    }
    Err(superseded())
}

async fn try_claim<'a>(
    session: &'a Session,
    predecessor: Option<&str>,
    states: &watch::Receiver<AgentState>,
) -> Result<Option<Stored<'a>>, Status> {
    let warning = inventory_writer::read(session, &states.borrow(), None).and_then(|inventory| inventory.warning);
    let report = report(session, &states.borrow(), warning.as_ref());
    let owner_references = Some(vec![OwnerReference {
        api_version: ManagedCluster::api_version(&()).into(),
        kind: ManagedCluster::kind(&()).into(),
        name: session.identity.cluster.clone(),
        uid: session.identity.uid.clone(),
        ..OwnerReference::default()
    }]);
    let version = match predecessor {
        None => {
            let metadata = ObjectMeta { owner_references, ..store::named(&session.identity.cluster) };
            let spec = ClusterReportBody { reported_at: Some(Time(Timestamp::now())), ..report.clone() };
            create(session, &ClusterReport { metadata, spec }).await?
        }
        Some(predecessor) => {
            let mut parts = parts(&report);
            parts.push(("/metadata/ownerReferences", json!(owner_references)));
            parts.push(("/challenge", Value::Null));
            // A standby gives way to any leader that is not known to be a second agent.
            parts.extend((!session.link.standby).then_some(("/secondAgent", Value::Null)));
            patch(session, predecessor, parts).await?
        }
    };
    Ok(version.map(|version| Stored::new(&report, &version)))
}

/// Whether the cluster joined before agents sent the UID of `kube-system`, and this agent has sent it.
fn lacks_pinned_uid(session: &Session) -> bool {
    let index = session.gateway.fleet.read();
    let is_unpinned = index.pins.get(&session.identity.cluster).is_some_and(|pin| pin.kube_system_uid.is_empty());
    is_unpinned && !session.link.kube_system_uid.is_empty()
}

async fn pin_uid(session: &Session) -> Result<(), Status> {
    let (secrets, identity) = (session.gateway.secrets(), &session.identity);
    let _permit = permit(session).await?;
    let pinned = pin::complete(&secrets, &identity.cluster, &identity.key, &session.link.kube_system_uid);
    Box::pin(with_timeout(pinned)).await.map_err(unavailable)
}

/// Records that the stream has ended, unless a newer one has begun.
pub(super) async fn release_report(session: &Session) {
    disconnect(session).await;
    // A first write that was never answered may still arrive, and would leave the cluster connected.
    if !session.has_claimed_report.load(Ordering::Relaxed) {
        sleep(api::TIMEOUT).await;
        disconnect(session).await;
    }
}

async fn disconnect(session: &Session) {
    let close = || async {
        let _permit = urgent_permit(session).await?;
        Box::pin(patch(session, &session.link.session, vec![("/link/connected", false.into())])).await
    };
    // Until this is written, the cluster counts as connected for as long as this replica lives.
    while close().await.is_err() {
        sleep(Duration::from_secs(5)).await;
    }
}
