//! The objects that only some pages need, kept as JSON text. Parsed, they would take ten times the memory.

use std::{collections::BTreeMap, sync::Arc};

use berth_crds::kind::Kind;
use berth_views::hub::HubKind;
use serde_json::{Value, json};

use crate::{
    hub_kinds::{HISTORY, PAUSE, REPORT, SCORE},
    input::{Document, Origin},
    observe::ObjectId,
};

#[derive(Default)]
pub struct Stored(BTreeMap<ObjectId, Arc<str>>);

/// Some of the objects, which can be read while the others change.
pub struct Excerpt(Vec<Arc<str>>);

fn is_of(id: &ObjectId, kind: &Kind) -> bool {
    id.kind == kind.kind && id.group == kind.group
}

impl Stored {
    /// `None` removes the object.
    pub fn set(&mut self, id: &ObjectId, object: Option<&Value>) {
        let is_needed = HubKind::of(&id.group, &id.kind).is_some() || is_of(id, &SCORE) || is_of(id, &HISTORY);
        match object.filter(|_| is_needed && !is_of(id, &PAUSE)) {
            None => _ = self.0.remove(id),
            Some(report) if is_of(id, &REPORT) => {
                // The scheduler reads no findings.
                let fields = report.as_object().into_iter().flatten().filter(|(name, _)| *name != "policies");
                self.0.insert(id.clone(), json!(BTreeMap::from_iter(fields)).to_string().into());
            }
            Some(object) => _ = self.0.insert(id.clone(), object.to_string().into()),
        }
    }

    pub fn excerpt(&self, kinds: &[Kind]) -> Excerpt {
        let wanted = self.0.iter().filter(|(id, _)| kinds.iter().any(|kind| is_of(id, kind)));
        Excerpt(wanted.map(|(_, text)| text.clone()).collect())
    }
}

impl Excerpt {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Parses one at a time.
    pub fn documents(&self) -> impl Iterator<Item = Document> {
        let origin = Origin::named("the hub");
        self.0
            .iter()
            .filter_map(move |text| Some(Document { object: serde_json::from_str(text).ok()?, origin: origin.clone() }))
    }
}
