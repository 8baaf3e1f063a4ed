//! How far each NodePlacement in the mode Evict has come with its moves, cluster by cluster.

use std::cmp::Reverse;

use berth_crds::{
    berth::{
        Capabilities, Capability, FindingType, NODE_PLACEMENT, PolicyName, PolicyReport, Restriction, WindowState,
    },
    key::ObjectKey,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    NamespaceFilter,
    cluster::{ClusterRow, ClusterState},
    hub::{HubKind, HubSnapshot},
    pause::PauseRow,
    placement::selections,
    policy::{PolicyRow, PolicyState},
    qualified_name,
};

/// One policy in one cluster. A count is absent if the agent has not reported, or is too old to tell.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// As `namespace/name`.
    pub policy: String,
    pub cluster: String,
    /// Whether the cluster is out of reach, so that the counts are those that it last reported.
    pub stale: bool,
    /// The generation that the cluster has.
    pub generation: Option<i64>,
    pub done: Option<u32>,
    pub under_way: Option<u32>,
    pub waiting: Option<u32>,
    pub blocked: Option<u32>,
    pub failed: Option<u32>,
    /// The Pause that applies, if one does.
    pub pause: Option<String>,
    /// The mode in force in the cluster.
    pub mode: Option<String>,
    /// Whether the cluster has an earlier generation, and the latest one keeps it from evicting.
    pub stricter_edit: bool,
    /// Absent for a policy without windows, and while the cluster has another generation, whose windows may differ.
    pub window: Option<Window>,
    #[serde(skip)]
    pub is_behind: bool,
    #[serde(skip)]
    misplaced: u32,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "state")]
pub enum Window {
    Open { closes: Option<Timestamp> },
    Closed { opens: Option<Timestamp> },
    UnknownTimeZone,
}

impl Progress {
    fn new(hub: &HubSnapshot, policy: &PolicyRow, cluster: &ClusterRow, now: Timestamp) -> Self {
        let cluster_report = hub.reports.get(&cluster.name);
        let is_own = |report: &&PolicyReport| {
            (&report.kind, &report.namespace, &report.name) == (&policy.kind, &policy.namespace, &policy.name)
        };
        let report = cluster_report.and_then(|report| report.policies.iter().find(is_own));
        let is_recent = cluster_report.is_some_and(|report| {
            Capabilities::from_names(&report.link.capabilities).contains(Capability::Restrictions)
        });
        let (recent, misplaced) = (report.filter(|_| is_recent), FindingType::Misplaced.to_string());
        let misplaced = report.and_then(|report| report.counts.get(&misplaced)).copied().unwrap_or_default();
        let applies = |pause: &&PauseRow| {
            pause.scope.covers_cluster(&cluster.labels)
                && pause.scope.covers_policy(&policy.kind, &policy.namespace, &policy.name)
        };
        let is_behind = report.is_some_and(|report| report.generation != policy.generation);
        let mut findings = report.into_iter().flat_map(|report| &report.findings);
        let is_stricter =
            policy.mode != "Evict" || findings.any(|finding| finding.reason == Restriction::STRICTER_EDIT);
        let window = (!policy.windows.is_always_open() && !is_behind).then(|| {
            match policy.windows.state(cluster.time_zone.as_deref(), now) {
                Ok(WindowState::Open(closes)) => Window::Open { closes },
                Ok(WindowState::Closed(opens)) => Window::Closed { opens },
                Err(_) => Window::UnknownTimeZone,
            }
        });
        Self {
            policy: qualified_name(&policy.namespace, &policy.name),
            cluster: cluster.name.clone(),
            stale: cluster.state != ClusterState::Available,
            generation: report.map(|report| report.generation),
            done: recent.map(|report| report.moved),
            under_way: report.map(|report| report.moving),
            waiting: recent.map(|report| report.waiting),
            blocked: recent.map(|report| misplaced.saturating_sub(report.waiting)),
            failed: report.map(|report| report.failed_moves),
            pause: hub.pauses_in_force(now).find(applies).map(|pause| pause.name.clone()),
            mode: report.map(|report| report.mode.clone()),
            stricter_edit: is_behind && is_stricter,
            window,
            is_behind,
            misplaced,
        }
    }

