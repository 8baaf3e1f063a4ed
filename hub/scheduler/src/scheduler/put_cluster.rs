//! Receives ManagedClusters, their AddOnPlacementScores, cluster sets and bindings.

use berth_crds::key::ObjectKey;
use berth_crds::ocm::{AddOnPlacementScore, ManagedCluster, ManagedClusterSet, Taint, TaintEffect};
use berth_crds::selector::{Selector, SelectorError};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::last_run::ClusterChange;
use super::state::Scheduler;
use crate::index::{Cluster, ClusterId, ClusterUpdate, Scores, Sets};

/// The taint that an unreadable cluster is treated as having. It is never written.
const UNREADABLE_TAINT: &str = "berth.dev/unreadable";

impl Scheduler {
    /// A cluster that is being deleted counts as gone.
    pub fn put_cluster(&mut self, object: &ManagedCluster) {
        self.replace_cluster(object.metadata.name.as_deref().unwrap_or_default(), Some(object), false);
    }

    /// For a cluster that could not be deserialized. A Placement that selects it keeps it while it is in that
    /// Placement's sets, and no other Placement selects it.
    pub fn put_unreadable_cluster(&mut self, metadata: &ObjectMeta) {
        let mut stand_in = ManagedCluster { metadata: metadata.clone(), ..Default::default() };
        let taint = Taint { key: UNREADABLE_TAINT.into(), effect: TaintEffect::NoSelectIfNew, ..Default::default() };
        stand_in.spec.taints.push(taint);
        self.replace_cluster(metadata.name.as_deref().unwrap_or_default(), Some(&stand_in), true);
    }

    pub fn remove_cluster(&mut self, name: &str) {
        self.replace_cluster(name, None, false);
    }

    fn replace_cluster(&mut self, name: &str, object: Option<&ManagedCluster>, is_unreadable: bool) {
        let id = self.fleet.id(name);
        let mut cluster = None;
        let mut cel_update = None;
        match object {
            Some(object) if object.metadata.deletion_timestamp.is_none() => {
                cluster.insert(Cluster::new(object, &mut self.interner)).is_unreadable = is_unreadable;
                cel_update = self.cel_inputs.put(id, object);
            }
            _ => self.cel_inputs.remove(id),
        }
        if self.fleet.cluster(id) != cluster.as_ref() || cel_update.is_some() {
            let old = self.fleet.replace_cluster(id, cluster);
            self.cluster_changed(id, old.as_ref(), cel_update);
        }
        self.fleet.free_if_unused(id);
    }

    /// Updates the sets and every Placement after the fleet has stored a new version of the cluster.
    fn cluster_changed(&mut self, id: ClusterId, old: Option<&Cluster>, mut cel_update: Option<ClusterUpdate>) {
        if self.fleet.cluster(id).is_none() {
            // Its id may go to another cluster.
            let holders = self.placements.iter().filter(|(_, stored)| stored.provisional.contains(id));
            for placement in Vec::from_iter(holders.map(|(key, _)| key.clone())) {
                self.cancel_provisional(&placement);
            }
        }
        self.mark_provisional_stale_in(id);
        let change = ClusterChange::new(id, old, self.fleet.cluster(id));
        if old.is_some() != self.fleet.cluster(id).is_some() {
            self.capacity.set_counted(self.fleet.name(id), id, old.is_none());
        }
        if change.labels_or_claims {
            self.sets.update_member(id, self.fleet.cluster(id));
            self.capacity.bindings_changed(Some(self.fleet.name(id)));
        }
        for (key, stored) in &mut self.placements {
            let Some(last_run) = &mut stored.last_run else { continue };
            let changes_cel_input = match &mut cel_update {
                Some(update) => stored.info.cel_reads().is_some_and(|reads| update.changes(reads)),
                None => false,
            };
            let rules = stored.info.valid_rules();
            if let Some(time) =
                last_run.after_cluster_change(&change, changes_cel_input, rules, &self.fleet, &self.sets)
            {
                self.queue.add_at(key, time);
            }
        }
        self.enqueue_capacity_watchers();
    }

    pub fn put_scores(&mut self, object: &AddOnPlacementScore) {
        let key = ObjectKey::of(&object.metadata);
        let scores = Scores::new(key.name.clone(), object.status.as_ref().unwrap_or(&Default::default()));
        self.replace_scores(&key, Some(scores));
    }

    pub fn remove_scores(&mut self, key: &ObjectKey) {
        self.replace_scores(key, None);
    }

    fn replace_scores(&mut self, key: &ObjectKey, scores: Option<Scores>) {
        // An AddOnPlacementScore is in the namespace that is named after its cluster.
        let id = self.fleet.id(&key.namespace);
        let resource = &*key.name;
        if self.fleet.scores(id, resource) != scores.as_ref() {
            self.fleet.replace_scores(id, resource, scores);
            for (placement, stored) in &mut self.placements {
                let (Some(last_run), Some(rules)) = (&mut stored.last_run, stored.info.valid_rules()) else { continue };
                if let Some(time) = last_run.after_scores_change(id, resource, rules, &self.fleet) {
                    self.queue.add_at(placement, time);
                }
            }
        }
        self.fleet.free_if_unused(id);
    }

    pub fn put_set(&mut self, set: &ManagedClusterSet) {
        self.replace_set(set.metadata.name.as_deref().unwrap_or_default(), Some(set.selector()));
    }

    pub fn remove_set(&mut self, name: &str) {
        self.replace_set(name, None);
    }

    fn replace_set(&mut self, name: &str, selector: Option<Result<Selector, SelectorError>>) {
        if self.sets.replace(name, selector, &self.fleet) {
            self.reset_placements(|sets, placement| sets.has_binding(&placement.namespace, name));
        }
    }

    /// Only the key of a ManagedClusterSetBinding matters, because its name is that of its set.
    pub fn put_binding(&mut self, binding: &ObjectKey) {
        self.replace_binding(binding, true);
    }

    pub fn remove_binding(&mut self, binding: &ObjectKey) {
        self.replace_binding(binding, false);
    }

    fn replace_binding(&mut self, binding: &ObjectKey, is_bound: bool) {
        if self.sets.bind(binding, is_bound) {
            self.reset_placements(|_, placement| placement.namespace == binding.namespace);
        }
    }

    /// Queues the Placements whose sets have changed, to be matched against the fleet from scratch.
    fn reset_placements(&mut self, is_affected: impl Fn(&Sets, &ObjectKey) -> bool) {
        for (key, stored) in &mut self.placements {
            if is_affected(&self.sets, key) {
                stored.last_run = None;
                stored.provisional.mark_stale();
                self.queue.add_now(key);
            }
        }
        self.capacity.bindings_changed(None);
        self.enqueue_capacity_watchers();
    }
}
