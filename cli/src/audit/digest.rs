//! Summarises a cluster's objects while they are read. Parsed, the pods of a large cluster would take gigabytes.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::{key::ObjectKey, kind::Kind};

use super::installed::{Installed, is_agent};
use crate::input::{Document, Warnings};

/// Which kinds and namespaces occur among the objects.
#[derive(Default)]
pub struct Contents {
    /// Each with its group.
    pub kinds: BTreeSet<(String, String)>,
    pub namespaces: BTreeSet<String>,
}

impl Contents {
    /// In any group.
    pub fn has(&self, kind: &str) -> bool {
        self.kinds.iter().any(|(_, name)| name == kind)
    }
}

pub struct Digest {
    pub pods: berth_rules::Snapshot,
    pub labels: berth_labels::Snapshot,
    /// Why `labels` lacks an object, by its kind and name.
    pub label_errors: BTreeMap<(String, ObjectKey), String>,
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
            labels: berth_labels::Snapshot::of(&label_kinds, []).unwrap_or_default(),
            label_errors: BTreeMap::new(),
            installed: Installed::default(),
            contents: Contents::default(),
            warnings: Warnings::default(),
            label_kinds,
        }
    }
}

impl Digest {
    /// Adds the object if it is bulky, since nothing is needed of that but its summary, and otherwise hands it back.
    pub fn take_bulky(&mut self, document: Document) -> Option<Document> {
        self.contents.kinds.insert((document.api().0.into(), document.kind().into()));
        // Of two copies of the agent's pod, only the later one may be read.
        if !document.is_bulky() || is_agent(&document.object) {
            return Some(document);
        }
        self.add(&document);
        None
    }

    /// A later object replaces one of the same name.
    pub fn add(&mut self, document: &Document) {
        let Document { object, origin, .. } = document;
        let namespace = &object["metadata"][if document.kind() == "Namespace" { "name" } else { "namespace" }];
        self.contents.namespaces.extend(namespace.as_str().map(String::from));
        if let Err(error) = self.pods.add(object) {
            self.warnings.add(origin, &[], &left_out(document, &error));
        }
        if let Err(error) = self.installed.add(document) {
            self.warnings.add(origin, &[], &format!("{error:#}"));
        }
        let id = (document.kind().to_owned(), document.key());
        match self.labels.add(&self.label_kinds, object) {
            Ok(()) => self.label_errors.remove(&id),
            Err(error) => self.label_errors.insert(id, format!("{}: {error}", origin.at(&[]))),
        };
    }
}

pub fn left_out(document: &Document, error: &serde_json::Error) -> String {
    format!("this {} is left out: {error}", document.kind())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::input::Origin;

    fn node(labels: Value) -> Document {
        let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": labels}});
        Document::new(object, Origin::named("dump"))
    }

    #[test]
    fn of_two_copies_the_later_one_counts_whether_or_not_it_can_be_read() {
        let (good, bad) = (node(json!({})), node(json!(7)));
        for (copies, is_read) in [([bad.clone(), good.clone()], true), ([good, bad], false)] {
            let mut digest = Digest::default();
            assert_eq!(copies.into_iter().filter_map(|copy| digest.take_bulky(copy)).count(), 0);
            assert_eq!((digest.warnings.take().len(), digest.label_errors.is_empty()), (1, is_read));
            assert_eq!(digest.pods.finish().nodes.contains_key("a"), is_read);
        }
    }
}
