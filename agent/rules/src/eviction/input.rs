//! The input of an evaluation, which the eviction checks read too.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::Move;
use jiff::Timestamp;

use crate::eviction::backoff::EvictionBackoff;
use crate::model::cluster::Cluster;
use crate::policy::policies::{Policies, PolicyId};

/// Everything that an evaluation depends on.
#[derive(Clone, Copy)]
pub struct EvalInput<'a> {
    /// To evict safely, this must hold the pods of every namespace.
    pub cluster: &'a Cluster,
    pub policies: &'a Policies,
    /// The moves that are recorded in the cluster's Assignments.
    pub moves: &'a [Move],
    /// The policy generations that the hub confirms. Only these may evict pods.
    pub confirmed: &'a BTreeSet<PolicyId>,
    /// The name of a NodePlacement whose spec the agent lacks or cannot read. That policy could outrank the others, so
    /// nothing is evicted while this is set.
    pub unusable_policy: Option<&'a str>,
    /// Whether the API server is known to reach the webhook, or why not.
    pub webhook: Result<(), &'a str>,
    /// The owners whose last eviction was denied, by their UID.
    pub backoffs: &'a BTreeMap<String, EvictionBackoff>,
    pub now: Timestamp,
    /// The most findings to list for each policy.
    pub max_findings: usize,
}

impl<'a> EvalInput<'a> {
    /// Nothing has moved, nothing may, and every finding is listed.
    pub(crate) fn without_agent(cluster: &'a Cluster, policies: &'a Policies) -> Self {
        Self {
            cluster,
            policies,
            moves: &[],
            confirmed: const { &BTreeSet::new() },
            unusable_policy: None,
            webhook: Ok(()),
            backoffs: const { &BTreeMap::new() },
            now: Timestamp::UNIX_EPOCH,
            max_findings: usize::MAX,
        }
    }
}
