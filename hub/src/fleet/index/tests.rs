use std::time::Instant;

use berth_crds::{berth::Capabilities, key::ObjectKey, ocm};
use berth_proto::v1;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::fleet::{Policy, PolicyKey};

fn object<K: DeserializeOwned>(value: Value) -> Option<K> {
    Some(serde_json::from_value(value).unwrap())
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("team", name)
}

pub fn policy_key(name: &str) -> PolicyKey {
    PolicyKey { namespace: "team".into(), kind: "NodePlacement".into(), name: name.into() }
}

/// The clusters a, b and c in the set bound to `team`, and x outside it.
pub fn fleet(now: Instant) -> Index {
    let mut index = Index::new("own".into());
    index.liveness.record_heartbeat("own".into(), now);
    for (name, set) in [("a", "ours"), ("b", "ours"), ("c", "ours"), ("x", "theirs")] {
        let cluster = json!({"metadata": {"name": name, "labels": {ocm::CLUSTER_SET_LABEL: set}}, "spec": {}});
        let _ = index.put_cluster(name.into(), object(cluster));
    }
    let _ = index.put_set("ours".into(), object(json!({"metadata": {"name": "ours"}, "spec": {}})));
    let _ = index.put_binding(key("ours"), object(json!({"metadata": {}, "spec": {"clusterSet": "ours"}})));
    index
}

pub fn decide(index: &mut Index, slice: &str, group: u32, clusters: &[&str]) -> Affected {
    decide_for(index, "prod", slice, group, clusters)
}

pub fn decide_for(index: &mut Index, placement: &str, slice: &str, group: u32, clusters: &[&str]) -> Affected {
    let labels = json!({ocm::PLACEMENT_LABEL: placement, ocm::GROUP_INDEX_LABEL: group.to_string()});
    let decisions: Vec<_> = clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})).collect();
    let decision = json!({"metadata": {"namespace": "team", "labels": labels}, "status": {"decisions": decisions}});
    index.put_decision(key(slice), object(decision))
}

/// Stores a Placement of every cluster, with `patch` merged into it.
pub fn place(index: &mut Index, name: &str, patch: Value) -> Affected {
    let mut placement = json!({"apiVersion": format!("{}/v1beta1", ocm::GROUP), "kind": "Placement",
        "metadata": {"namespace": "team", "name": name}, "spec": {}});
    json_patch::merge(&mut placement, &patch);
    index.put_placement(key(name), object(placement))
}

pub fn apply(index: &mut Index, name: &str, generation: i64, namespaces: Value, trusted: &str) -> Affected {
    let targets = json!([{"namespaces": {"names": namespaces}}]);
    let spec = json!({"placementRef": {"name": "prod"}, "targets": targets, "nodeSelector": {"infra": ""}});
    let policy = json!({"metadata": {"namespace": "team", "uid": name, "generation": generation}, "spec": spec});
    index.put_policy(policy_key(name), Some(Policy::read("NodePlacement", object(policy).unwrap(), &[trusted.into()])))
}

/// Applies a policy whose UID is its name.
pub fn apply_spec(index: &mut Index, kind: &str, name: &str, generation: i64, spec: Value) {
    let policy = json!({"metadata": {"namespace": "team", "uid": name, "generation": generation}, "spec": spec});
    let policy = Policy::read(kind, object(policy).unwrap(), &["team".into()]);
    let _ = index.put_policy(PolicyKey { kind: kind.into(), ..policy_key(name) }, Some(policy));
}

/// Applies a valid NodePlacement of the Placement prod, with `patch` merged into its spec.
pub fn node_placement(index: &mut Index, name: &str, generation: i64, patch: Value) {
    let mut spec = json!({"placementRef": {"name": "prod"}, "targets": [{"hostedClusters": {}}]});
    json_patch::merge(&mut spec, &patch);
    apply_spec(index, "NodePlacement", name, generation, spec);
}

/// Stores the ClusterReport of an agent whose stream is open.
pub fn connect(index: &mut Index, cluster: &str, agent: Capabilities, policies: Value) {
    let link = json!({"connected": true, "replica": "own", "capabilities": agent.names()});
    let _ = index.put_report(cluster.into(), object(json!({"metadata": {}, "link": link, "policies": policies})));
}

fn affected(names: &[&str]) -> Affected {
    Affected::Clusters(names.iter().map(|name| name.to_string()).collect())
}

fn groups(index: &Index, cluster: &str) -> Vec<u32> {
    index.entries(cluster).values().map(|entry| entry.group.index).collect()
}

fn policies(index: &Index) -> Vec<v1::Policy> {
    index.entries("a").values().flat_map(|entry| entry.desired.policies.clone()).collect()
}

#[test]
fn a_decision_touches_only_the_clusters_that_it_changes() {
    let mut index = fleet(Instant::now());
    assert_eq!(decide(&mut index, "prod-1", 0, &["a", "b"]), affected(&["a", "b"]));
    assert_eq!(decide(&mut index, "prod-1", 0, &["b", "c"]), affected(&["a", "c"]));
    assert_eq!(decide(&mut index, "prod-2", 1, &["c"]), affected(&["c"]));
    assert_eq!(["a", "b", "c"].map(|name| groups(&index, name)), [vec![], vec![0], vec![1]]);

    assert_eq!(index.put_decision(key("prod-1"), None), affected(&["b", "c"]));
    assert_eq!(index.put_decision(key("prod-2"), None), affected(&["c"]));
    assert!(index.slices_of_cluster.is_empty() && index.slices_of_placement.is_empty());
}

