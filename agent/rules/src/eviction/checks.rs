//! The checks that a Misplaced pod must pass before the agent dry-runs its replacement.
//!
//! Permanent obstacles are checked before temporary ones, so that a finding names what a user has to act on.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, HashMap};

use berth_crds::berth::{Mode, Move, MovePhase, Owner, Risk};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::eviction::candidate::Candidate;
use crate::eviction::destination::{find_room, occupancy};
use crate::eviction::input::Situation;
use crate::eviction::moves;
use crate::eviction::targeted_pod::Subject;
use crate::findings::cause::Cause;
use crate::findings::denial::Denial;
use crate::fit::occupancy::Occupancy;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::workload::recreating_kind;
use crate::policy::policies::Policy;

/// Proof that a pod passed every eviction check.
pub(crate) struct Clearance<'a> {
    owner: &'a Owner,
    /// A node on which the replacement fits.
    pub room_on: &'a Node,
    /// Why the last try failed, if there was one.
    pub retrying: Option<&'a Denial>,
}

/// Identifies a workload. Pods with the same key are siblings.
#[derive(PartialEq, Eq, Hash)]
enum Kin<'a> {
    /// A Deployment, an Argo Rollout or a DeploymentConfig, whose pods are siblings across its revisions.
    Parent {
        namespace: &'a str,
        name: &'a str,
    },
    Owner {
        uid: &'a str,
    },
}

impl<'a> Kin<'a> {
    fn of(cluster: &'a Cluster, pod: &'a Pod, owner: &'a Owner) -> Self {
        // A dump may lack the owner, but the pod's labels also name the object above it.
        let from_labels = || {
            let deployment_config =
                pod.labels.get("deploymentconfig").filter(|_| owner.kind == "ReplicationController");
            (pod.deployment().or_else(|| pod.replica_set_prefix("rollouts-pod-template-hash")))
                .or(deployment_config.map(String::as_str))
        };
        let is_revision = matches!(owner.kind.as_str(), "ReplicaSet" | "ReplicationController");
        let workload = cluster.workloads.get(&pod.namespace, owner).filter(|_| is_revision);
        match workload.and_then(|workload| workload.parent.as_deref()).or_else(from_labels) {
            Some(name) => Self::Parent { namespace: &pod.namespace, name },
            None => Self::Owner { uid: &owner.uid },
        }
    }
}

/// The pods of one workload.
#[derive(Default)]
struct Family<'a> {
    size: usize,
    not_serving: Vec<&'a Pod>,
}

/// Checks pods against one snapshot of the cluster. Each index is built only when a pod reaches the check that needs
/// it.
pub(crate) struct Guard<'a> {
    situation: &'a Situation<'a>,
    families: OnceCell<HashMap<Kin<'a>, Family<'a>>>,
    occupancy: OnceCell<Occupancy<'a>>,
    /// When the first of the opt-outs that have blocked an eviction expires.
    pub next_lapse: Cell<Option<Timestamp>>,
}

impl<'a> Guard<'a> {
    pub fn new(situation: &'a Situation<'a>) -> Self {
        Self { situation, families: OnceCell::new(), occupancy: OnceCell::new(), next_lapse: Cell::new(None) }
    }

    /// Runs every check, and returns the first cause that blocks the eviction.
    pub fn check(&self, policy: &'a Policy, subject: Subject<'a>) -> Result<Clearance<'a>, Cause<'a>> {
        let situation = self.situation;
        let pod = subject.pod;
        let steered = subject.replacement()?;
        if policy.mode < Mode::Evict {
            return Err(Cause::Mode(policy));
        }
        if situation.cluster.excludes(subject.namespace) {
            return Err(Cause::NamespaceExcluded);
        }
        let owner = pod.owner.as_deref().filter(|owner| recreating_kind(owner).is_some());
        let owner = owner.ok_or(Cause::NotRecreated(pod.owner.as_deref()))?;
        self.check_earlier_moves(policy, pod, owner)?;
        self.check_risks(policy, subject, owner)?;
        if pod.node.is_some() {
            self.check_siblings(pod, owner)?;
        }
        let room_on = find_room(situation.cluster, self.occupancy(), subject.intent, subject.successor(), &steered)?;

        situation.webhook.map_err(Cause::WebhookUnreachable)?;
        if situation.cluster.agent_is_rolling_out() {
            return Err(Cause::AgentRollingOut);
        }
        if let Some(other) = situation.unusable {
            return Err(Cause::PolicyUnusable(other));
        }
        if !situation.confirmed.contains(&policy.id) {
            return Err(Cause::HubUnconfirmed);
        }
        let refusal = situation.refusals.get(&owner.uid);
        let retrying = refusal.map(|refusal| &refusal.denial);
        // The owner's own record, from an older generation, does not count. A corrected policy can therefore move a
        // workload again that an earlier generation broke.
        let others = self.under_way(policy).filter(|record| record.owner.uid != owner.uid).count();
        let is_backing_off = refusal.is_some_and(|refusal| situation.now < refusal.retry_at);
        if others >= policy.max_unavailable as usize || is_backing_off {
            return Err(retrying.map_or(Cause::Queued, Cause::Denied));
        }
        Ok(Clearance { owner, room_on, retrying })
    }

    /// Whether [`Self::check`] could approve any pod of the policy. This is cheap, and saves checking each pod.
    pub fn may_clear_any(&self, policy: &Policy) -> bool {
        let current = self.under_way(policy).filter(|record| policy.id.started(record)).count();
        policy.mode == Mode::Evict
            && self.situation.webhook.is_ok()
            && self.situation.unusable.is_none()
            && self.situation.confirmed.contains(&policy.id)
            && current < policy.max_unavailable as usize
    }

