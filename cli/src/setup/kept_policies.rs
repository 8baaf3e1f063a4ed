//! Whether a cluster would keep its policies on another hub, or under another name. One that it lost would be pruned.

use anyhow::Result;
use berth_crds::{
    berth::{Assignment, agent_spec},
    key::ObjectKey,
    ocm::{ManagedCluster, ManagedClusterSet},
};
use berth_hub::managed_cluster::is_health_taint;
use berth_runtime::release::{self, request};
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::json;

use crate::{
    access::Reader,
    hub::Hub,
    input::{Document, Origin},
    simulation::{self, Simulation},
};

/// What `hub` is about to get.
pub struct Arrival<'a> {
    /// With the status that it has now.
    pub cluster: &'a ManagedCluster,
    /// Its set, if the hub lacks that.
    pub set: Option<&'a ManagedClusterSet>,
    /// The name that goes from this hub, in a rename.
    pub former_name: Option<&'a str>,
}

/// One sentence for each policy in the managed cluster that `hub` would not send to it as it is.
pub async fn losses(managed: &Client, hub: &Hub, arrival: &Arrival<'_>) -> Result<Vec<String>> {
    let name = arrival.cluster.name_any();
    let mut healthy = arrival.cluster.clone();
    healthy.spec.taints.retain(|taint| !is_health_taint(taint));
    let mut documents = simulation::snapshot(&Reader::new(hub.client.clone(), None), &[]).await?;
    documents
        .retain(|document| document.kind() != "ManagedCluster" || Some(&*document.key().name) != arrival.former_name);
    let arriving = arrival.set.map(|set| json!(set)).into_iter().chain([json!(healthy)]);
    documents.extend(arriving.map(|object| Document::new(object, Origin::named(&name))));
    let mut simulation = Simulation::of_hub(&documents, false);
    simulation.schedule_all(Timestamp::now())?;
    let selections = simulation.selected();

    let mut losses = Vec::new();
    for assignment in
        request("list the cluster's Assignments", Api::<Assignment>::all(managed.clone()).list(&ListParams::default()))
            .await?
    {
        let namespace = &assignment.spec.placement.namespace;
        for assigned in assignment.spec.policies.iter().filter(|policy| policy.withdrawn_at.is_none()) {
            let policies = release::api(&hub.client, "berth.dev/v1alpha1", &assigned.kind, namespace);
            let policy = request(&format!("read a {}", assigned.kind), policies.get_opt(&assigned.name)).await?;
            let loss = policy.map_or(Some("is missing"), |policy| {
                let placement =
                    ObjectKey::new(namespace, policy.data["spec"]["placementRef"]["name"].as_str().unwrap_or_default());
                let conditions =
                    serde_json::from_value::<Vec<_>>(policy.data["status"]["conditions"].clone()).unwrap_or_default();
                if agent_spec(&policy.data["spec"]) != assigned.spec {
                    Some("has another spec")
                } else if !berth_crds::condition::is_true(&conditions, "Accepted") {
                    Some("is not accepted")
                } else if !selections.get(&placement).is_some_and(|selected| selected.contains_key(&name)) {
                    Some("has a Placement that would not select the cluster")
                } else {
                    None
                }
            });
            losses.extend(loss.map(|loss| format!("the {} {namespace}/{} {loss}", assigned.kind, assigned.name)));
        }
    }
    Ok(losses)
}
