//! Decides whether so many clusters are lost that the fault is more likely the hub's or the network's than theirs.

use std::time::Duration;

use berth_crds::{
    condition,
    ocm::{ManagedCluster, UNREACHABLE_TAINT},
};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::managed_cluster::{AVAILABLE, JOINED, is_health_taint};

/// The name of the hub's own cluster, and the label by which ACM marks it under any name.
const LOCAL_CLUSTER: &str = "local-cluster";
/// From this size on, losing more than a third of the fleet is an outage. Below it, only losing all of it is.
const LARGE_FLEET: usize = 10;

/// `clusters` has each cluster, and whether it is lost.
pub fn is_mass_loss<'a>(
    clusters: impl Iterator<Item = (&'a ManagedCluster, bool)>,
    taint_after: Duration,
    now: Timestamp,
) -> bool {
    let (mut connected, mut lost, mut began, mut tainted_at) = (0, 0, now, Vec::new());
    for (cluster, is_lost) in clusters.filter(|(cluster, _)| counts(cluster)) {
        match (cluster.spec.taints.iter().find(|taint| is_health_taint(taint)), is_lost) {
            (None, false) => connected += 1,
            (None, true) => (lost, began) = (lost + 1, began.min(unavailable_since(cluster).unwrap_or(now))),
            (Some(taint), true) if taint.key == UNREACHABLE_TAINT => tainted_at.extend(taint.time_added.as_ref()),
            (Some(_), _) => {}
        }
    }
    // Losses that come in batches add up. Counting back from the present batch keeps that so for as long as it lasts.
    let cutoff = began.checked_sub(taint_after).unwrap_or(Timestamp::MIN);
    let recent = lost + tainted_at.iter().filter(|time| time.0 >= cutoff).count();
    let fleet = connected + recent;
    lost >= 2 && connected == 0 || lost > 0 && fleet >= LARGE_FLEET && 3 * recent > fleet
}

/// The hub's own cluster reaches it by another way than the rest, so it says nothing about theirs.
fn counts(cluster: &ManagedCluster) -> bool {
    let is_local = cluster.metadata.name.as_deref() == Some(LOCAL_CLUSTER)
        || cluster.labels().get(LOCAL_CLUSTER).is_some_and(|value| value == "true");
    let has_joined = cluster.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, JOINED));
    cluster.spec.hub_accepts_client && has_joined && !is_local
}

fn unavailable_since(cluster: &ManagedCluster) -> Option<Timestamp> {
    let available = condition::find(&cluster.status.as_ref()?.conditions, AVAILABLE)?;
    (available.status == "Unknown").then_some(available.last_transition_time.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A letter for each cluster. Capitals are lost, since second 1000.
    fn cluster(letter: char) -> (ManagedCluster, bool) {
        let at = |second| Timestamp::from_second(second).unwrap();
        let condition = |kind, status| json!({"type": kind, "status": status, "lastTransitionTime": at(1000)});
        let conditions = [condition(JOINED, "True"), condition(AVAILABLE, "Unknown")];
        let mut cluster =
            json!({"metadata": {}, "spec": {"hubAcceptsClient": true}, "status": {"conditions": conditions}});
        let tainted = |second| json!({"spec": {"taints": [{"key": UNREACHABLE_TAINT, "effect": "NoSelect", "timeAdded": at(second)}]}});
        let patch = match letter.to_ascii_lowercase() {
            'h' => json!({"metadata": {"name": "local-cluster"}}),
            'a' => json!({"metadata": {"labels": {"local-cluster": "true"}}}),
            'n' => json!({"status": null}),
            'd' => json!({"spec": {"hubAcceptsClient": false}}),
            'r' => tainted(700),
            'o' => tainted(699),
            _ => json!({}),
        };
        json_patch::merge(&mut cluster, &patch);
        (serde_json::from_value(cluster).unwrap(), letter.is_uppercase())
    }

    #[test]
    fn an_outage_is_all_of_two_or_more_or_over_a_third_of_ten_or_more() {
        let cases = [
            ("the only cluster", "C", false),
            ("both", "CC", true),
            ("two of three", "CCc", false),
            ("all but the hub's own", "CCh", true),
            ("all but the hub's own, renamed", "CCa", true),
            ("one, and the hub's own", "CH", false),
            ("one, and others that do not count", "CNDOR", false),
            ("eight of nine", "CCCCCCCCc", false),
            ("three of ten", "CCCccccccc", false),
            ("four of ten", "CCCCcccccc", true),
            ("four of twelve", "CCCCcccccccc", false),
            ("four of ten, beside two that are long gone", "CCCCccccccOO", true),
            ("a second batch", "RRRCCccccccc", true),
            ("a batch long after the first", "OOOCCccccccc", false),
            ("the first batch is back", "rrrCCcccccccc", false),
            ("nothing new", "RRRRRccccccc", false),
        ];
        for (case, fleet, expected) in cases {
            let clusters = Vec::from_iter(fleet.chars().map(cluster));
            for now in [1000, 9000].map(|second| Timestamp::from_second(second).unwrap()) {
                let clusters = clusters.iter().map(|(cluster, is_lost)| (cluster, *is_lost));
                assert_eq!(is_mass_loss(clusters, Duration::from_secs(300), now), expected, "{case}");
            }
        }
    }
}
