//! Which clusters a run adds and removes, and why. The hub's history stores this, and Events are made from it.

use berth_crds::berth::{ClusterChanges, MAX_NAMED_CLUSTERS, RemovedCluster};
use berth_crds::names::clip;

use super::verdict::Explainer;
use crate::cycle_state::CycleState;
use crate::index::ClusterId;
use crate::score::Selection;

/// `None` if no cluster enters or leaves.
pub fn describe(
    state: &CycleState,
    selection: &Selection,
    added: &[ClusterId],
    mut removed: Vec<ClusterId>,
) -> Option<ClusterChanges> {
    if added.is_empty() && removed.is_empty() {
        return None;
    }
    let name = |id| clip(state.fleet.name(id), 63);
    let mut changes = ClusterChanges {
        added_count: added.len() as u32,
        added: state.fleet.first_by_name(added.iter().copied(), MAX_NAMED_CLUSTERS).into_iter().map(name).collect(),
        ..ClusterChanges::default()
    };
    if removed.is_empty() {
        return Some(changes);
    }
    state.fleet.sort_by_name(&mut removed);
    let explainer = Explainer::new(state, selection);
    for id in removed {
        let (verdict, detail) = explainer.verdict(id);
        let reason = if state.fleet.cluster(id).is_some() { format!("{verdict:?}") } else { "Deleted".into() };
        *changes.removed_counts.entry(reason.clone()).or_default() += 1;
        if changes.removed.len() < MAX_NAMED_CLUSTERS {
            changes.removed.push(RemovedCluster { name: name(id), reason, detail: clip(&detail, 900) });
        }
    }
    Some(changes)
}
