//! Counts a policy's pods by the pool of their nodes, so that the hub can show where they run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use berth_crds::berth::PoolReport;

use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;

/// The labels in which providers name a node's pool.
const POOL_LABELS: [&str; 5] = [
    "hypershift.openshift.io/nodePool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
];
const ROLE_PREFIX: &str = "node-role.kubernetes.io/";

pub(super) struct Pools<'a> {
    /// Each without pods.
    pools: Vec<PoolReport>,
    /// By the name of a node, the position of its pool.
    positions: HashMap<&'a str, usize>,
}

/// Such as `infra+worker`, or `gpu (worker)` for a pool that its provider names.
fn pool_name(node: &Node) -> String {
    let roles = Vec::from_iter(node.labels.keys().filter_map(|key| key.strip_prefix(ROLE_PREFIX))).join("+");
    match POOL_LABELS.iter().find_map(|key| node.labels.get(*key)) {
        Some(pool) if roles.is_empty() => pool.clone(),
        Some(pool) => format!("{pool} ({roles})"),
        None => roles,
    }
}

impl<'a> Pools<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let mut members = BTreeMap::<String, Vec<&str>>::new();
        cluster.nodes.values().for_each(|node| members.entry(pool_name(node)).or_default().push(&node.name));
        let (mut pools, mut positions) = (Vec::new(), HashMap::new());
        for (name, nodes) in members {
            positions.extend(nodes.iter().map(|node| (*node, pools.len())));
            pools.push(PoolReport { name, nodes: nodes.len() as u32, ..PoolReport::default() });
        }
        Self { pools, positions }
    }

    /// Empty for a node that is not known.
    pub fn name_of(&self, node: &str) -> &str {
        self.positions.get(node).map_or("", |position| &self.pools[*position].name)
    }

    /// The pools that run any of `pods`, the worst first. `misplaced` are some of those pods.
    pub fn report<'p>(
        &self,
        pods: impl Iterator<Item = &'p Pod>,
        misplaced: impl Iterator<Item = &'p Pod>,
    ) -> Vec<PoolReport> {
        let position = |pod: &Pod| self.positions.get(pod.node.as_deref()?.as_str()).copied();
        let mut pools = self.pools.clone();
        pods.filter_map(position).for_each(|position| pools[position].pods += 1);
        misplaced.filter_map(position).for_each(|position| pools[position].misplaced += 1);
        pools.retain(|pool| pool.pods > 0);
        pools.sort_by_key(|pool| Reverse((pool.misplaced, pool.pods)));
        pools
    }
}
