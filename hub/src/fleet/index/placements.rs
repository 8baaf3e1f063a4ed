//! The Placements themselves: whether each exists, has been scheduled, and would select a cluster.

use std::sync::OnceLock;

use berth_crds::{
    berth::PlacementName,
    condition::{self, Condition},
    key::ObjectKey,
    ocm::Placement,
};
use berth_scheduler::Eligibility;
use kube::api::DynamicObject;

use super::state::{Affected, Index, KnownPlacement, drop_last_applied};

/// Whether the status says that the current spec selects no cluster, as against having yet to be scheduled.
fn selects_none(placement: &Placement) -> bool {
    let Some(status) = &placement.status else { return false };
    let is_current = |condition: &Condition| {
        condition.observed_generation.is_none_or(|observed| Some(observed) == placement.metadata.generation)
    };
    status.number_of_selected_clusters == 0
        && condition::find(&status.conditions, "PlacementSatisfied").is_some_and(is_current)
}

/// All of a Placement that its policies' statuses depend on.
fn relevant_parts(placement: &Placement) -> impl PartialEq {
    let metadata = &placement.metadata;
    (&metadata.uid, metadata.generation, &metadata.annotations, selects_none(placement))
}

impl Index {
    pub fn put_placement(&mut self, key: ObjectKey, object: Option<DynamicObject>) -> Affected {
        let name = PlacementName { namespace: key.namespace.to_string(), name: key.name.to_string() };
        let old = self.placements.remove(&name);
        let Some(mut object) = object else { return self.review_policies(&name) };
        drop_last_applied(&mut object.metadata);
        let object = object.try_parse::<Placement>().ok();
        let old_object = old.as_ref().and_then(|old| old.object.as_ref());
        let is_same = old_object.map(relevant_parts) == object.as_ref().map(relevant_parts);
        match old {
            Some(old) if is_same => {
                self.placements.insert(name, KnownPlacement { object, eligibility: old.eligibility });
                Affected::NoChange
            }
            _ => {
                self.placements.insert(name.clone(), KnownPlacement { object, eligibility: OnceLock::new() });
                self.review_policies(&name)
            }
        }
    }

    pub fn placement(&self, name: &PlacementName) -> Option<&Placement> {
        self.placements.get(name)?.object.as_ref()
    }

    /// Whether the Placement says that it selects no cluster. One that cannot be read is not waited for.
    pub fn selects_none(&self, name: &PlacementName) -> bool {
        self.placement(name).is_none_or(selects_none)
    }

    pub fn eligibility(&self, name: &PlacementName) -> Option<&Eligibility> {
        let KnownPlacement { object, eligibility } = self.placements.get(name)?;
        eligibility.get_or_init(|| Eligibility::of(object.as_ref()?)).as_ref()
    }

    /// Whether there is such a Placement, or at least a decision under its name.
    pub(super) fn has_placement(&self, name: &PlacementName) -> bool {
        self.placements.contains_key(name) || self.slices_of_placement.contains_key(name)
    }
}
