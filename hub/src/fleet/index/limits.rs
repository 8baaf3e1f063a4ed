//! Limits what one cluster gets. Each entry becomes a cluster-scoped object there, and any tenant of the hub can make
//! Placements.

use std::collections::{BTreeMap, HashSet};

use berth_crds::berth::Warning;
use berth_proto::MAX_POLICIES;

use super::entries::Entries;

/// The most entries without a policy that a cluster gets from one namespace, and from all together.
pub const MAX_BARE_PER_NAMESPACE: usize = 100;
const MAX_BARE: usize = 500;

/// What a cluster does not get.
#[derive(Debug, Default, PartialEq)]
pub struct Omissions {
    /// By namespace, how many Placements without a policy are left out.
    placements: BTreeMap<String, usize>,
    /// The UIDs of the policies that are sent without their spec.
    pub policies: HashSet<String>,
}

impl Omissions {
    /// For the cluster's report. A policy's own status says that it is past the limit.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.placements.iter().take(5).map(|(namespace, count)| Warning {
            reason: Warning::ASSIGNMENTS_OMITTED.into(),
            namespace: namespace.clone(),
            message: format!(
                "{count} Placements without a policy in {namespace} have no Assignment here, since a cluster gets \
                 {MAX_BARE_PER_NAMESPACE} from one namespace and {MAX_BARE} in all; their decisions are not affected"
            ),
        })
    }
}

pub(super) fn enforce(entries: &mut Entries) -> Omissions {
    Omissions { placements: limit_bare_entries(entries), policies: limit_policies(entries) }
}

/// The namespaces take turns, each in the order of its Placements' names, so that none crowds out another.
fn limit_bare_entries(entries: &mut Entries) -> BTreeMap<String, usize> {
    let mut omitted = BTreeMap::<String, usize>::new();
    if entries.len() <= MAX_BARE_PER_NAMESPACE {
        return omitted;
    }
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut ranked = Vec::new();
    for (placement, _) in entries.iter().filter(|(_, entry)| entry.desired.policies.is_empty()) {
        let count = counts.entry(&placement.namespace).or_default();
        ranked.push((*count, placement.clone()));
        *count += 1;
    }
    ranked.sort();
    for (position, (rank, placement)) in ranked.into_iter().enumerate() {
        if position >= MAX_BARE || rank >= MAX_BARE_PER_NAMESPACE {
            entries.remove(&placement);
            *omitted.entry(placement.namespace).or_default() += 1;
        }
    }
    omitted
}

/// A report holds only so many policies, and none may act unreported. The oldest keep their specs.
///
/// The others are not dropped: that would remove their labels, and let the policies that they outrank evict their pods.
fn limit_policies(entries: &mut Entries) -> HashSet<String> {
    if entries.values().map(|entry| entry.desired.policies.len()).sum::<usize>() <= MAX_POLICIES {
        return HashSet::new();
    }
    let mut by_age = Vec::from_iter(entries.values().flat_map(|entry| entry.desired.ages()));
    by_age.sort_unstable();
    // A policy that is changing its Placement is in two entries.
    by_age.dedup();
    let past_limit: HashSet<_> = by_age.into_iter().skip(MAX_POLICIES).map(|(_, uid)| uid.to_owned()).collect();
    for entry in entries.values_mut() {
        if entry.desired.policies.iter().any(|policy| past_limit.contains(&policy.uid)) {
            entry.desired = entry.desired.without_specs(|policy, _| past_limit.contains(&policy.uid)).into();
        }
    }
    past_limit
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use berth_crds::berth::PlacementName;
    use berth_proto::v1;

    use super::*;
    use crate::fleet::Entry;

    #[test]
    fn placements_without_a_policy_are_capped_in_fair_shares_and_displace_no_policy() {
        let cases: [(&[usize], &[usize]); 4] = [
            (&[100, 1], &[100, 1]),
            (&[1200, 3], &[100, 3]),
            (&[90, 90, 90, 90, 90, 90, 2], &[83, 83, 83, 83, 83, 83, 2]),
            (&[1; 501], &[1; 500]),
        ];
        for (selected, expected) in cases {
            let name = |namespace: usize, name: String| PlacementName { namespace: format!("{namespace:03}"), name };
            let mut entries = Entries::new();
            for (namespace, count) in selected.iter().enumerate() {
                entries.extend((0..*count).map(|number| (name(namespace, number.to_string()), Entry::default())));
            }
            let mut with_policy = Entry::default();
            Arc::get_mut(&mut with_policy.desired).unwrap().policies.push(v1::Policy::default());
            entries.insert(name(0, "zzz".into()), with_policy);

            let omitted = enforce(&mut entries);

            assert!(entries.remove(&name(0, "zzz".into())).is_some());
            let kept = Vec::from_iter(entries.keys());
            let kept = Vec::from_iter(kept.chunk_by(|a, b| a.namespace == b.namespace).map(<[_]>::len));
            assert_eq!(kept, expected);
            assert_eq!(omitted.placements.values().sum::<usize>() + entries.len(), selected.iter().sum::<usize>());
        }
    }
}
