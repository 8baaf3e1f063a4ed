//! How a policy stands in each cluster: what the cluster last reported, and whether that still counts.

use std::collections::{BTreeMap, HashMap};

use berth_crds::{
    berth::{AgentTooOld, Capabilities, ClusterReportBody, EVICTIONS_SUSPENDED, NO_MATCH, PolicyReport},
    key::ObjectKey,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    NamespaceFilter,
    cluster::ClusterState,
    hub::HubSnapshot,
    placement::{Selection, Selections},
    policy::{PolicyRow, PolicyState},
};

/// One policy in one cluster.
pub struct Observation<'a> {
    pub cluster: &'a str,
    pub state: PolicyState,
    pub note: Option<Note>,
    /// Why the state is Unknown, or what the hub says is wrong. It may be empty.
    pub message: &'a str,
    pub report: Option<&'a PolicyReport>,
    pub reported_at: Option<Timestamp>,
    /// Its decision group, unless the Placement does not list it.
    pub group: Option<u32>,
}

/// What no finding shows: that the hub withholds the policy's spec, or that the policy matches nothing here.
#[derive(Serialize)]
pub struct Note {
    pub reason: &'static str,
    pub message: String,
}

/// The cluster's ClusterReport, if what it says is still so.
pub(crate) fn live_report<'a>(hub: &'a HubSnapshot, cluster: &str) -> Option<&'a ClusterReportBody> {
    let is_available = hub.clusters.get(cluster)?.state == ClusterState::Available;
    hub.reports.get(cluster).filter(|report| is_available && report.link.connected)
}

impl<'a> Observation<'a> {
    /// `report` is the cluster's entry for the policy, of any generation.
    pub(crate) fn new(
        hub: &'a HubSnapshot,
        policy: &'a PolicyRow,
        cluster: &'a str,
        report: Option<&'a PolicyReport>,
    ) -> Self {
        let live = live_report(hub, cluster);
        let is_current = |report: &&PolicyReport| {
            let is_same_policy = report.uid == policy.uid || report.uid.is_empty() || policy.uid.is_empty();
            is_same_policy && report.generation >= policy.generation
        };
        let (mut state, mut message) = match (live, report.filter(is_current)) {
            _ if !policy.is_sent_to_agents => unlisted_import(policy),
            (None, _) if !hub.reports.contains_key(cluster) => (PolicyState::Unknown, "the cluster has no report"),
            (None, _) => (PolicyState::Unknown, "the cluster is out of reach"),
            (_, None) => (PolicyState::Unknown, "the agent has not confirmed this generation"),
            (_, Some(report)) if report.compliant => (PolicyState::Compliant, ""),
            (_, Some(report)) => (PolicyState::NonCompliant, report.error.as_str()),
        };
        let listed = policy.clusters.iter().find(|listed| listed.name == cluster);
        // The hub knows more, such as whether the replica that wrote the report is alive.
        if let Some(listed) = listed.filter(|_| policy.is_status_current) {
            let listed_state =
                if listed.state == "NonCompliant" { PolicyState::NonCompliant } else { PolicyState::Unknown };
            if state != PolicyState::Unknown || listed_state == state || report.is_none() {
                (state, message) = (listed_state, &listed.message);
            }
        }
        // The policy's status lists only its first clusters, so the hub's own check is repeated here.
        let agent =
            live.filter(|_| policy.is_sent_to_agents).map(|live| Capabilities::from_names(&live.link.capabilities));
        let note = if let Some(Err(too_old)) = agent.map(|agent| agent.check(policy.required_capabilities)) {
            state = PolicyState::NonCompliant;
            Some(Note { reason: AgentTooOld::REASON, message: too_old.to_string() })
        } else if let Some(listed) = listed.filter(|listed| listed.reason == EVICTIONS_SUSPENDED) {
            Some(Note { reason: EVICTIONS_SUSPENDED, message: listed.message.clone() })
        } else {
            let matches_nothing = state != PolicyState::Unknown && report.is_some_and(PolicyReport::matches_nothing);
            matches_nothing
                .then(|| Note { reason: NO_MATCH, message: "the policy matches nothing in this cluster".into() })
        };
        let reported_at = report.and(hub.reports.get(cluster)).and_then(|whole| Some(whole.reported_at.as_ref()?.0));
        Self { cluster, state, note, message, report, reported_at, group: None }
    }
}

