//! Caches the fields of each cluster that CEL expressions read, and detects when an update changes them.
//!
//! A future Placement may read any field, so each cluster is also stored whole. JSON is its most compact form.

use std::borrow::Cow;
use std::sync::Arc;

use berth_cel::{Facts, Reads};
use berth_crds::interner::Interner;
use berth_crds::ocm::ManagedCluster;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::ids::ClusterId;

struct CelInput {
    json: Box<[u8]>,
    /// Extracted from the JSON on first use.
    facts: Option<Arc<Facts>>,
}

fn parse(json: &[u8]) -> ManagedCluster {
    serde_json::from_slice(json).unwrap_or_default()
}

/// Most expressions read only labels, and most of a cluster is its status.
fn parse_for(json: &[u8], reads: &Reads) -> ManagedCluster {
    #[derive(Default, Deserialize)]
    struct Head {
        metadata: ObjectMeta,
    }
    if !reads.uses_only_metadata() {
        return parse(json);
    }
    let Head { metadata } = serde_json::from_slice(json).unwrap_or_default();
    ManagedCluster { metadata, ..ManagedCluster::default() }
}

#[derive(Default)]
pub struct CelInputCache {
    /// Indexed by id.
    inputs: Vec<Option<CelInput>>,
    /// The union of the fields that all Placements read.
    reads: Reads,
    /// Clusters that agree in those fields share their facts.
    shared: Interner<Facts>,
}

impl CelInputCache {
    /// Sets the fields to extract. If they differ from before, what was extracted is dropped.
    pub fn set_reads(&mut self, reads: Reads) {
        if self.reads != reads {
            self.reads = reads;
            self.inputs.iter_mut().flatten().for_each(|input| input.facts = None);
            self.shared.sweep();
        }
    }

    pub fn facts(&mut self, id: ClusterId) -> Option<&Arc<Facts>> {
        let CelInput { json, facts } = self.inputs.get_mut(id as usize)?.as_mut()?;
        Some(facts.get_or_insert_with(|| self.shared.intern(Facts::of(&parse_for(json, &self.reads), &self.reads))))
    }

    /// Stores a cluster. Returns the update if the cluster existed and a field that some Placement reads has changed.
    pub fn put<'a>(&mut self, id: ClusterId, new: &'a ManagedCluster) -> Option<ClusterUpdate<'a>> {
        let mut trimmed = Cow::Borrowed(new);
        if new.metadata.managed_fields.is_some() {
            trimmed.to_mut().metadata.managed_fields = None;
        }
        let is_read = self.reads != Reads::default();
        let facts = is_read.then(|| self.shared.intern(Facts::of(&trimmed, &self.reads)));
        let old_facts = if is_read { self.facts(id).cloned() } else { None };
        let input = CelInput { json: serde_json::to_vec(&trimmed).unwrap_or_default().into(), facts: facts.clone() };
        self.inputs.resize_with(self.inputs.len().max(id as usize + 1), || None);
        let old = self.inputs[id as usize].replace(input)?;
        (facts != old_facts).then(|| ClusterUpdate { old: parse(&old.json), new, compared: Vec::new() })
    }

    pub fn remove(&mut self, id: ClusterId) {
        self.inputs.get_mut(id as usize).and_then(Option::take);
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
