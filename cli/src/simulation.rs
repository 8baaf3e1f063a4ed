//! Runs the hub's own scheduler on a snapshot, and keeps the results in memory.

use std::{borrow::Borrow, collections::BTreeMap};

use anyhow::{Context, bail};
use berth_crds::berth::{ClusterReportBody, FOOTPRINT_ANNOTATION};
use berth_crds::key::ObjectKey;
use berth_crds::ocm::{self, Placement, PlacementDecision};
use berth_scheduler::{CapacityExplanation, HeldRemoval, Scheduler};
use berth_views::{
    cluster::is_down,
    footprint::{self, live_slot_counts},
    placement::{Scheduling, Selections, selections},
    read,
};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    access::Reader,
    connection::{not_a_hub, resource},
    hub_kinds::{DECISION, FOOTPRINT, PLACEMENT, REPORT, SCHEDULING},
    input::Document,
    output::join_first,
};

/// Everything on a hub that scheduling reads, for its own Placements and those in `files`.
///
/// Unless the reader has seen all of it, only the Placements and their stored decisions can be relied on.
pub async fn snapshot(reader: &Reader, files: &[Document]) -> anyhow::Result<Vec<Document>> {
    let list = async |kind| reader.list(kind).await?.with_context(|| not_a_hub(&resource(kind)));
    let lists = try_join_all(SCHEDULING.iter().map(list)).await?;
    [PLACEMENT, DECISION].iter().try_for_each(|kind| reader.require(kind))?;
    let mut documents = Vec::from_iter(lists.into_iter().flatten());
    // The permission to list these is needed only if something names a Footprint.
    if documents.iter().chain(files).any(counts_slots) {
        let lists = [FOOTPRINT, REPORT].map(async |kind| reader.list(&kind).await);
        documents.extend(try_join_all(lists).await?.into_iter().flatten().flatten());
    }
    Ok(documents)
}

/// Whether scheduling needs the ClusterReports because of this object.
pub fn counts_slots(document: &Document) -> bool {
    needs_capacity(document) || is_footprint(document)
}

pub fn is_footprint(document: &Document) -> bool {
    document.api().0 == "berth.dev" && document.kind() == "Footprint"
}

fn needs_capacity(document: &Document) -> bool {
    document.kind() == "Placement" && document.object["metadata"]["annotations"].get(FOOTPRINT_ANNOTATION).is_some()
}

/// The table cells SLOTS, HELD and FREE.
pub fn slot_cells(room: Option<&CapacityExplanation>) -> [String; 3] {
    let counts = room.map_or([None; 3], |room| [room.slots, Some(room.held), Some(room.free)]);
    counts.map(|count| count.map_or("-".into(), |count| count.to_string()))
}

/// A cluster that a Placement no longer selects, whether or not the brake holds its removal.
#[derive(Clone, Debug, Serialize)]
pub struct Removal {
    pub name: String,
    pub reason: String,
}

impl From<HeldRemoval> for Removal {
    fn from(HeldRemoval { cluster, reason }: HeldRemoval) -> Self {
        Self { name: cluster, reason }
    }
}

pub struct Simulation {
    pub scheduler: Scheduler,
    pub placements: BTreeMap<ObjectKey, Document>,
    pub decisions: BTreeMap<ObjectKey, PlacementDecision>,
    /// The removals that the brake held in each Placement's run.
    pub held: BTreeMap<ObjectKey, Vec<Removal>>,
    /// By cluster. Its slots count only once both its report and its condition are known, and either may come first.
    reports: BTreeMap<String, ClusterReportBody>,
    is_down: BTreeMap<String, bool>,
}

/// By Placement and then by cluster, why the cluster is not selected.
pub type Reasons = BTreeMap<ObjectKey, BTreeMap<String, String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    Satisfied,
    Unsatisfied,
    Misconfigured,
    Disabled,
}

/// A Placement's state, with the message of the condition that says so.
pub fn state(placement: &Document) -> (State, Option<String>) {
    let status = read::placement_status(&placement.object).unwrap_or_default();
    match Scheduling::of(&status) {
        Scheduling::Misconfigured(message) => (State::Misconfigured, Some(message.into())),
        Scheduling::Unsatisfied(message) => (State::Unsatisfied, Some(message.into())),
        Scheduling::Satisfied => (State::Satisfied, None),
        // A simulation runs every Placement, so one that is still unscheduled has opted out.
        Scheduling::Unscheduled => (State::Disabled, None),
    }
}

impl Simulation {
    /// Fails on an unreadable object. A later object replaces one of the same name, and other kinds are ignored.
    pub fn new(documents: impl IntoIterator<Item = Document>, strict_ocm: bool) -> anyhow::Result<Self> {
        let mut simulation = Self::of_hub(None::<Document>, strict_ocm);
        documents.into_iter().try_for_each(|document| simulation.put(&document))?;
        Ok(simulation)
    }

    /// Skips unreadable objects, as a hub does. An unreadable cluster stays in the decisions that list it.
    pub fn of_hub(documents: impl IntoIterator<Item = impl Borrow<Document>>, strict_ocm: bool) -> Self {
        let mut simulation = Self {
            scheduler: Scheduler::new(strict_ocm),
            placements: BTreeMap::new(),
            decisions: BTreeMap::new(),
            held: BTreeMap::new(),
            reports: BTreeMap::new(),
            is_down: BTreeMap::new(),
        };
        for document in documents {
            let document = document.borrow();
            if simulation.put(document).is_err()
                && document.kind() == "ManagedCluster"
                && let Ok(metadata) = Deserialize::deserialize(&document.object["metadata"])
            {
                simulation.scheduler.put_unreadable_cluster(&metadata);
            }
        }
        simulation
    }