fn lists_every_shortfall(policy: &PolicyRow) -> bool {
    policy.is_status_current
        && policy.clusters.len() as u64 >= u64::from(policy.non_compliant) + u64::from(policy.unknown)
}

/// The hub carries out an import of klusterlets itself, so only the policy's status tells how a cluster stands.
fn unlisted_import(policy: &PolicyRow) -> (PolicyState, &'static str) {
    if lists_every_shortfall(policy) {
        (PolicyState::Compliant, "")
    } else {
        (PolicyState::Unknown, "the policy's status does not say")
    }
}

/// Finds the clusters of many policies, with one pass over the decisions and the reports.
pub struct Observations<'a> {
    hub: &'a HubSnapshot,
    selections: &'a Selections,
    /// By the policy's kind, namespace and name.
    reports: HashMap<[&'a str; 3], Vec<(&'a str, &'a PolicyReport)>>,
}

impl<'a> Observations<'a> {
    /// `selections` are the hub's.
    pub fn new(hub: &'a HubSnapshot, selections: &'a Selections) -> Self {
        let mut reports = HashMap::<_, Vec<_>>::new();
        for (cluster, whole) in &hub.reports {
            for report in &whole.policies {
                let policy = [&*report.kind, &report.namespace, &report.name];
                reports.entry(policy).or_default().push((cluster.as_str(), report));
            }
        }
        Self { hub, selections, reports }
    }

    /// Each connected cluster that does not comply with a policy which is gone, with its report on that.
    pub fn orphans(&self, namespaces: NamespaceFilter) -> Vec<(&'a str, &'a PolicyReport)> {
        let gone = self.reports.iter().filter(|([kind, namespace, name], _)| {
            namespaces.includes(namespace) && self.hub.policy(kind, &ObjectKey::new(namespace, name)).is_none()
        });
        let mut orphans = Vec::from_iter(gone.flat_map(|(_, reports)| reports).copied());
        orphans.retain(|(cluster, report)| !report.compliant && live_report(self.hub, cluster).is_some());
        orphans.sort_by_key(|(cluster, report)| (*cluster, &report.namespace, &report.name));
        orphans
    }

    /// The clusters that the policy selects, that its status names or that still report on it, the worst first.
    pub fn of(&self, policy: &'a PolicyRow) -> Vec<Observation<'a>> {
        static NONE: Selection = Selection::new();
        let selected = self.selections.get(&ObjectKey::new(&policy.namespace, &policy.placement));
        let selected = selected.filter(|_| policy.state != PolicyState::NotAccepted).unwrap_or(&NONE);
        // A decision may list a cluster that is gone, or one outside the namespace's sets. The hub serves neither. It
        // would list a served one whose report lacks the policy.
        let status_decides = policy.is_sent_to_agents && lists_every_shortfall(policy);
        let served = selected.keys().filter(|name| {
            let exists = self.hub.clusters.is_empty() || self.hub.clusters.contains_key(*name);
            exists && !(status_decides && self.hub.reports.contains_key(*name))
        });
        let named = served.chain(policy.clusters.iter().map(|listed| &listed.name));
        let mut clusters = BTreeMap::from_iter(named.map(|name| (name.as_str(), None)));
        let reporting = self.reports.get(&[&*policy.kind, &policy.namespace, &policy.name]).into_iter().flatten();
        clusters.extend(reporting.map(|(cluster, report)| (*cluster, Some(*report))));
        let mut observations = Vec::from_iter(clusters.into_iter().map(|(cluster, report)| Observation {
            group: selected.get(cluster).map(|group| group.index),
            ..Observation::new(self.hub, policy, cluster, report)
        }));
        observations.sort_by_key(|observation| observation.state);
        observations
    }
}
