//! Stores what an agent reports: its ClusterReport, and the inventory in its ManagedCluster's status.
//!
//! The report names the one stream that may write it. So a late report neither overwrites a newer stream's nor
//! brings back a report that was deleted.

use std::{convert::Infallible, sync::atomic::Ordering, time::Duration};

use berth_crds::{
    berth::{ClusterReport, ClusterReportBody, Link, PolicyReport, ReportSummary},
    names::clip,
    ocm::{ManagedCluster, ManagedClusterStatus},
};
use berth_proto::v1;
use berth_runtime::{
    api::{self, with_timeout},
    store,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use tonic::Status;

use super::{
    context::unavailable,
    inventory::{self, Inventory},
    report_api::{self, create, patch, permit, urgent_permit},
    session::{Arrival, Session},
    takeover,
};
use crate::{
    fleet::{Report, pin},
    options::Controller,
};

/// The least time between two writes for one cluster.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// How often a new stream tries to put its name into a report that others keep changing.
const CLAIM_ATTEMPTS: usize = 5;

/// `predecessor` is the session that the report names, if there is a report.
pub(super) async fn store(
    session: &Session,
    predecessor: Option<String>,
    mut states: watch::Receiver<v1::AgentState>,
) -> Result<Infallible, Status> {
    let mut changes = session.gateway.fleet.subscribe(&session.identity.cluster);
    let mut arrival = Some(Arrival::new(session));
    let mut stored = Box::pin(claim_report(session, predecessor, &states)).await?;
    let mut applied = None::<Inventory>;
    let mut seen_syncs = completed_syncs(session);
    loop {
        // After a restore of etcd, what this stream has written may be gone.
        let mut is_lost = false;
        if seen_syncs != completed_syncs(session) {
            seen_syncs = completed_syncs(session);
            is_lost = !is_indexed_as(session, &stored);
            applied = None;
        }
        let inventory = read_inventory(session, &states.borrow_and_update(), applied.as_ref());
        if inventory != applied {
            Box::pin(write_inventory(session, inventory.as_ref())).await?;
            let warning = inventory.as_ref().and_then(|inventory| inventory.warning.as_ref());
            if let Some(new) = warning.filter(|new| applied.is_none_or(|old| old.warning.as_ref() != Some(*new))) {
                tracing::warn!(cluster = session.identity.cluster, "{}", new.message);
            }
            applied = inventory;
        }
        if is_lost || stored != report(session, &states.borrow(), applied.as_ref()) {
            let _permit = permit(session).await?;
            // The permit can take long when a whole fleet reports, so the newest state is read again.
            stored = report(session, &states.borrow(), applied.as_ref());
            if !Box::pin(patch(session, &session.link.session, parts(&stored))).await? {
                return Err(superseded());
            }
        }
        if lacks_pinned_uid(session) {
            Box::pin(pin_uid(session)).await?;
        }
        sleep(WRITE_INTERVAL).await;
        tokio::select! {
            _ = states.changed() => {}
            _ = changes.changed() => {}
        }
        if is_indexed(session) {
            arrival.take();
        } else {
            Box::pin(still_owned(session)).await?;
        }
    }
}

fn completed_syncs(session: &Session) -> u64 {
    session.gateway.fleet.read().freshness.completed_syncs()
}

fn is_indexed_as(session: &Session, report: &ClusterReport) -> bool {
    let expected = Report::from(report.spec.clone());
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
    let _permit = permit(session).await?;
    if is_indexed(session) {
        return Ok(());
    }
    let report = report_api::get(session).await?;
    if report.is_some_and(|report| is_ours(session, &report.spec.link)) { Ok(()) } else { Err(superseded()) }
}

/// The parts of a report that its stream writes.
fn parts(report: &ClusterReport) -> Vec<(&'static str, Value)> {
    let ClusterReportBody { link, summary, policies, footprints, guests, warnings, .. } = &report.spec;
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

/// Takes the report over from `predecessor` and from no other stream, and returns what it wrote.
async fn claim_report(
    session: &Session,
    mut predecessor: Option<String>,
    states: &watch::Receiver<v1::AgentState>,
) -> Result<ClusterReport, Status> {
    for _ in 0..CLAIM_ATTEMPTS {
        let permit = urgent_permit(session).await?;
        let inventory = read_inventory(session, &states.borrow(), None);
        let report = report(session, &states.borrow(), inventory.as_ref());
        let is_written = match &predecessor {
            None => {
                let spec = ClusterReportBody { reported_at: Some(Time(Timestamp::now())), ..report.spec.clone() };
                create(session, &ClusterReport { metadata: report.metadata.clone(), spec }).await?
            }
            Some(predecessor) => {
                let mut parts = parts(&report);
                parts.push(("/metadata/ownerReferences", json!(report.metadata.owner_references)));
                parts.push(("/challenge", Value::Null));
                // A standby gives way to any leader that is not known to be a second agent.
                parts.extend((!session.link.standby).then_some(("/secondAgent", Value::Null)));
                patch(session, predecessor, parts).await?
            }
        };
        if is_written {
            session.has_claimed_report.store(true, Ordering::Relaxed);
            return Ok(report);
        }
        drop(permit);
        // Another stream was quicker, and the index needs a moment to show it.
        sleep(WRITE_INTERVAL).await;
        predecessor = takeover::wait_to_take_over(session).await?;
    }
    Err(superseded())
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
    with_timeout(pinned).await.map_err(unavailable)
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

/// `None` until the agent has sent one, and where another hub or a klusterlet keeps the ManagedCluster.
fn read_inventory(session: &Session, state: &v1::AgentState, applied: Option<&Inventory>) -> Option<Inventory> {
    let sent = state.inventory.as_ref().filter(|_| session.gateway.options.runs(Controller::Registration))?;
    let index = session.gateway.fleet.read();
    if index.klusterlet_time_left(&session.identity.cluster, Timestamp::now()).is_some() {
        return None;
    }
    // The index may be behind this stream's own last write.
    let indexed = || index.clusters.get(&session.identity.cluster)?.status.as_ref();
    let status = applied.map(|applied| &applied.status).or_else(indexed);
    Some(inventory::read(sent, status.map_or(&[], |status| &status.cluster_claims)))
}

async fn write_inventory(session: &Session, inventory: Option<&Inventory>) -> Result<(), Status> {
    let status = inventory.map(|inventory| &inventory.status);
    let (gateway, identity) = (&session.gateway, &session.identity);
    let stored = gateway.fleet.read().clusters.get(&identity.cluster).and_then(|cluster| cluster.status.clone());
    let stored =
        stored.map(|status| ManagedClusterStatus { conditions: Vec::new(), managed_namespaces: Vec::new(), ..status });
    if stored.as_ref() == status {
        return Ok(());
    }
    let patch = Patch::Apply(json!({
        "apiVersion": ManagedCluster::api_version(&()),
        "kind": ManagedCluster::kind(&()),
        "metadata": {"name": identity.cluster, "uid": identity.uid},
        "status": status,
    }));
    let clusters = Api::<ManagedCluster>::all(gateway.client.clone());
    let params = PatchParams::apply("berth-agent").force();
    let _permit = permit(session).await?;
    match with_timeout(clusters.patch_status(&identity.cluster, &params, &patch)).await {
        // Policies must flow all the same.
        Err(kube::Error::Api(refused)) if refused.code == 422 => {
            tracing::warn!(cluster = identity.cluster, error = ?clip(&refused.message, 300), "its inventory is invalid");
            Ok(())
        }
        written => written.map(drop).map_err(unavailable),
    }
}

fn report(session: &Session, state: &v1::AgentState, inventory: Option<&Inventory>) -> ClusterReport {
    let policies = state.report.as_ref().map(berth_proto::read_report).unwrap_or_default();
    let failure = clip(state.health.as_ref().map_or("", |health| &health.failure), 300);
    let link = Link { failure, ..session.link.clone() };
    let mut warnings = state.health.as_ref().map(berth_proto::read_warnings).unwrap_or_default();
    warnings.extend(inventory.and_then(|inventory| inventory.warning.clone()));
    warnings.extend(session.gateway.fleet.read().omission_warnings(&session.identity.cluster));
    let mut metadata = store::named(&session.identity.cluster);
    metadata.owner_references = Some(vec![OwnerReference {
        api_version: ManagedCluster::api_version(&()).into(),
        kind: ManagedCluster::kind(&()).into(),
        name: session.identity.cluster.clone(),
        uid: session.identity.uid.clone(),
        ..OwnerReference::default()
    }]);
    let footprints = state.room.as_ref().map(berth_proto::read_room).unwrap_or_default();
    let guests = state.guests.as_ref().map(berth_proto::read_guests).unwrap_or_default();
    let summary = summary(&policies);
    let spec = ClusterReportBody {
        link,
        reported_at: None,
        summary,
        policies,
        footprints,
        guests,
        warnings,
        challenge: None,
        second_agent: None,
    };
    ClusterReport { metadata, spec }
}

fn summary(policies: &[PolicyReport]) -> ReportSummary {
    ReportSummary {
        policies: policies.len() as u32,
        compliant: policies.iter().filter(|policy| policy.compliant).count() as u32,
        findings: policies.iter().flat_map(|policy| policy.counts.values()).fold(0, |sum, n| sum.saturating_add(*n)),
    }
}
