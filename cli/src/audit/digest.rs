//! Summarises a cluster's objects while they are read. Parsed, the pods of a large cluster would take gigabytes.

use std::collections::BTreeSet;

use berth_crds::kind::Kind;

use super::installed::Installed;
use crate::input::{Document, Warnings};

/// The kinds that grow with a cluster, and of which nothing is needed but their summaries.
const BULKY: [(&str, &str); 7] = [
    ("", "Event"),
    ("", "Node"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("", "Pod"),
    ("apps", "ReplicaSet"),
    ("batch", "Job"),
];

/// Which kinds and namespaces occur among the objects.
#[derive(Default)]
pub struct Contents {
    pub kinds: BTreeSet<String>,
    pub namespaces: BTreeSet<String>,
}

pub struct Digest {
    pub pods: berth_rules::Snapshot,
    /// The error is that of the first object that cannot be read.
    pub labels: Result<berth_labels::Snapshot, String>,
    pub installed: Installed,
    pub contents: Contents,
    pub warnings: Warnings,
    label_kinds: BTreeSet<Kind>,
}

impl Default for Digest {
    fn default() -> Self {
        let label_kinds = berth_labels::all_kinds();
        Self {
            pods: berth_rules::Snapshot::default(),
            labels: berth_labels::Snapshot::of(&label_kinds, []),
            installed: Installed::default(),
            contents: Contents::default(),
            warnings: Warnings::default(),
            label_kinds,
        }
    }
}

impl Digest {
    /// Adds the object if it is of a bulky kind, and otherwise hands it back.
    pub fn take_bulky(&mut self, document: Document) -> Option<Document> {
        if !BULKY.contains(&(document.api().0, document.kind())) {
            return Some(document);
        }
        self.add(&document);
        None
    }

    pub fn add(&mut self, document: &Document) {
        let Document { object, origin, .. } = document;
        self.contents.kinds.insert(document.kind().into());
        let namespace = &object["metadata"][if document.kind() == "Namespace" { "name" } else { "namespace" }];
        self.contents.namespaces.extend(namespace.as_str().map(String::from));
        if let Err(error) = self.pods.add(object) {
            self.warnings.add(origin, &[], &left_out(document, &error));
        }
        if let Err(error) = self.installed.add(document) {
            self.warnings.add(origin, &[], &format!("{error:#}"));
        }
        if let Ok(labels) = &mut self.labels
            && let Err(error) = labels.add(&self.label_kinds, object)
        {
            self.labels = Err(format!("{}: {error}", origin.at(&[])));
        }
    }
}

pub fn left_out(document: &Document, error: &serde_json::Error) -> String {
    format!("this {} is left out: {error}", document.kind())
}
