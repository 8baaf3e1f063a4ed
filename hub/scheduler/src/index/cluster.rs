//! The parts of a ManagedCluster and of its AddOnPlacementScores that scheduling reads. CEL has its own copy.
//!
//! An update that changes none of these parts, such as a heartbeat, causes no further work.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_crds::interner::Interner;
use berth_crds::ocm::{AddOnPlacementScoreStatus, AddOnScore, ManagedCluster, Taint};
use berth_crds::quantity::Quantity;
use berth_crds::selector::Selector;
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    /// In the order in which they index arrays.
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Cluster {
    pub labels: LabelMap,
    pub claims: LabelMap,
    pub taints: Box<[Taint]>,
    /// Whether only the object's metadata could be parsed. Such a cluster stays in the Placements that already select
    /// it, and no other selects it.
    pub is_unreadable: bool,
    allocatable: [Option<f64>; 2],
}

impl Cluster {
    pub fn new(object: &ManagedCluster, interner: &mut Interner<str>) -> Self {
        let status = object.status.as_ref();
        let allocatable = Resource::ALL.map(|resource| {
            let status = status.filter(|status| status.capacity.contains_key(resource.name()))?;
            Quantity::parse(&status.allocatable.get(resource.name())?.0)?.to_go_float()
        });
        let claims = status.iter().flat_map(|status| &status.cluster_claims).map(|claim| (&claim.name, &claim.value));
        Self {
            labels: LabelMap::new(object.metadata.labels.iter().flatten(), interner),
            claims: LabelMap::new(claims, interner),
            taints: object.spec.taints.as_slice().into(),
            is_unreadable: false,
            allocatable,
        }
    }

    /// The allocatable amount, if the cluster also reports a capacity for the resource.
    pub fn allocatable(&self, resource: Resource) -> Option<f64> {
        self.allocatable[resource as usize]
    }
}

/// A cluster's labels or claims, sorted by key.
#[derive(Debug, PartialEq)]
pub struct LabelMap(Box<[(Arc<str>, Arc<str>)]>);

impl LabelMap {
    /// If a key is repeated, its last value counts.
    fn new<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>, interner: &mut Interner<str>) -> Self {
        let sorted: BTreeMap<_, _> = pairs.collect();
        Self(
            sorted
                .into_iter()
                .map(|(key, value)| (interner.intern(key.as_str()), interner.intern(value.as_str())))
                .collect(),
        )
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| **key == *wanted).map(|(_, value)| &**value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Arc<str>, Arc<str>)> {
        self.0.iter()
    }

    pub fn satisfy(&self, selector: &Selector) -> bool {
        selector.matches_with(|key| self.get(key))
    }
}

/// The content of one AddOnPlacementScore.
#[derive(Debug, PartialEq)]
pub struct Scores {
    /// The object's name, which Placements call `resourceName`.
    pub resource: Arc<str>,
    values: Box<[AddOnScore]>,
    valid_until: Option<Timestamp>,
}

impl Scores {
    pub fn new(resource: Arc<str>, status: &AddOnPlacementScoreStatus) -> Self {
        let valid_until = status.valid_until.as_ref().map(|time| time.0);
        Self { resource, values: status.scores.as_slice().into(), valid_until }
    }

    /// The score called `name`, or 0 if it is missing or has expired.
    pub fn value(&self, name: &str, now: Timestamp) -> i64 {
        if self.has_expired(now) {
            return 0;
        }
        self.values.iter().find(|score| score.name == name).map_or(0, |score| score.value.into())
    }

    /// Every score, expired or not, as CEL sees them.
    pub fn all(&self) -> Vec<(String, i64)> {
        self.values.iter().map(|score| (score.name.clone(), score.value.into())).collect()
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.valid_until.is_some_and(|until| until < now)
    }

    /// When the scores will have expired, unless they already have or never will.
    pub fn expiry(&self, now: Timestamp) -> Option<Timestamp> {
        if self.has_expired(now) {
            return None;
        }
        self.valid_until?.checked_add(SignedDuration::from_millis(1)).ok()
    }
}
