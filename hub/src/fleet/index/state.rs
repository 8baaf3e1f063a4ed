//! The index's data, and the objects that it stores as they come: clusters, pins and reports.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::{Arc, OnceLock},
    time::Instant,
};

use berth_crds::{
    berth::{
        AssignedGroup, Capabilities, Challenge, ClusterReport, ClusterReportBody, Finding, FootprintReport,
        FootprintSpec, GuestReport, Link, PlacementName, PolicyReport, Restriction, SecondAgent,
    },
    key::ObjectKey,
    ocm::{ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding, Placement},
    selector::Selector,
};
use berth_proto::v1;
use berth_runtime::cache::State;
use berth_scheduler::Eligibility;
use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::known::{KnownPause, KnownPreview};
use crate::fleet::{
    arrivals::{Arrivals, Published},
    freshness::Freshness,
    liveness::ReplicaLiveness,
    pin::Pin,
    policies::{
        policy::Policy,
        revision::{PolicyKey, Revision},
        targets::PolicyTargets,
    },
    receipts::{Receipts, ReportVersion},
    work::AgentWork,
};

pub struct Index {
    pub freshness: Freshness,
    pub liveness: ReplicaLiveness,
    pub arrivals: Arrivals,
    /// Those of the other replicas, each with the time until which it counts.
    pub(super) published_arrivals: Vec<(Instant, Published)>,
    /// They are shared, so that a forecast needs no copy of the fleet.
    pub clusters: HashMap<String, Arc<ManagedCluster>>,
    pub pins: HashMap<String, Pin>,
    /// They are boxed, since up to half of the table is empty.
    pub reports: HashMap<String, Box<Report>>,
    /// By replica.
    pub(super) receipts: HashMap<String, Receipts>,
    /// By hosting cluster, then by guest.
    pub(super) guests: HashMap<String, BTreeMap<String, Hosting>>,
    /// By cluster, when a klusterlet last renewed its Lease.
    pub(super) klusterlets: HashMap<String, Timestamp>,
    /// By cluster. It is empty without `--import-klusterlets`.
    pub works: HashMap<String, AgentWork>,
    /// A set whose selector is invalid has no members.
    pub sets: BTreeMap<String, (ManagedClusterSet, Option<Selector>)>,
    /// By namespace, then by name.
    pub bindings: HashMap<String, BTreeMap<String, ManagedClusterSetBinding>>,
    pub placements: HashMap<PlacementName, KnownPlacement>,
    pub policies: BTreeMap<PolicyKey, Policy>,
    pub pauses: BTreeMap<String, KnownPause>,
    pub previews: BTreeMap<ObjectKey, KnownPreview>,
    /// Those that are valid and wait for an answer.
    pub(super) served_previews: BTreeSet<ObjectKey>,
    pub footprints: HashMap<ObjectKey, KnownFootprint>,
    /// By namespace, the oldest first.
    pub(super) valid_footprints: BTreeMap<String, Vec<ValidFootprint>>,
    pub revisions: HashMap<ObjectKey, Revision>,
    pub(super) policy_targets: HashMap<PlacementName, PolicyTargets>,
    /// When the clusters in each Placement's groups last changed.
    pub(super) regrouped: HashMap<PlacementName, Instant>,
    pub(super) slices: HashMap<Arc<ObjectKey>, Slice>,
    pub(super) slices_of_cluster: HashMap<String, BTreeSet<Arc<ObjectKey>>>,
    pub(super) slices_of_placement: HashMap<PlacementName, BTreeSet<Arc<ObjectKey>>>,
    /// By cluster.
    pub(super) departures: HashMap<String, BTreeMap<PlacementName, Departure>>,
}

/// Who must look at the index again after a change.
#[must_use]
#[derive(Debug, PartialEq)]
pub enum Affected {
    /// The controllers, and the streams of these clusters.
    Clusters(Vec<String>),
    All,
    NoChange,
}

impl Affected {
    /// No stream is affected.
    pub const CONTROLLERS_ONLY: Self = Self::Clusters(Vec::new());

