//! Finds the items that may select a node without trying them all.
//!
//! Local volumes and storage capacities come one or more to a node, so trying each on each node would be quadratic.

use std::collections::HashMap;

use crate::model::node::Node;

/// A label that a node must have for an item to select it, and the values that will do.
pub(super) type RequiredLabel<'a> = (&'a str, &'a [String]);

pub(super) struct NodeIndex<'a, T> {
    /// By the key of a label, then by its value.
    by_label: HashMap<&'a str, HashMap<&'a str, Vec<T>>>,
    others: Vec<T>,
}

impl<'a, T: Copy> NodeIndex<'a, T> {
    pub fn new(items: impl IntoIterator<Item = (T, Option<RequiredLabel<'a>>)>) -> Self {
        let mut index = Self { by_label: HashMap::new(), others: Vec::new() };
        for (item, label) in items {
            let Some((key, values)) = label else {
                index.others.push(item);
                continue;
            };
            let by_value = index.by_label.entry(key).or_default();
            for value in values {
                by_value.entry(value).or_default().push(item);
            }
        }
        index
    }

    /// Every item that selects the node, and perhaps some that do not.
    pub fn candidates(&self, node: &Node) -> impl Iterator<Item = T> {
        let by_label = self.by_label.iter();
        let indexed = by_label.filter_map(|(key, by_value)| by_value.get(node.labels.get(*key)?.as_str()));
        indexed.flatten().chain(&self.others).copied()
    }
}
