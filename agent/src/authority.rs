//! What the hub stands behind at this moment. Only that may lead to an eviction.

use std::{collections::BTreeSet, sync::Arc};

/// The policies that the hub confirms on an open stream, as UID and generation.
///
/// It is `None` without a stream, while the cluster's own API server is failing, and on a replica that does not lead.
/// It changes before the Assignments do, so a reader whose cache lacks one of these is behind.
pub type Authority = Option<Arc<BTreeSet<(String, i64)>>>;
