//! Picks clusters one at a time so that they spread over topologies.
//!
//! The constraints form a tree: each divides the topologies of the one before, and compares only siblings. Clusters
//! that share a leaf differ only in rank, so a pick looks at the best of each leaf and not at every cluster.

use std::cmp::Reverse;
use std::collections::HashMap;

use berth_crds::ocm::{SpreadConstraint, TopologyKeyType, UnsatisfiableSpread};

use crate::index::cluster::Cluster;
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::score::table::Candidate;
use crate::spec::rules::{Prioritizer, Rules};

/// The scores of all constraints are packed into one number, the first highest.
const BITS: u32 = 6;
const EMPTIEST: i64 = (1 << BITS) - 1;
const ROOT: usize = 0;

pub fn is_hard(constraint: &SpreadConstraint) -> bool {
    constraint.when_unsatisfiable == UnsatisfiableSpread::DoNotSchedule
}

pub fn topology<'a>(constraint: &SpreadConstraint, cluster: &'a Cluster) -> Option<&'a str> {
    match constraint.topology_key_type {
        TopologyKeyType::Label => cluster.labels.get(&constraint.topology_key),
        TopologyKeyType::Claim => cluster.claims.get(&constraint.topology_key),
    }
}

/// A topology, or the clusters beside it that lack its key.
#[derive(Default)]
struct Node {
    parent: usize,
    /// The position of its constraint.
    level: usize,
    has_key: bool,
    picked: i64,
    /// In a leaf, the clusters that are left, each with its place in name order. The best is last.
    waiting: Vec<(Candidate, usize)>,
}

/// What the path from the root to a node means for the next pick.
#[derive(Clone, Copy, Default)]
struct PathState {
    is_barred: bool,
    /// One bit for each key that is missing, the first highest.
    lacks: u32,
    emptiness: i64,
}

/// Up to `wanted` picks, and each cluster's Spread score when it was picked, or else at the last pick.
pub fn pick(
    entrants: Vec<Candidate>,
    wanted: usize,
    rules: &Rules,
    fleet: &Fleet,
) -> (ClusterIds, HashMap<ClusterId, i64>) {
    let mut nodes = build_tree(entrants, &rules.spread, fleet);
    let weight = rules.weight(&Prioritizer::Spread);
    let (mut picked, mut scores) = (ClusterIds::default(), HashMap::new());
    let mut leaf_scores = vec![0; nodes.len()];
    for _ in 0..wanted {
        let path_states = path_states(&nodes, &rules.spread);
        let open = || {
            let all = nodes.iter().zip(&path_states).enumerate();
            let bests = all.filter_map(|(leaf, (node, path))| Some((leaf, node.waiting.last()?, path)));
            bests.filter(|(_, (candidate, _), path)| !path.is_barred || candidate.is_pinned())
        };
        let (least, most) = open().map(|(.., path)| path.emptiness).fold(NO_SPAN, widen);
        leaf_scores.fill(-100);
        for (leaf, _, path) in open() {
            leaf_scores[leaf] = (200 * (path.emptiness - least)).checked_div(most - least).map_or(0, |it| it - 100);
        }
        let best = open().min_by_key(|&(leaf, (candidate, by_name), path)| {
            let total = candidate.total.saturating_add(weight * leaf_scores[leaf]);
            (!candidate.is_pinned(), candidate.is_avoided, path.lacks, Reverse(total), by_name)
        });
        let Some((mut node, &(Candidate { id, .. }, _), _)) = best else { break };
        nodes[node].waiting.pop();
        picked.set(id, true);
        scores.insert(id, leaf_scores[node]);
        while node != ROOT {
            nodes[node].picked += 1;
            node = nodes[node].parent;
        }
    }
    for (node, score) in nodes.iter().zip(leaf_scores) {
        scores.extend(node.waiting.iter().map(|(candidate, _)| (candidate.id, score)));
    }
    (picked, scores)
}

/// The tree, with every parent before its children. A cluster that lacks a hard constraint's key is not in it.
fn build_tree(mut entrants: Vec<Candidate>, constraints: &[SpreadConstraint], fleet: &Fleet) -> Vec<Node> {
    entrants.sort_by_key(|candidate| fleet.name(candidate.id));
    let (mut nodes, mut children) = (vec![Node::default()], HashMap::new());
    for (by_name, candidate) in entrants.into_iter().enumerate() {
        let has_keys =
            |cluster: &&Cluster| constraints.iter().all(|it| !is_hard(it) || topology(it, cluster).is_some());
        let Some(cluster) = fleet.cluster(candidate.id).filter(has_keys) else { continue };
        let leaf = constraints.iter().enumerate().fold(ROOT, |parent, (level, constraint)| {
            let value = topology(constraint, cluster);
            *children.entry((parent, value)).or_insert_with(|| {
                nodes.push(Node { parent, level, has_key: value.is_some(), ..Default::default() });
                nodes.len() - 1
            })
        });
        nodes[leaf].waiting.push((candidate, by_name));
    }
    for node in &mut nodes {
        node.waiting.sort_by_key(|(candidate, _)| Reverse(candidate.order(fleet)));
    }
    nodes
}

fn path_states(nodes: &[Node], constraints: &[SpreadConstraint]) -> Vec<PathState> {
    // By parent, the fewest and the most picks of its topologies.
    let mut spans = vec![NO_SPAN; nodes.len()];
    for node in nodes.iter().filter(|node| node.has_key) {
        spans[node.parent] = widen(spans[node.parent], node.picked);
    }
    let mut path_states = vec![PathState::default(); nodes.len()];
    for (index, node) in nodes.iter().enumerate().skip(1) {
        let (above, (fewest, most), constraint) =
            (path_states[node.parent], spans[node.parent], &constraints[node.level]);
        let emptiness = match node.has_key {
            true => (EMPTIEST * (most - node.picked)).checked_div(most - fewest).unwrap_or(EMPTIEST),
            false => 0,
        };
        path_states[index] = PathState {
            is_barred: above.is_barred || is_hard(constraint) && node.picked - fewest >= constraint.max_skew.into(),
            lacks: above.lacks << 1 | u32::from(!node.has_key),
            emptiness: above.emptiness << BITS | emptiness,
        };
    }
    path_states
}

const NO_SPAN: (i64, i64) = (i64::MAX, i64::MIN);

fn widen((least, most): (i64, i64), value: i64) -> (i64, i64) {
    (least.min(value), most.max(value))
}
