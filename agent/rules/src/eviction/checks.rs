//! The checks that a Misplaced pod must pass before the agent dry-runs its replacement.
//!
//! Permanent obstacles are checked before temporary ones, so that a finding names what a user has to act on.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, HashMap};

use berth_crds::berth::{Mode, Move, MovePhase, Owner, Risk};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::eviction::candidate::Candidate;
use crate::eviction::destination::{find_destination, occupancy};
use crate::eviction::input::EvalInput;
use crate::eviction::moves;
use crate::eviction::targeted_pod::TargetedPod;
use crate::findings::cause::Cause;
use crate::findings::denial::Denial;
use crate::fit::occupancy::Occupancy;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::operators::Operator;
use crate::model::pod::Pod;
use crate::model::workload::recreating_kind;
use crate::policy::policies::Policy;

/// Proof that a pod passed every eviction check.
pub(crate) struct EvictionApproval<'a> {
    owner: &'a Owner,
    /// A node on which the replacement fits.
    pub room_on: &'a Node,
    /// Why the last try failed, if there was one.
    pub retrying: Option<&'a Denial>,
    /// The other policies that want the pod moved, and permit it.
    others: Vec<&'a Policy>,
}

/// Identifies a workload. Pods with the same key are siblings.
#[derive(PartialEq, Eq, Hash)]
enum WorkloadKey<'a> {
    /// A Deployment, an Argo Rollout or a DeploymentConfig, whose pods are siblings across its revisions.
    Parent {
        namespace: &'a str,
        name: &'a str,
    },
    Owner {
        uid: &'a str,
    },
}

impl<'a> WorkloadKey<'a> {
    fn of(cluster: &'a Cluster, pod: &'a Pod, owner: &'a Owner) -> Self {
        let is_revision = matches!(owner.kind.as_str(), "ReplicaSet" | "ReplicationController");
        let workload = if is_revision { cluster.workloads.get(&pod.namespace, owner) } else { None };
        let parent = workload.and_then(|workload| workload.parent.as_deref());
        match parent.or_else(|| parent_from_labels(pod, owner)) {
            Some(name) => Self::Parent { namespace: &pod.namespace, name },
            None => Self::Owner { uid: &owner.uid },
        }
    }
}

/// The name of the object above the pod's owner, as the pod's labels give it. A dump may lack the owner itself.
fn parent_from_labels<'a>(pod: &'a Pod, owner: &Owner) -> Option<&'a str> {
    if owner.kind == "ReplicationController" {
        return pod.labels.get("deploymentconfig");
    }
    pod.deployment().or_else(|| pod.replica_set_prefix("rollouts-pod-template-hash"))
}

/// The pods of one workload.
#[derive(Default)]
struct Siblings<'a> {
    size: usize,
    not_serving: Vec<&'a Pod>,
}

/// Checks pods against one snapshot of the cluster. Each index is built only when a pod reaches the check that needs
/// it.
pub(crate) struct EvictionChecks<'a> {
    input: &'a EvalInput<'a>,
    siblings_by_workload: OnceCell<HashMap<WorkloadKey<'a>, Siblings<'a>>>,
    /// By the namespace and the owner's UID.
    pods_by_owner: OnceCell<HashMap<(&'a str, &'a str), Vec<&'a Pod>>>,
    occupancy: OnceCell<Occupancy<'a>>,
    /// When the first of the opt-outs that have blocked an eviction expires.
    pub next_opt_out_expiry: Cell<Option<Timestamp>>,
}

impl<'a> EvictionChecks<'a> {
    pub fn new(input: &'a EvalInput<'a>) -> Self {
        Self {
            input,
            siblings_by_workload: OnceCell::new(),
            pods_by_owner: OnceCell::new(),
            occupancy: OnceCell::new(),
            next_opt_out_expiry: Cell::new(None),
        }
    }

