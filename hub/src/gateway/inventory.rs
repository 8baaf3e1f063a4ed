//! Decides what a ManagedCluster's status says of its cluster's version, resources and claims.
//!
//! Placements select by claims, so one that is published stays for as long as the cluster has it. The ManagedCluster
//! itself is the record of which those are, and so it holds across restarts of the agent and of the hub.

use std::collections::{BTreeMap, HashSet};

use berth_crds::{
    berth::Warning,
    names::{self, clip},
    ocm::{ManagedClusterClaim, ManagedClusterStatus, ManagedClusterVersion},
    quantity,
};
use berth_proto::{RESERVED_CLAIMS, v1};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const MAX_RESOURCES: usize = 128;
/// As in Open Cluster Management. The reserved claims do not count.
const MAX_CLAIMS: usize = 20;
/// How many of the omitted claims a warning names.
const NAMED_CLAIMS: usize = 5;

#[derive(PartialEq)]
pub struct Inventory {
    /// The part of the status that the agent supplies. What the schema would refuse is left out.
    pub status: ManagedClusterStatus,
    pub warning: Option<Warning>,
}

/// `published` are the claims that the status has now.
pub fn read(inventory: &v1::Inventory, published: &[ManagedClusterClaim]) -> Inventory {
    let resources = |amounts: &BTreeMap<String, String>| {
        let sound = amounts.iter().filter(|(name, amount)| {
            names::label_key(name).is_ok() && amount.len() <= 64 && quantity::parse_milli(amount).is_ok()
        });
        sound.take(MAX_RESOURCES).map(|(name, amount)| (name.clone(), Quantity(amount.clone()))).collect()
    };
    let (cluster_claims, warning) = claims(inventory, published);
    let status = ManagedClusterStatus {
        capacity: resources(&inventory.capacity),
        allocatable: resources(&inventory.allocatable),
        version: ManagedClusterVersion { kubernetes: clip(&inventory.kubernetes_version, 128) },
        cluster_claims,
        ..ManagedClusterStatus::default()
    };
    Inventory { status, warning }
}

fn claims(inventory: &v1::Inventory, published: &[ManagedClusterClaim]) -> (Vec<ManagedClusterClaim>, Option<Warning>) {
    let is_reserved = |name: &str| RESERVED_CLAIMS.contains(&name);
    let sent = inventory.claims.iter().map(|claim| (&*claim.name, &*claim.value));
    let fits = |(name, value): &(&str, &str)| {
        names::dns_subdomain(name).is_ok() && (1..=1024).contains(&value.chars().count())
    };
    let (reserved, mut others): (BTreeMap<_, _>, BTreeMap<_, _>) =
        sent.filter(fits).partition(|(name, _)| is_reserved(name));
    let mut unsent = inventory.unsent_claims as usize;
    // A claim beyond the end of a message that was cut short may still exist, so it keeps its last value.
    if let Some(last) = inventory.claims.last().filter(|_| unsent > 0) {
        for claim in published.iter().filter(|claim| claim.name > last.name && !is_reserved(&claim.name)) {
            others.insert(&claim.name, &claim.value);
            unsent = unsent.saturating_sub(1);
        }
    }

    let published: HashSet<_> = published.iter().map(|claim| &*claim.name).collect();
    let (mut chosen, new): (BTreeMap<_, _>, BTreeMap<_, _>) =
        others.into_iter().partition(|(name, _)| published.contains(name));
    let mut new = new.into_iter();
    chosen.extend(new.by_ref().take(MAX_CLAIMS.saturating_sub(chosen.len())));

    let omitted = new.len() + unsent;
    let warning = (omitted > 0).then(|| {
        let mut names = Vec::from_iter(new.take(NAMED_CLAIMS).map(|(name, _)| clip(name, 63)));
        names.extend((omitted > names.len()).then(|| format!("{} more", omitted - names.len())));
        let message = format!(
            "ClusterClaims past the limit of {MAX_CLAIMS} are not published: {}; delete others, or label them \
             open-cluster-management.io/spoke-only",
            names.join(", ")
        );
        Warning { reason: Warning::CLAIMS_OMITTED.into(), namespace: String::new(), message }
    });
    let claim = |(name, value): (&str, &str)| ManagedClusterClaim { name: name.into(), value: value.into() };
    (reserved.into_iter().chain(chosen).map(claim).collect(), warning)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection, prelude::*, test_runner::RngSeed};

    use super::*;

    fn sent(names: impl IntoIterator<Item = String>, unsent_claims: u32) -> v1::Inventory {
        let claims = names.into_iter().map(|name| v1::Claim { name, value: "x".into() }).collect();
        v1::Inventory { claims, unsent_claims, ..v1::Inventory::default() }
    }

    fn numbered(numbers: impl IntoIterator<Item = u8>) -> impl Iterator<Item = String> {
        numbers.into_iter().map(|number| format!("c{number:03}"))
    }

    #[test]
    fn a_claim_past_the_limit_is_named_and_gets_the_next_free_place() {
        let steps = [
            ("a full list", sent(numbered(10..30), 0), 10..30, None),
            ("one that sorts first", sent(numbered(9..30), 0), 10..30, Some(": c009;")),
            ("many", sent(numbered(0..30), 0), 10..30, Some("c003, c004, 5 more;")),
            ("more than a message holds", sent(numbered(0..12), 20), 10..30, Some("c004, 7 more;")),
            ("one is deleted", sent(numbered(9..29), 0), 9..29, None),
        ];
        let mut published = Vec::new();
        for (step, inventory, expected, words) in steps {
            let (chosen, warning) = claims(&inventory, &published);
            assert!(chosen.iter().map(|claim| claim.name.clone()).eq(numbered(expected)), "{step}: {chosen:?}");
            assert_eq!(warning.is_some(), words.is_some(), "{step}");
            assert!(
                warning.iter().zip(words).all(|(warning, words)| warning.message.contains(words)),
                "{step}: {warning:?}"
            );
            published = chosen;
        }
    }

    #[test]
    fn reserved_claims_come_first_and_take_no_place() {
        let (chosen, warning) = claims(&sent(numbered(0..20).chain(["id.k8s.io".into()]), 0), &[]);
        assert_eq!((chosen.len(), &*chosen[0].name, warning), (21, "id.k8s.io", None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_published_claim_stays_while_it_exists(
            states in collection::vec(collection::btree_set(0..60u8, 0..50), 1..8),
        ) {
            let mut published = Vec::<ManagedClusterClaim>::new();
            for state in states {
                let existing = BTreeSet::from_iter(numbered(state));
                let (chosen, warning) = claims(&sent(existing.clone(), 0), &published);
                prop_assert!(published.iter().all(|old| chosen.contains(old) == existing.contains(&old.name)));
                prop_assert_eq!(chosen.len(), existing.len().min(MAX_CLAIMS));
                prop_assert_eq!(warning.is_some(), existing.len() > MAX_CLAIMS);
                published = chosen;
            }
        }
    }
}
