//! Small helpers that several stages share.

use std::cmp::Ordering;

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

/// The least `count` items, with the greatest of those last. Most items cost one comparison and are not stored.
pub fn least<T: Copy>(items: impl Iterator<Item = T>, count: usize, compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
    let trim = |kept: &mut Vec<T>| {
        let last = count.min(kept.len()).checked_sub(1).map(|last| *kept.select_nth_unstable_by(last, &compare).1);
        kept.truncate(count);
        last
    };
    let (mut kept, mut to_beat) = (Vec::new(), None);
    for item in items {
        if to_beat.is_none_or(|greatest| compare(&item, &greatest).is_lt()) {
            kept.push(item);
            if kept.len() > count.saturating_mul(2) {
                to_beat = trim(&mut kept);
            }
        }
    }
    trim(&mut kept);
    kept
}
