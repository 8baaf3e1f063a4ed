//! Converts between v1alpha1 and v1beta1. They differ in one field: a prioritizer's `name`.

use serde_json::{Map, Value, json};

use super::{API_VERSION, KINDS, STORAGE_API_VERSION};

const CONFIGURATIONS: &str = "/spec/prioritizerPolicy/configurations";

/// Turns a v1alpha1 Placement or PlacementDecision into v1beta1, and leaves any other object as it is.
///
/// `name` becomes `scoreCoordinate.builtIn`, unless the coordinate already names a score.
pub fn up(object: &mut Value) {
    for entry in convert(object, API_VERSION, STORAGE_API_VERSION) {
        let Some(name) = entry.remove("name").filter(|name| !name.is_null() && name != "") else { continue };
        let coordinate = entry.entry("scoreCoordinate").or_insert(Value::Null);
        if coordinate.is_null() {
            *coordinate = json!({});
        }
        if coordinate.is_object() && coordinate["type"] != "AddOn" && built_in(coordinate).is_none() {
            coordinate["builtIn"] = name;
            if coordinate["type"].is_null() {
                coordinate["type"] = json!("BuiltIn");
            }
        }
    }
}

/// Turns a v1beta1 Placement or PlacementDecision into v1alpha1, and leaves any other object as it is.
///
/// A built-in prioritizer gets both spellings, because the oldest clients know only `name`.
pub fn down(object: &mut Value) {
    for entry in convert(object, STORAGE_API_VERSION, API_VERSION) {
        if let Some(name) = entry.get("scoreCoordinate").and_then(built_in).map(Value::from) {
            entry.insert("name".into(), name);
        }
    }
}

/// The built-in prioritizer that a score coordinate names.
pub(super) fn built_in(coordinate: &Value) -> Option<&str> {
    coordinate["builtIn"].as_str().filter(|name| !name.is_empty() && coordinate["type"] != "AddOn")
}

/// Sets the version of an object that is to be converted, and yields its prioritizers.
fn convert<'a>(object: &'a mut Value, from: &str, to: &str) -> impl Iterator<Item = &'a mut Map<String, Value>> {
    let applies = object["apiVersion"] == from && KINDS.iter().any(|kind| object["kind"] == *kind);
    if applies {
        object["apiVersion"] = to.into();
    }
    let entries = object.pointer_mut(CONFIGURATIONS).filter(|_| applies).and_then(Value::as_array_mut);
    entries.into_iter().flatten().filter_map(Value::as_object_mut)
}
