//! Problems with clusters and their agents, apart from their health and their policies' findings.

use std::collections::BTreeMap;

use berth_crds::berth::{self, ClusterReportBody, SecondAgent};
use serde::Serialize;

use crate::{NamespaceFilter, hub::HubSnapshot};

const HUB_SILENT: &str = "HubSilent";
const SECOND_AGENT: &str = "SecondAgent";
const SHARED_UID: &str = "SharedUID";
/// Thousands of clusters may come from one image and share its UID, so each names only a few of the others.
const NAMED_COPIES: usize = 3;

#[derive(Serialize)]
pub struct Warning {
    /// Empty if it concerns every cluster.
    pub cluster: String,
    /// Text, because a newer agent may report a reason that this version does not know.
    pub reason: String,
    pub message: String,
}

impl Warning {
    /// Whether it needs attention. The other warnings describe what may be intended, and can last for ever.
    pub fn is_fault(&self) -> bool {
        ![SHARED_UID, berth::Warning::CLAIMS_OMITTED].contains(&self.reason.as_str())
    }
}

/// The faults first, then by cluster. `hub_silence` is the message for a hub that has stopped writing.
pub(crate) fn collect(hub: &HubSnapshot, namespaces: NamespaceFilter, hub_silence: Option<&str>) -> Vec<Warning> {
    let reports = || hub.reports.iter().filter(|(name, _)| hub.clusters.contains_key(*name));
    let mut names_by_uid = BTreeMap::<&str, Vec<&str>>::new();
    for (name, report) in reports().filter(|(_, report)| !report.link.kube_system_uid.is_empty()) {
        names_by_uid.entry(&report.link.kube_system_uid).or_default().push(name);
    }

    let mut warnings = Vec::new();
    let mut warn = |cluster: &str, reason: &str, message: String| {
        warnings.push(Warning { cluster: cluster.into(), reason: reason.into(), message });
    };
    if let Some(message) = hub_silence
        && hub.serves_agents()
    {
        warn("", HUB_SILENT, message.into());
    }
    for (name, report) in reports() {
        if let Some(second) = &report.second_agent {
            warn(name, SECOND_AGENT, describe_second_agent(second, report));
        }
        for warning in &report.warnings {
            if warning.namespace.is_empty() || namespaces.includes(&warning.namespace) {
                warn(name, &warning.reason, warning.message.clone());
            }
        }
        if let Some(copies) = names_by_uid.get(report.link.kube_system_uid.as_str())
            && copies.len() > 1
        {
            warn(name, SHARED_UID, describe_shared_uid(name, copies));
        }
    }
    warnings.sort_by_key(|warning| !warning.is_fault());
    warnings
}

fn describe_second_agent(second: &SecondAgent, report: &ClusterReportBody) -> String {
    let SecondAgent { address, kube_system_uid: uid, .. } = second;
    let is_elsewhere = !uid.is_empty() && *uid != report.link.kube_system_uid;
    let place = if is_elsewhere { format!(", in a cluster with the kube-system UID {uid}") } else { String::new() };
    format!(
        "a second agent with this cluster's key is refused (from {address}{place}); stop it, or delete its Secret \
         berth-agent-identity and join it under another name"
    )
}

/// `copies` includes `cluster` itself.
fn describe_shared_uid(cluster: &str, copies: &[&str]) -> String {
    let named = Vec::from_iter(copies.iter().copied().filter(|name| *name != cluster).take(NAMED_COPIES));
    let mut others = named.join(", ");
    let unnamed = copies.len() - 1 - named.len();
    if unnamed > 0 {
        others += &format!(" and {unnamed} more");
    }
    format!("it has the same kube-system UID as {others}, so they are one cluster or copies of one")
}
