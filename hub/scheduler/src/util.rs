//! Small helpers that several stages share.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// A map with a faster hash, for those that every run reads. Like the standard one, it has a random seed.
pub type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The earlier of two deadlines, where `None` means never.
pub fn earlier(first: Option<Timestamp>, second: Option<Timestamp>) -> Option<Timestamp> {
    first.into_iter().chain(second).min()
}

/// Returns `None` if the result is past the last time that can be represented.
pub fn round_up_to_second(time: Timestamp) -> Option<Timestamp> {
    Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).ok()
}
