//! Small helpers for editing objects as JSON.

use serde_json::{Value, json};

pub fn remove(map: &mut Value, key: &str) -> Option<Value> {
    map.as_object_mut()?.remove(key)
}

pub fn remove_annotation(metadata: &mut Value, key: &str) -> Option<Value> {
    let removed = remove(metadata.get_mut("annotations")?, key)?;
    if metadata["annotations"] == json!({}) {
        remove(metadata, "annotations");
    }
    Some(removed)
}

/// The items of a list. Any other value has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
