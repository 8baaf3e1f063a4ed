//! What the index keeps of a Pause and of a Preview.

use std::collections::BTreeMap;

use berth_crds::berth::{Capabilities, PauseScope, PauseStatus, PreviewedCluster};
use berth_proto::v1;
use jiff::Timestamp;

pub struct KnownPause {
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    pub scope: PauseScope,
    /// It is empty unless it describes this generation.
    pub status: PauseStatus,
}

pub struct KnownPreview {
    pub uid: String,
    pub created: Timestamp,
    /// The clusters that have no answer yet.
    pub open: BTreeMap<String, PreviewedCluster>,
    /// Each cluster's share of the status.
    pub max_bytes: usize,
    /// Each with what an agent needs to read it. The error says why no cluster is asked.
    pub(super) policies: Result<Vec<(v1::Policy, Capabilities)>, String>,
}
