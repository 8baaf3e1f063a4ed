//! What the views know of one hub. A list, a dump and a watch all fill it the same way.

use std::collections::BTreeMap;

use berth_crds::{
    berth::{AgentTooOld, CLUSTER_IMPORT, ClusterReportBody, LABEL_PROPAGATION, NODE_PLACEMENT},
    key::ObjectKey,
    ocm::{self, ManagedClusterSet, PlacementDecision},
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Error, Value};

use crate::{
    NamespaceFilter,
    cluster::ClusterRow,
    pause::PauseRow,
    placement::{PlacementRow, Selections, selections},
    policy::PolicyRow,
    qualified_name, read,
};

/// The kinds that the views read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HubKind {
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
    Placement,
    PlacementDecision,
    ClusterReport,
    Footprint,
    ClusterImport,
    LabelPropagation,
    NodePlacement,
    Pause,
}

impl HubKind {
    pub fn of(group: &str, kind: &str) -> Option<Self> {
        Some(match (group, kind) {
            (ocm::GROUP, "ManagedCluster") => Self::ManagedCluster,
            (ocm::GROUP, "ManagedClusterSet") => Self::ManagedClusterSet,
            (ocm::GROUP, "ManagedClusterSetBinding") => Self::ManagedClusterSetBinding,
            (ocm::GROUP, "Placement") => Self::Placement,
            (ocm::GROUP, "PlacementDecision") => Self::PlacementDecision,
            ("berth.dev", "ClusterReport") => Self::ClusterReport,
            ("berth.dev", "Footprint") => Self::Footprint,
            ("berth.dev", CLUSTER_IMPORT) => Self::ClusterImport,
            ("berth.dev", LABEL_PROPAGATION) => Self::LabelPropagation,
            ("berth.dev", NODE_PLACEMENT) => Self::NodePlacement,
            ("berth.dev", "Pause") => Self::Pause,
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct HubSnapshot {
    pub(crate) clusters: BTreeMap<String, ClusterRow>,
    pub(crate) sets: BTreeMap<String, ManagedClusterSet>,
    /// The scheduler reads only the name of a binding, so its key is all there is to keep.
    pub(crate) bindings: BTreeMap<ObjectKey, ()>,
    pub(crate) placements: BTreeMap<ObjectKey, PlacementRow>,
    pub(crate) decisions: BTreeMap<ObjectKey, PlacementDecision>,
    pub(crate) reports: BTreeMap<String, ClusterReportBody>,
    /// Kept as JSON, because an invalid Footprint is shown with its fault.
    pub(crate) footprints: BTreeMap<ObjectKey, Value>,
    pub(crate) policies: BTreeMap<(ObjectKey, HubKind), PolicyRow>,
    pauses: BTreeMap<String, PauseRow>,
}

impl HubSnapshot {
    /// Adds or replaces an object. `None` removes it, and so does an object that cannot be read.
    pub fn set(&mut self, kind: HubKind, key: ObjectKey, object: Option<&Value>) -> Result<(), Error> {
        let name = key.name.to_string();
        match kind {
            HubKind::ManagedCluster => {
                replace(&mut self.clusters, name, object, |json| Ok(ClusterRow::new(&read::cluster(json)?)))
            }
            HubKind::ManagedClusterSet => replace(&mut self.sets, name, object, Deserialize::deserialize),
            HubKind::ManagedClusterSetBinding => replace(&mut self.bindings, key, object, |_| Ok(())),
            HubKind::Placement => {
                replace(&mut self.placements, key, object, |json| Ok(PlacementRow::new(&read::placement(json)?)))
            }
            HubKind::PlacementDecision => replace(&mut self.decisions, key, object, Deserialize::deserialize),
            HubKind::ClusterReport => replace(&mut self.reports, name, object, Deserialize::deserialize),
            HubKind::Pause => replace(&mut self.pauses, name, object, |json| Ok(PauseRow::new(json))),
            HubKind::Footprint => replace(&mut self.footprints, key, object, |json| Ok(json.clone())),
            HubKind::ClusterImport | HubKind::LabelPropagation | HubKind::NodePlacement => {
                replace(&mut self.policies, (key, kind), object, |json| read::policy(json).map(PolicyRow::new))
            }
        }
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterRow> {
        self.clusters.get(name)
    }

    pub fn report(&self, cluster: &str) -> Option<&ClusterReportBody> {
        self.reports.get(cluster)
    }

    pub fn placement(&self, key: &ObjectKey) -> Option<&PlacementRow> {
        self.placements.get(key)
    }

    pub fn policy(&self, kind: &str, key: &ObjectKey) -> Option<&PolicyRow> {
        self.policies.get(&(key.clone(), HubKind::of("berth.dev", kind)?))
    }

    pub fn selections(&self) -> Selections {
        selections(&self.decisions)
    }

    /// Adds to a cluster's row what other objects say of its agent.
    pub(crate) fn with_agent(&self) -> impl Fn(&ClusterRow) -> ClusterRow {
        let mut too_old = BTreeMap::<&str, Vec<String>>::new();
        for policy in self.policies.values() {
            for listed in policy.clusters.iter().filter(|listed| listed.reason == AgentTooOld::REASON) {
                too_old.entry(&listed.name).or_default().push(qualified_name(&policy.namespace, &policy.name));
            }
        }
        move |cluster| ClusterRow {
            agent_version: self
                .report(&cluster.name)
                .map(|report| report.link.agent_version.clone())
                .unwrap_or_default(),
            too_old_for: too_old.get(&*cluster.name).cloned().unwrap_or_default(),
            ..cluster.clone()
        }
    }

    pub(crate) fn pauses_in_force(&self, now: Timestamp) -> impl Iterator<Item = &PauseRow> {
        self.pauses.values().filter(move |pause| pause.scope.is_in_force(now))
    }

    /// Those that apply to a policy of these namespaces.
    pub(crate) fn pauses_for(&self, namespaces: NamespaceFilter, now: Timestamp) -> Vec<PauseRow> {
        let applies = |pause: &&PauseRow| {
            pause.policies.is_empty() || pause.policies.iter().any(|policy| namespaces.includes(&policy.namespace))
        };
        self.pauses_in_force(now).filter(applies).cloned().collect()
    }

    /// Whether any agent has reported to this hub. A hub that serves no agents has no heartbeat either.
    pub fn serves_agents(&self) -> bool {
        !self.reports.is_empty()
    }
}

fn replace<'a, K: Ord, T>(
    map: &mut BTreeMap<K, T>,
    key: K,
    object: Option<&'a Value>,
    read: impl FnOnce(&'a Value) -> Result<T, Error>,
) -> Result<(), Error> {
    map.remove(&key);
    if let Some(object) = object {
        map.insert(key, read(object)?);
    }
    Ok(())
}
