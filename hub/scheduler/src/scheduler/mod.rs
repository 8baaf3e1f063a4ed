//! The index of everything that scheduling reads, and the agenda of the Placements that need a run.
//!
//! A change to a cluster or a score costs one test per Placement, whatever the size of the fleet. It puts a Placement
//! on the agenda only if it can alter that Placement's decisions or status.

mod decide;
pub mod last_run;
mod queue;
pub mod work_queue;

use std::collections::HashSet;
use std::sync::Arc;

use berth_cel::Reads;
use berth_crds::berth::FOOTPRINT_ANNOTATION;
use berth_crds::ocm::{
    AddOnPlacementScore, DecisionGroupStatus, ManagedCluster, ManagedClusterSet, Placement, PlacementDecision,
    PlacementStatus, SCHEDULING_DISABLED_ANNOTATION, Taint, TaintEffect,
};
use berth_crds::selector::{Selector, SelectorError};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::brake::approval::APPROVAL_ANNOTATION;
use crate::brake::{Brake, RemovalDebounce};
use crate::capacity::index::CapacityIndex;
use crate::index::cel_input::CelInputCache;
use crate::index::cluster::{Cluster, Interner, Scores};
use crate::index::decisions::DecisionIndex;
use crate::index::fleet::Fleet;
use crate::index::sets::Sets;
use crate::run::full::PlacementInfo;
use crate::scheduler::last_run::{ClusterChange, LastRun};
use crate::scheduler::work_queue::WorkQueue;
use crate::spec::rules::{Misconfiguration, Rules};
use crate::{FastMap, Key};

#[derive(Default)]
pub struct Scheduler {
    strict_ocm: bool,
    recounts: bool,
    interner: Interner,
    fleet: Fleet,
    cel_inputs: CelInputCache,
    /// Whether a Placement with expressions has come or gone since the dossiers were told what is read.
    reads_changed: bool,
    sets: Sets,
    decision_index: DecisionIndex,
    placements: FastMap<Key, Entry>,
    work_queue: WorkQueue,
    capacity: CapacityIndex,
    /// The Placements whose decisions or status can change with the room in a cluster.
    capacity_watchers: HashSet<Key>,
    /// Those of them that fall short for want of it.
    waiting: HashSet<Key>,
    /// How many removals each Placement has held, if any.
    held: FastMap<Key, usize>,
}

struct Entry {
    info: PlacementInfo,
    /// Absent until the first run, and after a change to the spec or the sets. The Placement is then on the agenda.
    last_run: Option<LastRun>,
    debounce: Option<Box<RemovalDebounce>>,
    /// The clusters in which room is set aside for its next run.
    reserved: Vec<String>,
    /// Whether that is all the room that it needs.
    has_all_slots: bool,
}

impl Entry {
    fn reads(&self) -> Option<&Reads> {
        self.info.rules.as_ref().ok()?.predicates.reads.as_ref()
    }
}

impl Scheduler {
    /// With `strict_ocm`, it decides as Open Cluster Management does: there is no default brake, Balance moves picks,
    /// and `spreadPolicy`, `PreferNoSelect` and `sortBy` are ignored.
    pub fn new(strict_ocm: bool) -> Self {
        Self { strict_ocm, ..Default::default() }
    }

    /// Lets runs give [`Run::recount`], which spares them a copy of the name of every decision.
    pub fn recounting(self) -> Self {
        Self { recounts: true, ..self }
    }

    /// A cluster that is being deleted counts as gone.
    pub fn put_cluster(&mut self, object: &ManagedCluster) {
        self.replace_cluster(object.metadata.name.as_deref().unwrap_or_default(), Some(object), false);
    }

    /// A cluster that does not fit its type stays where it is selected while it is in the Placement's sets, and no
    /// Placement newly picks it.
    pub fn put_unreadable_cluster(&mut self, metadata: &ObjectMeta) {
        let mut stand_in = ManagedCluster { metadata: metadata.clone(), ..Default::default() };
        let (key, effect) = ("berth.dev/unreadable".into(), TaintEffect::NoSelectIfNew);
        stand_in.spec.taints.push(Taint { key, effect, ..Default::default() });
        self.replace_cluster(metadata.name.as_deref().unwrap_or_default(), Some(&stand_in), true);
    }

