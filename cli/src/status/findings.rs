//! Ranks findings, and sums up those of many clusters.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::berth::{Finding, FindingType, PolicyReport};
use serde::Serialize;

use super::text::{Limit, Section, commonest, path};

/// Sorts the most serious type first. One that only a newer agent knows counts as the mildest fault.
pub fn severity(type_: &str) -> (bool, usize) {
    type_.parse().map_or((false, usize::MAX), |found: FindingType| (!found.breaks_compliance(), found as usize))
}

pub fn is_fault(type_: &str) -> bool {
    !severity(type_).0
}

/// All findings of one type under one policy.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    #[serde(rename = "type")]
    pub type_: String,
    pub policy_kind: String,
    pub policy: String,
    pub count: u64,
    /// The one with the most findings first.
    pub clusters: Vec<Share>,
    /// A listed finding with the commonest reason.
    pub example: Option<Finding>,
}

#[derive(Serialize)]
pub struct Share {
    pub name: String,
    pub count: u32,
}

/// Takes each report with its cluster's name. The most serious type comes first, and then the largest group.
pub fn group<'a>(reports: impl Iterator<Item = (&'a String, &'a PolicyReport)>) -> Vec<Group> {
    let mut sums = BTreeMap::<_, (Vec<Share>, Vec<&Finding>)>::new();
    for (cluster, report) in reports {
        for (type_, &count) in report.counts.iter().filter(|(_, count)| **count > 0) {
            let (shares, listed) = sums.entry((type_, &report.namespace, &report.name, &report.kind)).or_default();
            shares.push(Share { name: cluster.clone(), count });
            listed.extend(report.findings.iter().filter(|finding| finding.type_ == *type_));
        }
    }
    let mut groups =
        Vec::from_iter(sums.into_iter().map(|((type_, namespace, name, kind), (mut clusters, listed))| {
            clusters.sort_by_key(|share| Reverse(share.count));
            let reason = commonest(listed.iter().map(|finding| &finding.reason)).first().map(|(reason, _)| *reason);
            Group {
                type_: type_.clone(),
                policy_kind: kind.clone(),
                policy: path(namespace, name),
                count: clusters.iter().map(|share| u64::from(share.count)).sum(),
                clusters,
                example: listed.into_iter().find(|finding| Some(&finding.reason) == reason).cloned(),
            }
        }));
    groups.sort_by_cached_key(|group| (severity(&group.type_), Reverse(group.count)));
    groups
}

/// Explains each reason once, by the first finding that has it.
pub fn reasons<'a>(findings: impl IntoIterator<Item = &'a Finding>, limit: Limit) -> Section {
    let mut seen = std::collections::BTreeSet::new();
    let first = findings.into_iter().filter(|finding| is_fault(&finding.type_) && seen.insert(&finding.reason));
    limit.notes(first.map(|it| {
        (format!("{}, as for {}: {}", it.reason, path(&it.namespace, &it.name), it.message), it.remedy.clone())
    }))
}
