//! Decides whether a namespace's ResourceQuotas have room for a replacement once the evicted pod is gone.
//!
//! A dry run cannot answer that: the old pod still counts, and the refusal names only one of the quotas that are
//! exceeded.

use std::collections::BTreeMap;

use berth_crds::quantity::parse_milli;
use berth_crds::selector::Requirement;
use k8s_openapi::api::core::v1::{Container, PodAffinityTerm, PodSpec, ResourceQuota, ResourceRequirements};

use crate::findings::denial::Denial;
use crate::model::resources::Resources;

/// Amounts in thousandths, by the name that a quota uses for the resource.
type Usage = BTreeMap<String, i128>;

/// The API server's refusal of a pod for a quota that it would exceed.
#[derive(Debug, PartialEq, Eq)]
pub struct QuotaExceeded {
    quota: String,
    /// What the pod asks of the exceeded resources, after admission has added its defaults and sidecars.
    requested: Usage,
}

impl QuotaExceeded {
    /// Returns `None` for any other refusal. Quotas are checked last in admission, so this refusal shows that all other
    /// checks passed.
    pub fn parse(message: &str) -> Option<Self> {
        // A webhook's refusal starts with other words, so a webhook that quotes this message is not mistaken for a
        // quota.
        let (_, reason) = message.strip_prefix("pods \"")?.split_once("\" is forbidden: ")?;
        let (quota, rest) = reason.strip_prefix("exceeded quota: ")?.split_once(", requested: ")?;
        let (requested, _) = rest.split_once(", used: ")?;
        let amount = |text: &str| {
            let (resource, quantity) = text.split_once('=')?;
            Some((resource.to_owned(), parse_milli(quantity).ok()?))
        };
        Some(Self { quota: quota.to_owned(), requested: requested.split(',').map(amount).collect::<Option<_>>()? })
    }

    /// Checks every quota of the namespace, with `running` taken out and `replacement` put in.
    ///
    /// Returns the most that the replacement is expected to request.
    pub fn check(
        &self,
        quotas: &[ResourceQuota],
        running: &PodSpec,
        replacement: &PodSpec,
    ) -> Result<Resources, Denial> {
        if !quotas.iter().any(|quota| quota.metadata.name.as_ref() == Some(&self.quota)) {
            let reason = format!("exceeded quota: {}, which is not among the namespace's quotas", self.quota);
            return Err(Denial::AdmissionRefused(reason));
        }
        let replacement = &as_admitted(replacement, running);
        let freed = usage(running);
        let mut needed = usage(replacement);
        for (resource, amount) in freed.iter().chain(&self.requested) {
            let known = needed.entry(resource.clone()).or_default();
            *known = (*known).max(*amount);
        }
        for quota in quotas {
            let name = quota.metadata.name.as_deref().unwrap_or_default();
            let counts_running = is_in_scope(quota, running);
            if !counts_running && name != self.quota && !is_in_scope(quota, replacement) {
                continue;
            }
            let status = quota.status.clone().unwrap_or_default();
            let used = status.used.unwrap_or_default();
            for (resource, hard) in status.hard.iter().flatten() {
                let Some(needed) = needed.get(resource).filter(|needed| **needed > 0) else { continue };
                let freed = freed.get(resource).copied().filter(|_| counts_running).unwrap_or(0);
                let used = used.get(resource).and_then(|used| parse_milli(&used.0).ok());
                let fits = match (used, parse_milli(&hard.0)) {
                    (Some(used), Ok(hard)) => used.saturating_sub(freed).saturating_add(*needed) <= hard,
                    _ => false,
                };
                if !fits {
                    return Err(Denial::AdmissionRefused(format!(
                        "exceeded quota: {name} has no room for {resource}, even without the running pod"
                    )));
                }
            }
        }
        let mut requests = Resources::requested_by(replacement).max(&Resources::requested_by(running));
        for (resource, amount) in &self.requested {
            if !resource.starts_with("limits.") && !resource.starts_with("count/") {
                let resource = resource.strip_prefix("requests.").unwrap_or(resource);
                requests = requests.max(&Resources::from_milli([(resource, *amount)].into()));
            }
        }
        Ok(requests)
    }
}

