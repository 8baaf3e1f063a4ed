//! Reads the fields that several kinds of storage object have in common.

use std::hash::{DefaultHasher, Hash, Hasher};

use berth_crds::quantity::parse_milli;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// A hash that stands in for a long name which is only ever compared.
pub(crate) fn digest(name: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

pub(crate) fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The class that a claim or volume names. The annotation is older than the field, and still wins over it.
pub(crate) fn class_name<'a>(metadata: &'a ObjectMeta, field: &'a Option<String>) -> Option<&'a str> {
    annotation(metadata, "volume.beta.kubernetes.io/storage-class").or(field.as_deref())
}

/// A size in thousandths of a byte. The API server has checked the syntax, so a size that fails to parse is too large,
/// and counts as the maximum.
pub(crate) fn size(quantity: &Quantity) -> i128 {
    parse_milli(&quantity.0).unwrap_or(i128::MAX)
}
