//! Selects clusters one at a time so that they spread over topologies, such as regions or zones.
//!
//! The constraints form a tree: each subdivides the topologies of the one before, and compares only siblings. Clusters
//! in the same leaf differ only in rank, so each round looks at the best cluster of each leaf and not at all of them.

use std::cmp::Reverse;
use std::collections::HashMap;

use berth_crds::ocm::{SpreadConstraint, TopologyKeyType, UnsatisfiableSpread};

use super::candidate::Candidate;
use crate::index::{Cluster, ClusterId, ClusterIds, Fleet};
use crate::spec::{Prioritizer, Rules};

/// The bits that each constraint takes in [`PathState::emptiness`].
const BITS_PER_LEVEL: u32 = 6;
const EMPTIEST: i64 = (1 << BITS_PER_LEVEL) - 1;
const ROOT: usize = 0;

pub fn is_hard(constraint: &SpreadConstraint) -> bool {
    constraint.when_unsatisfiable == UnsatisfiableSpread::DoNotSchedule
}

/// The cluster's value for the constraint's `topologyKey`.
pub fn topology<'a>(constraint: &SpreadConstraint, cluster: &'a Cluster) -> Option<&'a str> {
    match constraint.topology_key_type {
        TopologyKeyType::Label => cluster.labels.get(&constraint.topology_key),
        TopologyKeyType::Claim => cluster.claims.get(&constraint.topology_key),
    }
}

/// The clusters under one parent that have the same value for a constraint's key, or that lack the key.
#[derive(Default)]
struct Node {
    parent: usize,
    /// The position of its constraint.
    level: usize,
    has_key: bool,
    /// How many of its clusters are selected so far.
    selected: i64,
    /// In a leaf, the clusters that are not selected yet. The best is last.
    remaining: Vec<Member>,
}

#[derive(Clone, Copy)]
struct Member {
    candidate: Candidate,
    /// Its position in name order, which breaks ties without comparing strings.
    name_rank: usize,
}

/// What the constraints on the path from the root to a node say about selecting one more of its clusters.
#[derive(Clone, Copy, Default)]
struct PathState {
    /// Whether that would exceed the `maxSkew` of a hard constraint.
    exceeds_skew: bool,
    /// One bit for each topology key that the clusters lack. The first constraint has the highest bit.
    missing_keys: u32,
    /// How empty each node on the path is compared with its siblings. The first constraint has the highest bits.
    emptiness: i64,
}

/// The smallest and the largest of some numbers.
#[derive(Clone, Copy)]
struct Bounds {
    min: i64,
    max: i64,
}

impl Bounds {
    const EMPTY: Self = Self { min: i64::MAX, max: i64::MIN };

    fn including(self, value: i64) -> Self {
        Self { min: self.min.min(value), max: self.max.max(value) }
    }
}

/// Selects up to `wanted` clusters. Also returns each cluster's Spread score in the round that selected it, or in the
/// last round if none did.
pub(super) fn select(
    candidates: Vec<Candidate>,
    wanted: usize,
    rules: &Rules,
    fleet: &Fleet,
) -> (ClusterIds, HashMap<ClusterId, i64>) {
    let mut nodes = build_tree(candidates, &rules.spread, fleet);
    let weight = rules.weight(&Prioritizer::Spread);
    let mut selected = ClusterIds::default();
    let mut scores = HashMap::new();
    let mut leaf_scores = vec![0; nodes.len()];
    let mut contenders = Vec::new();
    for _ in 0..wanted {
        let paths = path_states(&nodes, &rules.spread);
        contenders.clear();
        for (leaf, node) in nodes.iter().enumerate() {
            if let Some(&best) = node.remaining.last()
                && (!paths[leaf].exceeds_skew || best.candidate.is_pinned())
            {
                contenders.push((leaf, best));
            }
        }

        let emptiness =
            contenders.iter().map(|&(leaf, _)| paths[leaf].emptiness).fold(Bounds::EMPTY, Bounds::including);
        leaf_scores.fill(-100);
        for &(leaf, _) in &contenders {
            leaf_scores[leaf] = spread_score(paths[leaf].emptiness, emptiness);
        }

        let winner = contenders.iter().min_by_key(|&&(leaf, Member { candidate, name_rank })| {
            let total = candidate.total.saturating_add(weight * leaf_scores[leaf]);
            (!candidate.is_pinned(), candidate.is_avoided, paths[leaf].missing_keys, Reverse(total), name_rank)
        });
        let Some(&(leaf, Member { candidate, .. })) = winner else { break };
        nodes[leaf].remaining.pop();
        selected.set(candidate.id, true);
        scores.insert(candidate.id, leaf_scores[leaf]);
        let mut node = leaf;
        while node != ROOT {
            nodes[node].selected += 1;
            node = nodes[node].parent;
        }
    }
    for (node, score) in nodes.iter().zip(leaf_scores) {
        scores.extend(node.remaining.iter().map(|member| (member.candidate.id, score)));
    }
    (selected, scores)
}