    pub(super) fn add_to(self, affected: &mut Vec<String>) {
        if let Self::Clusters(clusters) = self {
            affected.extend(clusters);
        }
    }
}

/// A ClusterReport without its lists of findings and pools.
#[derive(Default)]
pub struct Report {
    pub version: ReportVersion,
    /// Without its `capabilities`.
    pub link: Link,
    /// Those that this version knows.
    pub capabilities: Capabilities,
    pub policies: Vec<PolicyReport>,
    pub footprints: Vec<FootprintReport>,
    pub guests: Vec<GuestReport>,
    pub challenge: Option<Challenge>,
    pub second_agent: Option<SecondAgent>,
}

impl From<ClusterReportBody> for Report {
    fn from(body: ClusterReportBody) -> Self {
        let ClusterReportBody { mut link, mut policies, footprints, guests, challenge, second_agent, .. } = body;
        for policy in &mut policies {
            // A rollout needs to know no more of the findings than whether a Pause holds a pod.
            let is_paused = policy.findings.iter().any(|finding| finding.reason == Restriction::PAUSED);
            let paused = is_paused.then(|| Finding { reason: Restriction::PAUSED.into(), ..Finding::default() });
            policy.findings = Vec::from_iter(paused);
            policy.pools = Vec::new();
        }
        policies.shrink_to_fit();
        let capabilities = Capabilities::from_names(&std::mem::take(&mut link.capabilities));
        Self {
            version: ReportVersion::default(),
            link,
            capabilities,
            policies,
            footprints,
            guests,
            challenge,
            second_agent,
        }
    }
}

/// Where a cluster's HostedCluster is.
#[derive(PartialEq)]
pub(super) struct Hosting {
    pub host: String,
    /// As `namespace/name`. It is empty if only ACM's annotation is there, which names just the host.
    pub hosted_cluster: String,
    /// The UID that it had when the cluster was imported, if it was.
    pub uid: String,
}

/// One PlacementDecision.
#[derive(Clone)]
pub(super) struct Slice {
    pub placement: PlacementName,
    pub group: AssignedGroup,
    pub clusters: BTreeSet<String>,
}

/// A cluster has just left a Placement's decisions, and keeps its entry for a moment.
pub(super) struct Departure {
    pub group: AssignedGroup,
    pub until: Instant,
}

pub struct KnownPlacement {
    /// Absent if it does not fit its type.
    pub(super) object: Option<Placement>,
    /// Compiled on first use, since few Placements have policies.
    pub(super) eligibility: OnceLock<Option<Eligibility>>,
}

pub struct KnownFootprint {
    pub uid: String,
    pub generation: i64,
    pub spec: Result<FootprintSpec, String>,
}

pub(super) struct ValidFootprint {
    pub created: Option<Timestamp>,
    /// As agents get it.
    pub message: Arc<v1::Footprint>,
}

/// Inserts the value, or removes the key if there is none.
pub(super) fn put<K: Hash + Eq, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// That annotation repeats the whole object. The others stay, because a Placement's CEL can read them.
pub(super) fn drop_last_applied(metadata: &mut ObjectMeta) {
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}

impl Index {
    /// `replica` is the name of this process's Lease.
    pub fn new(replica: String) -> Self {
        Self {
            freshness: Freshness::default(),
            liveness: ReplicaLiveness::new(replica),
            arrivals: Arrivals::default(),
            published_arrivals: Vec::new(),
            clusters: HashMap::new(),
            pins: HashMap::new(),
            reports: HashMap::new(),
            receipts: HashMap::new(),
            guests: HashMap::new(),
            klusterlets: HashMap::new(),
            works: HashMap::new(),
            sets: BTreeMap::new(),
            bindings: HashMap::new(),
            placements: HashMap::new(),
            policies: BTreeMap::new(),
            pauses: BTreeMap::new(),
            previews: BTreeMap::new(),
            served_previews: BTreeSet::new(),
            footprints: HashMap::new(),
            valid_footprints: BTreeMap::new(),
            revisions: HashMap::new(),
            policy_targets: HashMap::new(),
            regrouped: HashMap::new(),
            slices: HashMap::new(),
            slices_of_cluster: HashMap::new(),
            slices_of_placement: HashMap::new(),
            departures: HashMap::new(),
        }
    }

