//! Whether a Placement would take a cluster if that cluster were healthy.
//!
//! It looks at the one cluster and the spec, so it also serves where another scheduler makes the decisions. What it
//! cannot tell from those counts as yes: expressions that read scores or exceed their budget, and predicates that do
//! not compile.

use berth_cel::{Budget, Facts};
use berth_crds::berth::FOOTPRINT_ANNOTATION;
use berth_crds::ocm::{AVAILABLE, ManagedCluster, Placement, Toleration, UNAVAILABLE_TAINT, UNREACHABLE_TAINT};
use jiff::Timestamp;

use crate::filter::taint::{self, TaintResult};
use crate::index::cluster::{Cluster, Interner};
use crate::spec::predicate::Predicates;

/// The CEL steps that one Placement may spend on all the clusters of one [`Applicant::all`]: a few milliseconds.
const STEPS_PER_PLACEMENT: u64 = 100_000;
/// The smallest share of those that a cluster gets. An ordinary expression needs a few hundred at most.
const MIN_STEPS_PER_CLUSTER: u64 = 1_000;

pub struct Eligibility {
    predicates: Option<Predicates>,
    tolerations: Vec<Toleration>,
}

/// A cluster, prepared to be tested against many Placements.
pub struct Applicant<'a> {
    pub object: &'a ManagedCluster,
    cluster: Cluster,
    /// The CEL steps that each Placement may spend on this cluster.
    steps: u64,
}

impl<'a> Applicant<'a> {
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
            Err(_) => budget.spent() == self.steps,
        }
    }
}

impl Eligibility {
    /// None for a Placement from which no health taint removes a cluster: it has a Footprint, or is not scheduled.
    pub fn of(placement: &Placement) -> Option<Self> {
        let has_footprint = placement.metadata.annotations.iter().any(|all| all.contains_key(FOOTPRINT_ANNOTATION));
        (crate::scheduler::is_scheduled(&placement.metadata) && !has_footprint).then(|| Self {
            predicates: Predicates::compile(&placement.spec.predicates, None).ok(),
            tolerations: taint::with_health_tolerations(&placement.spec.tolerations),
        })
    }

    /// Whether the cluster passes the predicates, and every taint but the health taints. Sets are the caller's to check.
    ///
    /// It may have been selected before it was lost, so a taint that only keeps new picks away does not count.
    pub fn but_for_health(&self, applicant: &Applicant, now: Timestamp) -> bool {
        let verdict = taint::check_taints(&applicant.cluster.taints, &self.tolerations, true, now);
        matches!(verdict, TaintResult::Tolerated { .. })
            && self.predicates.as_ref().is_none_or(|predicates| applicant.may_match(predicates))
    }
}

/// For expressions that read the cluster's health themselves.
fn as_if_healthy(cluster: &ManagedCluster) -> ManagedCluster {
    let mut cluster = cluster.clone();
    cluster.spec.taints.retain(|taint| ![UNREACHABLE_TAINT, UNAVAILABLE_TAINT].contains(&taint.key.as_str()));
    let conditions = cluster.status.iter_mut().flat_map(|status| &mut status.conditions);
    conditions.filter(|condition| condition.type_ == AVAILABLE).for_each(|condition| condition.status = "True".into());
    cluster
}
