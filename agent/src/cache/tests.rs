//! Checks what the caches watch, and what they keep of it.

use std::{collections::BTreeSet, time::Duration};

use berth_crds::berth::{LabelTarget, Mode, NODE_PLACEMENT};
use berth_crds::kind::Kind;
use berth_labels::{Target, kinds};
use berth_rules::{Cluster, Policy, PolicyId};
use serde_json::json;
use tokio::time::timeout;

use super::sources::{Demand, PodScope, Watch};
use super::*;
use crate::fake_cluster::FakeCluster;

struct Caches {
    cluster: FakeCluster,
    enforcement: ClusterCache,
    labels: LabelCache,
}

impl Caches {
    /// A policy targets the namespace `a`. That and `b` each have a pod.
    fn start() -> Self {
        let cluster = FakeCluster::start();
        let spec =
            json!({"mode": "Enforce", "targets": [{"namespaces": {"names": ["a"]}}], "nodeSelector": {"k": "v"}});
        cluster.assign("p", NODE_PLACEMENT, spec);
        for namespace in ["a", "b"] {
            let metadata = json!({"namespace": namespace, "name": "web", "uid": namespace, "labels": {"app": "web"}});
            cluster.server().put("pods", json!({"metadata": metadata, "spec": {"containers": []}}));
        }
        let assignments = cluster.follow_assignments();
        let FakeCluster { cache, channels, .. } = &cluster;
        let labels = LabelCache::new(cache.clone(), assignments.clone());
        let view = View::new(Cluster::default());
        let enforcement = ClusterCache::new(cache.clone(), view, assignments, channels);
        Self { cluster, enforcement, labels }
    }

    async fn catch_up(&mut self) {
        let follow = async {
            loop {
                tokio::select! {
                    _ = self.enforcement.next() => {}
                    _ = self.labels.next() => {}
                }
            }
        };
        let _ = timeout(Duration::from_secs(2), follow).await;
    }

    fn namespaces_with_pods(&self) -> Vec<String> {
        self.enforcement.view().read().cluster.pods.keys().cloned().collect()
    }
}

#[tokio::test(start_paused = true)]
async fn enforcement_shares_the_labellers_watch_of_pods_and_keeps_only_its_own_namespaces() {
    let mut caches = Caches::start();
    let one_namespace = (BTreeSet::new(), "/api/v1/namespaces/a/pods");
    let all = (BTreeSet::from_iter(kinds::to_write(LabelTarget::Pod).into_iter().chain([Kind::NODE])), "/api/v1/pods");
    for (kinds, expected) in [one_namespace.clone(), all, one_namespace] {
        caches.cluster.channels.labeller_watches_pods.send_replace(kinds.contains(&Kind::POD));
        caches.labels.follow(&kinds, false);
        caches.catch_up().await;

        assert_eq!(caches.cluster.server().watches_of("pods"), [expected]);
        let watched = caches.cluster.server().watched_resources();
        assert_eq!(BTreeSet::from_iter(&watched).len(), watched.len(), "{watched:?}");
        assert!(caches.enforcement.is_fresh() && caches.labels.snapshot().lacks(kinds).is_none());
        assert_eq!(caches.namespaces_with_pods(), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_keeps_its_last_readable_version() {
    let mut caches = Caches::start();
    caches.labels.follow(&[Kind::POD].into(), false);
    caches.catch_up().await;
    caches
        .cluster
        .server()
        .put("pods", json!({"metadata": {"namespace": "a", "name": "web", "labels": {"app": "new"}}, "spec": 7}));
    caches.cluster.server().put("assignments.berth.dev", json!({"metadata": {"name": "n.p"}, "spec": 7}));
    caches.catch_up().await;

    assert_eq!(caches.namespaces_with_pods(), ["a"]);
    assert_eq!(caches.enforcement.view().read().policies.len(), 1);
    let pod = Target { kind: LabelTarget::Pod, namespace: "a".into(), name: "web".into() };
    assert_eq!(
        caches.labels.snapshot().value(&pod, berth_labels::Field::Labels, "app"),
        Some("new"),
        "the labeller reads no pod's spec"
    );
}

#[tokio::test(start_paused = true)]
async fn an_older_version_of_a_kind_is_not_watched_while_a_newer_one_has_objects() {
    const MACHINES: &str = "machines.cluster.x-k8s.io";
    let mut caches = Caches::start();
    let is_machine = |kind: &Kind| kind.group == "cluster.x-k8s.io" && kind.plural == "machines";
    let kinds = BTreeSet::from_iter(berth_labels::all_kinds().into_iter().filter(is_machine));
    caches.cluster.server().put(MACHINES, json!({"metadata": {"namespace": "a", "name": "m"}}));
    for _ in 0..2 {
        caches.labels.follow(&kinds, false);
        caches.catch_up().await;
    }
    assert_eq!(kinds.len(), 2);
    assert_eq!(caches.cluster.server().watches_of(MACHINES), ["/apis/cluster.x-k8s.io/v1beta2/machines"]);
    assert_eq!(caches.labels.snapshot().lacks(kinds), None);
}

#[test]
fn unpack_pods_are_watched_beside_the_namespaces_that_a_policy_names() {
    let names = BTreeSet::from(["a".to_owned()]);
    let (named, unpacking) = (PodScope::Namespace("a".into()), PodScope::UnpackingOutside(names));
    assert!(unpacking.covers("olm") && !unpacking.covers("a"));
    let cases = [
        ("subscriptions", true, vec![named.clone(), unpacking]),
        ("subscriptions", false, vec![named.clone()]),
        ("tenantControlPlanes", true, vec![named]),
        // Whether an unpack pod fits depends on all other pods.
        ("catalogSources", false, vec![PodScope::All]),
    ];
    for (key, is_leading, expected) in cases {
        let rule = json!({"mode": "Enforce", "targets": [{key: {"namespaces": {"names": ["a"]}}}]});
        let policy = Policy::new(PolicyId::default(), &serde_json::from_value(rule).unwrap(), Mode::Evict);
        let watches = Watch::needed(&policy.into_iter().collect(), Demand { is_leading, ..Demand::default() });
        let of_pods = Vec::from_iter(watches.into_iter().filter(|watch| matches!(watch, Watch::Pods(_))));
        assert_eq!(of_pods, Vec::from_iter(expected.into_iter().map(Watch::Pods)), "{key}, leading: {is_leading}");
    }
}
