//! Stores what an agent reports: its ClusterReport, and the inventory in its ManagedCluster's status.
//!
//! The report names the one stream that may write it. So a late report neither overwrites a newer stream's nor
//! brings back a report that was deleted.

use std::{collections::BTreeMap, convert::Infallible, sync::atomic::Ordering, time::Duration};

use berth_crds::{
    berth::{ClusterReport, ClusterReportBody, Link, PolicyReport, ReportSummary},
    names::{self, clip},
    ocm::{ManagedCluster, ManagedClusterClaim, ManagedClusterStatus, ManagedClusterVersion},
    quantity,
};
use berth_proto::v1;
use berth_runtime::store;
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::OwnerReference};
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::Status;

use super::{session::Session, unavailable};
use crate::{options::Controller, write};

/// The least time between two writes for one cluster.
const PACE: Duration = Duration::from_millis(500);
const MAX_RESOURCES: usize = 128;
const MAX_CLAIMS: usize = 128;

pub(super) async fn store(
    session: &Session,
    mut states: watch::Receiver<v1::AgentState>,
) -> Result<Infallible, Status> {
    let mut changes = session.gateway.fleet.subscribe(&session.identity.cluster);
    let (mut stored, mut applied) = (None, None);
    loop {
        let (report, inventory) = {
            let state = states.borrow_and_update();
            (report(session, &state), state.inventory.as_ref().map(inventory))
        };
        if stored.as_ref() != Some(&report) {
            write_report(session, &report, stored.is_none()).await?;
            stored = Some(report);
        }
        if inventory != applied {
            write_inventory(session, inventory.as_ref()).await?;
            applied = inventory;
        }
        sleep(PACE).await;
        tokio::select! {
            _ = states.changed() => {}
            _ = changes.changed() => {}
        }
        still_owned(session).await?;
    }
}

fn reports(session: &Session) -> Api<ClusterReport> {
    Api::all(session.gateway.client.clone())
}

fn superseded() -> Status {
    Status::aborted("the ClusterReport was deleted, or another agent with the same key has connected")
}

async fn limited<T>(session: &Session, request: impl Future<Output = T>) -> Result<T, Status> {
    let _turn = session.gateway.writes.acquire().await.map_err(unavailable)?;
    timeout(write::DEADLINE, request).await.map_err(unavailable)
}

/// Ends the stream if the report no longer names it. The index may just be behind, so the API server decides.
async fn still_owned(session: &Session) -> Result<(), Status> {
    let (cluster, ours) = (&session.identity.cluster, |link: &Link| link.session == session.id && link.connected);
    if session.gateway.fleet.read().reports.get(cluster).is_some_and(|report| ours(&report.link)) {
        return Ok(());
    }
    let report = limited(session, reports(session).get_opt(cluster)).await?.map_err(unavailable)?;
    if report.is_some_and(|report| ours(&report.spec.link)) { Ok(()) } else { Err(superseded()) }
}

async fn patch_own(session: &Session, mut operations: Vec<Value>) -> Result<(), Status> {
    operations.insert(0, json!({"op": "test", "path": "/link/session", "value": session.id}));
    let patch = Patch::<()>::Json(serde_json::from_value(operations.into()).map_err(unavailable)?);
    let params = PatchParams { field_manager: Some("berth-hub".into()), ..PatchParams::default() };
    match limited(session, reports(session).patch_metadata(&session.identity.cluster, &params, &patch)).await? {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 422) => Err(superseded()),
        Err(error) => Err(unavailable(error)),
    }
}

async fn write_report(session: &Session, report: &ClusterReport, first: bool) -> Result<(), Status> {
    if first {
        // Applying does not remove a field that an earlier stream patched in, so empty ones are spelled out.
        let mut whole = json!(report);
        whole["footprints"] = json!(report.spec.footprints);
        whole["link"]["failure"] = report.spec.link.failure.clone().into();
        let (api, params, patch) = (reports(session), write::apply(), Patch::Apply(whole));
        let written = limited(session, api.patch_metadata(&session.identity.cluster, &params, &patch)).await?;
        written.map_err(unavailable)?;
        session.signed_on.store(true, Ordering::Relaxed);
        return Ok(());
    }
    let ClusterReportBody { link, summary, policies, footprints } = &report.spec;
    let parts = [
        ("/link", json!(link)),
        ("/summary", json!(summary)),
        ("/policies", json!(policies)),
        ("/footprints", json!(footprints)),
    ];
    patch_own(session, parts.map(|(path, value)| json!({"op": "add", "path": path, "value": value})).into()).await
}

