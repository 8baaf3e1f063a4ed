//! The Placements themselves: whether each exists, has been scheduled, and would select a cluster.

use berth_crds::{
    berth::PlacementName,
    condition::{self, Condition},
    ocm::Placement,
};
use berth_runtime::cache::Key;
use berth_scheduler::Eligibility;
use kube::api::DynamicObject;

use super::state::{Affected, Index, KnownPlacement, drop_last_applied};

/// Whether the status says that the current spec selects no cluster, as against having yet to be scheduled.
fn selects_none(placement: &Placement) -> bool {
    let Some(status) = &placement.status else { return false };
    let is_current =
        |it: &Condition| it.observed_generation.is_none_or(|seen| Some(seen) == placement.metadata.generation);
    status.number_of_selected_clusters == 0
        && condition::find(&status.conditions, "PlacementSatisfied").is_some_and(is_current)
}

impl Index {
    pub fn put_placement(&mut self, key: Key, object: Option<DynamicObject>) -> Affected {
        let name = PlacementName { namespace: key.namespace, name: key.name };
        let old = self.placements.remove(&name);
        let Some(mut object) = object else { return self.review_policies(&name) };
        drop_last_applied(&mut object.metadata);
        let object = object.try_parse::<Placement>().ok();
        let [was, is] = [old.as_ref().and_then(|old| old.object.as_ref()), object.as_ref()].map(|it| {
            it.map(|it| (&it.metadata.uid, it.metadata.generation, &it.metadata.annotations, selects_none(it)))
        });
        let is_same = was == is;
        let kept = old.filter(|_| is_same).map(|old| old.eligibility);
        let is_news = kept.is_none();
        self.placements.insert(name.clone(), KnownPlacement { object, eligibility: kept.unwrap_or_default() });
        if is_news { self.review_policies(&name) } else { Affected::NoChange }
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
