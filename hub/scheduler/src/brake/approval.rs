//! The value of the annotation that approves held removals.
//!
//! It is a short fingerprint for each cluster, which also covers the Placement's UID and the time at which the hold
//! began. So it approves no other cluster, and has no effect on a later hold or on a copy of the Placement.

use std::collections::HashSet;
use std::hash::Hasher;

use berth_crds::ocm::Placement;
use fnv::FnvHasher;
use jiff::Timestamp;
use serde::Serialize;

use super::stored::held_since;
use crate::spec::PlacementInfo;

/// The hexadecimal digits of one fingerprint.
const DIGITS: usize = 12;

/// A cluster that stays in the decisions only because the brake holds its removal.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeldRemoval {
    pub cluster: String,
    /// Why it would be removed.
    pub reason: String,
}

/// The value of [`crate::APPROVAL_ANNOTATION`] that approves exactly `removals`, at 12 bytes each. Returns `None`
/// unless the Placement's status says that removals are held.
pub fn approval(placement: &Placement, removals: &[HeldRemoval]) -> Option<String> {
    let since = held_since(placement.status.as_ref()?)?;
    let uid = placement.metadata.uid.as_deref().unwrap_or_default();
    Some(removals.iter().map(|removal| fingerprint(uid, since, &removal.cluster)).collect())
}

/// A Placement's approval annotation, read for the hold that began at `since`.
pub struct Approval<'a> {
    fingerprints: HashSet<&'a [u8]>,
    uid: &'a str,
    since: Timestamp,
}

impl<'a> Approval<'a> {
    pub fn new(placement: &'a PlacementInfo, since: Timestamp) -> Self {
        let text = placement.approval.as_deref().unwrap_or_default();
        Self { fingerprints: text.as_bytes().chunks(DIGITS).collect(), uid: &placement.uid, since }
    }

    pub fn covers(&self, cluster: &str) -> bool {
        !self.fingerprints.is_empty()
            && self.fingerprints.contains(fingerprint(self.uid, self.since, cluster).as_bytes())
    }
}

/// FNV-1a, folded to 48 bits. It need not be secure: whoever may write the annotation may also turn the brake off.
fn fingerprint(uid: &str, since: Timestamp, cluster: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(format!("{cluster}/{uid}/{}", since.as_second()).as_bytes());
    let hash = hasher.finish();
    format!("{:0DIGITS$x}", (hash ^ (hash >> 48)) & 0xffff_ffff_ffff)
}
