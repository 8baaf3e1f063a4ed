//! The objects that `berth status` has read, from a hub or a managed cluster.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::{berth::AssignmentSpec, key::ObjectKey};
use berth_views::hub::{HubKind, HubSnapshot};
use serde::Deserialize;
use serde_json::{Error, Value};

use crate::input::Document;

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
    /// All other objects. The map of nodes is made from them.
    pub objects: BTreeMap<ObjectId, Value>,
    unreadable: BTreeSet<ObjectId>,
}

impl Objects {
    pub fn add(&mut self, document: Document) -> Result<(), Error> {
        let id = ObjectId { group: document.api().0.into(), kind: document.kind().into(), key: document.key() };
        self.set(id, Some(document.object))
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

    pub fn has_unreadable_objects(&self) -> bool {
        !self.unreadable.is_empty()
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
            self.objects.insert(id.clone(), object);
        } else {
            self.objects.remove(id);
        }
        Ok(())
    }
}
