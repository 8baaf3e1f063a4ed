//! Predicts the two answers that the agent gets from the API server when it starts a move: the current state of the
//! pod's owner, and whether a PodDisruptionBudget allows the eviction.

use std::collections::HashMap;

use berth_crds::kind::Kind;
use berth_crds::selector::Selector;
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;

use crate::eviction::candidate::Candidate;
use crate::findings::denial::Denial;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;

/// The PodDisruptionBudgets of a cluster, and the effects of the moves that were simulated so far. A budget that was
/// not added blocks nothing, and neither does an owner that the cluster lacks.
#[derive(Debug, Clone, Default)]
pub struct PredictedApiAnswers {
    /// For each owner's UID, how many pods that were not Ready have been replaced by Ready ones.
    became_ready: HashMap<String, u64>,
    /// The budgets of each namespace.
    budgets: HashMap<String, Vec<Budget>>,
}

#[derive(Debug, Clone)]
struct Budget {
    name: String,
    pods: Selector,
    healthy: i64,
    desired: i64,
    allowed: i64,
    always_evicts_unhealthy: bool,
}

impl PredictedApiAnswers {
    pub const KIND: Kind = Kind::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");

    /// Adds an object of `cluster` if it is a PodDisruptionBudget.
    pub fn add(&mut self, object: &Value, cluster: &Cluster) -> Result<(), serde_json::Error> {
        if Self::KIND.describes(object) {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            let budget = Budget::new(PodDisruptionBudget::deserialize(object)?, cluster.pods_in(namespace));
            self.budgets.entry(namespace.into()).or_default().extend(budget);
        }
        Ok(())
    }

    pub(super) fn check(&self, cluster: &Cluster, pod: &Pod, candidate: &Candidate) -> Result<(), Denial> {
        let owner = &candidate.record.owner;
        if let Some(workload) = cluster.workloads.get(&pod.namespace, owner) {
            let mut workload = workload.clone();
            workload.ready = workload
                .ready
                .map(|ready| ready.saturating_add(self.became_ready.get(&owner.uid).copied().unwrap_or(0)));
            candidate.confirm(&workload)?;
        }
        let budgets = self.budgets.get(pod.namespace.as_str()).into_iter().flatten();
        // Kubernetes checks no budget for a pod that has not started.
        let mut budgets = budgets.filter(|budget| pod.node.is_some() && pod.labels.satisfy(&budget.pods));
        match (budgets.next(), budgets.next()) {
            (_, Some(_)) => Err(Denial::SeveralBudgets),
            (Some(budget @ Budget { name, healthy, desired, .. }), _) if !budget.allows_eviction(pod) => {
                Err(Denial::DisruptionBudget(format!("{name} needs {desired} healthy pods and has {healthy}")))
            }
            _ => Ok(()),
        }
    }

    /// Counts the pod's replacement as Ready.
    pub(super) fn assume_moved(&mut self, pod: &Pod) {
        if pod.ready {
            return;
        }
        if let Some(owner) = &pod.owner {
            *self.became_ready.entry(owner.uid.clone()).or_default() += 1;
        }
        let budgets = self.budgets.get_mut(pod.namespace.as_str()).into_iter().flatten();
        for budget in budgets.filter(|budget| pod.labels.satisfy(&budget.pods)) {
            budget.healthy += 1;
            budget.allowed = budget.healthy - budget.desired;
        }
    }
}

impl Budget {
    /// Returns `None` for a budget that selects no pod. If its controller has not written a status yet, the counts are
    /// worked out from the pods.
    fn new<'a>(budget: PodDisruptionBudget, pods: impl Iterator<Item = &'a Pod>) -> Option<Self> {
        let spec = budget.spec?;
        let selector = Selector::compile(spec.selector.as_ref()?).ok()?;
        let (healthy, desired, allowed) = match budget.status.filter(|status| status.observed_generation.is_some()) {
            Some(status) => {
                let count = |field| serde_json::json!(status)[field].as_i64().unwrap_or(0);
                (count("currentHealthy"), count("desiredHealthy"), count("disruptionsAllowed"))
            }
            None => {
                let selected = pods.filter(|pod| pod.labels.satisfy(&selector));
                let mut all = 0;
                let mut healthy = 0;
                for pod in selected {
                    all += 1;
                    healthy += i64::from(pod.serving());
                }
                let desired = desired(&spec, all);
                (healthy, desired, healthy - desired)
            }
        };
        let always_evicts_unhealthy = spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
        let name = budget.metadata.name.unwrap_or_default();
        Some(Self { name, pods: selector, healthy, desired, allowed, always_evicts_unhealthy })
    }

    fn allows_eviction(&self, pod: &Pod) -> bool {
        let is_met = self.desired > 0 && self.healthy >= self.desired;
        self.allowed > 0 || (!pod.ready && (self.always_evicts_unhealthy || is_met))
    }
}

/// How many of `all` pods must stay healthy. Percentages round up.
fn desired(spec: &PodDisruptionBudgetSpec, all: i64) -> i64 {
    let scaled = |amount: &IntOrString| match amount {
        IntOrString::Int(count) => i64::from(*count),
        IntOrString::String(text) => (i64::from(text.trim_end_matches('%').parse().unwrap_or(0u8)) * all + 99) / 100,
    };
    let by_max_unavailable = spec.max_unavailable.as_ref().map(|amount| (all - scaled(amount)).max(0));
    by_max_unavailable.or(spec.min_available.as_ref().map(scaled)).unwrap_or(0)
}
