//! Knows the clusters whose status a klusterlet, Open Cluster Management's agent, keeps. Berth writes none of it.

use std::time::Duration;

use berth_crds::key::ObjectKey;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

use super::state::{Affected, Index};

/// Twice the time after which Open Cluster Management gives up on a klusterlet by default.
const GONE_AFTER: SignedDuration = SignedDuration::from_mins(10);

impl Index {
    /// The Lease that a klusterlet renews, in its cluster's namespace.
    pub const KLUSTERLET_LEASE: &str = "managed-cluster-lease";

    pub fn put_klusterlet(&mut self, key: ObjectKey, lease: Option<Lease>) -> Affected {
        let has_come_or_gone = match lease.and_then(|lease| lease.spec?.renew_time) {
            Some(renewed) => self.klusterlets.insert(key.namespace.to_string(), renewed.0).is_none(),
            None => self.klusterlets.remove(&*key.namespace).is_some(),
        };
        if has_come_or_gone { Affected::CONTROLLERS_ONLY } else { Affected::NoChange }
    }

    pub fn has_klusterlet_lease(&self, cluster: &str) -> bool {
        self.klusterlets.contains_key(cluster)
    }

    /// For how much longer the cluster counts as a klusterlet's, if it does.
    pub fn klusterlet_time_left(&self, cluster: &str, now: Timestamp) -> Option<Duration> {
        GONE_AFTER.checked_sub(now.duration_since(*self.klusterlets.get(cluster)?))?.try_into().ok()
    }
}
