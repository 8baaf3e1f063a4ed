//! Finds Berth's annotations on a Placement where nothing reads them: misspelt, or among the labels.

use berth_crds::{berth::FOOTPRINT_ANNOTATION, names::clip};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{APPROVAL_ANNOTATION, MAX_REMOVALS_ANNOTATION};

const PREFIX: &str = "berth.dev/";
const KNOWN: [&str; 2] = [MAX_REMOVALS_ANNOTATION, FOOTPRINT_ANNOTATION];

/// A key that was meant for Berth and does nothing.
pub struct IdleKey<'a> {
    /// `annotations` or `labels`.
    pub field: &'static str,
    pub key: &'a str,
    /// What is wrong, and the fix.
    pub message: String,
}

pub fn idle_keys(placement: &ObjectMeta) -> impl Iterator<Item = IdleKey<'_>> {
    let annotations = placement.annotations.iter().flatten().filter_map(|(key, _)| {
        if KNOWN.contains(&&**key) || key == APPROVAL_ANNOTATION {
            return None;
        }
        let message = format!("the annotation {} does nothing; {}", clip(key, 100), remedy(key)?);
        Some(IdleKey { field: "annotations", key, message })
    });
    let labels = placement.labels.iter().flatten().filter(|(key, _)| KNOWN.contains(&key.as_str())).map(|(key, _)| {
        IdleKey { field: "labels", key, message: format!("{key} does nothing as a label; make it an annotation") }
    });
    annotations.chain(labels)
}

/// `None` for a key that is somebody else's.
fn remedy(key: &str) -> Option<String> {
    let key = clip(key, 100).to_lowercase();
    let is_near =
        |known: &&str| key == known[PREFIX.len()..] || strsim::normalized_damerau_levenshtein(&key, known) >= 0.8;
    match KNOWN.into_iter().find(is_near) {
        Some(meant) => Some(format!("did you mean {meant}?")),
        None => key.starts_with(PREFIX).then(|| format!("a Placement takes {}", KNOWN.join(" and "))),
    }
}