    pub fn remove_cluster(&mut self, name: &str) {
        self.replace_cluster(name, None, false);
    }

    fn replace_cluster(&mut self, name: &str, object: Option<&ManagedCluster>, is_unreadable: bool) {
        let (id, object) = (self.fleet.id(name), object.filter(|it| it.metadata.deletion_timestamp.is_none()));
        let mut cluster = object.map(|object| Cluster::new(object, &mut self.interner));
        cluster.iter_mut().for_each(|cluster| cluster.is_unreadable = is_unreadable);
        let mut revision = object.and_then(|object| self.cel_inputs.put(id, object));
        if object.is_none() {
            self.cel_inputs.remove(id);
        }
        if self.fleet.cluster(id) != cluster.as_ref() || revision.is_some() {
            let old = self.fleet.replace_cluster(id, cluster);
            let change = ClusterChange::new(id, old.as_ref(), &self.fleet);
            if change.is_relabelled() {
                self.sets.update_member(id, self.fleet.cluster(id));
                self.capacity.rebind(Some(name));
            }
            for (key, entry) in &mut self.placements {
                let alters_cel = revision.as_mut().zip(entry.reads()).is_some_and(|(it, reads)| it.alters(reads));
                let (Some(last_run), rules) = (&mut entry.last_run, entry.info.rules.as_ref().ok()) else { continue };
                if let Some(time) = last_run.after_cluster_change(&change, alters_cel, rules, &self.fleet, &self.sets) {
                    self.work_queue.by(key, time);
                }
            }
            self.enqueue_capacity_watchers();
        }
        self.fleet.free_if_unused(id);
    }

    pub fn put_scores(&mut self, object: &AddOnPlacementScore) {
        let key = Key::of(&object.metadata);
        let scores = Scores::new(key.name.clone(), object.status.as_ref().unwrap_or(&Default::default()));
        self.replace_scores(&key, Some(scores));
    }

    pub fn remove_scores(&mut self, key: &Key) {
        self.replace_scores(key, None);
    }