    /// The approved pod, with the move to record and all that the checks against the API server need.
    pub fn candidate(&self, policy: &Policy, subject: Subject, clearance: &Clearance) -> Candidate {
        let Subject { cluster, namespace, pod, .. } = subject;
        let record = Move {
            policy: policy.id.name.clone(),
            policy_namespace: policy.id.namespace.clone(),
            policy_uid: policy.id.uid.clone(),
            generation: policy.id.generation,
            namespace: pod.namespace.to_string(),
            pod: pod.name.to_string(),
            pod_uid: pod.uid.to_string(),
            owner: clearance.owner.clone(),
            room_on: clearance.room_on.name.clone(),
            requests: subject.successor().requests.quantities(),
            wanted: moves::well_placed(cluster, policy, &pod.namespace, clearance.owner) + 1,
            started_at: Time(self.situation.now),
            phase: MovePhase::Moving,
        };
        // `berth explain` may ask about the policy in a stronger mode than the one in force.
        let policies =
            self.situation.policies.iter().map(|known| if known.id == policy.id { policy } else { known }.clone());
        Candidate {
            record,
            pod: pod.clone(),
            policy: policy.clone(),
            namespace: namespace.clone(),
            policies: policies.collect(),
            declarers: cluster.declarers(pod, namespace),
        }
    }

    /// Makes all later checks assume that the pod's replacement is Ready on `node`.
    pub fn settle(&mut self, subject: Subject<'a>, node: &'a Node) {
        let pod = subject.pod;
        // Both indexes must exist before they can be changed.
        self.families();
        self.occupancy();
        if let Some(owner) = pod.owner.as_deref()
            && let Some(families) = self.families.get_mut()
            && let Some(family) = families.get_mut(&Kin::of(subject.cluster, pod, owner))
        {
            family.not_serving.retain(|sibling| sibling.uid != pod.uid);
        }
        if let Some(occupancy) = self.occupancy.get_mut() {
            occupancy.relocate(subject.successor(), node);
        }
    }

    /// The policy's moves that count against `maxUnavailable`.
    fn under_way(&self, policy: &Policy) -> impl Iterator<Item = &'a Move> {
        let records = self.situation.moves.iter();
        records.filter(|record| policy.id.answers_for(record) && record.phase != MovePhase::Recovered)
    }

    fn check_earlier_moves(&self, policy: &Policy, pod: &Pod, owner: &Owner) -> Result<(), Cause<'a>> {
        for record in self.situation.moves.iter().filter(|record| record.owner.uid == owner.uid) {
            let current = policy.id.started(record);
            match record.phase {
                // Only a pod without a node may be evicted during a move that an older generation of this policy started.
                MovePhase::Moving if current || !policy.id.answers_for(record) || pod.node.is_some() => {
                    return Err(Cause::Moving(record));
                }
                MovePhase::Failed | MovePhase::Recovered if current => {
                    return Err(Cause::MoveFailed(record, self.situation.cluster));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_risks(&self, policy: &Policy, subject: Subject<'a>, owner: &'a Owner) -> Result<(), Cause<'a>> {
        let Subject { cluster, namespace, pod, .. } = subject;
        let opt_outs = pod.disruption.opt_out.into_iter().chain(namespace.opt_out);
        let opt_out = opt_outs.max_by_key(|opt_out| opt_out.until).filter(|opt_out| self.situation.now < opt_out.until);
        let volume = pod.disruption.local_volumes.iter().find(|name| !policy.scratch_volumes.contains(name));
        // A pod without a node serves nobody and holds no data.
        let runs = pod.node.is_some();
        let present = [
            (Risk::DoNotEvict, opt_out.is_some()),
            (Risk::SingleReplica, runs && self.families()[&Kin::of(cluster, pod, owner)].size == 1),
            (Risk::StatefulSet, runs && owner.kind == "StatefulSet"),
            (Risk::LocalData, runs && volume.is_some()),
        ];
        let unaccepted = present.into_iter().filter(|(risk, is_present)| *is_present && !policy.allow.contains(risk));
        let risks: Vec<Risk> = unaccepted.map(|(risk, _)| risk).collect();
        if risks.is_empty() {
            return Ok(());
        }
        let lapses = opt_out.map(|opt_out| opt_out.until).filter(|until| *until < Timestamp::MAX);
        self.next_lapse.set(self.next_lapse.get().into_iter().chain(lapses).min());
        Err(Cause::NotAllowed { risks, volume, opt_out })
    }

    fn check_siblings(&self, pod: &'a Pod, owner: &'a Owner) -> Result<(), Cause<'a>> {
        let family = &self.families()[&Kin::of(self.situation.cluster, pod, owner)];
        let others = family.not_serving.iter().filter(|sibling| sibling.uid != pod.uid);
        match others.min_by_key(|sibling| sibling.terminating) {
            Some(sibling) if sibling.terminating => Err(Cause::SiblingTerminating(sibling)),
            Some(sibling) => Err(Cause::SiblingNotReady(sibling)),
            None => Ok(()),
        }
    }

    fn families(&self) -> &HashMap<Kin<'a>, Family<'a>> {
        self.families.get_or_init(|| {
            let cluster = self.situation.cluster;
            let mut families = HashMap::<_, Family>::new();
            for pod in cluster.pods.values().flat_map(BTreeMap::values) {
                let Some(owner) = &pod.owner else { continue };
                let family = families.entry(Kin::of(cluster, pod, owner)).or_default();
                family.size += 1;
                if !pod.serving() {
                    family.not_serving.push(pod);
                }
            }
            families
        })
    }

    pub fn occupancy(&self) -> &Occupancy<'a> {
        self.occupancy.get_or_init(|| occupancy(self.situation.cluster, self.situation.moves))
    }
}
