//! The facts of a report. What is serialised here is the documented JSON of `berth report`.

use std::collections::BTreeMap;

use berth_crds::berth::Finding;
use berth_views::{
    cluster::ClusterRow,
    count::tally,
    fleet::FleetSummary,
    observation::{Observation, Observations},
    pause::PauseRow,
    policy::{PolicyRow, PolicyState},
    warnings::Warning,
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::problems::{Problem, problems};
use crate::{overview::Context, widgets::State, words};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub(super) generated_at: Timestamp,
    pub(super) source: &'a str,
    pub(super) namespace: Option<&'a str>,
    pub healthy: bool,
    /// Why the report may be incomplete or out of date.
    pub(super) caveats: Vec<String>,
    counts: Counts,
    pub(super) pauses: &'a [PauseRow],
    pub(super) warnings: &'a [Warning],
    pub(super) problems: Vec<Problem>,
    pub(super) clusters: &'a [ClusterRow],
    pub(super) policies: Vec<Policy<'a>>,
    #[serde(skip)]
    pub(super) context: Context<'a>,
}

/// By state, and for findings by type.
#[derive(Serialize)]
struct Counts {
    clusters: BTreeMap<String, usize>,
    placements: BTreeMap<String, usize>,
    policies: BTreeMap<String, usize>,
    findings: BTreeMap<String, u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Policy<'a> {
    #[serde(skip)]
    pub row: &'a PolicyRow,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    generation: i64,
    state: PolicyState,
    message: &'a str,
    selected: u32,
    pub compliant: u32,
    pub non_compliant: u32,
    pub unknown: u32,
    /// In plain words.
    pub declared: Vec<String>,
    spec: &'a Value,
    pub clusters: Vec<InCluster<'a>>,
    /// How many more clusters the hub counts, without naming them.
    pub unnamed_clusters: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InCluster<'a> {
    pub name: &'a str,
    pub state: PolicyState,
    pub message: String,
    pub observed_at: Option<Timestamp>,
    pub generation: Option<i64>,
    /// The one in force.
    pub mode: Option<&'a str>,
    pub checked: Option<u32>,
    /// The pods that no policy may touch. They are among those checked.
    pub exempt: Option<u32>,
    pub exceptions: &'a [Finding],
    /// How many more the agent has counted.
    pub unlisted_exceptions: u64,
}

impl<'a> Report<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let Context { hub, overview, source, doubts, now } = context;
        let (fleet, observations) = (&overview.fleet, Observations::new(hub, &overview.selections));
        let policy = |row: &'a PolicyRow| {
            let mut clusters =
                Vec::from_iter(observations.of(row).into_iter().map(|seen| InCluster::new(seen, context)));
            clusters.sort_by_key(|cluster| cluster.state);
            let is_counted = row.is_status_current && !doubts.is_out_of_date();
            let (compliant, non_compliant) = if is_counted { (row.compliant, row.non_compliant) } else { (0, 0) };
            Policy {
                row,
                kind: &row.kind,
                namespace: &row.namespace,
                name: &row.name,
                generation: row.generation,
                state: row.state,
                message: &row.message,
                selected: row.selected,
                compliant,
                non_compliant,
                unknown: row.selected.saturating_sub(compliant).saturating_sub(non_compliant),
                declared: words::describe(row),
                spec: &row.spec,
                unnamed_clusters: (row.selected as usize).saturating_sub(clusters.len()),
                clusters,
            }
        };
        let dump =
            source.is_dump.then(|| "This is from a dump, so it shows the fleet as it was when that was taken.".into());
        let lacks_reports = !hub.serves_agents() && fleet.policies.iter().any(|policy| policy.selected > 0);
        let no_reports = lacks_reports.then(|| "No ClusterReport was read, so the exceptions are not known.".into());
        Self {
            generated_at: now.round(jiff::Unit::Second).unwrap_or(now),
            source: &source.name,
            namespace: source.namespace.as_deref(),
            healthy: fleet.healthy,
            caveats: doubts
                .faults()
                .into_iter()
                .chain(doubts.describe_unseen())
                .chain(dump)
                .chain(no_reports)
                .collect(),
            counts: Counts::of(fleet),
            pauses: &fleet.pauses,
            warnings: &fleet.warnings,
            problems: problems(fleet, &observations.orphans(context.namespaces())),
            clusters: &fleet.clusters,
            policies: fleet.policies.iter().map(policy).collect(),
            context,
        }
    }
}

impl<'a> InCluster<'a> {
    fn new(seen: Observation<'a>, context: Context) -> Self {
        let Observation { cluster, state, note, message, report, reported_at, .. } = seen;
        let (state, message) = match note {
            _ if context.doubts.is_out_of_date() => (PolicyState::Unknown, "the hub is not running".into()),
            Some(note) => (state, format!("{}: {}", note.reason, note.message)),
            None if state == PolicyState::Unknown && context.doubts.hides("clusterreports") => {
                (state, "you may not read this cluster's report".into())
            }
            None => (state, message.into()),
        };
        let exceptions = report.map_or(&[][..], |report| &report.findings);
        let counted: u64 = report.iter().flat_map(|report| report.counts.values()).map(|count| u64::from(*count)).sum();
        Self {
            name: cluster,
            state,
            message,
            observed_at: reported_at,
            generation: report.map(|report| report.generation),
            mode: report.map(|report| report.mode.as_str()),
            checked: report.map(|report| report.checked),
            exempt: report.map(|report| report.exempt),
            exceptions,
            unlisted_exceptions: counted.saturating_sub(exceptions.len() as u64),
        }
    }
}

impl Counts {
    fn of(fleet: &FleetSummary) -> Self {
        let mut findings = BTreeMap::new();
        fleet.findings.iter().for_each(|group| *findings.entry(group.type_.clone()).or_default() += group.count);
        Self {
            clusters: tally(fleet.clusters.iter().map(|row| row.state.name())),
            placements: tally(fleet.placements.iter().map(|row| row.state.name())),
            policies: tally(fleet.policies.iter().map(|row| row.state.name())),
            findings,
        }
    }
}
