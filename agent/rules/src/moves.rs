//! Follows a recorded move to its end, from the record and the cluster alone, so a restart changes nothing.

use std::time::Duration;

use berth_crds::berth::{Move, MovePhase, Owner};
use jiff::Timestamp;

use crate::{Cluster, Pod, Policy, Workload};

/// An agent can die between the record and the eviction. A pod that is untouched this much later was not evicted.
const EVICTED_WITHIN: Duration = Duration::from_secs(30);

/// The phase that `record` is in now, or `None` if it can be forgotten.
///
/// `policy` is absent if its newest generation is unusable, and `workload` if the owner has not been read.
pub fn advance(
    record: &Move,
    cluster: &Cluster,
    policy: Option<&Policy>,
    workload: Option<&Workload>,
    now: Timestamp,
) -> Option<MovePhase> {
    let age = Duration::try_from(now.duration_since(record.started_at.0)).unwrap_or_default();
    let pods = || owned_by(cluster, &record.namespace, &record.owner);
    if record.phase == MovePhase::Moving && pods().any(|pod| *pod.uid == record.pod_uid && !pod.terminating) {
        return (age < EVICTED_WITHIN).then_some(MovePhase::Moving);
    }
    if workload.is_some_and(|workload| workload.gone) {
        return None;
    }
    let serving = pods().filter(|pod| pod.serving()).count() as u64;
    let recovered = record.phase == MovePhase::Recovered || workload.is_some_and(|it| serving >= it.replicas);
    match policy.filter(|policy| policy.id.generation == record.generation) {
        None if recovered => return None,
        Some(policy) if record.phase == MovePhase::Moving => {
            // The owner may have been scaled down meanwhile.
            let wanted = workload.map_or(u64::MAX, |workload| workload.replicas).min(record.wanted.into());
            if u64::from(well_placed(cluster, policy, &record.namespace, &record.owner)) >= wanted {
                return None;
            }
        }
        _ => {}
    }
    if record.phase == MovePhase::Moving && policy.is_none_or(|policy| age < policy.timeout) {
        return Some(MovePhase::Moving);
    }
    Some(if recovered { MovePhase::Recovered } else { MovePhase::Failed })
}

/// How many of the owner's pods are Ready on nodes that the policy accepts.
pub(crate) fn well_placed(cluster: &Cluster, policy: &Policy, namespace: &str, owner: &Owner) -> u32 {
    let accepted = |pod: &Pod| {
        let intent = cluster.namespaces.get(namespace).and_then(|namespace| policy.intent_for(pod, namespace));
        cluster.node_of(pod).is_some_and(|node| intent.is_none_or(|intent| intent.constraints.selects(node)))
    };
    owned_by(cluster, namespace, owner).filter(|pod| pod.serving() && accepted(pod)).map(|_| 1).sum()
}

pub(crate) fn owned_by<'a>(
    cluster: &'a Cluster,
    namespace: &str,
    owner: &'a Owner,
) -> impl Iterator<Item = &'a Pod> + use<'a> {
    cluster.pods_in(namespace).filter(|pod| pod.owner.as_ref().is_some_and(|it| it.uid == owner.uid))
}
