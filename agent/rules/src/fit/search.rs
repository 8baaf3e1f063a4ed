//! Looks for a node on which one replacement fits. On top of the scheduler's filters, it allows for Pending pods, and
//! for nodes that the scheduler may choose although the pod could not start there.

use std::cell::OnceCell;

use crate::fit::filters::Filters;
use crate::fit::obstacle::{NoFit, NodeObstacle};
use crate::fit::occupancy::Occupancy;
use crate::fit::pending::PendingCompetitors;
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;

/// The filters for one replacement, and the two answers that only a node which passes them needs.
struct Search<'o, 'a> {
    filters: Filters<'o, 'a>,
    competitors: OnceCell<PendingCompetitors<'a>>,
    unusable_node: OnceCell<Option<&'a Node>>,
}

impl<'a> Occupancy<'a> {
    /// A node on which a pod's replacement fits, once that pod is gone.
    ///
    /// `pod` describes the replacement, but has the UID, the name and the node of the pod to evict. `wanted` are the
    /// replacement's constraints.
    pub fn fit(&self, pod: &'a Pod, wanted: &Constraints) -> Result<&'a Node, NoFit<'a>> {
        let search = Search::new(self, pod, wanted);
        let mut no_fit = NoFit::default();
        let mut contested = Vec::new();
        for node in self.cluster.nodes.values() {
            let Some(obstacle) = search.first_obstacle(node) else { return Ok(node) };
            no_fit.count(obstacle);
            if let NodeObstacle::Contested(_) = obstacle {
                contested.push(node);
            }
        }
        search.node_sure_to_remain(&contested).ok_or(no_fit)
    }

    /// Each node with every obstacle that it has.
    ///
    /// [`Self::fit`] picks the first node that has none. Failing that, it picks a contested node if there are too few
    /// Pending pods to take all those.
    pub fn obstacles(&self, pod: &'a Pod, wanted: &Constraints) -> Vec<(&'a Node, Vec<NodeObstacle<'a>>)> {
        let search = Search::new(self, pod, wanted);
        self.cluster.nodes.values().map(|node| (node, search.all_obstacles(node))).collect()
    }
}

impl<'o, 'a> Search<'o, 'a> {
    fn new(occupancy: &'o Occupancy<'a>, pod: &'a Pod, wanted: &'o Constraints) -> Self {
        Self {
            filters: Filters::new(occupancy, pod, wanted),
            competitors: OnceCell::new(),
            unusable_node: OnceCell::new(),
        }
    }

    fn first_obstacle(&self, node: &'a Node) -> Option<NodeObstacle<'a>> {
        // Most nodes fail here, and no other obstacle would come before this one.
        if !self.filters.wanted.selects(node) {
            return Some(NodeObstacle::Labels);
        }
        let own = self.filters.own_obstacles(node).into_iter().min();
        own.or_else(|| self.all_obstacles(node).into_iter().min())
    }

    fn all_obstacles(&self, node: &'a Node) -> Vec<NodeObstacle<'a>> {
        let mut found = self.filters.own_obstacles(node);
        self.filters.topology().check(node, &mut found);
        // A pod that has no node now has nothing to lose to Pending pods.
        if found.is_empty() && self.filters.pod.node.is_some() && !self.filters.occupancy.pending.is_empty() {
            found.extend(self.competitors().may_take(&self.filters, node).map(NodeObstacle::Contested));
        }
        if found.is_empty()
            && let Some(unusable_node) = self.unusable_node()
        {
            found.push(NodeObstacle::Diverted(&unusable_node.name));
        }
        found
    }

    /// One of the nodes whose only obstacle is Pending pods, if those pods are too few to fill all of these nodes.
    fn node_sure_to_remain(&self, contested: &[&'a Node]) -> Option<&'a Node> {
        if contested.is_empty() || self.unusable_node().is_some() {
            return None;
        }
        self.competitors().node_sure_to_remain(&self.filters, contested)
    }

    fn competitors(&self) -> &PendingCompetitors<'a> {
        self.competitors.get_or_init(|| PendingCompetitors::new(&self.filters))
    }

    fn unusable_node(&self) -> Option<&'a Node> {
        *self.unusable_node.get_or_init(|| self.filters.find_unusable_node())
    }
}