    /// Whether every source is Fresh and this replica's heartbeats come back. Nothing is sent or decided otherwise.
    pub fn is_current(&self, now: Instant) -> bool {
        self.freshness.is_fresh() && self.liveness.healthy_since(now).is_some()
    }

    /// Since when this replica has followed the fleet with no gap longer than a short list. Time before that counts
    /// against no cluster. While it is `None`, the replica holds no stream.
    pub fn observing_since(&self, now: Instant) -> Option<Instant> {
        if self.freshness.is_stale(now) {
            return None;
        }
        let heartbeats_since = self.liveness.healthy_since(now)?;
        Some(self.freshness.recovered_at().map_or(heartbeats_since, |recovered| recovered.max(heartbeats_since)))
    }

    pub fn set_state(&mut self, source: &str, state: State, now: Instant) -> Affected {
        self.freshness.set(source, state, now);
        if state == State::Syncing { Affected::CONTROLLERS_ONLY } else { Affected::All }
    }

    pub fn cluster(&self, name: &str) -> Option<&ManagedCluster> {
        self.clusters.get(name).map(Arc::as_ref)
    }

    pub fn all_clusters(&self) -> impl Iterator<Item = &ManagedCluster> {
        self.clusters.values().map(Arc::as_ref)
    }

    pub fn put_cluster(&mut self, name: String, mut cluster: Option<ManagedCluster>) -> Affected {
        if let Some(cluster) = &mut cluster {
            drop_last_applied(&mut cluster.metadata);
            cluster.spec.managed_cluster_client_configs = Vec::new();
        } else {
            self.departures.remove(&name);
        }
        let mut affected = self.put_hosting(&name, cluster.as_ref().and_then(Hosting::of));
        put(&mut self.clusters, name.clone(), cluster.map(Arc::new));
        affected.push(name);
        Affected::Clusters(affected)
    }

    pub fn put_pin(&mut self, cluster: String, pin: Option<Pin>) -> Affected {
        put(&mut self.pins, cluster.clone(), pin);
        Affected::Clusters(vec![cluster])
    }

    pub fn put_report(&mut self, cluster: String, report: Option<ClusterReport>) -> Affected {
        let report = report.map(|ClusterReport { metadata, spec }| {
            let version = ReportVersion::of(&spec.link, &metadata.resource_version.unwrap_or_default());
            let mut report = Report { version, ..spec.into() };
            self.receipts.get(&report.link.replica).into_iter().for_each(|receipts| report.apply(receipts));
            Box::new(report)
        });
        let relayed =
            [self.reports.get(&cluster), report.as_ref()].map(|report| Some((&report?.link, &report?.guests)));
        let guests = self.guests.get(&cluster).filter(|_| relayed[0] != relayed[1]);
        let affected = guests.into_iter().flat_map(BTreeMap::keys).chain([&cluster]).cloned().collect();
        put(&mut self.reports, cluster, report);
        Affected::Clusters(affected)
    }

    pub fn put_work(&mut self, cluster: String, work: Option<AgentWork>) -> Affected {
        put(&mut self.works, cluster, work);
        Affected::CONTROLLERS_ONLY
    }

    /// Whether a key has ever been pinned for this ManagedCluster.
    pub fn has_joined(&self, name: &str) -> bool {
        let uid = self.clusters.get(name).and_then(|cluster| cluster.metadata.uid.as_ref());
        self.pins.get(name).is_some_and(|pin| Some(&pin.uid) == uid)
    }

    /// The cluster's report, if its agent's stream is open now.
    pub fn live_report(&self, cluster: &str, now: Instant) -> Option<&Report> {
        self.reports.get(cluster).map(Box::as_ref).filter(|report| self.liveness.is_open(&report.link, now))
    }
}