    fn put(&mut self, document: &Document) -> anyhow::Result<()> {
        match document.kind() {
            _ if is_footprint(document) => footprint::load(&mut self.scheduler, &document.key(), &document.object),
            "ClusterReport" if document.api().0 == "berth.dev" => {
                let report = ClusterReportBody { policies: Vec::new(), ..document.read()? };
                let name = document.key().name;
                self.reports.insert(name.to_string(), report);
                self.update_slots(&name);
            }
            _ if document.api().0 != ocm::GROUP => {}
            "ManagedCluster" => {
                let cluster = document.read()?;
                self.scheduler.put_cluster(&cluster);
                let name = document.key().name;
                self.is_down.insert(name.to_string(), is_down(&cluster));
                self.update_slots(&name);
            }
            "ManagedClusterSet" => self.scheduler.put_set(&document.read()?),
            "ManagedClusterSetBinding" => self.scheduler.put_binding(&document.key()),
            "AddOnPlacementScore" => self.scheduler.put_scores(&document.read()?),
            "PlacementDecision" => self.put_decision(document.key(), Some(document.read()?)),
            "Placement" => self.put_placement(document.clone())?,
            _ => {}
        }
        Ok(())
    }

    fn update_slots(&mut self, cluster: &str) {
        if let (Some(report), Some(is_down)) = (self.reports.get(cluster), self.is_down.get(cluster)) {
            self.scheduler.put_capacity(cluster, live_slot_counts(report, *is_down));
        }
    }

    fn put_placement(&mut self, document: Document) -> anyhow::Result<()> {
        match Deserialize::deserialize(&document.object) {
            Ok(placement) => self.scheduler.put_placement(&placement),
            Err(error) => {
                let metadata = serde_json::from_value(document.object["metadata"].clone());
                let metadata =
                    metadata.or_else(|_| document.read::<Placement>().map(|placement| placement.metadata))?;
                self.scheduler.put_unreadable_placement(&metadata, &error.to_string());
            }
        }
        self.placements.insert(document.key(), document);
        Ok(())
    }

    fn put_decision(&mut self, key: ObjectKey, decision: Option<PlacementDecision>) {
        let Some(mut decision) = decision else {
            self.decisions.remove(&key);
            return self.scheduler.remove_decision(&key);
        };
        // A Placement from a file has no UID to point at.
        decision.metadata.owner_references.take_if(|owners| owners.iter().all(|owner| owner.uid.is_empty()));
        self.scheduler.put_decision(&decision);
        self.decisions.insert(key, decision);
    }

    /// Runs each Placement once, and each sees the decisions of those before it.
    ///
    /// They run by namespace and name. Those that name a Footprint run last, the oldest first.
    pub fn schedule_all(&mut self, now: Timestamp) -> anyhow::Result<()> {
        self.schedule_all_against(&Selections::new(), now).map(drop)
    }

    /// Like [`Self::schedule_all`], and says why each cluster of `earlier` that is no longer selected is not.
    pub fn schedule_all_against(&mut self, earlier: &Selections, now: Timestamp) -> anyhow::Result<Reasons> {
        let mut reasons = Reasons::new();
        let mut keys = Vec::from_iter(self.placements.keys().cloned());
        keys.sort_by_cached_key(|key| {
            let placement = &self.placements[key];
            if !needs_capacity(placement) {
                return None;
            }
            let created = Timestamp::deserialize(&placement.object["metadata"]["creationTimestamp"]);
            Some(created.unwrap_or(Timestamp::MAX))
        });
        for key in keys {
            if let Some(clusters) = earlier.get(&key) {
                let lost = self.scheduler.rejections(&key, clusters.keys().map(String::as_str), now);
                reasons.insert(key.clone(), lost.into_iter().map(|(name, why)| (name.into(), why)).collect());
            }
            let Some(run) = self.scheduler.run(&key, now) else { continue };
            if run.holds_removals {
                let held = self.scheduler.held_removals(&key, now);
                self.held.insert(key.clone(), held.into_iter().map(Removal::from).collect());
            }
            for edit in run.waves.iter().flatten() {
                let key = key.sibling(edit.name.clone());
                let after = run.apply(edit, self.decisions.remove(&key));
                self.put_decision(key, after);
            }
            if let Some(status) = run.status
                && let Some(mut placement) = self.placements.remove(&key)
            {
                placement.object["status"] = json!(status);
                self.put_placement(placement)?;
            }
        }
        Ok(reasons)
    }

    /// The Placement of this name. Without a namespace, there must be only one.
    pub fn find(&self, name: &str, namespace: Option<&str>) -> anyhow::Result<ObjectKey> {
        let named = Vec::from_iter(self.placements.keys().filter(|key| *key.name == *name));
        let here =
            Vec::from_iter(named.iter().filter(|key| namespace.is_none_or(|namespace| *key.namespace == *namespace)));
        match (&here[..], &named[..]) {
            ([key], _) => Ok(ObjectKey::clone(key)),
            (_, []) => {
                let known = join_first(self.placements.keys().map(ObjectKey::to_string), 5);
                bail!("there is no Placement {name}; the Placements are: {known}")
            }
            _ => bail!(
                "choose its namespace with -n; there is a Placement {name} in {}",
                join_first(named.iter().map(|key| &key.namespace), 5)
            ),
        }
    }

    pub fn selected(&self) -> Selections {
        selections(&self.decisions)
    }
}
