//! Runs the hub's own scheduler on a snapshot, and keeps the results in memory.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::ocm::{
    self, AddOnPlacementScore, ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding, Placement,
    PlacementDecision,
};
use berth_scheduler::{Key, Scheduler};
use jiff::Timestamp;
use kube::{Client, api::ApiResource};
use serde_json::json;

use crate::{connection, input::Document};

/// Everything on a hub that scheduling reads.
pub async fn snapshot(client: &Client) -> anyhow::Result<Vec<Document>> {
    let kinds = [
        ApiResource::erase::<Placement>(&()),
        ApiResource::erase::<PlacementDecision>(&()),
        ApiResource::erase::<ManagedCluster>(&()),
        ApiResource::erase::<ManagedClusterSet>(&()),
        ApiResource::erase::<ManagedClusterSetBinding>(&()),
        ApiResource::erase::<AddOnPlacementScore>(&()),
    ];
    let lists = futures::future::try_join_all(kinds.iter().map(|kind| connection::list(client, kind))).await?;
    Ok(lists.into_iter().flatten().collect())
}

pub struct Preview {
    pub scheduler: Scheduler,
    pub placements: BTreeMap<Key, Document>,
    pub decisions: BTreeMap<Key, PlacementDecision>,
}

impl Preview {
    /// Of two objects with one name, the later counts. Other kinds are passed over.
    pub fn new(documents: impl IntoIterator<Item = Document>, strict_ocm: bool) -> anyhow::Result<Self> {
        let mut preview =
            Self { scheduler: Scheduler::new(strict_ocm), placements: BTreeMap::new(), decisions: BTreeMap::new() };
        for document in documents.into_iter().filter(|document| document.api().0 == ocm::GROUP) {
            match document.kind() {
                "ManagedCluster" => preview.scheduler.put_cluster(&document.read()?),
                "ManagedClusterSet" => preview.scheduler.put_set(&document.read()?),
                "ManagedClusterSetBinding" => preview.scheduler.put_binding(&document.key()),
                "AddOnPlacementScore" => preview.scheduler.put_scores(&document.read()?),
                "PlacementDecision" => preview.put_decision(document.key(), Some(document.read()?)),
                "Placement" => preview.put_placement(document)?,
                _ => {}
            }
        }
        Ok(preview)
    }

    fn put_placement(&mut self, document: Document) -> anyhow::Result<()> {
        match serde::Deserialize::deserialize(&document.object) {
            Ok(placement) => self.scheduler.put_placement(&placement),
            Err(error) => {
                let metadata = serde_json::from_value(document.object["metadata"].clone());
                let metadata = metadata.or_else(|_| document.read::<Placement>().map(|it| it.metadata))?;
                self.scheduler.put_unreadable_placement(&metadata, &error.to_string());
            }
        }
        self.placements.insert(document.key(), document);
        Ok(())
    }

    fn put_decision(&mut self, key: Key, decision: Option<PlacementDecision>) {
        let Some(mut decision) = decision else {
            self.decisions.remove(&key);
            return self.scheduler.remove_decision(&key);
        };
        // A Placement from a file has no UID to point at.
        decision.metadata.owner_references.take_if(|owners| owners.iter().all(|owner| owner.uid.is_empty()));
        self.scheduler.put_decision(&decision);
        self.decisions.insert(key, decision);
    }

    /// Runs each Placement once, by namespace and name. Each sees the decisions of those before it.
    pub fn settle(&mut self, now: Timestamp) -> anyhow::Result<()> {
        for key in Vec::from_iter(self.placements.keys().cloned()) {
            let Some(run) = self.scheduler.run(&key, now) else { continue };
            for edit in run.waves.iter().flatten() {
                let key = key.sibling(edit.name.clone());
                let after = run.apply(edit, self.decisions.remove(&key));
                self.put_decision(key, after);
            }
            if let Some((status, mut placement)) = run.status.and_then(|it| Some((it, self.placements.remove(&key)?))) {
                placement.object["status"] = json!(status);
                self.put_placement(placement)?;
            }
        }
        Ok(())
    }

    /// The clusters that each Placement's decisions list, in name order.
    pub fn selected(&self) -> BTreeMap<Key, BTreeSet<String>> {
        let mut selected = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, decision) in &self.decisions {
            let Some(placement) = decision.placement() else { continue };
            selected.entry(key.sibling(placement)).or_default().extend(decision.clusters().map(String::from));
        }
        selected
    }
}
