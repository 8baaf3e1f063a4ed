//! Says why a move failed.

use berth_crds::berth::Move;

use crate::model::cluster::Cluster;

/// Says what happened to the replacement of a move that failed.
pub fn why_failed(record: &Move, cluster: &Cluster) -> String {
    let evicted = &record.pod;
    let Some(replacement) = cluster.replacement_of(record) else {
        let mut refused = cluster.refused_pods(&record.namespace);
        return match refused.find(|(pod, _)| pod.owner.as_ref().is_some_and(|owner| owner.uid == record.owner.uid)) {
            Some((_, reason)) => format!("admission refuses the replacement of {evicted}: {reason}"),
            None => format!("no replacement of {evicted} was created in time"),
        };
    };
    let name = &replacement.name;
    match (&replacement.node, &replacement.waiting_for) {
        (Some(node), _) if replacement.ready => format!(
            "{name}, the replacement of {evicted}, is Ready on {node}, but came too late or to a node that the policy \
             does not accept"
        ),
        (_, Some(reason)) => format!("{name}, the replacement of {evicted}, is not Ready: {reason}"),
        (Some(node), None) => format!("{name}, the replacement of {evicted}, is not Ready on {node}"),
        (None, None) => format!("{name}, the replacement of {evicted}, has no node"),
    }
}