#[test]
fn a_decision_reaches_no_cluster_outside_the_bound_sets() {
    let mut index = fleet(Instant::now());
    let _ = decide(&mut index, "prod-1", 0, &["a", "x", "ghost"]);
    assert_eq!(["a", "x", "ghost"].map(|name| index.entries(name).len()), [1, 0, 0]);

    assert_eq!(index.put_binding(key("ours"), None), Affected::All);
    assert!(index.entries("a").is_empty());
}

#[test]
fn an_invalid_edit_is_sent_without_a_spec_and_an_untrusted_policy_not_at_all() {
    let mut index = fleet(Instant::now());
    let _ = decide(&mut index, "prod-1", 0, &["a"]);
    assert_eq!(apply(&mut index, "p", 1, json!(["shop"]), "team"), affected(&["a"]));
    assert_eq!(apply(&mut index, "p", 1, json!(["shop"]), "team"), Affected::CONTROLLERS_ONLY);
    assert!(policies(&index)[0].spec_json.contains("shop") && !policies(&index)[0].spec_json.contains("placementRef"));

    let _ = apply(&mut index, "p", 2, json!(["Not A Name"]), "team");
    assert_eq!(policies(&index)[0].spec_json, "");

    let _ = apply(&mut index, "p", 3, json!(["shop"]), "elsewhere");
    assert_eq!(policies(&index), []);
    assert_eq!(index.policies[&policy_key("p")].not_accepted().unwrap().reason, "NamespaceNotAllowed");
}

#[test]
fn a_cluster_gets_its_labels_only_while_a_policy_copies_them_and_they_fit() {
    let mut index = fleet(Instant::now());
    let _ = decide(&mut index, "prod-1", 0, &["a"]);
    let labels = |index: &Index| {
        index
            .entries_for_agent("a", Capabilities::all(), Instant::now(), Default::default())
            .0
            .into_values()
            .next()
            .unwrap()
            .cluster_labels
    };
    for (from, expected) in [("MachineSet", None), ("ManagedCluster", Some(index.clusters["a"].labels().clone()))] {
        let spec = json!({"placementRef": {"name": "prod"}, "rules": [{"from": from, "to": "Node", "keys": ["*"]}]});
        let policy = object(json!({"metadata": {"namespace": "team"}, "spec": spec})).unwrap();
        let _ = index.put_policy(policy_key("p"), Some(Policy::read("LabelPropagation", policy, &["team".into()])));
        assert_eq!(labels(&index), expected, "{from}");
    }
    std::sync::Arc::make_mut(index.clusters.get_mut("a").unwrap())
        .labels_mut()
        .extend((0..1100).map(|n| (n.to_string(), "v".repeat(63))));
    assert_eq!(labels(&index), None);
}

#[test]
fn policies_past_the_room_of_one_placement_are_refused_until_others_go() {
    let mut index = fleet(Instant::now());
    let _ = decide(&mut index, "prod-1", 0, &["a"]);
    for number in 10..45 {
        let _ = apply(&mut index, &format!("p{number}"), 1, json!(vec!["n".repeat(63); 256]), "team");
    }
    let refusal = |index: &Index| index.policies[&policy_key("p44")].not_accepted().map(|refusal| refusal.reason);
    assert_eq!(refusal(&index), Some("TooLarge"));
    assert!(policies(&index).iter().map(|policy| policy.spec_json.len()).sum::<usize>() <= 512 * 1024);

    (10..20).for_each(|number| drop(index.put_policy(policy_key(&format!("p{number}")), None)));
    assert_eq!(refusal(&index), None);
}

#[test]
fn another_schedulers_removal_lingers_but_a_lost_binding_does_not() {
    let (start, secs) = (Instant::now(), std::time::Duration::from_secs);
    let mut index = fleet(start);
    let _ = decide(&mut index, "prod-1", 3, &["a", "x"]);
    let before = index.entries("a");
    assert_eq!(index.put_foreign_decision(key("prod-1"), None, start), affected(&["a", "x"]));
    assert_eq!(index.entries_with_lingering("a", start + secs(9)), (before, Some(secs(1))));
    for (cluster, now) in [("a", start + secs(10)), ("x", start)] {
        assert_eq!(index.entries_with_lingering(cluster, now), (entries::Entries::new(), None), "{cluster}");
    }
    let _ = index.put_binding(key("ours"), None);
    assert_eq!(index.entries_with_lingering("a", start), (entries::Entries::new(), None));
}

#[test]
fn a_generation_from_before_a_restore_of_etcd_gets_no_revision() {
    let mut index = fleet(Instant::now());
    let _ = decide(&mut index, "prod-1", 0, &["a"]);
    node_placement(&mut index, "p", 5, json!({}));
    node_placement(&mut index, "p", 2, json!({"rollout": {"type": "ProgressivePerGroup"}}));
    assert_eq!(index.policies[&policy_key("p")].needing_revision(), None);
}
