//! Simulates the agent's moves one after another, until there is none left that it would start.
//!
//! Each replacement is assumed to become Ready on the node that the fit check finds, and to use capacity there.

use std::collections::HashMap;

use berth_crds::berth::{FindingType, Mode, MoveOutcome};
use jiff::Timestamp;
use serde::Serialize;

use crate::eviction::checks::EvictionChecks;
use crate::eviction::input::EvalInput;
use crate::eviction::targeted_pod::{TargetedPod, Violation};
use crate::findings::cause::Cause;
use crate::findings::wording::Wording;
use crate::fit::eventual::eventual_fit;
use crate::fit::obstacle::NoFit;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::policy::policies::{Policies, Policy};
use crate::preview::api_answers::PredictedApiAnswers;

/// What becomes of one pod under the policies that steer it, or under one that is outranked.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SimulatedMove {
    pub outcome: MoveOutcome,
    /// The policy, as `namespace/name`.
    pub policy: String,
    /// The further policies that have the same outcome for the pod, since they combine with that one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_policies: Vec<String>,
    pub namespace: String,
    pub name: String,
    pub owner: Option<String>,
    pub node: Option<String>,
    /// A node with room for the replacement. The scheduler may choose another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room_on: Option<String>,
    #[serde(flatten)]
    pub obstacle: Option<Wording>,
}

/// The pods that the policies, each in its own mode, would move, leave on a node that does not satisfy them, or leave
/// without a node.
pub fn simulate(
    cluster: &Cluster,
    policies: &Policies,
    mut api_answers: PredictedApiAnswers,
    now: Timestamp,
) -> Vec<SimulatedMove> {
    let confirmed = &policies.iter().map(|policy| policy.id.clone()).collect();
    let backoffs = &Default::default();
    let input = EvalInput {
        cluster,
        policies,
        moves: &[],
        confirmed,
        unusable_policy: None,
        webhook: Ok(()),
        backoffs,
        now,
        max_findings: 0,
    };
    let matches = input.matches(cluster.namespaces.values());
    let mut simulated_moves = Vec::new();
    let mut misplaced = Vec::new();
    for (policy, matches) in policies.iter().zip(&matches).filter(|(policy, _)| policy.mode > Mode::Audit) {
        for found in &matches.pods {
            let targeted = found.targeted(cluster);
            let lost = found.combination.contradictions.iter().find(|lost| {
                lost.loser.id == policy.id
                    && cluster.node_of(found.pod).is_some_and(|node| !lost.lost.constraints.selects(node))
            });
            if let Some(lost) = lost.filter(|_| found.overridden_by.is_none() && targeted.violation().is_none()) {
                let obstacle = Some(Cause::Contradiction(lost).wording());
                simulated_moves.push(SimulatedMove::new(MoveOutcome::Blocked, policy, found.pod, obstacle));
            }
            let (outcome, cause) = match (targeted.violation(), found.overridden_by) {
                (Some(Violation::Misplaced), Some(winner)) => (MoveOutcome::Blocked, Cause::Overridden(winner)),
                (None, _) | (_, Some(_)) => continue,
                (Some(Violation::Misplaced), None) => {
                    misplaced.push((policy, targeted));
                    continue;
                }
                (Some(Violation::Pending(cause)), None) => (MoveOutcome::Pending, cause),
                (Some(Violation::OwnerFault(fault)), None) => {
                    let is_pending = fault.type_ == FindingType::Pending;
                    let outcome = if is_pending { MoveOutcome::Pending } else { MoveOutcome::Blocked };
                    simulated_moves.push(SimulatedMove::new(outcome, policy, targeted.pod, Some(fault.wording)));
                    continue;
                }
                // The pod's own capacity would be freed for its successor, so only a permanent obstacle counts.
                (Some(Violation::Unpinned), None) => {
                    let Ok(steered) = targeted.replacement_constraints() else { continue };
                    let Err(no_fit) = eventual_fit(cluster, targeted.replacement_pod(), &steered) else { continue };
                    (MoveOutcome::Pending, Cause::Unsatisfiable(targeted.with_context(no_fit)))
                }
            };
            simulated_moves.push(SimulatedMove::new(outcome, policy, targeted.pod, Some(cause.wording())));
        }
    }

    // A pod that breaks several policies is moved once, by the first of them that evicts.
    misplaced.sort_by_key(|(policy, _)| policy.mode < Mode::Evict);
    let mut also_broken = HashMap::<&str, Vec<String>>::new();
    misplaced.retain(|(policy, targeted)| {
        let is_first = !also_broken.contains_key(&*targeted.pod.uid);
        also_broken.entry(&targeted.pod.uid).or_default().extend((!is_first).then(|| policy.id.to_string()));
        is_first
    });
    let outcome_for_all = |outcome, policy, pod: &Pod, obstacle| SimulatedMove {
        other_policies: also_broken[&*pod.uid].clone(),
        ..SimulatedMove::new(outcome, policy, pod, obstacle)
    };

    // One move can free capacity for a pod that was checked before it, or make that pod's sibling Ready. So the pods
    // are checked again until none moves.
    let mut checks = EvictionChecks::new(&input);
    loop {
        let before = misplaced.len();
        misplaced.retain(|(policy, targeted)| {
            let Ok(node) = try_move(&checks, &api_answers, policy, *targeted) else { return true };
            checks.assume_moved(*targeted, node);
            api_answers.assume_moved(targeted.pod);
            let room_on = Some(node.name.clone());
            simulated_moves
                .push(SimulatedMove { room_on, ..outcome_for_all(MoveOutcome::Move, policy, targeted.pod, None) });
            false
        });
        if misplaced.len() == before {
            break;
        }
    }
    for (policy, targeted) in misplaced {
        let Err(mut obstacle) = try_move(&checks, &api_answers, policy, targeted) else { continue };
        let unschedulable = why_unschedulable(&checks, targeted)
            .map(|no_fit| Cause::NoNodeFits(targeted.with_context(no_fit)).wording());
        if let Some(also) = unschedulable.as_ref().filter(|also| also.reason != obstacle.reason) {
            obstacle.message += &format!("; also, {}", also.message);
            obstacle.remedy += &format!("; also, {}", also.remedy);
        }
        let outcome = if unschedulable.is_some() { MoveOutcome::Pending } else { MoveOutcome::Blocked };
        simulated_moves.push(outcome_for_all(outcome, policy, targeted.pod, Some(obstacle)));
    }
    simulated_moves.sort_by_key(|simulated| simulated.outcome);
    simulated_moves
}

