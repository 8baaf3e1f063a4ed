//! One PlacementDecision. It lists up to 100 of a Placement's clusters, so it is called a *slice*.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use berth_crds::ocm::{ClusterDecision, GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PLACEMENT_LABEL, PlacementDecision};

use super::fleet::Fleet;
use super::ids::ClusterId;
use super::reservation::{HOLDS_ANNOTATION, Reservation};
use crate::util::annotation;

/// The most clusters that one slice lists.
pub const SLICE_CAPACITY: usize = 100;

/// A decision group, as the labels of its PlacementDecisions name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct GroupId {
    pub index: u32,
    /// Empty for a group of clusters that match no named group.
    pub name: Arc<str>,
}

impl GroupId {
    fn from_labels(decision: &PlacementDecision) -> Option<Self> {
        decision.placement()?;
        let labels = decision.metadata.labels.as_ref()?;
        let index = labels.get(GROUP_INDEX_LABEL)?.parse().ok()?;
        Some(Self { index, name: labels.get(GROUP_NAME_LABEL)?.as_str().into() })
    }

    /// The labels of this group's PlacementDecisions.
    pub fn labels(&self, placement: &str) -> BTreeMap<String, String> {
        BTreeMap::from([
            (PLACEMENT_LABEL.into(), placement.into()),
            (GROUP_INDEX_LABEL.into(), self.index.to_string()),
            (GROUP_NAME_LABEL.into(), self.name.to_string()),
        ])
    }
}

/// Sorts slices by the length of their name and then by name, which puts `decision-2` before `decision-10`.
pub type Position = (usize, Arc<str>);

pub fn position(name: &Arc<str>) -> Position {
    (name.len(), name.clone())
}

pub struct Slice {
    pub name: Arc<str>,
    /// The object's `resourceVersion`.
    pub version: Arc<str>,
    /// Absent if a label is missing or malformed.
    pub group: Option<GroupId>,
    pub clusters: Vec<ClusterId>,
    /// The names in its first and last entry.
    pub(super) ends: Option<[Arc<str>; 2]>,
    /// In the order of `clusters`, or empty if no entry has a score.
    scores: Box<[Option<i64>]>,
    /// Whether the entries are sorted and have an empty `reason`, as the scheduler writes them.
    pub is_normalized: bool,
    pub is_terminating: bool,
    /// Whether it is called `<placement>-decision-<number>`.
    pub is_well_named: bool,
    pub reservations: Arc<[Reservation]>,
    /// Of the annotation that records them, which is slow to parse.
    reservations_hash: u64,
}

impl Slice {
    /// `clusters` are the ids of the decision's entries, and `placement` is the name of its Placement. `old` is the version
    /// that it replaces.
    pub(super) fn new(
        name: Arc<str>,
        decision: &PlacementDecision,
        placement: &str,
        clusters: Vec<ClusterId>,
        old: Option<&Self>,
        fleet: &Fleet,
    ) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let reservations_hash = HASHER.hash_one(annotation(&decision.metadata, HOLDS_ANNOTATION));
        let same = old.filter(|old| old.reservations_hash == reservations_hash);
        let entries = entries(decision);
        let has_scores = entries.iter().any(|entry| entry.score.is_some());
        let order = |(entry, &id): (&ClusterDecision, &ClusterId)| (Reverse(entry.score), fleet.name_order(id));
        let is_sorted = entries.iter().zip(&clusters).is_sorted_by_key(order);
        let number = name.strip_prefix(placement).and_then(|rest| rest.strip_prefix("-decision-"));
        Self {
            version: decision.metadata.resource_version.as_deref().unwrap_or_default().into(),
            group: GroupId::from_labels(decision),
            ends: clusters
                .first()
                .zip(clusters.last())
                .map(|(&first, &last)| [first, last].map(|id| fleet.name(id).clone())),
            clusters,
            scores: if has_scores { entries.iter().map(|entry| entry.score).collect() } else { Box::default() },
            is_normalized: is_sorted && entries.iter().all(|entry| entry.reason.is_empty()),
            is_terminating: decision.metadata.deletion_timestamp.is_some(),
            is_well_named: number.is_some_and(|number| number.parse::<u32>().is_ok()),
            reservations: same.map_or_else(|| Reservation::read(decision).into(), |old| old.reservations.clone()),
            reservations_hash,
            name,
        }
    }

    pub fn position(&self) -> Position {
        position(&self.name)
    }

    /// Each cluster with the score of its entry.
    pub fn scores(&self) -> impl Iterator<Item = (ClusterId, Option<i64>)> {
        let scores = self.scores.iter().copied().chain(std::iter::repeat(None));
        self.clusters.iter().copied().zip(scores)
    }
}

pub fn entries(decision: &PlacementDecision) -> &[ClusterDecision] {
    decision.status.as_ref().map_or(&[], |status| &status.decisions)
}
