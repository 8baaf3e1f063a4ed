//! The last checks before an eviction. They use the owner as the API server has it now, and the dry run of the
//! replacement.

use std::cell::OnceCell;

use berth_crds::berth::{Move, MovePhase};
use k8s_openapi::api::core::v1 as core;

use crate::eviction::destination::{find_destination, occupancy};
use crate::eviction::replacement;
use crate::eviction::targeted_pod::TargetedPod;
use crate::findings::cause::Cause;
use crate::findings::denial::Denial;
use crate::findings::lacking::lacking;
use crate::fit::obstacle::NodeObstacle;
use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::namespace::Namespace;
use crate::model::owners::registry::DeclaringOwner;
use crate::model::pod::{Pod, Summariser};
use crate::model::resources::Resources;
use crate::model::workload::Workload;
use crate::policy::combination::{Combination, Member};
use crate::policy::intent::Intent;
use crate::policy::policies::{Policies, PolicyId};

const SCC: &str = "openshift.io/scc";
const SCC_SUBJECT: &str = "security.openshift.io/validated-scc-subject-type";

/// A pod that has passed every eviction check that needs only the snapshot.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// The move as predicted. The one to record comes from [`Self::approve`] or [`Self::approve_prediction`].
    pub record: Move,
    pub(crate) pod: Pod,
    pub(crate) policy: PolicyId,
    /// What the policy wants for the running pod.
    pub(crate) intent: Intent,
    /// Whether every policy that the move is for accepts that risk.
    pub(crate) allows_single_replica: bool,
    pub(crate) namespace: Namespace,
    pub(crate) policies: Policies,
    pub(crate) declaring_owners: Vec<DeclaringOwner>,
}

impl Candidate {
    /// Checks the owner, as just read from the API server.
    pub fn confirm(&self, workload: &Workload) -> Result<(), Denial> {
        workload.permits(&self.pod, self.allows_single_replica)?;
        workload.template.as_ref().map_or(Ok(()), |template| self.check_restored(template))?;
        self.combination_for(&replacement::predict(&self.pod, Some(workload))).map(drop)
    }

    /// Checks the pod that a dry run has returned. `moves` are those that are recorded already.
    pub fn approve(&self, cluster: &Cluster, moves: &[Move], admitted: &core::Pod) -> Result<Move, Denial> {
        if let Some(scc) = scc_granted_to_the_agent(admitted) {
            return Err(Denial::AdmissionRefused(format!(
                "the SecurityContextConstraints {scc} admit it only for the agent, and not for its ServiceAccount"
            )));
        }
        let admitted = Summariser::default().summarise(admitted);
        let admitted = admitted.ok_or_else(|| Denial::Failed("the dry run returned no pod".into()))?;
        if admitted.node.is_some() {
            return Err(Denial::PreBound);
        }
        self.check_restored(&admitted)?;
        let Pod { name, uid, namespace, node, .. } = self.pod.clone();
        let admitted = Pod { name, uid, namespace, node, ..admitted };
        let intent = self.combination_for(&admitted)?.intent;
        if !admitted.constraints.include(&intent.constraints) {
            return Err(Denial::NotSteered(lacking(&admitted, &intent).unwrap_or_default()));
        }
        self.with_destination(cluster, moves, &intent, &admitted, &admitted.constraints)
    }

    /// Checks a predicted replacement, when a full quota was the only reason why the dry run returned none.
    ///
    /// Without a dry run, nothing shows what admission would add, so this assumes everything that it added to the
    /// running pod. `cluster_quotas` names the ClusterResourceQuotas that the pod's namespace shares with others.
    pub fn approve_prediction(
        &self,
        cluster: &Cluster,
        moves: &[Move],
        workload: &Workload,
        requests: Resources,
        cluster_quotas: &[String],
    ) -> Result<Move, Denial> {
        let here = cluster.refused_pods(&self.pod.namespace).filter(|(_, reason)| reason.contains("exceeded quota"));
        let elsewhere = cluster_quotas.iter().flat_map(|quota| {
            let refused = cluster.namespaces.keys().flat_map(|namespace| cluster.refused_pods(namespace));
            refused.filter(move |(_, reason)| reason.contains(&format!("exceeded quota: {quota},")))
        });
        if let Some(competitor) = here.chain(elsewhere).find_map(|(template, _)| template.owner.as_ref()) {
            return Err(Denial::AdmissionRefused(format!(
                "exceeded quota: {competitor} is waiting for quota too, and could take what the evicted pod frees"
            )));
        }
        let predicted = Pod { requests: requests.into(), ..replacement::predict(&self.pod, Some(workload)) };
        let combination = self.combination_for(&predicted)?;
        let intent = &combination.intent;

        // The selector keys and the required affinity that admission added to the running pod.
        let own = &predicted.constraints;
        let original_constraints = workload.original_constraints(&self.pod);
        let mut added =
            Constraints { node_selector: original_constraints.node_selector.clone(), ..Constraints::default() };
        added.node_selector.retain(|key, _| !own.node_selector.contains_key(key));
        if original_constraints.required != own.required {
            added.required.clone_from(&original_constraints.required);
        }

        let replacement_pod = OnceCell::from(Box::new(intent.with_declared_affinity(predicted)));
        let targeted = TargetedPod {
            cluster,
            namespace: &self.namespace,
            pod: &self.pod,
            intent,
            combination: &combination,
            replacement_pod: &replacement_pod,
        };
        let mut steered = targeted.replacement_constraints().map_err(|cause| Denial::Replacement(cause.wording()))?;
        added.node_selector.retain(|key, _| !steered.node_selector.contains_key(key));
        steered.merge(&added);
        self.with_destination(cluster, moves, intent, &self.pod, &steered)?;
        self.with_destination(cluster, moves, intent, targeted.replacement_pod(), &steered)
    }