    /// Whether a pod is moving or has yet to.
    pub fn is_unfinished(&self) -> bool {
        self.misplaced > 0 || self.under_way > Some(0) || self.failed > Some(0)
    }

    /// When the cluster may evict, in a few words.
    pub fn describe_evictions(&self) -> String {
        match (&self.pause, &self.window) {
            _ if self.mode.as_ref().is_some_and(|mode| mode != "Evict") => "-".into(),
            (None, _) if self.stricter_edit => "stopped by a stricter edit".into(),
            (None, _) if self.is_behind => "as the earlier spec says".into(),
            (Some(pause), _) => format!("paused by {pause}"),
            (_, Some(Window::Open { closes: Some(closes) })) => format!("window open until {closes:.0}"),
            (_, Some(Window::Closed { opens: Some(opens) })) => format!("next window at {opens:.0}"),
            (_, Some(Window::Closed { opens: None })) => "no window".into(),
            (_, Some(Window::UnknownTimeZone)) => "unknown time zone".into(),
            (_, None | Some(Window::Open { closes: None })) => "any time".into(),
        }
    }

    /// Sorts the worst first.
    fn rank(&self) -> impl Ord + use<> {
        Reverse([self.failed, self.blocked, self.under_way, self.waiting].map(Option::unwrap_or_default))
    }
}

/// The clusters in which a policy in the mode Evict has moved a pod, or has yet to.
pub(crate) fn of_fleet<'a>(
    hub: &HubSnapshot,
    clusters: impl Iterator<Item = &'a ClusterRow>,
    namespaces: NamespaceFilter,
    now: Timestamp,
) -> Vec<Progress> {
    let mut rows = Vec::new();
    for cluster in clusters {
        let reports = hub.reports.get(&cluster.name).into_iter().flat_map(|report| &report.policies);
        for report in reports.filter(|report| {
            report.kind == NODE_PLACEMENT && report.mode == "Evict" && namespaces.includes(&report.namespace)
        }) {
            let has_news = report.moved > 0 || !report.compliant || report.failed_moves > 0;
            let key = (ObjectKey::new(&report.namespace, &report.name), HubKind::NodePlacement);
            let row =
                hub.policies.get(&key).filter(|_| has_news).map(|policy| Progress::new(hub, policy, cluster, now));
            rows.extend(row.filter(|row| row.is_unfinished() || row.done > Some(0)));
        }
    }
    rows.sort_by_key(Progress::rank);
    rows
}

/// One policy on its way to its clusters.
#[derive(Serialize)]
pub struct RolloutDetail {
    /// Whether every cluster has the current generation and, unless that only audits, complies with it.
    pub healthy: bool,
    pub policy: PolicyRow,
    /// Worst first.
    pub clusters: Vec<Progress>,
}

impl RolloutDetail {
    /// `None` if the hub has no such policy.
    pub fn new(hub: &HubSnapshot, name: &PolicyName, now: Timestamp) -> Option<Self> {
        let key = ObjectKey::new(&name.namespace, &name.name);
        let policy = hub.policy(name.kind.name(), &key)?.clone();
        let selected = selections(&hub.decisions).remove(&key.sibling(&*policy.placement)).unwrap_or_default();
        let clusters = selected.keys().filter_map(|cluster| hub.clusters.get(cluster));
        let mut clusters = Vec::from_iter(clusters.map(|cluster| Progress::new(hub, &policy, cluster, now)));
        clusters.sort_by_key(Progress::rank);
        let is_rolled_out =
            policy.conditions.iter().any(|condition| condition.type_ == "RolledOut" && condition.status == "True");
        let is_done = policy.state == PolicyState::Compliant
            || (policy.mode == "Audit" && policy.state == PolicyState::NonCompliant);
        Some(Self { healthy: is_rolled_out && is_done, policy, clusters })
    }
}
