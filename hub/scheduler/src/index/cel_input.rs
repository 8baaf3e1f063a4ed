//! Keeps what CEL expressions read of each cluster, and tells whose expressions an update concerns.
//!
//! A later Placement may read any field, so each cluster is also kept whole, as JSON, which is its most compact form.

use std::cell::OnceCell;

use berth_cel::{Facts, Reads};
use berth_crds::ocm::ManagedCluster;

use crate::FastMap;
use crate::index::fleet::ClusterId;

struct CelInput {
    json: Box<[u8]>,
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
    by_slot: FastMap<ClusterId, CelInput>,
    /// What all Placements read between them.
    reads: Reads,
}

impl CelInputCache {
    pub fn cover(&mut self, reads: Reads) {
        if self.reads != reads {
            self.reads = reads;
            self.by_slot.values_mut().for_each(|cel_input| cel_input.facts = OnceCell::new());
        }
    }

    pub fn facts(&self, id: ClusterId) -> Option<&Facts> {
        self.by_slot.get(&id).map(|cel_input| cel_input.facts(&self.reads))
    }

    /// Returns the revision, if the cluster was there before and a field that some Placement reads has changed.
    pub fn put<'a>(&mut self, id: ClusterId, new: &'a ManagedCluster) -> Option<ClusterUpdate<'a>> {
        let mut lean = new.clone();
        lean.metadata.managed_fields = None;
        let cel_input = CelInput { json: serde_json::to_vec(&lean).unwrap_or_default().into(), facts: OnceCell::new() };
        let old = self.by_slot.insert(id, cel_input).filter(|_| self.reads != Reads::default())?;
        let facts = self.by_slot[&id].facts.get_or_init(|| Facts::of(&lean, &self.reads));
        (facts != old.facts(&self.reads)).then(|| ClusterUpdate { old: old.object(), new, answers: Vec::new() })
    }

    pub fn remove(&mut self, id: ClusterId) {
        self.by_slot.remove(&id);
    }
}

/// A cluster before and after an update.
pub struct ClusterUpdate<'a> {
    old: ManagedCluster,
    new: &'a ManagedCluster,
    /// Many Placements read the same fields.
    answers: Vec<(Reads, bool)>,
}

impl ClusterUpdate<'_> {
    pub fn alters(&mut self, reads: &Reads) -> bool {
        if let Some((_, answer)) = self.answers.iter().find(|(asked, _)| asked == reads) {
            return *answer;
        }
        let answer = Facts::of(&self.old, reads) != Facts::of(self.new, reads);
        self.answers.push((reads.clone(), answer));
        answer
    }
}
