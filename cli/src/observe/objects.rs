//! The objects that have been read, from a hub or a managed cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_crds::{berth::AssignmentSpec, key::ObjectKey};
use berth_views::hub::{HubKind, HubSnapshot};
use serde::Deserialize;
use serde_json::{Error, Value};

use super::heartbeat;
use crate::{
    access::{Reader, Unseen},
    hub_kinds::REPORT,
    input::{self, Document, Warnings},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    pub key: ObjectKey,
}

#[derive(Default)]
pub struct Objects {
    pub hub: HubSnapshot,
    /// The warning to give if the hub has stopped writing.
    pub hub_silence: Option<String>,
    pub assignments: BTreeMap<ObjectKey, AssignmentSpec>,
    /// All other objects, as JSON. The map of nodes is made from them.
    pub objects: BTreeMap<ObjectId, Arc<str>>,
    pub unseen: Unseen,
    unreadable: BTreeSet<ObjectId>,
}

impl ObjectId {
    pub fn of(document: &Document) -> Self {
        Self { group: document.api().0.into(), kind: document.kind().into(), key: document.key() }
    }
}

impl Objects {
    pub fn hiding(unseen: Unseen) -> Self {
        Self { unseen, ..Self::default() }
    }

    /// Warns of each object that is left out. `each` sees every document, in the version that a hub stores.
    pub fn load(documents: Vec<Document>, mut each: impl FnMut(&Document)) -> anyhow::Result<Self> {
        let mut objects = Self::default();
        let mut warnings = Warnings::default();
        for mut document in documents {
            input::resolve(&mut document, &mut warnings)?;
            each(&document);
            let id = ObjectId::of(&document);
            if input::mistyped(&document).is_some() {
                objects.mark_unreadable(id);
            } else if let Some(whole) = document.whole().filter(|_| document.is_bulky()) {
                objects.objects.insert(id, whole.clone());
            } else if let Err(error) = objects.set(id.clone(), Some(document.object)) {
                warnings.add(&document.origin, &[], &format!("this {} is left out: {error}", id.kind));
            }
        }
        Ok(objects)
    }

    /// For what `reader` has listed. It also asks whether the hub still writes.
    pub async fn of_cluster(documents: Vec<Document>, reader: &Reader) -> anyhow::Result<Self> {
        let mut objects = Self::load(documents, |_| {})?;
        if objects.hub.serves_agents() {
            objects.hub_silence = heartbeat::silence_as_seen_by(reader).await?;
        } else if reader.unseen().hides(&REPORT) {
            heartbeat::check_permission(reader).await?;
        }
        Ok(Self { unseen: reader.unseen(), ..objects })
    }

    /// Adds or replaces an object, or removes it if `object` is `None`.
    ///
    /// An object that cannot be read is left out, and counts as unreadable until it is fixed or deleted.
    pub fn set(&mut self, id: ObjectId, object: Option<Value>) -> Result<(), Error> {
        self.unreadable.remove(&id);
        self.store(&id, object).inspect_err(|_| self.mark_unreadable(id))
    }

    pub fn mark_unreadable(&mut self, id: ObjectId) {
        self.unreadable.insert(id);
    }

    /// How many objects are left out.
    pub fn unreadable(&self) -> usize {
        self.unreadable.len()
    }

    fn store(&mut self, id: &ObjectId, object: Option<Value>) -> Result<(), Error> {
        if let Some(kind) = HubKind::of(&id.group, &id.kind) {
            self.hub.set(kind, id.key.clone(), object.as_ref())?;
        } else if id.group == "berth.dev" && id.kind == "Assignment" {
            self.assignments.remove(&id.key);
            if let Some(object) = object {
                self.assignments.insert(id.key.clone(), AssignmentSpec::deserialize(&object["spec"])?);
            }
        } else if let Some(object) = object {
            self.objects.insert(id.clone(), object.to_string().into());
        } else {
            self.objects.remove(id);
        }
        Ok(())
    }
}
