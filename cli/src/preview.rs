//! Runs the hub's own scheduler on a snapshot, and keeps the results in memory.

use std::collections::BTreeMap;

use berth_crds::condition;
use berth_crds::ocm::{
    self, AddOnPlacementScore, ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding, Placement,
    PlacementDecision, PlacementStatus,
};
use berth_scheduler::{GroupId, Key, Scheduler};
use jiff::Timestamp;
use kube::{Client, ResourceExt, api::ApiResource};
use serde::{Deserialize, Serialize};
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

/// The clusters that one Placement's decisions list, each with its group.
pub type Selection = BTreeMap<String, GroupId>;
pub type Selections = BTreeMap<Key, Selection>;
/// By Placement and then by cluster, why the cluster is not selected.
pub type Reasons = BTreeMap<Key, BTreeMap<String, String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    Satisfied,
    Unsatisfied,
    Misconfigured,
    Disabled,
}

/// A Placement's state, and what more there is to say.
pub fn state(placement: &Document) -> (State, Option<String>) {
    let status = PlacementStatus::deserialize(&placement.object["status"]).unwrap_or_default();
    let [misconfigured, satisfied] =
        ["PlacementMisconfigured", "PlacementSatisfied"].map(|it| condition::find(&status.conditions, it));
    match (misconfigured.filter(|it| it.status == "True"), satisfied) {
        (Some(fault), _) => (State::Misconfigured, Some(fault.message.clone())),
        (_, Some(satisfied)) if satisfied.status == "True" => (State::Satisfied, None),
        (_, Some(short)) => (State::Unsatisfied, Some(short.message.clone())),
        (_, None) => (State::Disabled, None),
    }
}

impl Preview {
    /// Of two objects with one name, the later counts. Other kinds are passed over.
    pub fn new(documents: impl IntoIterator<Item = Document>, strict_ocm: bool) -> anyhow::Result<Self> {
        let mut preview = Self::of_hub([], strict_ocm);
        documents.into_iter().try_for_each(|document| preview.put(&document))?;
        Ok(preview)
    }

    /// As on a hub, an object that cannot be read stops nothing, and such a cluster stays where it is selected.
    pub fn of_hub<'a>(documents: impl IntoIterator<Item = &'a Document>, strict_ocm: bool) -> Self {
        let mut preview =
            Self { scheduler: Scheduler::new(strict_ocm), placements: BTreeMap::new(), decisions: BTreeMap::new() };
        for document in documents {
            if preview.put(document).is_err()
                && document.kind() == "ManagedCluster"
                && let Ok(metadata) = Deserialize::deserialize(&document.object["metadata"])
            {
                preview.scheduler.put_unreadable_cluster(&metadata);
            }
        }
        preview
    }

    fn put(&mut self, document: &Document) -> anyhow::Result<()> {
        match document.kind() {
            _ if document.api().0 != ocm::GROUP => {}
            "ManagedCluster" => self.scheduler.put_cluster(&document.read()?),
            "ManagedClusterSet" => self.scheduler.put_set(&document.read()?),
            "ManagedClusterSetBinding" => self.scheduler.put_binding(&document.key()),
            "AddOnPlacementScore" => self.scheduler.put_scores(&document.read()?),
            "PlacementDecision" => self.put_decision(document.key(), Some(document.read()?)),
            "Placement" => self.put_placement(document.clone())?,
            _ => {}
        }
        Ok(())
    }

    fn put_placement(&mut self, document: Document) -> anyhow::Result<()> {
        match Deserialize::deserialize(&document.object) {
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
        self.settle_against(&Selections::new(), now).map(drop)
    }

    /// Like [`Self::settle`], and says why each cluster of `earlier` that is no longer selected is not.
    pub fn settle_against(&mut self, earlier: &Selections, now: Timestamp) -> anyhow::Result<Reasons> {
        let mut reasons = Reasons::new();
        for key in Vec::from_iter(self.placements.keys().cloned()) {
            if let Some(clusters) = earlier.get(&key) {
                let lost = self.scheduler.rejections(&key, clusters.keys().map(String::as_str), now);
                reasons.insert(key.clone(), lost.into_iter().map(|(name, why)| (name.into(), why)).collect());
            }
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
        Ok(reasons)
    }

    /// A decision without group labels, as an old controller writes it, is in the first group.
    pub fn selected(&self) -> Selections {
        let mut selected = Selections::new();
        for (key, decision) in &self.decisions {
            let Some(placement) = decision.placement() else { continue };
            let label = |key| decision.labels().get(key).map_or("", String::as_str);
            let index = label(ocm::GROUP_INDEX_LABEL).parse().unwrap_or_default();
            let group = GroupId { index, name: label(ocm::GROUP_NAME_LABEL).into() };
            let clusters = decision.clusters().map(|name| (name.into(), group.clone()));
            selected.entry(key.sibling(placement)).or_default().extend(clusters);
        }
        selected
    }
}
