//! The objects that only some pages need, kept as JSON text. Parsed, they would take ten times the memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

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
        self.0.iter().filter_map(move |text| Some(Document::new(serde_json::from_str(text).ok()?, origin.clone())))
    }

    /// All objects at once, for a plan. Most of a ManagedCluster is its status, which only the scheduler reads, so that
    /// stays text. A cluster in `files` is merged with its file, and is parsed whole.
    pub fn for_plan(&self, files: &[Document]) -> Vec<Document> {
        let (origin, named) = (Origin::named("the hub"), BTreeSet::from_iter(files.iter().map(|file| file.key().name)));
        let parse = |text: &Arc<str>| {
            let mut document = Document::new(serde_json::from_str(text).ok()?, origin.clone());
            if document.kind() == "ManagedCluster" && !named.contains(&document.key().name) {
                document.abridge(text.clone(), keep_only_claims);
            }
            Some(document)
        };
        self.0.iter().filter_map(parse).collect()
    }
}

/// The warnings of a plan name the claims that clusters have.
fn keep_only_claims(cluster: &mut Value) {
    if let Some(status) = cluster.get_mut("status").and_then(Value::as_object_mut) {
        status.retain(|field, _| field == "clusterClaims");
    }
}