    /// Runs every check, and returns the first cause that blocks the eviction.
    pub fn check(&self, policy: &'a Policy, targeted: TargetedPod<'a>) -> Result<EvictionApproval<'a>, Cause<'a>> {
        let input = self.input;
        let pod = targeted.pod;
        let steered = targeted.replacement_constraints()?;
        if let Some(owner) = pod.owner.as_deref().filter(|_| policy.mode > Mode::Audit) {
            if let Some(operator) = Operator::of(owner) {
                return Err(Cause::RestartedByOperator(operator, owner, &pod.namespace));
            }
            if input.cluster.restart_loops.was_left_unsteered(pod) {
                return Err(Cause::RestartLoop(owner));
            }
        }
        if policy.mode < Mode::Evict {
            return Err(Cause::Mode(policy));
        }
        if input.cluster.excludes(targeted.namespace) {
            return Err(Cause::NamespaceExcluded);
        }
        let owner = pod.owner.as_deref().filter(|owner| recreating_kind(owner).is_some());
        let owner = owner.ok_or(Cause::NotRecreated(pod.owner.as_deref()))?;
        self.check_earlier_moves(policy, pod, owner)?;
        self.check_risks(policy, targeted, owner)?;
        let mut others = targeted.also_broken(policy);
        // A restoring policy is in no other's combination, and its pods must still move on its terms.
        others.extend(input.policies.iter().filter(|other| {
            other.restores()
                && other.mode == Mode::Evict
                && other.id != policy.id
                && pod.was_changed_by(&other.id.to_string())
        }));
        for &other in &others {
            let permitted =
                self.check_failed_moves(other, owner).and_then(|()| self.check_risks(other, targeted, owner));
            permitted.map_err(|cause| Cause::OtherPolicy(other, cause.into()))?;
        }
        if pod.node.is_some() {
            self.check_siblings(pod, owner)?;
        }
        let intent = &targeted.combination.intent;
        let room_on = find_destination(input.cluster, self.occupancy(), intent, targeted.replacement_pod(), &steered)?;

        input.webhook.map_err(Cause::WebhookUnreachable)?;
        if input.cluster.agent_is_rolling_out() {
            return Err(Cause::AgentRollingOut);
        }
        if let Some(other) = input.unusable_policy {
            return Err(Cause::PolicyUnusable(other));
        }
        let mut all = others.iter().copied().chain([policy]);
        if let Some(restriction) = all.clone().rev().find_map(|policy| policy.restriction.as_ref()) {
            return Err(Cause::Restricted(restriction));
        }
        if !all.clone().all(|policy| input.confirmed.contains(&policy.id)) {
            return Err(Cause::HubUnconfirmed);
        }
        let backoff = input.backoffs.get(&owner.uid);
        let retrying = backoff.map(|backoff| &backoff.denial);
        // The owner's own record, from an older generation, does not count. A corrected policy can therefore move a
        // workload again that an earlier generation broke.
        let is_at_its_limit = |policy: &Policy| {
            let of_other_owners = self.unfinished_moves(policy).filter(|record| record.owner.uid != owner.uid);
            of_other_owners.count() >= policy.max_unavailable as usize
        };
        let is_backing_off = backoff.is_some_and(|backoff| input.now < backoff.retry_at);
        if all.any(is_at_its_limit) || is_backing_off {
            return Err(retrying.map_or(Cause::Queued, Cause::Denied));
        }
        Ok(EvictionApproval { owner, room_on, retrying, others })
    }

    /// Whether [`Self::check`] could approve any pod of the policy. This is cheap, and saves checking each pod.
    pub fn may_approve_any(&self, policy: &Policy) -> bool {
        let current = self.unfinished_moves(policy).filter(|record| policy.started(record)).count();
        policy.mode == Mode::Evict
            && policy.restriction.is_none()
            && self.input.webhook.is_ok()
            && self.input.unusable_policy.is_none()
            && self.input.confirmed.contains(&policy.id)
            && current < policy.max_unavailable as usize
    }

