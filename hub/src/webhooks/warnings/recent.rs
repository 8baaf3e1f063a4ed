//! Remembers the latest edits of clusters. One kubectl command edits many, faster than decisions follow.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_crds::ocm::ManagedCluster;
use kube::ResourceExt;

const KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_EDITS: usize = 256;

/// By name, as they were admitted.
pub type Clusters = HashMap<String, Arc<ManagedCluster>>;

#[derive(Default)]
pub struct RecentEdits(VecDeque<(Instant, Arc<ManagedCluster>)>);

impl RecentEdits {
    pub fn add(&mut self, cluster: ManagedCluster, now: Instant) {
        if self.0.len() == MAX_EDITS {
            self.0.pop_front();
        }
        self.0.push_back((now, Arc::new(cluster)));
    }

    pub fn clusters(&mut self, now: Instant) -> Clusters {
        self.0.retain(|(admitted, _)| now.saturating_duration_since(*admitted) < KEPT_FOR);
        self.0.iter().map(|(_, cluster)| (cluster.name_any(), cluster.clone())).collect()
    }
}
