//! Explains one pod: the policies that target it, its constraints, whether it is compliant, and what blocks its move.

use std::cmp::Reverse;

use berth_crds::berth::{FindingType, Mode, MovePhase, Risk};
use serde::Serialize;

use crate::eviction::checks::EvictionChecks;
use crate::eviction::input::EvalInput;
use crate::eviction::targeted_pod::{TargetedPod, Violation};
use crate::findings::cause::Cause;
use crate::findings::owner_faults::OwnerFault;
use crate::findings::wording::Wording;
use crate::model::namespace::Namespace;
use crate::model::pod::Pod;
use crate::policy::policies::Policy;
use crate::preview::api_answers::PredictedApiAnswers;
use crate::preview::origins::{ConstraintOrigin, origins};
use crate::preview::simulate::try_move;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    pub name: String,
    pub owner: Option<String>,
    pub node: Option<String>,
    pub verdict: PodVerdict,
    /// The policies that target the pod. The verdict is that of the first one.
    pub policies: Vec<TargetingPolicy>,
    pub constraints: Vec<ConstraintOrigin>,
    pub obstacles: Vec<Wording>,
    /// A node with room for the replacement, if nothing stands in the way of a move.
    pub room_on: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum PodVerdict {
    Placed,
    /// The pod has no node yet, and the policy is not known to be the reason.
    Unscheduled,
    Misplaced,
    Unpinned,
    Pending,
    Untargeted,
    Exempt,
    Terminating,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TargetingPolicy {
    pub namespace: String,
    pub name: String,
    pub role: Role,
    pub priority: i32,
    /// The mode in force.
    pub mode: Mode,
    /// Whether the agent's `--max-mode` has lowered it.
    pub capped: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Role {
    /// The policy is the first Exclusive one.
    Governs,
    /// The policy is Additive.
    Adds,
    Outranked,
    /// The policy's mode is Audit, or it wants nothing for the pod, so it neither governs the pod nor is outranked.
    Reports,
}

impl Role {
    pub fn steers(self) -> bool {
        matches!(self, Self::Governs | Self::Adds)
    }
}

impl EvalInput<'_> {
    /// Returns `None` if the cluster has no such pod, or the pod has finished.
    pub fn explain(&self, namespace: &str, name: &str, api_answers: &PredictedApiAnswers) -> Option<Explanation> {
        let pod = self.cluster.pods.get(namespace)?.get(name)?;
        let namespace = self.cluster.namespaces.get(namespace)?;
        let matches = self.matches([namespace]);
        let mut targeting = Vec::new();
        for (policy, matches) in self.policies.iter().zip(&matches) {
            let Some(found) = matches.pods.iter().find(|found| found.pod.name == pod.name) else { continue };
            let role = if !policy.governs() {
                Role::Reports
            } else if found.overridden_by.is_some() {
                Role::Outranked
            } else if policy.is_additive {
                Role::Adds
            } else {
                Role::Governs
            };
            targeting.push((role, policy, found.targeted(self.cluster)));
        }
        // Of the policies that steer the pod, the one with the most to say against it gives the verdict.
        targeting.sort_by_cached_key(|(role, policy, targeted)| {
            let steers = role.steers();
            let decides = steers || (policy.restores() && targeted.violation().is_some());
            (!decides, decides.then(|| (severity(targeted), Reverse(policy.mode))), *role)
        });
        let deciding = targeting.first().map(|(_, policy, targeted)| (*policy, *targeted));
        let mut explanation = Explanation {
            namespace: namespace.name.clone(),
            name: name.into(),
            owner: pod.owner.as_ref().map(ToString::to_string),
            node: pod.node.as_deref().cloned(),
            verdict: PodVerdict::Untargeted,
            policies: targeting.iter().map(|(role, policy, _)| targeting_policy(*role, policy)).collect(),
            constraints: origins(pod, self.cluster.node_of(pod), deciding.map(|(_, targeted)| targeted)),
            obstacles: Vec::new(),
            room_on: None,
        };
        match deciding {
            Some((policy, targeted)) => self.explain_targeted(&mut explanation, policy, targeted, api_answers),
            None => self.explain_untargeted(&mut explanation, pod, namespace),
        }
        for (policy, matches) in self.policies.iter().zip(&matches) {
            let Some((_, fault)) = matches.faults.iter().find(|(faulty, _)| faulty.name == pod.name) else { continue };
            explanation.policies.push(targeting_policy(Role::Reports, policy));
            if explanation.verdict == PodVerdict::Untargeted {
                explanation.verdict = verdict_of(fault);
            }
            if !explanation.obstacles.contains(&fault.wording) {
                explanation.obstacles.push(fault.wording.clone());
            }
        }
        Some(explanation)
    }

    fn explain_untargeted(&self, explanation: &mut Explanation, pod: &Pod, namespace: &Namespace) {
        if pod.exempt {
            explanation.obstacles.push(Cause::Exempt.wording());
        }
        if self.cluster.protects(namespace) {
            explanation.obstacles.push(Cause::Protected.wording());
        }
        if pod.terminating {
            explanation.verdict = PodVerdict::Terminating;
        } else if !explanation.obstacles.is_empty() {
            explanation.verdict = PodVerdict::Exempt;
        }
    }

    fn explain_targeted(
        &self,
        explanation: &mut Explanation,
        policy: &Policy,
        targeted: TargetedPod,
        api_answers: &PredictedApiAnswers,
    ) {
        let Explanation { verdict, obstacles, room_on, .. } = explanation;
        let violation = targeted.violation();
        *verdict = match &violation {
            None if targeted.pod.node.is_none() => PodVerdict::Unscheduled,
            None => PodVerdict::Placed,
            Some(Violation::Misplaced) => PodVerdict::Misplaced,
            Some(Violation::Unpinned) => PodVerdict::Unpinned,
            Some(Violation::Pending(_)) => PodVerdict::Pending,
            Some(Violation::OwnerFault(fault)) => verdict_of(fault),
        };
        let mut add_obstacle = |obstacle: Wording| {
            if obstacles.iter().all(|known| known.reason != obstacle.reason) {
                obstacles.push(obstacle);
            }
        };
        match violation {
            None => {}
            Some(Violation::Pending(cause)) => add_obstacle(cause.wording()),
            Some(Violation::OwnerFault(fault)) => add_obstacle(fault.wording),
            Some(_) if policy.is_declared_intent() => {
                add_obstacle(targeted.wording(targeted.replacement_constraints().err()));
            }
            Some(Violation::Unpinned) => {
                add_obstacle(targeted.replacement_constraints().err().unwrap_or(Cause::NotSteered).wording())
            }
            Some(Violation::Misplaced) => {
                // The checks stop at the first obstacle. More permissive copies of the policy show which obstacles
                // would come next.
                let mut allowing_all = policy.evicting();
                allowing_all.allow = vec![Risk::SingleReplica, Risk::StatefulSet, Risk::LocalData, Risk::DoNotEvict];
                let evicting = policy.evicting();
                let checks = EvictionChecks::new(self);
                let outcomes =
                    [policy, &evicting, &allowing_all].map(|policy| try_move(&checks, api_answers, policy, targeted));
                *room_on = outcomes[0].as_ref().ok().map(|node| node.name.clone());
                outcomes.into_iter().filter_map(Result::err).for_each(&mut add_obstacle);
            }
        }
        let owner = targeted.pod.owner.as_ref().map(|owner| &owner.uid);
        for record in
            self.moves.iter().filter(|record| policy.id.counts_move(record) && Some(&record.owner.uid) == owner)
        {
            match record.phase {
                MovePhase::Moving => add_obstacle(Cause::Moving(record).wording()),
                MovePhase::Failed => add_obstacle(Cause::MoveFailed(record, self.cluster).wording()),
                MovePhase::Recovered => {}
            }
        }
        let combination = targeted.combination;
        if let Some((policy, label)) = combination.unresolved() {
            add_obstacle(Cause::MissingClusterLabel(policy, label).wording());
        }
        for intent in
            combination.members.iter().map(|member| &member.intent).filter(|intent| !intent.conflicts.is_empty())
        {
            let mut conflict = Cause::Conflict(&intent.conflicts).wording();
            if let Some(owner) = &intent.owner {
                conflict.message = format!("{owner}: {}", conflict.message);
            }
            add_obstacle(conflict);
        }
        obstacles.extend(combination.contradictions.iter().map(|found| Cause::Contradiction(found).wording()));
    }
}

/// Sorts the worst first.
fn severity(targeted: &TargetedPod) -> u8 {
    match targeted.violation() {
        Some(Violation::Misplaced) => 0,
        Some(Violation::Pending(_) | Violation::OwnerFault(_)) => 1,
        Some(Violation::Unpinned) => 2,
        None => 3,
    }
}

fn verdict_of(fault: &OwnerFault) -> PodVerdict {
    if fault.type_ == FindingType::Pending { PodVerdict::Pending } else { PodVerdict::Misplaced }
}

fn targeting_policy(role: Role, policy: &Policy) -> TargetingPolicy {
    let namespace = policy.id.namespace.clone();
    let name = policy.id.name.clone();
    TargetingPolicy { namespace, name, role, priority: policy.priority, mode: policy.mode, capped: policy.capped }
}
