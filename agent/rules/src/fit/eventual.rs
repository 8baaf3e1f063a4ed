//! Checks nodes only for obstacles that do not go away by themselves. Steering ignores all others.

use crate::fit::obstacle::{NoFit, NodeObstacle};
use crate::fit::volume_needs::VolumeNeeds;
use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;

/// A node that could take the pod sooner or later.
///
/// Only labels, permanent taints, the topology of volumes, a missing CSI driver and a missing spread key rule a node
/// out. A node that is full, cordoned or not Ready still counts, so that pods are not scattered during an upgrade.
pub fn eventual_fit<'a>(cluster: &'a Cluster, pod: &'a Pod, constraints: &Constraints) -> Result<&'a Node, NoFit<'a>> {
    let volumes = VolumeNeeds::of(cluster, pod);
    let mut no_fit = NoFit::default();
    let mut found = Vec::new();
    let mut awaiting_driver = None;
    let mut settled_node_lacks_driver = false;
    for node in cluster.nodes.values() {
        // Most nodes fail here, and no other obstacle would come before this one.
        if !constraints.selects(node) {
            no_fit.count(NodeObstacle::Labels);
            continue;
        }
        found.clear();
        check_constraints(pod, constraints, node, &mut found);
        if found.is_empty() {
            volumes.check(node, |_| 0, &mut found);
        }
        if found.iter().any(|obstacle| matches!(obstacle, NodeObstacle::MissingDriver(_))) {
            found.clear();
            volumes.check(&volumes.with_drivers_labels(node), |_| 0, &mut found);
        }
        let Some(obstacle) = found.iter().copied().filter(NodeObstacle::is_permanent).min() else {
            return Ok(node);
        };
        if let NodeObstacle::MissingDriver(_) = obstacle {
            if !node.open || node.just_started || !cluster.storage.has_csi_node(&node.name) {
                awaiting_driver.get_or_insert(node);
            } else {
                settled_node_lacks_driver = true;
            }
        }
        no_fit.count(obstacle);
    }
    // A driver registers some time after its node starts. But if it is also missing from a suitable node that has
    // been up for a while, it does not run on these nodes at all.
    match awaiting_driver {
        Some(node) if !settled_node_lacks_driver => Ok(node),
        _ => Err(no_fit),
    }
}

/// Adds the obstacles that come from the node's labels and permanent taints.
pub(super) fn check_constraints<'a>(
    pod: &'a Pod,
    wanted: &Constraints,
    node: &'a Node,
    found: &mut Vec<NodeObstacle<'a>>,
) {
    if !wanted.selects(node) {
        found.push(NodeObstacle::Labels);
    }
    if let Some(taint) = wanted.untolerated(node) {
        found.push(NodeObstacle::Taint(&taint.key));
    }
    if let Some(spread) = pod.needs.spread.iter().find(|spread| !node.labels.contains_key(&spread.topology_key)) {
        found.push(NodeObstacle::SpreadKey(&spread.topology_key));
    }
}
