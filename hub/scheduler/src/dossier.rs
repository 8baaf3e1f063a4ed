//! Keeps what CEL expressions read of each cluster, and tells whose expressions an update concerns.
//!
//! A later Placement may read any field, so each cluster is also kept whole, as JSON, which is its most compact form.

use std::cell::OnceCell;

use berth_cel::{Facts, Reads};
use berth_crds::ocm::ManagedCluster;

use crate::FastMap;
use crate::fleet::Slot;

struct Dossier {
    json: Box<[u8]>,
    facts: OnceCell<Facts>,
}

impl Dossier {
    fn object(&self) -> ManagedCluster {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    fn facts(&self, reads: &Reads) -> &Facts {
        self.facts.get_or_init(|| Facts::of(&self.object(), reads))
    }
}

#[derive(Default)]
pub struct Dossiers {
    by_slot: FastMap<Slot, Dossier>,
    /// What all Placements read between them.
    reads: Reads,
}

impl Dossiers {
    pub fn cover(&mut self, reads: Reads) {
        if self.reads != reads {
            self.reads = reads;
            self.by_slot.values_mut().for_each(|dossier| dossier.facts = OnceCell::new());
        }
    }

    pub fn facts(&self, slot: Slot) -> Option<&Facts> {
        self.by_slot.get(&slot).map(|dossier| dossier.facts(&self.reads))
    }

    /// Returns the revision, if the cluster was there before and a field that some Placement reads has changed.
    pub fn put<'a>(&mut self, slot: Slot, new: &'a ManagedCluster) -> Option<Revision<'a>> {
        let mut lean = new.clone();
        lean.metadata.managed_fields = None;
        let dossier = Dossier { json: serde_json::to_vec(&lean).unwrap_or_default().into(), facts: OnceCell::new() };
        let old = self.by_slot.insert(slot, dossier).filter(|_| self.reads != Reads::default())?;
        let facts = self.by_slot[&slot].facts.get_or_init(|| Facts::of(&lean, &self.reads));
        (facts != old.facts(&self.reads)).then(|| Revision { old: old.object(), new, answers: Vec::new() })
    }

    pub fn remove(&mut self, slot: Slot) {
        self.by_slot.remove(&slot);
    }
}

/// A cluster before and after an update.
pub struct Revision<'a> {
    old: ManagedCluster,
    new: &'a ManagedCluster,
    /// Many Placements read the same fields.
    answers: Vec<(Reads, bool)>,
}

impl Revision<'_> {
    pub fn alters(&mut self, reads: &Reads) -> bool {
        if let Some((_, answer)) = self.answers.iter().find(|(asked, _)| asked == reads) {
            return *answer;
        }
        let answer = Facts::of(&self.old, reads) != Facts::of(self.new, reads);
        self.answers.push((reads.clone(), answer));
        answer
    }
}
