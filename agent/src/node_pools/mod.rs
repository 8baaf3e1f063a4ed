//! In a hosting cluster: reports the NodePools of the guests that the hub asks about. It watches nothing until then.

mod answers;

use std::collections::BTreeMap;

use berth_crds::{key::ObjectKey, kind::Kind};
use berth_rules::control_plane::{HOSTED_CLUSTERS, NODE_POOLS};
use berth_runtime::cache::{Cache, Change, Changes, State};
use futures::{FutureExt, StreamExt};
use kube::api::DynamicObject;

use self::answers::{HostedCluster, Pool, answers};
use crate::{
    cache::dynamic,
    channels::{Channels, publish},
};

pub async fn report(cache: Cache, channels: Channels) -> anyhow::Result<()> {
    let mut requests = channels.guest_requests.subscribe();
    loop {
        requests.wait_for(|requests| !requests.guests.is_empty()).await?;
        let mut clusters = Followed::new(&cache, &HOSTED_CLUSTERS, HostedCluster::read);
        let mut pools = Followed::new(&cache, &NODE_POOLS, Pool::read);
        loop {
            // A NodePool that a stale cache lacks, or has in an older form, would take labels off Nodes.
            let known = clusters.fresh().zip(pools.fresh());
            let reports = known.map(|(clusters, pools)| answers(&requests.borrow_and_update(), clusters, pools));
            publish(&channels.guest_reports, reports.unwrap_or_default());
            tokio::select! {
                () = clusters.changed() => {}
                () = pools.changed() => {}
                changed = requests.changed() => changed?,
            }
            if requests.borrow().guests.is_empty() {
                break;
            }
        }
        publish(&channels.guest_reports, Vec::new());
    }
}

/// What is needed of every object of one kind.
struct Followed<T> {
    changes: Changes<DynamicObject>,
    read: fn(&DynamicObject) -> T,
    state: State,
    objects: BTreeMap<ObjectKey, T>,
}

impl<T: PartialEq> Followed<T> {
    fn new(cache: &Cache, kind: &Kind, read: fn(&DynamicObject) -> T) -> Self {
        let changes = cache.subscribe(dynamic(kind));
        Self { changes, read, state: State::Syncing, objects: BTreeMap::new() }
    }

    fn fresh(&self) -> Option<&BTreeMap<ObjectKey, T>> {
        (self.state == State::Fresh).then_some(&self.objects)
    }

    /// Waits for a change that matters, and takes in those that have come with it. It is safe to cancel.
    async fn changed(&mut self) {
        loop {
            let Some(change) = self.changes.next().await else { return std::future::pending().await };
            if self.apply(change) {
                break;
            }
        }
        while let Some(Some(change)) = self.changes.next().now_or_never() {
            self.apply(change);
        }
    }

    fn apply(&mut self, change: Change<DynamicObject>) -> bool {
        match change {
            Change::Upsert(object) => {
                let (key, new) = (ObjectKey::of(&object.metadata), (self.read)(&object));
                let is_new = self.objects.get(&key) != Some(&new);
                self.objects.insert(key, new);
                is_new
            }
            Change::Remove(key) => self.objects.remove(&key).is_some(),
            Change::State(state) => std::mem::replace(&mut self.state, state) != state,
            Change::Unreadable(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::v1;
    use serde_json::json;

    use super::*;
    use crate::fake_cluster::{FakeCluster, eventually, let_time_pass};

    const POOLS: &str = "nodepools.hypershift.openshift.io";

    #[tokio::test(start_paused = true)]
    async fn node_pools_are_watched_only_on_request_and_reported_only_while_fresh() {
        let cluster = FakeCluster::start();
        let metadata = json!({"namespace": "clusters", "name": "demo"});
        cluster.server().put("hostedclusters.hypershift.openshift.io", json!({"metadata": metadata}));
        cluster.server().put(POOLS, json!({"metadata": metadata, "spec": {"clusterName": "demo"}}));
        tokio::spawn(report(cluster.cache.clone(), cluster.channels.clone()));
        let_time_pass().await;
        assert_eq!(cluster.server().watches_of(POOLS), [""; 0]);

        let guests = vec![v1::GuestRequest { cluster: "guest".into(), hosted_cluster: "clusters/demo".into() }];
        cluster.channels.guest_requests.send_replace(v1::GuestRequests { host: "east".into(), guests });
        let reported = || cluster.channels.guest_reports.borrow().first().map(|guest| guest.node_pools.pools.len());
        eventually("the NodePool", || reported() == Some(1)).await;
        cluster.server().broken.insert(POOLS.into());
        eventually("a stale answer to be withdrawn", || reported().is_none()).await;
        cluster.server().broken.clear();
        eventually("the NodePool again", || reported() == Some(1)).await;

        cluster.channels.guest_requests.send_replace(v1::GuestRequests::default());
        eventually("the watch to end", || reported().is_none() && cluster.server().watches_of(POOLS).is_empty()).await;
    }
}
