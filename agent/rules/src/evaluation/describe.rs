//! Writes the finding for a pod that is not compliant: what the pod lacks, and how to fix that.

use crate::eviction::targeted_pod::TargetedPod;
use crate::findings::cause::Cause;
use crate::findings::lacking::lacking;
use crate::findings::wording::{Wording, say};

impl TargetedPod<'_> {
    /// The finding for a pod whose move `cause` blocks. With `None`, nothing blocks it, but the cluster has no agent.
    pub fn wording(&self, cause: Option<Cause>) -> Wording {
        const STEERED: &str = "the pod still has what the policy gave it before restore was set";
        let mut wording = match cause {
            Some(cause) => cause.wording(),
            None if self.intent.restores.is_some() => {
                return say("NotRestored", STEERED, "restart the pod, or apply the policy in the mode Evict");
            }
            None => return self.wording_without_agent(),
        };
        if self.intent.restores.is_some() {
            wording.message = format!("{STEERED}; {}", wording.message);
        }
        if self.intent.declaration().is_some_and(|declaration| declaration.invalid.is_none()) {
            wording.message = format!("{}; {}", self.describe_lack(), wording.message);
        }
        if let Some(scheduler_says) = self.pod.waiting_for.as_ref().filter(|_| self.pod.unschedulable) {
            wording.message += &format!("; the scheduler says: {scheduler_says}");
        }
        wording
    }

    /// What the pod lacks, and who asks for it.
    fn describe_lack(&self) -> String {
        let who = self.intent.owner.as_ref().map_or("the policy".into(), ToString::to_string);
        match lacking(self.pod, self.intent) {
            Some(lacking) => format!("the pod lacks {lacking}, wanted for {who}"),
            None if self.pod.node.is_some() => format!("the pod's node no longer has the labels wanted for {who}"),
            None => format!("the pod has more than is wanted for {who}, which leaves it no node"),
        }
    }

    /// The finding for a pod that could be placed as the policy says, in a cluster that has no agent to steer it.
    fn wording_without_agent(&self) -> Wording {
        let workload = match (self.pod.deployment(), &self.pod.owner) {
            (Some(name), _) => format!("the pod template of Deployment/{name}"),
            (None, Some(owner)) => format!("the pod template of {owner}"),
            (None, None) => "the pod's manifest and recreate it".into(),
        };
        let own_remedy = self.intent.integration.and_then(|integration| integration.remedy);
        let (reason, remedy) = match lacking(self.pod, self.intent) {
            None if self.pod.node.is_some() => ("NodeChanged", "restart the pod, or restore the node's labels".into()),
            _ if self.intent.owner.is_some() => (
                "NotPassedOn",
                own_remedy.map(String::from).unwrap_or_else(|| {
                    format!(
                        "upgrade the controller that makes the pod, or correct {workload}; \
                     where an operator reverts that, a NodePlacement corrects each new pod"
                    )
                }),
            ),
            _ => ("NotSteered", format!("correct {workload}, or apply the policy in the mode Enforce or Evict")),
        };
        Wording { reason, message: self.describe_lack(), remedy }
    }
}
