//! The value of the annotation that approves held removals.
//!
//! It is a short fingerprint for each cluster, which also covers the Placement's UID and the time at which the hold
//! began. So it approves no other cluster, and has no effect on a later hold or on a copy of the Placement.
//!
//! Whoever may not read the clusters can only give the fingerprint of the condition's message. That approves all the
//! removals that the message stands for, or none.

use std::collections::HashSet;
use std::hash::Hasher;

use berth_crds::names::clip;
use berth_crds::ocm::Placement;
use fnv::FnvHasher;
use jiff::Timestamp;
use serde::Serialize;

use super::stored::{held_since, hold};
use crate::index::{ClusterIds, Fleet};
use crate::spec::PlacementInfo;

/// The hexadecimal digits of one fingerprint.
const DIGITS: usize = 12;
const NAMES_SHOWN: usize = 5;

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

/// The value of [`crate::APPROVAL_ANNOTATION`] that approves the removals which the Placement's status describes now.
pub fn approval_of_message(placement: &Placement) -> Option<String> {
    let held = hold(placement.status.as_ref()?)?;
    let uid = placement.metadata.uid.as_deref().unwrap_or_default();
    Some(fingerprint(uid, held.last_transition_time.0, &held.message))
}

/// The part of the condition's message that says which clusters are held. No other clusters give the same text.
pub fn name_held(fleet: &Fleet, held: &ClusterIds) -> String {
    let mut held = Vec::from_iter(held.iter());
    fleet.sort_by_name(&mut held);
    let mut names = Vec::from_iter(held.iter().take(NAMES_SHOWN).map(|&id| clip(fleet.name(id), 63)));
    if held.len() > NAMES_SHOWN {
        let all = Vec::from_iter(held.iter().map(|&id| &**fleet.name(id))).join(",");
        let checksum = fingerprint("", Timestamp::UNIX_EPOCH, &all);
        names.push(format!("and {} more (checksum {checksum})", held.len() - NAMES_SHOWN));
    }
    format!(": {}. ", names.join(", "))
}

/// A Placement's approval annotation, read for the hold that began at `since`.
pub struct Approval<'a> {
    fingerprints: HashSet<&'a [u8]>,
    uid: &'a str,
    since: Timestamp,
    /// That of the stored condition.
    message: &'a str,
}

impl<'a> Approval<'a> {
    pub fn new(placement: &'a PlacementInfo, since: Timestamp) -> Self {
        let text = placement.approval.as_deref().unwrap_or_default();
        let message = hold(&placement.status).map_or("", |held| &held.message);
        Self { fingerprints: text.as_bytes().chunks(DIGITS).collect(), uid: &placement.uid, since, message }
    }

    /// Those of `leaving` that it does not approve.
    pub fn leaves_held(&self, fleet: &Fleet, leaving: &ClusterIds) -> ClusterIds {
        if self.covers(self.message) && self.message.contains(&name_held(fleet, leaving)) {
            return ClusterIds::default();
        }
        leaving.iter().filter(|&id| !self.covers(fleet.name(id))).collect()
    }

    fn covers(&self, text: &str) -> bool {
        !self.fingerprints.is_empty() && self.fingerprints.contains(fingerprint(self.uid, self.since, text).as_bytes())
    }
}

/// FNV-1a, folded to 48 bits. It need not be secure: whoever may write the annotation may also turn the brake off.
fn fingerprint(uid: &str, since: Timestamp, text: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(format!("{text}/{uid}/{}", since.as_second()).as_bytes());
    let hash = hasher.finish();
    format!("{:0DIGITS$x}", (hash ^ (hash >> 48)) & 0xffff_ffff_ffff)
}
