//! The objects that `berth status` has read, from a hub or a managed cluster.

use std::collections::BTreeMap;

use berth_crds::berth::AssignmentSpec;
use berth_runtime::watch::Key;
use berth_views::hub::{HubKind, HubSnapshot};
use serde::Deserialize;
use serde_json::{Error, Value};

use crate::input::Document;

#[derive(Default)]
pub struct World {
    pub hub: HubSnapshot,
    /// The warning to give if the hub has stopped writing.
    pub hub_silence: Option<String>,
    pub assignments: BTreeMap<String, AssignmentSpec>,
    /// The other objects, which the map of nodes is made from, by group, kind and key.
    pub objects: BTreeMap<(String, String, Key), Value>,
}

impl World {
    pub fn add(&mut self, document: Document) -> Result<(), Error> {
        let group = document.api().0.to_owned();
        let kind = document.kind().to_owned();
        let key = document.key();
        let key = Key { namespace: key.namespace.to_string(), name: key.name.to_string() };
        self.set(&group, &kind, key, Some(document.object))
    }

    /// Adds or replaces an object. `None` removes it, and so does an object that cannot be read.
    pub fn set(&mut self, group: &str, kind: &str, key: Key, object: Option<Value>) -> Result<(), Error> {
        if let Some(kind) = HubKind::of(group, kind) {
            return self.hub.set(kind, berth_scheduler::Key::new(&key.namespace, &key.name), object.as_ref());
        }
        if (group, kind) == ("berth.dev", "Assignment") {
            self.assignments.remove(&key.name);
            if let Some(object) = object {
                self.assignments.insert(key.name, AssignmentSpec::deserialize(&object["spec"])?);
            }
            return Ok(());
        }
        let id = (group.into(), kind.into(), key);
        match object {
            Some(object) => self.objects.insert(id, object),
            None => self.objects.remove(&id),
        };
        Ok(())
    }
}
