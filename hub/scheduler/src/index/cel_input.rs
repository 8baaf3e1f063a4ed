//! Caches the fields of each cluster that CEL expressions read, and detects when an update changes them.
//!
//! A future Placement may read any field, so each cluster is also stored whole. JSON is its most compact form.

use std::cell::OnceCell;

use berth_cel::{Facts, Reads};
use berth_crds::ocm::ManagedCluster;

use super::ids::ClusterId;
use crate::util::FastMap;

struct CelInput {
    json: Box<[u8]>,
    /// Extracted from the JSON on first use.
    facts: OnceCell<Facts>,
}

impl CelInput {
    fn object(&self) -> ManagedCluster {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    fn facts(&self, reads: &Reads) -> &Facts {
        self.facts.get_or_init(|| Facts::of(&self.object(), reads))
    }
}

#[derive(Default)]
pub struct CelInputCache {
    by_cluster: FastMap<ClusterId, CelInput>,
    /// The union of the fields that all Placements read.
    reads: Reads,
}

impl CelInputCache {
    /// Sets the fields to extract. If they differ from before, what was extracted is dropped.
    pub fn set_reads(&mut self, reads: Reads) {
        if self.reads != reads {
            self.reads = reads;
            for input in self.by_cluster.values_mut() {
                input.facts = OnceCell::new();
            }
        }
    }

    pub fn facts(&self, id: ClusterId) -> Option<&Facts> {
        self.by_cluster.get(&id).map(|input| input.facts(&self.reads))
    }

    /// Stores a cluster. Returns the update if the cluster existed and a field that some Placement reads has changed.
    pub fn put<'a>(&mut self, id: ClusterId, new: &'a ManagedCluster) -> Option<ClusterUpdate<'a>> {
        let mut trimmed = new.clone();
        trimmed.metadata.managed_fields = None;
        let json = serde_json::to_vec(&trimmed).unwrap_or_default().into();
        let old = self.by_cluster.insert(id, CelInput { json, facts: OnceCell::new() })?;
        if self.reads == Reads::default() {
            return None;
        }
        let new_facts = self.by_cluster[&id].facts.get_or_init(|| Facts::of(&trimmed, &self.reads));
        if new_facts == old.facts(&self.reads) {
            return None;
        }
        Some(ClusterUpdate { old: old.object(), new, compared: Vec::new() })
    }

    pub fn remove(&mut self, id: ClusterId) {
        self.by_cluster.remove(&id);
    }
}

/// A cluster before and after an update.
pub struct ClusterUpdate<'a> {
    old: ManagedCluster,
    new: &'a ManagedCluster,
    /// Earlier results of [`Self::changes`], since many Placements read the same fields.
    compared: Vec<(Reads, bool)>,
}

impl ClusterUpdate<'_> {
    /// Whether the update changes any of the fields in `reads`.
    pub fn changes(&mut self, reads: &Reads) -> bool {
        if let Some((_, differs)) = self.compared.iter().find(|(known, _)| known == reads) {
            return *differs;
        }
        let differs = Facts::of(&self.old, reads) != Facts::of(self.new, reads);
        self.compared.push((reads.clone(), differs));
        differs
    }
}
