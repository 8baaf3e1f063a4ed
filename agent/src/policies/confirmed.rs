//! The policies that the hub confirms at this moment. Only those may evict a pod or remove a label.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_crds::berth::{NODE_PLACEMENT, PlacementName};
use berth_proto::v1;

/// It is `None` without a stream, while the cluster's own API server is failing, and on a replica that does not lead.
pub type Confirmation = Option<Arc<ConfirmedGenerations>>;

/// What the hub says on an open stream.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ConfirmedGenerations {
    /// The policies that the hub confirms, as UID and generation.
    ///
    /// This changes before the Assignments do, so a reader whose cache lacks one of these is behind.
    pub generations: BTreeSet<(String, i64)>,
    /// The NodePlacements that the hub names without sending their spec, as `namespace/name`.
    pub withheld: BTreeSet<String>,
    /// The ManagedCluster's labels, if the hub sends them.
    pub cluster_labels: Option<BTreeMap<String, String>>,
    /// These count at once. The Assignments get them a moment later, and keep them while there is no stream.
    pub restrictions: Vec<v1::Restriction>,
}

impl ConfirmedGenerations {
    pub fn of(entries: &BTreeMap<PlacementName, v1::Entry>, restrictions: &[v1::Restriction]) -> Self {
        let cluster_labels = entries.values().find_map(|entry| Some(entry.cluster_labels.as_ref()?.labels.clone()));
        let mut confirmed = Self { cluster_labels, restrictions: restrictions.to_vec(), ..Self::default() };
        for (placement, entry) in entries {
            for policy in &entry.policies {
                if !policy.spec_json.is_empty() {
                    confirmed.generations.insert((policy.uid.clone(), policy.generation));
                } else if policy.kind == NODE_PLACEMENT {
                    confirmed.withheld.insert(format!("{}/{}", placement.namespace, policy.name));
                }
            }
        }
        confirmed
    }

    pub fn restricts(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.restrictions.iter().any(|restriction| restriction.covers(kind, namespace, name))
    }

    pub fn contains(&self, uid: &str, generation: i64) -> bool {
        self.generations.contains(&(uid.to_owned(), generation))
    }
}