/// The replacement with the sidecars, default amounts and overhead that admission gave the running pod.
fn as_admitted(replacement: &PodSpec, running: &PodSpec) -> PodSpec {
    let complete = |own: &mut Vec<Container>, admitted: &[Container]| {
        for admitted in admitted {
            let Some(container) = own.iter_mut().find(|container| container.name == admitted.name) else {
                own.push(admitted.clone());
                continue;
            };
            let own = container.resources.get_or_insert_default();
            let given = admitted.resources.clone().unwrap_or_default();
            let limits = own.limits.get_or_insert_default();
            let requests = own.requests.get_or_insert_default();
            // A missing request is taken from the container's own limit, and only then from admission's default.
            for (resource, amount) in limits.clone().into_iter().chain(given.requests.into_iter().flatten()) {
                requests.entry(resource).or_insert(amount);
            }
            for (resource, amount) in given.limits.into_iter().flatten() {
                limits.entry(resource).or_insert(amount);
            }
        }
    };
    let mut spec = PodSpec { overhead: running.overhead.clone(), ..replacement.clone() };
    complete(&mut spec.containers, &running.containers);
    complete(spec.init_containers.get_or_insert_default(), running.init_containers.as_deref().unwrap_or_default());
    spec
}

fn usage(spec: &PodSpec) -> Usage {
    let amounts = |spec: &PodSpec| {
        let quantities = Resources::requested_by(spec).quantities();
        quantities.into_iter().map(|(resource, amount)| (resource, parse_milli(&amount.0).unwrap_or(i128::MAX)))
    };
    let mut usage = Usage::from([("count/pods".to_owned(), 1000)]);
    for (resource, amount) in amounts(spec) {
        usage.insert(format!("requests.{resource}"), amount);
        usage.insert(resource, amount);
    }
    // Limits add up over a pod's containers as requests do.
    let mut limited = spec.clone();
    let containers = limited.containers.iter_mut().chain(limited.init_containers.iter_mut().flatten());
    for resources in containers.filter_map(|container| container.resources.as_mut()).chain(&mut limited.resources) {
        resources.requests = resources.limits.clone();
    }
    usage.extend(amounts(&limited).map(|(resource, amount)| (format!("limits.{resource}"), amount)));
    usage
}

fn is_in_scope(quota: &ResourceQuota, pod: &PodSpec) -> bool {
    let Some(spec) = &quota.spec else { return true };
    let mut expressions = spec.scope_selector.iter().flat_map(|selector| &selector.match_expressions).flatten();
    spec.scopes.iter().flatten().all(|scope| has_scope(pod, scope, "Exists", &[]))
        && expressions.all(|expression| {
            has_scope(
                pod,
                &expression.scope_name,
                &expression.operator,
                expression.values.as_deref().unwrap_or_default(),
            )
        })
}

fn has_scope(pod: &PodSpec, scope: &str, operator: &str, values: &[String]) -> bool {
    match scope {
        "Terminating" => pod.active_deadline_seconds.is_some(),
        "NotTerminating" => pod.active_deadline_seconds.is_none(),
        "BestEffort" => is_best_effort(pod),
        "NotBestEffort" => !is_best_effort(pod),
        "PriorityClass" => {
            let class = pod.priority_class_name.as_deref().filter(|class| !class.is_empty());
            Requirement::compile(scope, operator, values).is_ok_and(|requirement| requirement.accepts(class))
        }
        "CrossNamespacePodAffinity" => affinity_terms(pod)
            .iter()
            .any(|term| term.namespace_selector.is_some() || term.namespaces.iter().flatten().next().is_some()),
        // The other scopes apply only to PersistentVolumeClaims.
        _ => false,
    }
}

fn is_best_effort(pod: &PodSpec) -> bool {
    let asks = |resources: &ResourceRequirements| {
        let mut amounts = resources.requests.iter().chain(&resources.limits).flatten();
        amounts.any(|(name, amount)| matches!(name.as_str(), "cpu" | "memory") && parse_milli(&amount.0) != Ok(0))
    };
    let containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    !containers.filter_map(|container| container.resources.as_ref()).chain(&pod.resources).any(asks)
}

fn affinity_terms(pod: &PodSpec) -> Vec<PodAffinityTerm> {
    let affinity = pod.affinity.clone().unwrap_or_default();
    let pod_affinity = affinity.pod_affinity.unwrap_or_default();
    let pod_anti_affinity = affinity.pod_anti_affinity.unwrap_or_default();
    let required = [
        pod_affinity.required_during_scheduling_ignored_during_execution,
        pod_anti_affinity.required_during_scheduling_ignored_during_execution,
    ];
    let preferred = [
        pod_affinity.preferred_during_scheduling_ignored_during_execution,
        pod_anti_affinity.preferred_during_scheduling_ignored_during_execution,
    ];
    let preferred = preferred.into_iter().flatten().flatten().map(|weighted| weighted.pod_affinity_term);
    required.into_iter().flatten().flatten().chain(preferred).collect()
}