/// Records that the stream has ended, unless a newer one has begun.
pub(super) async fn sign_off(session: &Session) {
    disconnect(session).await;
    // A first write that was never answered may still arrive, and would leave the cluster connected.
    if !session.signed_on.load(Ordering::Relaxed) {
        sleep(write::DEADLINE).await;
        disconnect(session).await;
    }
}

async fn disconnect(session: &Session) {
    let closed = || vec![json!({"op": "add", "path": "/link/connected", "value": false})];
    // Until this is written, the cluster counts as connected for as long as this replica lives.
    while patch_own(session, closed()).await.is_err_and(|status| status.code() != superseded().code()) {
        sleep(Duration::from_secs(5)).await;
    }
}

async fn write_inventory(session: &Session, status: Option<&ManagedClusterStatus>) -> Result<(), Status> {
    let (gateway, identity) = (&session.gateway, &session.identity);
    let stored = gateway.fleet.read().clusters.get(&identity.cluster).and_then(|cluster| cluster.status.clone());
    let stored = stored.map(|it| ManagedClusterStatus { conditions: Vec::new(), managed_namespaces: Vec::new(), ..it });
    if !gateway.options.runs(Controller::Registration) || stored.as_ref() == status {
        return Ok(());
    }
    let patch = Patch::Apply(json!({
        "apiVersion": ManagedCluster::api_version(&()),
        "kind": ManagedCluster::kind(&()),
        "metadata": {"name": identity.cluster, "uid": identity.uid},
        "status": status,
    }));
    let (api, params) = (Api::<ManagedCluster>::all(gateway.client.clone()), PatchParams::apply("berth-agent").force());
    match limited(session, api.patch_status(&identity.cluster, &params, &patch)).await? {
        // Policies must flow all the same.
        Err(kube::Error::Api(refused)) if refused.code == 422 => {
            tracing::warn!(cluster = identity.cluster, error = ?clip(&refused.message, 300), "its inventory is invalid");
            Ok(())
        }
        written => written.map(drop).map_err(unavailable),
    }
}

fn report(session: &Session, state: &v1::AgentState) -> ClusterReport {
    let policies = state.report.as_ref().map(berth_proto::read_report).unwrap_or_default();
    let link = Link {
        connected: true,
        replica: session.gateway.replica.clone(),
        session: session.id.clone(),
        agent_version: clip(state.hello.as_ref().map_or("", |hello| &hello.agent_version), 63),
        failure: clip(state.health.as_ref().map_or("", |health| &health.failure), 300),
    };
    let mut metadata = store::named(&session.identity.cluster);
    metadata.owner_references = Some(vec![OwnerReference {
        api_version: ManagedCluster::api_version(&()).into(),
        kind: ManagedCluster::kind(&()).into(),
        name: session.identity.cluster.clone(),
        uid: session.identity.uid.clone(),
        ..OwnerReference::default()
    }]);
    let footprints = state.room.as_ref().map(berth_proto::read_room).unwrap_or_default();
    ClusterReport { metadata, spec: ClusterReportBody { link, summary: summary(&policies), policies, footprints } }
}

fn summary(policies: &[PolicyReport]) -> ReportSummary {
    ReportSummary {
        policies: policies.len() as u32,
        compliant: policies.iter().filter(|policy| policy.compliant).count() as u32,
        findings: policies.iter().flat_map(|policy| policy.counts.values()).fold(0, |sum, n| sum.saturating_add(*n)),
    }
}

/// The part of a ManagedCluster's status that its agent supplies. What the schema would refuse is left out.
fn inventory(inventory: &v1::Inventory) -> ManagedClusterStatus {
    let resources = |amounts: &BTreeMap<String, String>| {
        let sound = amounts.iter().filter(|(name, amount)| {
            names::label_key(name).is_ok() && amount.len() <= 64 && quantity::parse_milli(amount).is_ok()
        });
        sound.take(MAX_RESOURCES).map(|(name, amount)| (name.clone(), Quantity(amount.clone()))).collect()
    };
    let fits = |claim: &&v1::Claim| {
        names::dns_subdomain(&claim.name).is_ok() && (1..=1024).contains(&claim.value.chars().count())
    };
    let claim = |claim: &v1::Claim| ManagedClusterClaim { name: claim.name.clone(), value: claim.value.clone() };
    ManagedClusterStatus {
        capacity: resources(&inventory.capacity),
        allocatable: resources(&inventory.allocatable),
        version: ManagedClusterVersion { kubernetes: clip(&inventory.kubernetes_version, 128) },
        cluster_claims: inventory.claims.iter().filter(fits).take(MAX_CLAIMS).map(claim).collect(),
        ..ManagedClusterStatus::default()
    }
}