/// From -100 for the fullest leaf to 100 for the emptiest, or 0 if all are equal.
fn spread_score(emptiness: i64, Bounds { min, max }: Bounds) -> i64 {
    if min == max { 0 } else { 200 * (emptiness - min) / (max - min) - 100 }
}

/// Every parent comes before its children. A cluster that lacks the key of a hard constraint is left out.
fn build_tree(mut candidates: Vec<Candidate>, constraints: &[SpreadConstraint], fleet: &Fleet) -> Vec<Node> {
    candidates.sort_by_key(|candidate| fleet.name_order(candidate.id));
    let mut nodes = vec![Node::default()];
    let mut children = HashMap::new();
    for (name_rank, candidate) in candidates.into_iter().enumerate() {
        let Some(cluster) = fleet.cluster(candidate.id) else { continue };
        if constraints.iter().any(|constraint| is_hard(constraint) && topology(constraint, cluster).is_none()) {
            continue;
        }
        let mut node = ROOT;
        for (level, constraint) in constraints.iter().enumerate() {
            let value = topology(constraint, cluster);
            node = *children.entry((node, value)).or_insert_with(|| {
                nodes.push(Node { parent: node, level, has_key: value.is_some(), ..Default::default() });
                nodes.len() - 1
            });
        }
        nodes[node].remaining.push(Member { candidate, name_rank });
    }
    for node in &mut nodes {
        node.remaining.sort_by_key(|member| Reverse(member.candidate.order(fleet)));
    }
    nodes
}

/// The state of each node, in the order of `nodes`.
fn path_states(nodes: &[Node], constraints: &[SpreadConstraint]) -> Vec<PathState> {
    // For each parent, the fewest and the most clusters that are selected in one of its topologies.
    let mut selected_in_children = vec![Bounds::EMPTY; nodes.len()];
    for node in nodes.iter().filter(|node| node.has_key) {
        selected_in_children[node.parent] = selected_in_children[node.parent].including(node.selected);
    }
    let mut paths = vec![PathState::default(); nodes.len()];
    for (index, node) in nodes.iter().enumerate().skip(1) {
        let parent = paths[node.parent];
        let siblings = selected_in_children[node.parent];
        let constraint = &constraints[node.level];
        let emptiness = if !node.has_key {
            0
        } else if siblings.min == siblings.max {
            EMPTIEST
        } else {
            EMPTIEST * (siblings.max - node.selected) / (siblings.max - siblings.min)
        };
        let is_at_max_skew = is_hard(constraint) && node.selected - siblings.min >= constraint.max_skew.into();
        paths[index] = PathState {
            exceeds_skew: parent.exceeds_skew || is_at_max_skew,
            missing_keys: (parent.missing_keys << 1) | u32::from(!node.has_key),
            emptiness: (parent.emptiness << BITS_PER_LEVEL) | emptiness,
        };
    }
    paths
}
