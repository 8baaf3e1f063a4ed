//! Follows a recorded move to its end. Only the record and the cluster are used, so a restart of the agent changes
//! nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_crds::berth::{Move, MovePhase};
use jiff::Timestamp;

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::workload::Workload;
use crate::policy::policies::{Policies, Policy};

/// An agent can die between recording a move and evicting the pod. If the pod is still not terminating after this long,
/// it was not evicted.
const EVICTED_WITHIN: Duration = Duration::from_secs(30);

/// The timeout of a move whose policy is gone. It is the default of `eviction.timeout`.
const TIMEOUT_WITHOUT_POLICY: Duration = Duration::from_mins(10);

/// The phase that `record` is in now, or `None` if it can be forgotten.
///
/// `policies` lack the move's own if that has been deleted or is unusable. `workload` is `None` if the owner has not been read.
pub fn advance(
    record: &Move,
    cluster: &Cluster,
    policies: &Policies,
    workload: Option<&Workload>,
    now: Timestamp,
) -> Option<MovePhase> {
    let policy = policies.iter().find(|policy| policy.id.owns_move(record));
    let age = Duration::try_from(now.duration_since(record.started_at.0)).unwrap_or_default();
    let pods = || cluster.pods_owned_by(&record.namespace, &record.owner);
    if awaits_eviction(record, cluster) {
        return (age < EVICTED_WITHIN).then_some(MovePhase::Moving);
    }
    if workload.is_some_and(|workload| workload.gone) {
        return None;
    }
    let serving = pods().filter(|pod| pod.serving()).count() as u64;
    let recovered =
        record.phase == MovePhase::Recovered || workload.is_some_and(|workload| serving >= workload.replicas);
    let is_over = match policy {
        Some(policy) if policy.started(record) => {
            record.phase == MovePhase::Moving && has_arrived(record, cluster, policies, workload)
        }
        // The generation that started the move is gone, so the record is kept only until the workload has recovered.
        _ => recovered,
    };
    if is_over {
        return None;
    }
    if record.phase == MovePhase::Moving && age < policy.map_or(TIMEOUT_WITHOUT_POLICY, |policy| policy.timeout) {
        return Some(MovePhase::Moving);
    }
    Some(if recovered { MovePhase::Recovered } else { MovePhase::Failed })
}

/// Whether the replacement is Ready on a node that satisfies the policy.
pub fn has_arrived(record: &Move, cluster: &Cluster, policies: &Policies, workload: Option<&Workload>) -> bool {
    let Some(policy) = policies.iter().find(|policy| policy.id.owns_move(record)) else { return false };
    // The owner may have been scaled down meanwhile.
    let wanted = workload
        .filter(|workload| !workload.gone)
        .map_or(u64::MAX, |workload| workload.replicas)
        .min(record.wanted.into());
    let pods = cluster.pods_owned_by(&record.namespace, &record.owner);
    u64::from(ready_and_compliant(cluster, policies, policy, pods)) >= wanted
}

/// Whether the move is recorded, but its pod has not been evicted.
pub fn awaits_eviction(record: &Move, cluster: &Cluster) -> bool {
    let mut pods = cluster.pods_owned_by(&record.namespace, &record.owner);
    record.phase == MovePhase::Moving && pods.any(|pod| *pod.uid == record.pod_uid && !pod.terminating)
}

/// The node of the move's replacement, if there is one and it has a node.
pub fn node_of_replacement(record: &Move, cluster: &Cluster) -> Option<String> {
    cluster.replacement_of(record)?.node.as_deref().cloned()
}

/// A copy of the move records that outlives their Assignment. If a policy leaves the cluster and returns, its failed
/// moves still count.
#[derive(Debug, Default)]
pub struct RememberedMoves(BTreeMap<[String; 3], Move>);

impl RememberedMoves {
    /// How many records are kept that no Assignment stores any more. Beyond that, the oldest are forgotten.
    const MAX_LOST: usize = 1000;

    /// Remembers the `stored` records. Returns those that were stored earlier and have vanished without a call to
    /// [`Self::forget`].
    pub fn lost(&mut self, stored: &[Move], cluster: &Cluster) -> Vec<Move> {
        let mut lost = self.0.clone();
        for record in stored {
            lost.remove(&Self::key(record));
            // A record is withdrawn if the API server refuses the eviction, so it is remembered only once the pod is
            // evicted.
            if !awaits_eviction(record, cluster) {
                self.0.insert(Self::key(record), record.clone());
            }
        }
        let mut lost: Vec<_> = lost.into_values().collect();
        lost.sort_by_key(|record| std::cmp::Reverse(record.started_at.0));
        for oldest in lost.drain(lost.len().min(Self::MAX_LOST)..) {
            self.forget(&oldest);
        }
        lost
    }

    pub fn forget(&mut self, record: &Move) {
        self.0.remove(&Self::key(record));
    }

    fn key(record: &Move) -> [String; 3] {
        [&record.policy_namespace, &record.policy, &record.owner.uid].map(String::clone)
    }
}

/// How many of the pods are Ready on nodes that satisfy the policy, apart from what it has lost to another.
pub(crate) fn ready_and_compliant<'a>(
    cluster: &Cluster,
    policies: &Policies,
    policy: &Policy,
    pods: impl Iterator<Item = &'a Pod>,
) -> u32 {
    let accepted = |pod: &Pod| {
        let combination = cluster.namespaces.get(pod.namespace.as_str()).and_then(|namespace| {
            policies.combination(pod, namespace, &cluster.declaring_owners(pod, namespace), Some(policy))
        });
        let member = combination.as_ref().and_then(|combination| combination.member(policy));
        let intent = member.map(|member| &member.intent);
        let is_restored = intent.and_then(|intent| intent.restores.as_ref()).is_none_or(|id| !pod.was_changed_by(id));
        is_restored
            && cluster.node_of(pod).is_some_and(|node| intent.is_none_or(|intent| intent.constraints.selects(node)))
    };
    pods.filter(|pod| pod.serving() && accepted(pod)).map(|_| 1).sum()
}
