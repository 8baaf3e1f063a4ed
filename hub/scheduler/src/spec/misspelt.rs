//! Finds keys on a Placement that look like Berth's annotations but have no effect: misspelt, or written as labels.

use berth_crds::berth::FOOTPRINT_ANNOTATION;
use berth_crds::names::clip;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::annotations::{APPROVAL_ANNOTATION, MAX_REMOVALS_ANNOTATION};

const PREFIX: &str = "berth.dev/";
/// The annotations that users write by hand.
const KNOWN: [&str; 2] = [MAX_REMOVALS_ANNOTATION, FOOTPRINT_ANNOTATION];
/// How similar to a known annotation a key must be to count as a misspelling, from 0 to 1.
const MIN_SIMILARITY: f64 = 0.8;

/// A key that was meant for Berth and has no effect.
pub struct IneffectiveKey<'a> {
    /// `annotations` or `labels`.
    pub field: &'static str,
    pub key: &'a str,
    /// What is wrong, and the fix.
    pub message: String,
}

pub fn ineffective_keys(placement: &ObjectMeta) -> impl Iterator<Item = IneffectiveKey<'_>> {
    let annotations = placement.annotations.iter().flatten().filter_map(|(key, _)| {
        if KNOWN.contains(&key.as_str()) || key == APPROVAL_ANNOTATION {
            return None;
        }
        let message = format!("the annotation {} does nothing; {}", clip(key, 100), suggestion(key)?);
        Some(IneffectiveKey { field: "annotations", key, message })
    });
    let labels = placement.labels.iter().flatten().filter(|(key, _)| KNOWN.contains(&key.as_str())).map(|(key, _)| {
        IneffectiveKey {
            field: "labels",
            key,
            message: format!("{key} does nothing as a label; make it an annotation"),
        }
    });
    annotations.chain(labels)
}

/// Returns `None` for a key that was not meant for Berth.
fn suggestion(key: &str) -> Option<String> {
    let key = clip(key, 100).to_lowercase();
    for known in KNOWN {
        let lacks_prefix = key == known[PREFIX.len()..];
        if lacks_prefix || strsim::normalized_damerau_levenshtein(&key, known) >= MIN_SIMILARITY {
            return Some(format!("did you mean {known}?"));
        }
    }
    key.starts_with(PREFIX).then(|| format!("a Placement takes {}", KNOWN.join(" and ")))
}