/// The node that has room for the pod's replacement, if the agent would evict the pod now.
pub(super) fn try_move<'a>(
    checks: &EvictionChecks<'a>,
    api_answers: &PredictedApiAnswers,
    policy: &'a Policy,
    targeted: TargetedPod<'a>,
) -> Result<&'a Node, Wording> {
    let approval = checks.check(policy, targeted).map_err(|cause| cause.wording())?;
    let candidate = checks.candidate(policy, targeted, &approval);
    api_answers.check(targeted.cluster, targeted.pod, &candidate).map_err(|denial| Cause::Denied(&denial).wording())?;
    Ok(approval.room_on)
}

/// Why the next pod of the same owner would stay Pending.
fn why_unschedulable<'a>(checks: &EvictionChecks<'a>, targeted: TargetedPod<'a>) -> Option<NoFit<'a>> {
    targeted.pod.owner.as_ref()?;
    // Nothing is known of what another scheduler would do.
    let replacement_pod =
        Some(targeted.replacement_pod()).filter(|replacement_pod| replacement_pod.scheduler.is_none())?;
    checks.occupancy().fit(replacement_pod, &targeted.replacement_constraints().ok()?).err().filter(NoFit::is_certain)
}

impl SimulatedMove {
    fn new(outcome: MoveOutcome, policy: &Policy, pod: &Pod, obstacle: Option<Wording>) -> Self {
        Self {
            outcome,
            policy: policy.id.to_string(),
            other_policies: Vec::new(),
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            owner: pod.owner.as_ref().map(ToString::to_string),
            node: pod.node.as_deref().cloned(),
            room_on: None,
            obstacle,
        }
    }
}
