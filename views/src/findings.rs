//! Ranks findings, and sums up those of many clusters.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::berth::{Finding, FindingType, PolicyReport};
use serde::Serialize;

use crate::{count::by_frequency, qualified_name};

/// Sorts the most serious type of finding first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The finding breaks compliance.
    Fault(FindingType),
    /// A type that only a newer agent knows. It counts as the mildest fault.
    UnknownType,
    Informational(FindingType),
}

impl Severity {
    pub fn of(type_: &str) -> Self {
        match type_.parse::<FindingType>() {
            Ok(known) if known.breaks_compliance() => Self::Fault(known),
            Ok(known) => Self::Informational(known),
            Err(_) => Self::UnknownType,
        }
    }
}

/// Whether a finding of this type breaks compliance.
pub fn is_fault(type_: &str) -> bool {
    !matches!(Severity::of(type_), Severity::Informational(_))
}

/// All findings of one type under one policy.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FindingGroup {
    #[serde(rename = "type")]
    pub type_: String,
    pub policy_kind: String,
    pub policy: String,
    pub count: u64,
    /// The cluster with the most findings comes first.
    pub clusters: Vec<ClusterCount>,
    /// A listed finding that has the most frequent reason.
    pub example: Option<Finding>,
}

#[derive(Serialize)]
pub struct ClusterCount {
    pub name: String,
    pub count: u32,
}

/// Takes each report with its cluster's name. The most serious type comes first, and then the largest group.
pub(crate) fn group<'a>(reports: impl Iterator<Item = (&'a String, &'a PolicyReport)>) -> Vec<FindingGroup> {
    let mut sums = BTreeMap::<_, (Vec<ClusterCount>, Vec<&Finding>)>::new();
    for (cluster, report) in reports {
        for (type_, &count) in report.counts.iter().filter(|(_, count)| **count > 0) {
            let (clusters, listed) = sums.entry((type_, &report.namespace, &report.name, &report.kind)).or_default();
            clusters.push(ClusterCount { name: cluster.clone(), count });
            listed.extend(report.findings.iter().filter(|finding| finding.type_ == *type_));
        }
    }
    let mut groups = Vec::new();
    for ((type_, namespace, name, kind), (mut clusters, listed)) in sums {
        clusters.sort_by_key(|cluster| Reverse(cluster.count));
        groups.push(FindingGroup {
            type_: type_.clone(),
            policy_kind: kind.clone(),
            policy: qualified_name(namespace, name),
            count: clusters.iter().map(|cluster| u64::from(cluster.count)).sum(),
            clusters,
            example: most_typical(&listed).cloned(),
        });
    }
    groups.sort_by_cached_key(|group| (Severity::of(&group.type_), Reverse(group.count)));
    groups
}

fn most_typical<'a>(findings: &[&'a Finding]) -> Option<&'a Finding> {
    let reasons = by_frequency(findings.iter().map(|finding| &finding.reason));
    let (reason, _) = reasons.first()?;
    findings.iter().copied().find(|finding| finding.reason == **reason)
}
