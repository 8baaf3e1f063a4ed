//! How soon a change calls for a pass over the whole cluster.
//!
//! Most changes are healthy pods that come and go. They share a later pass, and the wait for that grows as its cost
//! does. So such a change costs about the same in any cluster.

use std::time::Duration;

use berth_crds::key::ObjectKey;

const DELAY_PER_POD: Duration = Duration::from_micros(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Impact {
    None,
    /// The object breaks no policy, and broke none. It may still change a count, or let another pod move. `workload` is
    /// the object itself, or a pod's owner.
    Routine {
        workload: Option<ObjectKey>,
    },
    Urgent,
}

/// How long a routine change may wait in a cluster with this many pods.
pub fn routine_delay(pods: usize) -> Duration {
    DELAY_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX)).min(LONGEST_DELAY)
}
