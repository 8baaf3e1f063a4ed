//! Reads the fields of a PlacementRule. Where a function takes `rule`, that is its spec.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::ocm;
use serde_json::Value;

use super::json::items;

pub const API_VERSION: &str = "apps.open-cluster-management.io/v1";
pub const KIND: &str = "PlacementRule";

pub const DISABLED: &str = "apps.open-cluster-management.io/experimental-controller-disable";
pub const USER: &str = "open-cluster-management.io/user-identity";
pub const USER_GROUP: &str = "open-cluster-management.io/user-group";

pub fn has_other_scheduler(rule: &Value) -> bool {
    rule["schedulerName"].as_str().is_some_and(|name| !matches!(name, "" | "default" | "mcm"))
}

/// The names in `spec.clusters`.
pub fn listed_names(rule: &Value) -> BTreeSet<&str> {
    items(&rule["clusters"]).iter().filter_map(|cluster| cluster["name"].as_str()).collect()
}

/// By type, the status that `clusterConditions` asks for. Of two entries for one type, the last counts.
pub fn conditions(rule: &Value) -> BTreeMap<&str, &str> {
    let entries = items(&rule["clusterConditions"]).iter();
    let entries = entries.map(|entry| ["type", "status"].map(|key| entry[key].as_str().unwrap_or_default()));
    entries.map(|[kind, status]| (kind, status)).collect()
}

pub fn wants_available(rule: &Value) -> bool {
    conditions(rule).get(ocm::AVAILABLE) == Some(&"True")
}

/// Whether a label selector has no requirement.
pub fn is_blank(selector: &Value) -> bool {
    selector["matchLabels"].as_object().is_none_or(|labels| labels.is_empty())
        && items(&selector["matchExpressions"]).is_empty()
}
