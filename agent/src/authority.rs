//! What the hub stands behind at this moment. Only that may lead to an eviction.

use std::{collections::BTreeSet, sync::Arc};

/// It is `None` without a stream, while the cluster's own API server is failing, and on a replica that does not lead.
pub type Confirmation = Option<Arc<ConfirmedGenerations>>;

/// What the hub says on an open stream.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ConfirmedGenerations {
    /// The policies that the hub confirms, as UID and generation.
    ///
    /// This changes before the Assignments do, so a reader whose cache lacks one of these is behind.
    pub generations: BTreeSet<(String, i64)>,
    /// The NodePlacements that the hub names without sending their spec, as `namespace/name`.
    pub withheld: BTreeSet<String>,
}