    /// The approved pod, with the move to record and all that the checks against the API server need.
    pub fn candidate(&self, policy: &Policy, targeted: TargetedPod, approval: &EvictionApproval) -> Candidate {
        let TargetedPod { cluster, namespace, pod, .. } = targeted;
        let record = Move {
            policy: policy.id.name.clone(),
            policy_namespace: policy.id.namespace.clone(),
            policy_uid: policy.id.uid.clone(),
            generation: policy.id.generation,
            cluster_labels: policy.cluster_labels.clone(),
            other_policies: approval.others.iter().map(|other| other.id.to_string()).collect(),
            namespace: pod.namespace.to_string(),
            pod: pod.name.to_string(),
            pod_uid: pod.uid.to_string(),
            from_node: pod.node.as_deref().cloned().unwrap_or_default(),
            restores: policy.restores(),
            owner: approval.owner.clone(),
            room_on: approval.room_on.name.clone(),
            requests: targeted.replacement_pod().requests.quantities(),
            wanted: moves::ready_and_compliant(cluster, self.input.policies, policy, self.pods_of(pod, approval.owner))
                + 1,
            started_at: Time(self.input.now),
            phase: MovePhase::Moving,
        };
        // `berth explain` may ask about the policy in a stronger mode than the one in force.
        let policies =
            self.input.policies.iter().map(|known| if known.id == policy.id { policy } else { known }.clone());
        Candidate {
            record,
            pod: pod.clone(),
            policy: policy.id.clone(),
            intent: targeted.intent.clone(),
            allows_single_replica: approval
                .others
                .iter()
                .copied()
                .chain([policy])
                .all(|policy| policy.allow.contains(&Risk::SingleReplica)),
            namespace: namespace.clone(),
            policies: policies.collect(),
            declaring_owners: cluster.declaring_owners(pod, namespace),
        }
    }

    /// Makes all later checks assume that the pod's replacement is Ready on `node`.
    pub fn assume_moved(&mut self, targeted: TargetedPod<'a>, node: &'a Node) {
        let pod = targeted.pod;
        // Both indexes must exist before they can be changed.
        self.siblings_by_workload();
        self.occupancy();
        if let Some(owner) = pod.owner.as_deref()
            && let Some(siblings_by_workload) = self.siblings_by_workload.get_mut()
            && let Some(siblings) = siblings_by_workload.get_mut(&WorkloadKey::of(targeted.cluster, pod, owner))
        {
            siblings.not_serving.retain(|sibling| sibling.uid != pod.uid);
        }
        if let Some(occupancy) = self.occupancy.get_mut() {
            occupancy.relocate(targeted.replacement_pod(), node);
        }
    }

