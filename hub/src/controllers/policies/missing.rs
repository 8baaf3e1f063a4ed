//! Finds the clusters that should have a policy, and that its Placement has dropped only for their health.
//!
//! Nobody knows how such a cluster stands. Without it, losing a failing cluster would make the policy Compliant.

use std::{cmp::Reverse, time::Duration};

use berth_crds::{berth::PlacementName, condition, ocm::ManagedCluster};
use berth_scheduler::UnhealthyCluster;
use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::Index,
    managed_cluster::{AVAILABLE, JOINED, is_health_taint},
};

/// How long a cluster that is well again may take to be back in its decisions.
const RETURN: SignedDuration = SignedDuration::from_secs(10);
pub const RECHECK: Duration = RETURN.unsigned_abs();

/// The joined clusters that are unhealthy or just were, the latest to change first.
pub struct Unhealthy<'a>(Vec<UnhealthyCluster<'a>>);

/// When the cluster's availability last changed, if it is unhealthy or just was.
///
/// The condition counts as well as the taint, because a decision that follows from the taint may be seen before it.
fn unhealthy_since(cluster: &ManagedCluster, now: Timestamp) -> Option<Timestamp> {
    let conditions = &cluster.status.as_ref()?.conditions;
    let available = condition::find(conditions, AVAILABLE).filter(|_| condition::is_true(conditions, JOINED))?;
    let since = available.last_transition_time.0;
    let is_unhealthy = available.status != "True"
        || cluster.spec.taints.iter().any(is_health_taint)
        || now.duration_since(since).abs() < RETURN;
    (is_unhealthy && cluster.metadata.deletion_timestamp.is_none()).then_some(since)
}

impl<'a> Unhealthy<'a> {
    pub fn of(index: &'a Index, now: Timestamp) -> Self {
        let mut found =
            Vec::from_iter(index.all_clusters().filter_map(|cluster| Some((unhealthy_since(cluster, now)?, cluster))));
        found.sort_by_key(|&(since, cluster)| (Reverse(since), &cluster.metadata.name));
        Self(UnhealthyCluster::all(found.into_iter().map(|(_, cluster)| cluster)))
    }

    /// By name. Under `numberOfClusters`, only as many as no other pick has replaced.
    pub fn missing_from(
        &self,
        index: &Index,
        placement: &PlacementName,
        served: usize,
        now: Timestamp,
    ) -> Vec<&'a str> {
        let Some(spec) = index.placement(placement).map(|placement| &placement.spec) else { return Vec::new() };
        let wanted = spec.number_of_clusters.and_then(|wanted| usize::try_from(wanted).ok());
        let missing = self.0.iter().filter_map(|cluster| {
            let name = cluster.object.metadata.name.as_deref()?;
            let belongs = index.placements_of(name).all(|listed| listed != placement)
                && index.is_in_bound_set(name, &placement.namespace, &spec.cluster_sets)
                && index.eligibility(placement)?.is_eligible_if_healthy(cluster, now);
            belongs.then_some(name)
        });
        let mut missing =
            Vec::from_iter(missing.take(wanted.map_or(usize::MAX, |wanted| wanted.saturating_sub(served))));
        missing.sort_unstable();
        missing
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use berth_crds::ocm::{CLUSTER_SET_LABEL, UNAVAILABLE_TAINT, UNREACHABLE_TAINT};
    use serde_json::{Value, json};

    use super::*;
    use crate::fleet::fixtures::{decide, fleet, place};

    /// Whether `prod`, which lists a, misses b. The patches go over a Placement of everything and a lost cluster.
    fn is_missed(placement: Value, patch: Value) -> bool {
        let (mut index, now) = (fleet(Instant::now()), Timestamp::from_second(1000).unwrap());
        let mut cluster = json!({
            "metadata": {"name": "b", "labels": {CLUSTER_SET_LABEL: "ours", "env": "prod"}, "annotations": {"a": "1"}},
            "spec": {"taints": [{"key": UNREACHABLE_TAINT, "effect": "NoSelect"}]},
            "status": status("Unknown", 0),
        });
        json_patch::merge(&mut cluster, &patch);
        let _ = index.put_cluster("b".into(), Some(serde_json::from_value(cluster).unwrap()));
        let _ = (place(&mut index, "prod", placement), decide(&mut index, "prod-decision-1", 0, &["a"]));
        let name = PlacementName { namespace: "team".into(), name: "prod".into() };
        Unhealthy::of(&index, now).missing_from(&index, &name, 1, now) == ["b"]
    }