    /// Under `restore`, a replacement that counts as steered would be evicted in its turn.
    fn check_restored(&self, replacement: &Pod) -> Result<(), Denial> {
        let is_steered = self.intent.restores.as_ref().is_some_and(|policy| replacement.was_changed_by(policy));
        if is_steered { Err(Denial::StillSteered) } else { Ok(()) }
    }

    /// The policies that would steer this replacement. It is an error if the one that moves the pod is not among them,
    /// or would lose a part to another.
    fn combination_for(&self, replacement: &Pod) -> Result<Combination<'_>, Denial> {
        // The webhook cannot see a label that a pod gets after its creation. If a policy selects by such a label,
        // every replacement would be evicted in turn.
        let restoring = self.policies.iter().find(|policy| policy.id == self.policy && policy.restores());
        let combination = self.policies.combination(replacement, &self.namespace, &self.declaring_owners, restoring);
        let wanted = Constraints { tolerations: Vec::new(), ..self.intent.constraints.clone() };
        let is_whole = |member: &Member| member.policy.id == self.policy && member.intent.constraints.include(&wanted);
        combination.filter(|combination| combination.members.iter().any(is_whole)).ok_or(Denial::LabelledLater)
    }

    /// The move to record, if the replacement fits on a node and cannot take the place of an earlier move's
    /// replacement.
    fn with_destination(
        &self,
        cluster: &Cluster,
        moves: &[Move],
        intent: &Intent,
        replacement: &Pod,
        constraints: &Constraints,
    ) -> Result<Move, Denial> {
        let room_after = |moves: &[Move]| {
            let room = find_destination(cluster, &occupancy(cluster, moves), intent, replacement, constraints)
                .map(|node| node.name.clone());
            room.map_err(|cause: Cause| Denial::Replacement(cause.wording()))
        };
        let room_on = room_after(moves)?;

        let could_land_on = |node_name: &str, moves: &[Move]| {
            let occupancy = occupancy(cluster, moves);
            let mut nodes = occupancy.obstacles(replacement, constraints).into_iter();
            nodes.any(|(node, found)| {
                node.name == node_name && found.iter().all(|obstacle| matches!(obstacle, NodeObstacle::Contested(_)))
            })
        };

        // The scheduler may put a replacement on any node, and this replacement may be created before that of an
        // earlier move. So for each earlier move whose replacement does not exist yet, two things must hold. This
        // replacement must not be able to take the capacity that is reserved for the earlier one. And it must still fit
        // somewhere if the earlier one lands on the node that this one would get.
        let mut worst_case = moves.to_vec();
        let mut left = room_on.clone();
        for (index, earlier) in moves.iter().enumerate() {
            if earlier.phase == MovePhase::Moving && cluster.replacement_of(earlier).is_none() {
                let contested = Denial::RoomContested(earlier.pod.clone());
                let others = [&moves[..index], &moves[index + 1..]].concat();
                if could_land_on(&earlier.room_on, &others) && !could_land_on(&earlier.room_on, moves) {
                    return Err(contested);
                }
                worst_case[index].room_on = left;
                left = room_after(&worst_case).or(Err(contested))?;
            }
        }
        Ok(Move { room_on, requests: replacement.requests.quantities(), ..self.record.clone() })
    }
}

/// The SecurityContextConstraints that admitted the dry run only because the agent made the request.
///
/// OpenShift also admits a pod under the SCCs of the user who creates it. The owner's controller would not get the
/// agent's SCCs, except for the restricted ones, which every user has.
fn scc_granted_to_the_agent(admitted: &core::Pod) -> Option<&String> {
    let annotations = admitted.metadata.annotations.as_ref()?;
    if annotations.get(SCC_SUBJECT)? != "user" {
        return None;
    }
    let scc = annotations.get(SCC)?;
    let is_restricted =
        scc == "restricted" || scc.strip_prefix("restricted-v").is_some_and(|version| version.parse::<u8>().is_ok());
    (!is_restricted).then_some(scc)
}

impl Workload {
    /// Checks that the owner would replace `pod` with an equivalent pod, and that its other replicas are Ready
    /// meanwhile.
    fn permits(&self, pod: &Pod, allows_single_replica: bool) -> Result<(), Denial> {
        if self.gone || self.replicas == 0 {
            return Err(Denial::OwnerGone);
        }
        if self.template.as_ref().is_some_and(|template| template.node.is_some()) {
            return Err(Denial::PreBound);
        }
        if pod.node.is_none() {
            return Ok(());
        }
        let own_revision = pod.labels.get("controller-revision-hash");
        if self.revision.as_deref().zip(own_revision).is_some_and(|(new, own)| new != own) {
            return Err(Denial::OwnerUpdating);
        }
        match self.ready {
            Some(ready) if ready + u64::from(!pod.ready) < self.replicas => {
                Err(Denial::ReplicasNotReady { ready, replicas: self.replicas })
            }
            _ if self.replicas == 1 && !allows_single_replica => Err(Denial::LastReplica),
            _ => Ok(()),
        }
    }
}
