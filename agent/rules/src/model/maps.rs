//! The maps in which labels and summaries are kept.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

/// Objects by namespace, then name.
pub type Namespaced<T> = BTreeMap<String, BTreeMap<Box<str>, T>>;

/// Sets an entry, or removes it if `value` is `None`. Returns whether anything changed.
pub fn set_entry<K: Ord, T: PartialEq>(entries: &mut BTreeMap<K, T>, key: K, value: Option<T>) -> bool {
    let changed = entries.get(&key) != value.as_ref();
    match value {
        Some(value) => entries.insert(key, value),
        None => entries.remove(&key),
    };
    changed
}

/// Like [`set_entry`], for a namespaced object. The namespace's map is removed with its last entry.
pub fn set_namespaced<T: PartialEq>(all: &mut Namespaced<T>, namespace: &str, name: &str, value: Option<T>) -> bool {
    let entries = all.entry(namespace.to_owned()).or_default();
    let changed = set_entry(entries, name.into(), value);
    if entries.is_empty() {
        all.remove(namespace);
    }
    changed
}