    fn status(available: &str, since: i64) -> Value {
        let since = Timestamp::from_second(since).unwrap();
        let condition = |kind, status| json!({"type": kind, "status": status, "lastTransitionTime": since});
        json!({"conditions": [condition(JOINED, "True"), condition(AVAILABLE, available)]})
    }

    #[test]
    fn a_cluster_is_missed_only_if_nothing_but_its_health_keeps_it_out() {
        let spec = |spec: Value| json!({"spec": spec});
        let select = |selector: Value| spec(json!({"predicates": [{"requiredClusterSelector": selector}]}));
        let env = |env| select(json!({"labelSelector": {"matchLabels": {"env": env}}}));
        let cel = |source| select(json!({"celSelector": {"celExpressions": [source]}}));
        let tainted = |keys: &[&str]| {
            spec(json!({"taints": Vec::from_iter(keys.iter().map(|key| json!({"key": key, "effect": "NoSelect"})))}))
        };
        let untainted = |available, since| json!({"spec": {"taints": []}, "status": status(available, since)});
        let annotated = |key: &str| json!({"metadata": {"annotations": {key: "true"}}});
        let any = || json!({});
        let cases = [
            ("lost", any(), any(), true),
            ("failing", any(), tainted(&[UNAVAILABLE_TAINT]), true),
            ("its taint has not been seen yet", any(), untainted("Unknown", 0), true),
            ("it has just come back", any(), untainted("True", 995), true),
            ("healthy", any(), untainted("True", 990), false),
            ("never joined", any(), json!({"status": null}), false),
            ("being deleted", any(), json!({"metadata": {"deletionTimestamp": Timestamp::UNIX_EPOCH}}), false),
            ("another taint", any(), tainted(&[UNREACHABLE_TAINT, "gpu"]), false),
            (
                "a tolerated one",
                spec(json!({"tolerations": [{"key": "gpu"}]})),
                tainted(&[UNREACHABLE_TAINT, "gpu"]),
                true,
            ),
            ("one for new picks", any(), spec(json!({"taints": [{"key": "gpu", "effect": "NoSelectIfNew"}]})), true),
            ("its label matches", env("prod"), any(), true),
            ("it does not", env("dev"), any(), false),
            ("CEL matches", cel("managedCluster.metadata.annotations.a == '1'"), any(), true),
            ("CEL does not", cel("managedCluster.metadata.name == 'a'"), any(), false),
            (
                "CEL reads the condition",
                cel("managedCluster.status.conditions.all(c, c.status == 'True')"),
                any(),
                true,
            ),
            ("CEL reads the taints", cel("managedCluster.spec.?taints.orValue([]).size() == 0"), any(), true),
            ("CEL needs scores", cel("managedCluster.scores('load').size() > 0"), any(), true),
            ("CEL is broken", cel("1 +"), any(), true),
            ("in no bound set", any(), json!({"metadata": {"labels": {CLUSTER_SET_LABEL: "theirs"}}}), false),
            ("in another set than named", spec(json!({"clusterSets": ["theirs"]})), any(), false),
            ("not replaced", spec(json!({"numberOfClusters": 2})), any(), true),
            ("replaced", spec(json!({"numberOfClusters": 1})), any(), false),
            ("not scheduled", annotated(berth_crds::ocm::SCHEDULING_DISABLED_ANNOTATION), any(), false),
        ];
        for (case, placement, cluster, expected) in cases {
            assert_eq!(is_missed(placement, cluster), expected, "{case}");
        }
    }
}
