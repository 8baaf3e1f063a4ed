//! Decides a ManagedCluster's conditions and health taints from its agent's connection.

use std::time::Duration;

use berth_crds::{
    condition::{self, Condition, Status},
    ocm::{ManagedCluster, Taint, UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::managed_cluster::{ACCEPTED, AVAILABLE, JOINED, health_taint, is_health_taint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connectivity<'a> {
    Healthy,
    /// The agent is connected and says why its API server fails.
    Failing(&'a str),
    /// There is no stream, and there has been none for this long.
    Lost(Duration),
}

pub fn conditions(
    cluster: &ManagedCluster,
    connectivity: Connectivity<'_>,
    grace: Duration,
    now: Timestamp,
) -> Vec<Condition> {
    let mut conditions = cluster.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    let known = condition::find(&conditions, ACCEPTED).is_some();
    let mut set = |kind, status, reason, message: &str| {
        condition::set(&mut conditions, condition::new(kind, status, reason, message, now));
    };
    match cluster.spec.hub_accepts_client {
        true => set(ACCEPTED, Status::True, "HubClusterAdminAccepted", "The hub accepts this cluster"),
        false if known => {
            set(ACCEPTED, Status::False, "HubClusterAdminDenied", "The hub no longer accepts this cluster")
        }
        false => return conditions,
    }
    if !matches!(connectivity, Connectivity::Lost(_)) {
        set(JOINED, Status::True, "ManagedClusterJoined", "The agent has joined");
    }
    match connectivity {
        Connectivity::Healthy => set(AVAILABLE, Status::True, "ManagedClusterAvailable", "The agent is connected"),
        Connectivity::Failing(why) => set(AVAILABLE, Status::False, "ManagedClusterKubeAPIServerUnavailable", why),
        Connectivity::Lost(time) if time >= grace => {
            let message = "The agent is not connected; see its log, and check its route to the hub";
            set(AVAILABLE, Status::Unknown, "ManagedClusterLeaseUpdateStopped", message);
        }
        Connectivity::Lost(_) => {}
    }
    conditions
}

/// Says which health taint the cluster has and why, for an Event.
pub fn describe_taint(cluster: &ManagedCluster) -> String {
    let key = cluster.spec.taints.iter().find(|taint| is_health_taint(taint)).map_or("", |taint| &taint.key);
    let available = cluster.status.as_ref().and_then(|status| condition::find(&status.conditions, AVAILABLE));
    let why = available.map_or("", |available| &available.message);
    format!("The cluster has the taint {key}, and leaves the Placements that do not tolerate it. {why}")
}

/// The taints that go with `conditions`. A new one has no `timeAdded`, which admission gives it.
///
/// Consumers delete a tainted cluster's workloads. So a cluster that has been available is tainted only when `overdue`.
pub fn taints(cluster: &ManagedCluster, conditions: &[Condition], overdue: bool, now: Timestamp) -> Vec<Taint> {
    let mut taints = cluster.spec.taints.clone();
    let wanted = match condition::find(conditions, AVAILABLE).map(|available| &*available.status) {
        Some("True") => None,
        None => Some(UNREACHABLE_TAINT),
        Some("False") if overdue => Some(UNAVAILABLE_TAINT),
        Some(_) if overdue => Some(UNREACHABLE_TAINT),
        Some(_) => cluster.spec.taints.iter().find(|taint| is_health_taint(taint)).map(|taint| &*taint.key),
    };
    taints.retain(|taint| !is_health_taint(taint) || wanted == Some(&taint.key));
    for taint in &mut taints {
        taint.time_added.get_or_insert(Time(now));
    }
    if let Some(key) = wanted.filter(|_| !taints.iter().any(is_health_taint)) {
        taints.push(Taint { time_added: None, ..health_taint(key, now) });
    }
    taints
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Connectivity::*, *};

    #[test]
    fn a_cluster_goes_through_its_life() {
        let (now, secs) = (Timestamp::UNIX_EPOCH, Duration::from_secs);
        let spec = json!({"metadata": {}, "spec": {"taints": [{"key": "gpu", "effect": "NoSelect"}]}});
        let mut cluster: ManagedCluster = serde_json::from_value(spec).unwrap();
        // The statuses are those of accepted, joined and available.
        let steps = [
            ("waits", false, Lost(secs(999)), true, "", "gpu unreachable"),
            ("is accepted", true, Lost(secs(0)), false, "True", "gpu unreachable"),
            ("connects", true, Healthy, false, "True True True", "gpu"),
            ("drops out", true, Lost(secs(29)), false, "True True True", "gpu"),
            ("stays out", true, Lost(secs(30)), false, "True True Unknown", "gpu"),
            ("stays out for long", true, Lost(secs(300)), true, "True True Unknown", "gpu unreachable"),
            ("meets a new leader", true, Lost(secs(0)), false, "True True Unknown", "gpu unreachable"),
            ("returns broken", true, Failing("no etcd"), true, "True True False", "gpu unavailable"),
            ("recovers", true, Healthy, false, "True True True", "gpu"),
            ("fails briefly", true, Failing("no etcd"), false, "True True False", "gpu"),
            ("is denied", false, Lost(secs(30)), false, "False True Unknown", "gpu"),
        ];
        for (step, accepted, connectivity, overdue, statuses, keys) in steps {
            cluster.spec.hub_accepts_client = accepted;
            let conditions = conditions(&cluster, connectivity, secs(30), now);
            let before = cluster.spec.taints.clone();
            cluster.spec.taints = taints(&cluster, &conditions, overdue, now);
            let shown: Vec<_> = cluster.spec.taints.iter().map(|taint| taint.key.rsplit('/').next().unwrap()).collect();
            assert_eq!(shown.join(" "), keys, "{step}");
            assert_eq!(
                conditions.iter().map(|condition| &*condition.status).collect::<Vec<_>>().join(" "),
                statuses,
                "{step}"
            );
            let is_new = |taint: &Taint| is_health_taint(taint) && before.iter().all(|old| old.key != taint.key);
            assert!(cluster.spec.taints.iter().all(|taint| taint.time_added.is_none() == is_new(taint)), "{step}");
            cluster.status.get_or_insert_default().conditions = conditions;
        }
    }
}
