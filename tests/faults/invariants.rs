//! What must be true at every moment, whatever fails.

use anyhow::{Result, ensure};
use berth_crds::ocm::PlacementDecision;
use berth_sandbox::Sandbox;
use k8s_openapi::api::core::v1::{Node, Pod};

use super::desired::{APPS, MAX_UNAVAILABLE, REPLICAS, RETAINED, decided, extra};
use crate::harness::policy::{is_serving, uids};
use crate::harness::witness::{Witness, within_budget};

pub struct Invariants(Vec<Witness>);

impl Invariants {
    pub async fn watch(fleet: &Sandbox) -> Result<Self> {
        let real = Vec::from_iter(fleet.clusters.iter().map(|cluster| cluster.name.clone()));
        let retained = [("real", real), ("wide", (0..RETAINED).map(extra).collect())];
        let decisions = Witness::start::<PlacementDecision>(&fleet.hub, move |slices| {
            for (placement, clusters) in &retained {
                let decided = decided(slices.iter().copied(), placement);
                ensure!(
                    clusters.iter().all(|cluster| decided.contains(cluster)),
                    "a cluster left {placement}: {decided:?}"
                );
            }
            Ok(())
        });
        let mut witnesses = vec![decisions.await?];
        for cluster in &fleet.clusters {
            let (held, name) = (uids(&cluster.list("Pod", "held").await?), cluster.name.clone());
            let pods = Witness::start::<Pod>(cluster, move |pods| {
                let serving = uids(pods.iter().copied().filter(|pod| is_serving(pod)));
                ensure!(serving.is_superset(&held), "{name} lost a pod that may not move");
                within_budget(pods, "shop", &APPS, REPLICAS, MAX_UNAVAILABLE)
                    .map_err(|error| error.context(name.clone()))
            });
            let name = cluster.name.clone();
            let labels = Witness::start::<Node>(cluster, move |nodes| {
                for labels in nodes.iter().map(|node| &node["metadata"]["labels"]) {
                    let others = ["edition", "topology.kubernetes.io/zone", "node-role.kubernetes.io/worker"];
                    let whole = labels["site"] == name && others.iter().all(|key| labels[key].is_string());
                    ensure!(whole, "a node of {name} lost a label: {labels}");
                }
                Ok(())
            });
            witnesses.extend([pods.await?, labels.await?]);
        }
        Ok(Self(witnesses))
    }

    /// The first promise that was broken, or else the number of states that were checked.
    pub fn verdict(&self) -> Result<usize> {
        self.0.iter().map(Witness::verdict).sum()
    }
}
