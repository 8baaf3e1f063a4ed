//! The facts about a cluster that scheduling reads, apart from CEL.
//!
//! An update that leaves them equal, such as a heartbeat, stops here. Text that recurs across the fleet is shared.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use berth_crds::ocm::{AddOnPlacementScoreStatus, AddOnScore, ManagedCluster, Taint};
use berth_crds::quantity::Quantity;
use berth_crds::selector::Selector;
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

#[derive(Debug, PartialEq)]
pub struct Cluster {
    pub labels: LabelMap,
    pub claims: LabelMap,
    pub taints: Box<[Taint]>,
    /// Only its metadata is known. It stays where it is selected, and is not newly picked.
    pub is_unreadable: bool,
    allocatable: [Option<f64>; 2],
}

impl Cluster {
    pub fn new(object: &ManagedCluster, interner: &mut Interner) -> Self {
        let status = object.status.as_ref();
        let allocatable = ["cpu", "memory"].map(|resource| {
            let status = status.filter(|status| status.capacity.contains_key(resource))?;
            Quantity::parse(&status.allocatable.get(resource)?.0)?.to_go_float()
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

    /// The allocatable amount, if the cluster also reports a capacity for it.
    pub fn allocatable(&self, resource: Resource) -> Option<f64> {
        self.allocatable[resource as usize]
    }
}

/// A small map, sorted by key.
#[derive(Debug, PartialEq)]
pub struct LabelMap(Box<[(Arc<str>, Arc<str>)]>);

impl LabelMap {
    /// Of two pairs with one key, the last counts.
    fn new<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>, interner: &mut Interner) -> Self {
        let sorted: BTreeMap<_, _> = pairs.collect();
        Self(sorted.into_iter().map(|(key, value)| (interner.intern(key), interner.intern(value))).collect())
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| **key == *wanted).map(|(_, value)| &**value)
    }

    pub fn satisfy(&self, selector: &Selector) -> bool {
        selector.matches_with(|key| self.get(key))
    }
}

/// One copy of each label and claim text.
#[derive(Default)]
pub struct Interner {
    known: HashSet<Arc<str>>,
    sweep_at: usize,
}

impl Interner {
    fn intern(&mut self, text: &str) -> Arc<str> {
        if let Some(word) = self.known.get(text) {
            return word.clone();
        }
        // Sweeping whenever the set has doubled bounds its size at a constant cost per word.
        if self.known.len() >= self.sweep_at {
            self.known.retain(|word| Arc::strong_count(word) > 1);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        let word = Arc::<str>::from(text);
        self.known.insert(word.clone());
        word
    }
}

/// The content of one AddOnPlacementScore.
#[derive(Debug, PartialEq)]
pub struct Scores {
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
        let fresh = !self.has_expired(now);
        self.values.iter().find(|score| fresh && score.name == name).map_or(0, |score| score.value.into())
    }

    /// Every score, expired or not, as CEL sees them.
    pub fn all(&self) -> Vec<(String, i64)> {
        self.values.iter().map(|score| (score.name.clone(), score.value.into())).collect()
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.valid_until.is_some_and(|until| until < now)
    }

    /// The first moment after `now` at which the scores no longer count.
    pub fn expiry(&self, now: Timestamp) -> Option<Timestamp> {
        self.valid_until.filter(|&until| now <= until)?.checked_add(jiff::SignedDuration::from_millis(1)).ok()
    }
}
