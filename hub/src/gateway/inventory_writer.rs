//! Stores an agent's inventory in its ManagedCluster's status.

use berth_crds::{
    berth::Warning,
    names::clip,
    ocm::{ManagedCluster, ManagedClusterClaim, ManagedClusterStatus},
};
use berth_runtime::api::with_timeout;
use jiff::Timestamp;
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;
use tonic::Status;

use super::{
    agent_state::AgentState,
    context::unavailable,
    inventory::{self, Inventory},
    report_api::permit,
    report_content::digest,
    session::Session,
};
use crate::options::Controller;

/// What a stream remembers of the inventory that the ManagedCluster has from it.
#[derive(PartialEq)]
pub struct Applied {
    digest: String,
    claims: Vec<ManagedClusterClaim>,
    pub warning: Option<Warning>,
}

impl Applied {
    fn of(Inventory { status, warning }: &Inventory) -> Self {
        Self { digest: digest(status), claims: status.cluster_claims.clone(), warning: warning.clone() }
    }
}

/// `None` until the agent has sent one, and where another hub or a klusterlet keeps the ManagedCluster.
pub fn read(session: &Session, state: &AgentState, applied: Option<&Applied>) -> Option<Inventory> {
    let sent = state.inventory.get().filter(|_| session.gateway.options.runs(Controller::Registration))?;
    let index = session.gateway.fleet.read();
    if index.klusterlet_time_left(&session.identity.cluster, Timestamp::now()).is_some() {
        return None;
    }
    // The index may be behind this stream's own last write.
    let indexed = || Some(&index.clusters.get(&session.identity.cluster)?.status.as_ref()?.cluster_claims);
    let published = applied.map(|applied| &applied.claims).or_else(indexed);
    Some(inventory::read(&sent, published.map_or(&[], Vec::as_slice)))
}

/// Writes the agent's inventory unless that has been `applied` already.
pub async fn update(
    session: &Session,
    states: &watch::Receiver<AgentState>,
    applied: &mut Option<Applied>,
) -> Result<(), Status> {
    let inventory = read(session, &states.borrow(), applied.as_ref());
    let new = inventory.as_ref().map(Applied::of);
    if new == *applied {
        return Ok(());
    }
    if let Some(patch) = patch(session, inventory.map(|inventory| inventory.status)) {
        Box::pin(write(session, patch)).await?;
    }
    let [old_warning, warning] = [&*applied, &new].map(|applied| applied.as_ref()?.warning.as_ref());
    if let Some(warning) = warning.filter(|_| warning != old_warning) {
        tracing::warn!(cluster = session.identity.cluster, "{}", warning.message);
    }
    *applied = new;
    Ok(())
}

/// `None` if the ManagedCluster has this status.
fn patch(session: &Session, status: Option<ManagedClusterStatus>) -> Option<serde_json::Value> {
    let (gateway, identity) = (&session.gateway, &session.identity);
    let stored = gateway.fleet.read().clusters.get(&identity.cluster).and_then(|cluster| cluster.status.clone());
    let stored =
        stored.map(|status| ManagedClusterStatus { conditions: Vec::new(), managed_namespaces: Vec::new(), ..status });
    (stored != status).then(|| {
        json!({
            "apiVersion": ManagedCluster::api_version(&()),
            "kind": ManagedCluster::kind(&()),
            "metadata": {"name": identity.cluster, "uid": identity.uid},
            "status": status,
        })
    })
}

async fn write(session: &Session, patch: serde_json::Value) -> Result<(), Status> {
    let (clusters, name) = (Api::<ManagedCluster>::all(session.gateway.client.clone()), &session.identity.cluster);
    let (params, patch) = (PatchParams::apply("berth-agent").force(), Patch::Apply(patch));
    let _permit = permit(session).await?;
    match Box::pin(with_timeout(clusters.patch_status(name, &params, &patch))).await {
        // Policies must flow all the same.
        Err(kube::Error::Api(refused)) if refused.code == 422 => {
            tracing::warn!(cluster = name, error = ?clip(&refused.message, 300), "its inventory is invalid");
            Ok(())
        }
        written => written.map(drop).map_err(unavailable),
    }
}
