//! The annotation that releases held removals.
//!
//! It has a short fingerprint for each cluster, which also covers the Placement's UID and the moment at which the
//! hold began. So it releases no other cluster, and means nothing to a later hold or a copy of the Placement.

use std::collections::HashSet;

use berth_crds::condition;
use berth_crds::ocm::{Placement, PlacementStatus};
use jiff::Timestamp;
use serde::Serialize;

/// On a Placement: how many clusters one run may remove, as a number or a percentage. It replaces the default brake.
pub const MAX_REMOVALS_ANNOTATION: &str = "berth.dev/max-removals";
/// On a Placement: the result of [`approval`]. The hub takes it off once it is spent.
pub const APPROVAL_ANNOTATION: &str = "berth.dev/approved-removals";
/// The type of the condition that is True while removals are held.
pub const REMOVALS_HELD: &str = "RemovalsHeld";
/// The hexadecimal digits of one fingerprint.
const DIGITS: usize = 12;

/// A cluster that stays in the decisions only because the brake holds it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeldRemoval {
    pub cluster: String,
    /// Why it would leave.
    pub reason: String,
}

/// The value of [`APPROVAL_ANNOTATION`] that releases exactly `removals`, at 12 bytes each. There is none unless the
/// Placement's status says that removals are held.
pub fn approval(placement: &Placement, removals: &[HeldRemoval]) -> Option<String> {
    let since = held_since(placement.status.as_ref()?)?;
    let uid = placement.metadata.uid.as_deref().unwrap_or_default();
    Some(removals.iter().map(|removal| fingerprint(uid, since, &removal.cluster)).collect())
}

pub fn held_since(status: &PlacementStatus) -> Option<Timestamp> {
    let held = condition::find(&status.conditions, REMOVALS_HELD).filter(|held| held.status == "True")?;
    Some(held.last_transition_time.0)
}

/// Tells whether `approval` covers a cluster in the hold that began at `since`.
pub fn reader(approval: &str, uid: &str, since: Timestamp) -> impl Fn(&str) -> bool {
    let fingerprints: HashSet<_> = approval.as_bytes().chunks(DIGITS).collect();
    move |cluster| !fingerprints.is_empty() && fingerprints.contains(fingerprint(uid, since, cluster).as_bytes())
}

/// FNV-1a, folded. It is no secret: whoever may write the annotation may also take the brake off.
fn fingerprint(uid: &str, since: Timestamp, cluster: &str) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = format!("{cluster}/{uid}/{}", since.as_second()).bytes().fold(0xcbf2_9ce4_8422_2325, step);
    format!("{:0DIGITS$x}", (hash ^ (hash >> 48)) & 0xffff_ffff_ffff)
}
