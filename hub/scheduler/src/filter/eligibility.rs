//! Whether a Placement would select a cluster if that cluster were healthy.
//!
//! This reads only the one cluster and the spec, so it also works where another scheduler makes the decisions. When in
//! doubt the answer is yes: for expressions that read scores or exceed their budget, and for invalid predicates.

use berth_cel::{Budget, Facts};
use berth_crds::berth::FOOTPRINT_ANNOTATION;
use berth_crds::interner::Interner;
use berth_crds::ocm::{AVAILABLE, ManagedCluster, Placement, Toleration};
use jiff::Timestamp;

use super::taint::{self, HEALTH_TAINTS, TaintResult};
use crate::index::Cluster;
use crate::spec::{Predicates, is_scheduled};
use crate::util::annotation;

/// The CEL steps that one Placement may spend on all the clusters of one [`UnhealthyCluster::all`]: a few milliseconds.
const STEPS_PER_PLACEMENT: u64 = 100_000;
/// The smallest share of those that a cluster gets. An ordinary expression needs a few hundred at most.
const MIN_STEPS_PER_CLUSTER: u64 = 1_000;

/// A cluster, prepared to be tested against many Placements.
pub struct UnhealthyCluster<'a> {
    pub object: &'a ManagedCluster,
    cluster: Cluster,
    /// The CEL steps that each Placement may spend on this cluster.
    steps: u64,
}

impl<'a> UnhealthyCluster<'a> {
    pub fn all(objects: impl Iterator<Item = &'a ManagedCluster>) -> Vec<Self> {
        let objects = Vec::from_iter(objects);
        let steps = (STEPS_PER_PLACEMENT / objects.len().max(1) as u64).max(MIN_STEPS_PER_CLUSTER);
        let mut interner = Interner::default();
        objects.into_iter().map(|object| Self { object, cluster: Cluster::new(object, &mut interner), steps }).collect()
    }

    fn may_match(&self, predicates: &Predicates) -> bool {
        if let Some(matches) = predicates.by_selectors(&self.cluster) {
            return matches;
        }
        let Some(reads) = predicates.reads.as_ref().filter(|reads| !reads.uses_scores()) else { return true };
        let facts = Facts::of(&as_if_healthy(self.object), reads);
        let mut budget = Budget::new(self.steps);
        match predicates.evaluate(&self.cluster, &facts, &|_| None, &mut budget) {
            Ok(matches) => matches,
            // An error rules the cluster out, but running out of budget shows nothing.
            Err(_) => budget.spent() == self.steps,
        }
    }
}

/// A Placement, prepared to be tested against many clusters.
pub struct Eligibility {
    /// Absent if they do not compile.
    predicates: Option<Predicates>,
    tolerations: Vec<Toleration>,
}

impl Eligibility {
    /// Returns `None` for a Placement that never loses a cluster to a health taint: one that has a Footprint, or that
    /// is not scheduled.
    pub fn of(placement: &Placement) -> Option<Self> {
        if !is_scheduled(&placement.metadata) || annotation(&placement.metadata, FOOTPRINT_ANNOTATION).is_some() {
            return None;
        }
        Some(Self {
            predicates: Predicates::compile(&placement.spec.predicates, None).ok(),
            tolerations: taint::with_health_tolerations(&placement.spec.tolerations),
        })
    }

    /// Whether the cluster passes the predicates and all taints except the health taints. The caller checks the sets.
    ///
    /// The cluster may have been selected before it became unhealthy, so only `NoSelect` taints count.
    pub fn is_eligible_if_healthy(&self, applicant: &UnhealthyCluster, now: Timestamp) -> bool {
        let taints = taint::check_cluster(&applicant.cluster, &self.tolerations, true, now);
        matches!(taints, TaintResult::Tolerated { .. })
            && self.predicates.as_ref().is_none_or(|predicates| applicant.may_match(predicates))
    }
}

/// A copy without health taints and with `Available` set to True, for expressions that read those themselves.
fn as_if_healthy(cluster: &ManagedCluster) -> ManagedCluster {
    let mut cluster = cluster.clone();
    cluster.spec.taints.retain(|taint| !HEALTH_TAINTS.contains(&taint.key.as_str()));
    for condition in cluster.status.iter_mut().flat_map(|status| &mut status.conditions) {
        if condition.type_ == AVAILABLE {
            condition.status = "True".into();
        }
    }
    cluster
}