    /// The policy's moves that count against `maxUnavailable`.
    fn unfinished_moves(&self, policy: &Policy) -> impl Iterator<Item = &'a Move> {
        let records = self.input.moves.iter();
        records.filter(|record| policy.id.counts_move(record) && record.phase != MovePhase::Recovered)
    }

    fn check_earlier_moves(&self, policy: &Policy, pod: &Pod, owner: &Owner) -> Result<(), Cause<'a>> {
        // During a move that an older generation of this policy started, only a pod without a node may be evicted.
        let blocks = |record: &&Move| {
            record.owner.uid == owner.uid
                && record.phase == MovePhase::Moving
                && (policy.started(record) || !policy.id.owns_move(record) || pod.node.is_some())
        };
        self.check_failed_moves(policy, owner)?;
        self.input.moves.iter().find(blocks).map_or(Ok(()), |record| Err(Cause::Moving(record)))
    }

    /// One generation of a policy does not try an owner again whose move has failed.
    fn check_failed_moves(&self, policy: &Policy, owner: &Owner) -> Result<(), Cause<'a>> {
        let has_failed = |record: &&Move| {
            record.owner.uid == owner.uid && record.phase != MovePhase::Moving && policy.started(record)
        };
        let failed = self.input.moves.iter().find(has_failed);
        failed.map_or(Ok(()), |record| Err(Cause::MoveFailed(record, self.input.cluster)))
    }

    fn check_risks(&self, policy: &Policy, targeted: TargetedPod<'a>, owner: &'a Owner) -> Result<(), Cause<'a>> {
        let TargetedPod { cluster, namespace, pod, .. } = targeted;
        let opt_outs = pod.disruption.opt_out.into_iter().chain(namespace.opt_out);
        let opt_out = opt_outs.max_by_key(|opt_out| opt_out.until).filter(|opt_out| self.input.now < opt_out.until);
        let volume = pod.disruption.local_volumes.iter().find(|name| !policy.scratch_volumes.contains(name));
        // A pod without a node serves nobody and holds no data.
        let runs = pod.node.is_some();
        let present = [
            (Risk::DoNotEvict, opt_out.is_some()),
            (Risk::SingleReplica, runs && self.siblings_by_workload()[&WorkloadKey::of(cluster, pod, owner)].size == 1),
            (Risk::StatefulSet, runs && owner.kind == "StatefulSet"),
            (Risk::LocalData, runs && volume.is_some()),
        ];
        let unaccepted = present.into_iter().filter(|(risk, is_present)| *is_present && !policy.allow.contains(risk));
        let risks: Vec<Risk> = unaccepted.map(|(risk, _)| risk).collect();
        if risks.is_empty() {
            return Ok(());
        }
        if let Some(opt_out) = opt_out
            && opt_out.until < self.next_opt_out_expiry.get().unwrap_or(Timestamp::MAX)
        {
            self.next_opt_out_expiry.set(Some(opt_out.until));
        }
        Err(Cause::NotAllowed { risks, volume, opt_out })
    }

    fn check_siblings(&self, pod: &'a Pod, owner: &'a Owner) -> Result<(), Cause<'a>> {
        let siblings = &self.siblings_by_workload()[&WorkloadKey::of(self.input.cluster, pod, owner)];
        let others = siblings.not_serving.iter().filter(|sibling| sibling.uid != pod.uid);
        match others.min_by_key(|sibling| sibling.terminating) {
            Some(sibling) if sibling.terminating => Err(Cause::SiblingTerminating(sibling)),
            Some(sibling) => Err(Cause::SiblingNotReady(sibling)),
            None => Ok(()),
        }
    }

    fn siblings_by_workload(&self) -> &HashMap<WorkloadKey<'a>, Siblings<'a>> {
        self.siblings_by_workload.get_or_init(|| {
            let cluster = self.input.cluster;
            let mut siblings_by_workload = HashMap::<_, Siblings>::new();
            for pod in cluster.pods.values().flat_map(BTreeMap::values) {
                let Some(owner) = &pod.owner else { continue };
                let siblings = siblings_by_workload.entry(WorkloadKey::of(cluster, pod, owner)).or_default();
                siblings.size += 1;
                if !pod.serving() {
                    siblings.not_serving.push(pod);
                }
            }
            siblings_by_workload
        })
    }

    /// The pods of `owner`, which is that of `pod`.
    fn pods_of<'s>(&'s self, pod: &'s Pod, owner: &'s Owner) -> impl Iterator<Item = &'s Pod> {
        let by_owner: &HashMap<(&str, &str), Vec<&Pod>> = self.pods_by_owner.get_or_init(|| {
            let mut by_owner = HashMap::<_, Vec<&Pod>>::new();
            for pod in self.input.cluster.pods.values().flat_map(BTreeMap::values) {
                let Some(owner) = &pod.owner else { continue };
                by_owner.entry((pod.namespace.as_str(), owner.uid.as_str())).or_default().push(pod);
            }
            by_owner
        });
        by_owner.get(&(pod.namespace.as_str(), owner.uid.as_str())).into_iter().flatten().copied()
    }

    pub fn occupancy(&self) -> &Occupancy<'a> {
        self.occupancy.get_or_init(|| occupancy(self.input.cluster, self.input.moves))
    }
}
