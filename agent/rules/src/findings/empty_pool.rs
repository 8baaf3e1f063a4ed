//! The remedy for a policy that no node matches, which may be waiting for a node pool that scales from zero.

use berth_crds::berth::WhenUnsatisfiable;

use crate::model::cluster::Cluster;
use crate::model::machine_sets::AUTOSCALER_LABELS;
use crate::model::maps::Labels;
use crate::model::node::Node;
use crate::policy::intent::Intent;

/// The remedy for an intent that matches no node, or `None` if it matches one.
pub(crate) fn remedy(cluster: &Cluster, intent: &Intent) -> Option<String> {
    if cluster.nodes.values().any(|node| intent.constraints.selects(node)) {
        return None;
    }
    let matches = |labels: &Labels| intent.constraints.selects(&Node { labels: labels.clone(), ..Node::default() });
    let ask = match intent.when_unsatisfiable {
        WhenUnsatisfiable::Skip => "set whenUnsatisfiable: Pend, so that new pods wait for a node",
        WhenUnsatisfiable::Pend => "add or restart a pod, since Berth evicts none until a node exists",
    };
    Some(match cluster.empty_machine_sets.0.iter().find(|(_, pool)| matches(&pool.all)) {
        Some((name, pool)) if matches(&pool.autoscaler_labels) => {
            format!("scale the MachineSet {name} up from zero; for the autoscaler to do that, {ask}")
        }
        Some((name, _)) => format!(
            "scale the MachineSet {name} up from zero; for the autoscaler to do that, {ask}, and put the labels \
             where it sees them: in spec.template.spec.metadata.labels, or the annotation {AUTOSCALER_LABELS}"
        ),
        None => format!(
            "label or add nodes that meet the policy; for a pool that scales from zero, select it by a label that \
             the autoscaler can see, and {ask}"
        ),
    })
}
