//! The controller's loop: plan on the index, and then write.

use std::{collections::HashSet, future::ready, time::Instant};

use berth_crds::names;
use berth_runtime::{
    api,
    events::{Recorder, Severity},
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::timeout;

use super::{clusters::Clusters, health, sets};
use crate::{
    fleet::{Fleet, Index, ThrottledResync},
    managed_cluster::{ensure_namespace, record_event},
    options::Options,
    write,
};

/// A gauge that returns to 0 when this replica stops leading.
struct LeaderGauge<'a>(&'a Gauge);

impl Drop for LeaderGauge<'_> {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

pub async fn run(
    client: &Client,
    options: &Options,
    fleet: &Fleet,
    recorder: &Recorder,
    mass_loss: &Gauge,
) -> anyhow::Result<()> {
    let mut clusters = Clusters { grace: options.grace, taint_after: options.taint_after, ..Clusters::default() };
    let mass_loss = LeaderGauge(mass_loss);
    let mut resync = ThrottledResync::new(fleet, "registration");
    let mut requeue_after = None;
    loop {
        let pass = |index: &Index| {
            let date = Timestamp::now();
            let mut plan = clusters.plan(index, Instant::now(), date);
            plan.writes.extend(sets::plan(index, date));
            let is_set_missing = sets::built_in().iter().any(|set| !index.sets.contains_key(&set.name_any()));
            (plan, is_set_missing)
        };
        let (mut plan, is_set_missing) = resync.next(requeue_after, pass).await;

        let was_mass_loss = mass_loss.0.set(plan.mass_loss.into()) == 1;
        if plan.mass_loss && !was_mass_loss {
            tracing::warn!(
                "so many clusters are lost that the network or the hub may be at fault; none is tainted while that lasts"
            );
        }
        for cluster in &plan.tainted {
            record_event(recorder, cluster, Severity::Warning, "Taint", "Tainted", &health::describe_taint(cluster));
        }

        let have_sets_failed = is_set_missing && !succeeds(sets::ensure_sets(client)).await;
        let without_namespace = create_namespaces(client, plan.accepted).await;
        // Such a cluster is not marked as accepted, so the next pass tries again.
        plan.writes.retain(|write| !without_namespace.contains(&write.name));
        let retry_creation = (have_sets_failed || !without_namespace.is_empty()).then_some(write::RETRY_AFTER);
        let retry_writes = write::send_all(client, plan.writes).await;
        requeue_after = [plan.due, retry_creation, retry_writes].into_iter().flatten().min();
    }
}

/// Returns the clusters for which that failed.
async fn create_namespaces(client: &Client, mut clusters: Vec<String>) -> HashSet<String> {
    clusters.retain(|name| names::dns_label(name).is_ok());
    let create = |name: String| async move { (!succeeds(ensure_namespace(client, &name)).await).then_some(name) };
    stream::iter(clusters).map(create).buffer_unordered(write::CONCURRENT).filter_map(ready).collect().await
}

async fn succeeds(work: impl Future<Output = anyhow::Result<()>>) -> bool {
    let outcome = timeout(api::TIMEOUT, work).await.map_err(anyhow::Error::from).flatten();
    outcome.inspect_err(|error| tracing::warn!("{error:#}; trying again")).is_ok()
}
