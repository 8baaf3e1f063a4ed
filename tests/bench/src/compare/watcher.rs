//! The decisions as a consumer sees them, event by event.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use anyhow::{Result, bail};
use berth_crds::ocm::{PLACEMENT_LABEL, Placement, PlacementDecision};
use futures::TryStreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::scheduler::fleet::Desired;

#[derive(Default)]
pub struct Seen {
    /// By the name of a PlacementDecision.
    slices: HashMap<String, BTreeSet<String>>,
    /// By cluster and then by Placement, how many slices list it.
    listings: HashMap<String, HashMap<String, usize>>,
    /// The Placements that have a condition.
    pub decided: BTreeSet<String>,
    /// The cluster that is meant to leave.
    pub tainted: String,
    /// How often a cluster has left a Placement that still selects it.
    pub flickers: usize,
    pub last_event: Option<Instant>,
}

impl Seen {
    pub fn lists(&self, cluster: &str) -> bool {
        self.listings.get(cluster).is_some_and(|placements| placements.values().any(|count| *count > 0))
    }

    fn put_decision(&mut self, decision: &PlacementDecision, exists: bool) {
        let placement = decision.labels().get(PLACEMENT_LABEL).cloned().unwrap_or_default();
        let is_ranked = matches!(Desired::named(&placement), Some(Desired::Best));
        let now = BTreeSet::from_iter(decision.clusters().filter(|_| exists).map(String::from));
        let before = self.slices.insert(decision.name_any(), now.clone()).unwrap_or_default();
        for cluster in now.symmetric_difference(&before) {
            let count = self.listings.entry(cluster.clone()).or_default().entry(placement.clone()).or_default();
            *count = if now.contains(cluster) { *count + 1 } else { *count - 1 };
            self.flickers += usize::from(*count == 0 && !is_ranked && *cluster != self.tainted);
        }
    }

    fn put_placement(&mut self, placement: &Placement, _exists: bool) {
        if placement.status.as_ref().is_some_and(|status| !status.conditions.is_empty()) {
            self.decided.insert(placement.name_any());
        }
    }
}

/// Returns only with an error.
pub async fn follow(client: Client, seen: &watch::Sender<Seen>) -> Result<()> {
    tokio::try_join!(
        follow_kind(client.clone(), seen, Seen::put_decision),
        follow_kind(client, seen, Seen::put_placement)
    )
    .map(drop)
}

/// The project's cache is of no use here, since it may merge the events that make a flicker.
async fn follow_kind<K>(client: Client, seen: &watch::Sender<Seen>, put: fn(&mut Seen, &K, bool)) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + 'static,
{
    let api = Api::<K>::all(client);
    let listed = api.list(&<_>::default()).await?;
    seen.send_modify(|seen| listed.iter().for_each(|object| put(seen, object, true)));
    let mut version = listed.metadata.resource_version.unwrap_or_default();
    loop {
        let mut events = Box::pin(api.watch(&WatchParams::default(), &version).await?);
        while let Some(event) = events.try_next().await? {
            let (object, exists) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(bookmark) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => bail!("the watch has failed: {status}"),
            };
            version = object.resource_version().unwrap_or_default();
            seen.send_modify(|seen| {
                put(seen, &object, exists);
                seen.last_event = Some(Instant::now());
            });
        }
    }
}
