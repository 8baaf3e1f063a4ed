//! Finds Berth's annotations on a Placement where nothing reads them: misspelt, or among the labels.

use berth_crds::{berth::FOOTPRINT_ANNOTATION, names::clip};
use berth_scheduler::{APPROVAL_ANNOTATION, MAX_REMOVALS_ANNOTATION};

use super::{Mistake, Topic};
use crate::input::Document;

const PREFIX: &str = "berth.dev/";
const KNOWN: [&str; 2] = [MAX_REMOVALS_ANNOTATION, FOOTPRINT_ANNOTATION];

pub fn annotations(placement: &Document) -> Vec<Mistake> {
    let keys = |field: &'static str| {
        let keys = placement.object["metadata"][field].as_object().into_iter().flat_map(|it| it.keys());
        keys.map(move |key| (field, key.as_str()))
    };
    let found = keys("annotations").chain(keys("labels")).filter_map(|(field, key)| {
        let message = match (field, KNOWN.contains(&key)) {
            ("labels", true) => format!("{key} does nothing as a label; make it an annotation"),
            ("annotations", false) if key != APPROVAL_ANNOTATION => {
                format!("the annotation {} does nothing; {}", clip(key, 100), remedy(key)?)
            }
            _ => return None,
        };
        Some(Mistake::new(Topic::Annotation, placement, vec!["metadata".into(), field.into(), key.into()], &message))
    });
    found.collect()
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
