//! Predicts what the brake will hold after one write, by running the hub's own scheduler on a copy of the fleet.

use std::{ops::Deref, task::Poll, time::Instant};

use berth_crds::{
    berth::PlacementName,
    key::ObjectKey,
    ocm::{ManagedCluster, ManagedClusterSet, Placement},
};
use berth_scheduler::{MAX_REMOVALS_ANNOTATION, Scheduler, may_hold_removals};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;

use super::recent::Clusters;
use crate::fleet::{CapacitySync, Index};

/// A write that can take clusters out of decisions.
pub enum Edit {
    Placement(Box<Placement>),
    Cluster(Box<ManagedCluster>),
    /// By name. Absent if it is deleted.
    Set(String, Option<Box<ManagedClusterSet>>),
    DeletedBinding(ObjectKey),
}

impl Edit {
    /// `old` is null on creation, and `new` on deletion.
    pub fn read(old: &Value, new: &Value) -> Option<Self> {
        let changes = |field: &str| old.pointer(field) != new.pointer(field);
        let annotation = |object: &Value| object["metadata"]["annotations"][MAX_REMOVALS_ANNOTATION].clone();
        let name = old["metadata"]["name"].as_str()?;
        match old["kind"].as_str()? {
            "Placement" if changes("/spec") || annotation(old) != annotation(new) => {
                Deserialize::deserialize(new).ok().map(Self::Placement)
            }
            "ManagedCluster" if changes("/metadata/labels") || changes("/spec/taints") => {
                Deserialize::deserialize(new).ok().map(Self::Cluster)
            }
            "ManagedClusterSet" if changes("/spec") => {
                Some(Self::Set(name.into(), Deserialize::deserialize(new).ok()?))
            }
            "ManagedClusterSetBinding" => {
                Some(Self::DeletedBinding(ObjectKey::new(old["metadata"]["namespace"].as_str()?, name)))
            }
            _ => None,
        }
    }

    /// The Placements for which the brake may hold something, in order. This is quick, and usually finds none.
    pub fn at_risk(&self, index: &Index, recent: &Clusters, strict_ocm: bool, now: Timestamp) -> Vec<PlacementName> {
        let all = || index.placements.keys();
        let mut found: Vec<_> = match self {
            Self::Placement(placement) => {
                vec![PlacementName { namespace: placement.namespace().unwrap_or_default(), name: placement.name_any() }]
            }
            Self::Cluster(cluster) => {
                let edited = cluster.name_any();
                let is_at_limit = |name: &&PlacementName| {
                    let left =
                        index.decided(name).filter(|other| **other != edited && !recent.contains_key(*other)).count();
                    index.placement(name).is_some_and(|placement| may_hold_removals(placement, left, strict_ocm, now))
                };
                index.placements_of(&edited).filter(is_at_limit).cloned().collect()
            }
            Self::Set(set, _) => {
                let is_bound = |placement: &&PlacementName| {
                    index.bindings.get(&placement.namespace).is_some_and(|all| all.contains_key(set))
                };
                all().filter(is_bound).cloned().collect()
            }
            Self::DeletedBinding(binding) => {
                all().filter(|placement| placement.namespace == *binding.namespace).cloned().collect()
            }
        };
        found.retain(|name| index.decided(name).next().is_some());
        found.sort();
        found.dedup();
        found
    }

    fn apply(&self, scheduler: &mut Scheduler) {
        match self {
            Self::Placement(placement) => scheduler.put_placement(placement),
            Self::Cluster(cluster) => scheduler.put_cluster(cluster),
            Self::Set(_, Some(set)) => scheduler.put_set(set),
            Self::Set(name, None) => scheduler.remove_set(name),
            Self::DeletedBinding(key) => scheduler.remove_binding(key),
        }
    }
}

pub struct Forecast {
    pub scheduler: Scheduler,
    edit: Edit,
    placements: Vec<ObjectKey>,
}

impl Forecast {
    /// Lets go of the index before the costly part, since nothing can update it meanwhile.
    pub fn new(
        index: impl Deref<Target = Index>,
        recent: &Clusters,
        edit: Edit,
        at_risk: Vec<PlacementName>,
        strict_ocm: bool,
    ) -> Self {
        let mut scheduler = Scheduler::new(strict_ocm);
        index.sets.values().for_each(|(set, _)| scheduler.put_set(set));
        for name in &at_risk {
            let sets = index.bindings.get(&name.namespace).into_iter().flat_map(|bindings| bindings.keys());
            sets.for_each(|set| scheduler.put_binding(&ObjectKey::new(&name.namespace, set)));
        }
        for change in CapacitySync::default().changes(&index, Instant::now()) {
            change.apply(&mut scheduler);
        }
        let decisions = Vec::from_iter(at_risk.iter().flat_map(|name| index.decisions(name)));
        let placements = Vec::from_iter(at_risk.iter().filter_map(|name| index.placement(name)).cloned());
        let clusters = index.clusters.iter().map(|(name, stored)| {
            // An admitted edit has the version that it replaces, so this is one that the index has yet to see.
            let pending =
                recent.get(name).filter(|edited| edited.metadata.resource_version == stored.metadata.resource_version);
            pending.unwrap_or(stored).clone()
        });
        let clusters = Vec::from_iter(clusters);
        drop(index);

        clusters.into_iter().for_each(|cluster| scheduler.put_cluster(&cluster));
        decisions.iter().for_each(|decision| scheduler.put_decision(decision));
        placements.iter().for_each(|placement| scheduler.put_placement(placement));
        // Only the edited Placement counts, as it will be, so that it is warned of even if it is held already.
        if let Edit::Placement(_) = edit {
            edit.apply(&mut scheduler);
        }
        Self {
            scheduler,
            edit,
            placements: at_risk.iter().map(|placement| ObjectKey::new(&placement.namespace, &placement.name)).collect(),
        }
    }

    /// None if the edit leads to no hold, or time runs out before that is known.
    pub fn warning(mut self, now: Timestamp, has_time: impl Fn() -> bool) -> Option<String> {
        let before = match self.edit {
            Edit::Placement(_) => vec![0],
            _ => self.count_held(now, &has_time)?,
        };
        self.edit.apply(&mut self.scheduler);
        let after = self.count_held(now, &has_time)?;
        let counts = self.placements.iter().zip(before.into_iter().zip(after));
        let held =
            Vec::from_iter(counts.filter(|(_, (before, after))| after > before).map(|(key, (_, after))| (key, after)));
        let ((ObjectKey { namespace, name }, _), removals) = (held.first()?, held.iter().map(|(_, count)| count).sum());
        let (from, command) = match (&self.edit, held.len()) {
            // Whoever edits a cluster or a set may have no permission to know other namespaces' Placements.
            (Edit::Cluster(_) | Edit::Set(..), placements) => (count(placements, "Placement"), "--all -A".into()),
            (_, 1) => (format!("the Placement {name}"), format!("{name} -n {namespace}")),
            (_, placements) => (count(placements, "Placement"), format!("--all -n {namespace}")),
        };
        let removals = count(removals, "removal");
        Some(format!("the brake will hold {removals} from {from}. Undo this change, or run: berth approve {command}"))
    }

    fn count_held(&mut self, now: Timestamp, has_time: impl Fn() -> bool) -> Option<Vec<usize>> {
        let mut counts = Vec::new();
        while let Some(key) = self.placements.get(counts.len()) {
            if !has_time() {
                return None;
            }
            if let Poll::Ready(count) = self.scheduler.count_held(key, now) {
                counts.push(count);
            }
        }
        Some(counts)
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
