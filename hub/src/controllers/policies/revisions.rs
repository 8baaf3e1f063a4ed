//! Decides which of a policy's ControllerRevisions stay, for `berth rollout undo`.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use berth_crds::key::ObjectKey;

use crate::fleet::Index;

/// The released revision stays, and so do `revisionHistoryLimit` earlier ones. Of those with one spec, the latest stays.
///
/// The revisions of a deleted policy are left to the garbage collector.
pub fn to_prune(index: &Index) -> Vec<ObjectKey> {
    let mut newest_first = Vec::from_iter(&index.revisions);
    newest_first.sort_by_key(|(_, revision)| Reverse(revision.version.generation));
    let mut kept = HashMap::<&str, HashSet<&str>>::new();
    let mut pruned = Vec::new();
    for (key, revision) in newest_first {
        let Some(policy) = index.policies.get(&revision.policy).filter(|policy| policy.uid == revision.uid) else {
            continue;
        };
        let Some(released) =
            policy.released.as_ref().filter(|released| released.generation > revision.version.generation)
        else {
            continue;
        };
        let specs = kept.entry(&policy.uid).or_insert_with(|| HashSet::from([released.digest.as_str()]));
        if specs.len() > policy.revision_history_limit || !specs.insert(&revision.version.digest) {
            pruned.push(key.clone());
        }
    }
    pruned
}