    fn replace_scores(&mut self, key: &Key, scores: Option<Scores>) {
        let (id, resource) = (self.fleet.id(&key.namespace), &*key.name);
        if self.fleet.scores(id, resource) != scores.as_ref() {
            self.fleet.replace_scores(id, resource, scores);
            for (key, Entry { info, last_run, .. }) in &mut self.placements {
                let (Some(last_run), Ok(rules)) = (last_run, &info.rules) else { continue };
                if let Some(time) = last_run.after_scores_change(id, resource, rules, &self.fleet) {
                    self.work_queue.by(key, time);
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
            self.reset_placements(|sets, key| sets.has_binding(&key.namespace, name));
        }
    }

    /// A binding's key is all that counts: its name is that of the set.
    pub fn put_binding(&mut self, binding: &Key) {
        self.replace_binding(binding, true);
    }

    pub fn remove_binding(&mut self, binding: &Key) {
        self.replace_binding(binding, false);
    }

    fn replace_binding(&mut self, binding: &Key, bound: bool) {
        if self.sets.bind(binding, bound) {
            self.reset_placements(|_, key| key.namespace == binding.namespace);
        }
    }

    fn reset_placements(&mut self, is_affected: impl Fn(&Sets, &Key) -> bool) {
        for (key, entry) in self.placements.iter_mut().filter(|(key, _)| is_affected(&self.sets, key)) {
            entry.last_run = None;
            self.work_queue.add_now(key);
        }
        self.capacity.rebind(None);
        self.enqueue_capacity_watchers();
    }

    /// A Placement that is being deleted, or is left to another controller, gets no runs.
    pub fn put_placement(&mut self, placement: &Placement) {
        let key = Key::of(&placement.metadata);
        let earlier = self.placements.get(&key).and_then(|entry| entry.info.rules.as_ref().ok());
        let rules = Rules::compile(&key.name, &placement.spec, self.strict_ocm, earlier);
        self.put_info(&placement.metadata, rules, placement.status.as_ref().unwrap_or(&Default::default()));
    }

    /// A Placement that does not fit its type, as with a number past 32 bits, counts as misconfigured.
    pub fn put_unreadable_placement(&mut self, metadata: &ObjectMeta, error: &str) {
        self.put_info(metadata, Err(Misconfiguration::unreadable(error)), &PlacementStatus::default());
    }

    fn put_info(&mut self, metadata: &ObjectMeta, rules: Result<Rules, Misconfiguration>, status: &PlacementStatus) {
        let key = Key::of(metadata);
        let annotation = |name: &str| metadata.annotations.as_ref()?.get(name).map(String::as_str);
        if !is_scheduled(metadata) {
            return self.remove_placement(&key);
        }
        let brake = Brake::of(metadata, self.strict_ocm);
        let footprint = annotation(FOOTPRINT_ANNOTATION).map(|name| key.sibling(name));
        let rules = rules.and_then(|rules| brake.clone().map(|_| Rules { footprint, ..rules }));
        let (status, has_new_status) = self.keep_status(&key, status);
        let info = PlacementInfo {
            created: metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0),
            brake: brake.unwrap_or(Brake::FAULTY),
            generation: metadata.generation,
            approval: annotation(APPROVAL_ANNOTATION).map(Into::into),
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            rules,
            status,
            key: key.clone(),
        };
        match self.placements.get_mut(&key) {
            Some(entry) if entry.info.uid == info.uid && entry.info.rules == info.rules => {
                let old = std::mem::replace(&mut entry.info, info);
                let new = &entry.info;
                if (old.brake, &old.approval, old.generation) != (new.brake, &new.approval, new.generation) {
                    self.work_queue.add_now(&key);
                } else if has_new_status {
                    self.enqueue_after_write(&key);
                }
            }
            _ => {
                self.work_queue.add_now(&key);
                self.cancel_provisional(&key);
                self.enqueue_capacity_watchers();
                let debounce = self.placements.get_mut(&key).filter(|old| old.info.uid == info.uid);
                let debounce = debounce.and_then(|old| old.debounce.take());
                let entry = Entry { info, last_run: None, debounce, reserved: Vec::new(), has_all_slots: false };
                self.reads_changed |= entry.reads().is_some();
                self.reads_changed |= self.placements.insert(key, entry).is_some_and(|old| old.reads().is_some());
            }
        }
    }

    /// A copy of `status`, and whether it differs from the stored one. It reuses that one's names of decisions, of
    /// which a large Placement has many.
    fn keep_status(&mut self, key: &Key, status: &PlacementStatus) -> (Arc<PlacementStatus>, bool) {
        let Some(Entry { info, last_run, .. }) = self.placements.get_mut(key) else {
            return (Arc::new(status.clone()), true);
        };
        let PlacementStatus { number_of_selected_clusters, decision_groups, conditions, last_score_update_time } =
            status;
        fn layout(group: &DecisionGroupStatus) -> (i32, &str, &[String]) {
            (group.decision_group_index, &group.decision_group_name, &group.decisions)
        }
        if !info.status.decision_groups.iter().map(layout).eq(decision_groups.iter().map(layout)) {
            last_run.iter_mut().for_each(|last_run| last_run.dirty = None);
            return (Arc::new(status.clone()), true);
        }
        let kept = Arc::make_mut(&mut info.status);
        let mut differs = update(&mut kept.number_of_selected_clusters, number_of_selected_clusters)
            | update(&mut kept.conditions, conditions)
            | update(&mut kept.last_score_update_time, last_score_update_time);
        for (kept, group) in kept.decision_groups.iter_mut().zip(decision_groups) {
            differs |= update(&mut kept.cluster_count, &group.cluster_count);
        }
        (info.status.clone(), differs)
    }

    /// Its decisions stay, for the garbage collector or another controller.
    pub fn remove_placement(&mut self, key: &Key) {
        self.cancel_provisional(key);
        self.capacity_watchers.remove(key);
        self.waiting.remove(key);
        self.held.remove(key);
        self.enqueue_capacity_watchers();
        self.reads_changed |= self.placements.remove(key).is_some_and(|old| old.reads().is_some());
        self.work_queue.cancel(key);
        self.decision_index.assume(key, std::iter::empty(), &mut self.fleet);
    }

    pub fn put_decision(&mut self, decision: &PlacementDecision) {
        let key = Key::of(&decision.metadata);
        let former = self.decision_index.owner(&key).cloned();
        self.count_reservations(&key, false);
        let (owner, moved) = self.decision_index.put(decision, &mut self.fleet);
        self.count_reservations(&key, true);
        self.enqueue_capacity_watchers();
        if let Some(former) = former.filter(|former| *former != owner) {
            self.lose_slice(&former);
        }
        if let Some(last_run) = self.placements.get_mut(&owner).and_then(|entry| entry.last_run.as_mut()) {
            let known = last_run.dirty.take().zip(self.decision_index.slice(&key).zip(moved));
            let slices = self.decision_index.slices(&owner);
            last_run.dirty = known.and_then(|(dirty, (slice, moved))| dirty.with_slice(slice, moved, slices));
        }
        self.enqueue_after_write(&owner);
    }

    pub fn remove_decision(&mut self, decision: &Key) {
        if let Some(owner) = self.decision_index.owner(decision).cloned() {
            self.count_reservations(decision, false);
            self.decision_index.remove(decision, &mut self.fleet);
            self.enqueue_capacity_watchers();
            self.lose_slice(&owner);
        }
    }

    fn lose_slice(&mut self, placement: &Key) {
        if let Some(last_run) = self.placements.get_mut(placement).and_then(|entry| entry.last_run.as_mut()) {
            last_run.dirty = None;
        }
        self.enqueue_after_write(placement);
    }

    /// Plans a run after something that a run writes has changed.
    fn enqueue_after_write(&mut self, placement: &Key) {
        if let Some(Entry { last_run, .. }) = self.placements.get(placement) {
            self.work_queue.by(placement, last_run.as_ref().map_or(Timestamp::MIN, |last_run| last_run.not_before));
        }
    }

    /// Puts a Placement on the agenda, as after a write that failed.
    pub fn retry(&mut self, placement: &Key) {
        if self.placements.contains_key(placement) {
            self.work_queue.add_now(placement);
        }
    }

    /// The Placements that need a run, each with the time from which it does, the earliest first.
    pub fn agenda(&self) -> impl Iterator<Item = (Timestamp, &Key)> {
        self.work_queue.iter()
    }

    /// The `resourceVersion` of a Placement as it was last given, if it gets runs.
    pub fn placement_version(&self, placement: &Key) -> Option<&str> {
        self.placements.get(placement).map(|entry| &*entry.info.version)
    }

    /// The `resourceVersion` of a PlacementDecision as it was last given.
    pub fn decision_version(&self, decision: &Key) -> Option<&str> {
        self.decision_index.slice(decision).map(|slice| &*slice.version)
    }
}

/// False for a Placement that is being deleted, or is left to another controller.
pub(crate) fn is_scheduled(placement: &ObjectMeta) -> bool {
    let disabled = placement.annotations.as_ref().and_then(|all| all.get(SCHEDULING_DISABLED_ANNOTATION));
    placement.deletion_timestamp.is_none() && disabled.is_none_or(|value| value != "true")
}

/// Returns whether that changed it.
fn update<T: Clone + PartialEq>(kept: &mut T, new: &T) -> bool {
    let differs = kept != new;
    if differs {
        kept.clone_from(new);
    }
    differs
}

fn set_membership(set: &mut HashSet<Key>, key: &Key, member: bool) {
    if member {
        set.insert(key.clone());
    } else {
        set.remove(key);
    }
}
