//! The placement controller alone, on a bare control plane.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::ocm::{
    CLUSTER_SET_LABEL, GROUP, GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PLACEMENT_LABEL, PlacementDecision,
    SCHEDULING_DISABLED_ANNOTATION,
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::harness::*;

const SETS: &str = "
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: fleet}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: fleet, namespace: default}
spec: {clusterSet: fleet}
";

const REFUSE_DECISIONS: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [placementdecisions]}
  validations:
    - {expression: "!object.metadata.name.startsWith('refused')", message: not this one}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse}
spec: {policyName: refuse, validationActions: [Deny]}
"#;

/// A hub with the set `fleet`, which is bound in `default`, and these clusters with their labels `env`.
async fn hub_with(clusters: &[(&str, &str)]) -> Result<Fleet> {
    let fleet = Fleet::hub_only(&["--controllers=placement"]).await;
    fleet.hub.apply(SETS).await?;
    for (name, env) in clusters {
        add_cluster(&fleet.hub, name, env).await?;
    }
    Ok(fleet)
}

/// Gives the cluster `c` the AddOnPlacementScore `load`, with no scores yet.
async fn add_scores(hub: &Objects) -> Result<()> {
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: c}}").await?;
    let metadata = json!({"namespace": "c", "name": "load"});
    let scores =
        json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": "AddOnPlacementScore", "metadata": metadata});
    hub.create(&scores).await.map(drop)
}

/// Adds 120 clusters and the Placement `edge`, which selects them. Returns their names.
async fn add_edge_clusters(hub: &Objects) -> Result<Vec<String>> {
    let names: Vec<_> = (0..120).map(|number| format!("edge-{number:03}")).collect();
    stream::iter(&names).map(|name| add_cluster(hub, name, "edge")).buffer_unordered(8).try_collect::<()>().await?;
    place(hub, "edge", json!({"predicates": in_env("edge")})).await?;
    wait_selected(hub, "edge", &names.join(" ")).await;
    Ok(names)
}

#[tokio::test]
async fn selects_by_set_label_claim_and_toleration() -> Result<()> {
    let fleet = Fleet::hub_only(&["--controllers=placement"]).await;
    let hub: &Objects = &fleet.hub;
    for (name, env) in [("a", "prod"), ("b", "prod"), ("c", "dev")] {
        add_cluster(hub, name, env).await?;
    }
    place(hub, "prod", json!({"predicates": in_env("prod")})).await?;
    wait_message(hub, "prod", "PlacementSatisfied", "create a ManagedClusterSetBinding").await;
    hub.apply(SETS).await?;
    wait_selected(hub, "prod", "a b").await;
    let placement = wait_condition(hub, "Placement", "prod", "PlacementSatisfied", "True").await;
    assert_eq!(placement["status"]["numberOfSelectedClusters"], 2);
    let decision = hub.get("PlacementDecision", "prod-decision-1").await?;
    assert_eq!(decision["metadata"]["ownerReferences"][0]["uid"], placement["metadata"]["uid"]);

    hub.delete("PlacementDecision", "prod-decision-1").await?;
    wait_selected(hub, "prod", "a b").await;

    let taint = json!({"key": "gpu", "value": "true", "effect": "NoSelect", "timeAdded": Timestamp::now()});
    hub.patch("ManagedCluster", "b", json!({"spec": {"taints": [taint]}})).await?;
    wait_selected(hub, "prod", "a").await;
    wait_event(hub, "prod", "Cluster b left: tainted gpu=true (NoSelect)").await;

    let claim = json!({"claimSelector": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}});
    hub.patch_status("ManagedCluster", "b", json!({"clusterClaims": [{"name": "zone", "value": "1"}]})).await?;
    place(hub, "zoned", json!({"predicates": [{"requiredClusterSelector": claim}]})).await?;
    wait_message(hub, "zoned", "PlacementSatisfied", "2 matching no predicate, 1 tainted gpu=true").await;
    hub.patch("Placement", "zoned", json!({"spec": {"tolerations": [{"key": "gpu", "value": "true"}]}})).await?;
    wait_selected(hub, "zoned", "b").await;
    hub.patch("ManagedCluster", "b", json!({"spec": {"taints": null}})).await?;
    wait_selected(hub, "prod", "a b").await;
    Ok(())
}

#[tokio::test]
async fn keeps_decisions_through_a_fault() -> Result<()> {
    let fleet = hub_with(&[("a", "prod"), ("b", "prod"), ("c", "dev")]).await?;
    let hub: &Objects = &fleet.hub;
    place(hub, "prod", json!({"predicates": in_env("prod")})).await?;
    wait_selected(hub, "prod", "a b").await;
    let faults = [
        (json!({"prioritizerPolicy": {"configurations": [{"scoreCoordinate": {"builtIn": "Stedy"}}]}}), "\"Stedy\""),
        (json!({"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": 1_u64 << 40}}}), "cannot be read"),
    ];
    for (spec, words) in faults {
        place(hub, "prod", spec).await?;
        wait_message(hub, "prod", "PlacementMisconfigured", words).await;
        assert_eq!(selected(hub, "prod").await?, "a b");
    }
    hub.delete("ManagedCluster", "a").await?;
    wait_selected(hub, "prod", "b").await;
    place(hub, "prod", json!({"predicates": in_env("prod")})).await?;
    wait_condition(hub, "Placement", "prod", "PlacementMisconfigured", "False").await;
    Ok(())
}

#[tokio::test]
async fn ranks_by_a_score_until_it_expires() -> Result<()> {
    let fleet = hub_with(&[("b", "prod"), ("c", "dev")]).await?;
    let hub: &Objects = &fleet.hub;
    add_scores(hub).await?;
    let score = json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "free"}});
    let policy = json!({"mode": "Exact", "configurations": [{"scoreCoordinate": score}]});
    place(hub, "best", json!({"numberOfClusters": 1, "prioritizerPolicy": policy})).await?;
    wait_selected(hub, "best", "b").await;
    hub.patch_status("AddOnPlacementScore", "c/load", json!({"scores": [{"name": "free", "value": 80}]})).await?;
    wait_selected(hub, "best", "c").await;
    let soon = Timestamp::now() + Duration::from_secs(2);
    hub.patch_status("AddOnPlacementScore", "c/load", json!({"validUntil": soon})).await?;
    wait_selected(hub, "best", "b").await;
    Ok(())
}

#[tokio::test]
async fn filters_by_cel_and_sorts_by_score() -> Result<()> {
    let fleet = hub_with(&[("b", "prod"), ("c", "dev")]).await?;
    let hub: &Objects = &fleet.hub;
    add_scores(hub).await?;
    hub.patch_status("AddOnPlacementScore", "c/load", json!({"scores": [{"name": "free", "value": 80}]})).await?;
    let cel = json!({"celExpressions": ["managedCluster.scores('load').exists(s, s.value > 90)"]});
    place(hub, "idle", json!({"predicates": [{"requiredClusterSelector": {"celSelector": cel}}], "sortBy": "Score"}))
        .await?;
    wait_message(hub, "idle", "PlacementSatisfied", "1 CEL error").await;
    hub.patch_status("AddOnPlacementScore", "c/load", json!({"scores": [{"name": "free", "value": 95}]})).await?;
    let placement = wait_condition(hub, "Placement", "idle", "PlacementSatisfied", "True").await;
    assert!(placement["status"]["lastScoreUpdateTime"].is_string());
    let entries = &hub.get("PlacementDecision", "idle-decision-1").await?["status"]["decisions"];
    assert_eq!(*entries, json!([{"clusterName": "c", "reason": "", "score": 200}]));
    Ok(())
}

#[tokio::test]
async fn one_refused_placement_stalls_no_other() -> Result<()> {
    let fleet = hub_with(&[("b", "prod"), ("c", "dev")]).await?;
    let hub: &Objects = &fleet.hub;
    hub.apply(REFUSE_DECISIONS).await?;
    let probe = json!({"apiVersion": format!("{GROUP}/v1beta1"), "kind": "PlacementDecision",
        "metadata": {"generateName": "refused-"}});
    eventually("the admission policy to apply", async || {
        let outcome = hub.create(&probe).await;
        ensure!(outcome.as_ref().is_err_and(|error| format!("{error:#}").contains("not this one")), "{outcome:?}");
        Ok(())
    })
    .await;
    place(hub, "refused", json!({"predicates": in_env("dev")})).await?;
    wait_message(hub, "refused", "PlacementSatisfied", "not this one").await;
    place(hub, "allowed", json!({"predicates": in_env("dev")})).await?;
    wait_selected(hub, "allowed", "c").await;
    hub.delete("ValidatingAdmissionPolicyBinding", "refuse").await?;
    wait_condition(hub, "Placement", "refused", "PlacementSatisfied", "True").await;
    Ok(())
}

#[tokio::test]
async fn regroups_without_a_flicker() -> Result<()> {
    let fleet = hub_with(&[]).await?;
    let hub: &Objects = &fleet.hub;
    let names = add_edge_clusters(hub).await?;

    let decisions = Api::<PlacementDecision>::namespaced(hub.client(), "default");
    let label = format!("{PLACEMENT_LABEL}=edge");
    let before = decisions.list(&ListParams::default().labels(&label)).await?;
    let version = before.metadata.resource_version.clone().unwrap();
    let mut events = decisions.watch(&WatchParams::default().labels(&label), &version).await?.boxed();
    let mut slices: BTreeMap<_, _> = before.into_iter().map(|slice| (slice.name_any(), slice)).collect();
    assert_eq!(slices.values().map(|slice| slice.clusters().count()).collect::<Vec<_>>(), [100, 20]);
    let group_sizes = |slices: &BTreeMap<_, PlacementDecision>| {
        let mut sizes = BTreeMap::<_, usize>::new();
        for slice in slices.values() {
            *sizes.entry(&slice.labels()[GROUP_INDEX_LABEL]).or_default() += slice.clusters().count();
        }
        sizes.into_values().collect::<Vec<_>>()
    };

    for (size, expected) in [(json!("25%"), &[30, 30, 30, 30][..]), (json!(70), &[70, 50])] {
        let strategy = json!({"groupStrategy": {"clustersPerDecisionGroup": size}});
        hub.patch("Placement", "edge", json!({"spec": {"decisionStrategy": strategy}})).await?;
        while group_sizes(&slices) != expected {
            match tokio::time::timeout(berth_sandbox::STEP_TIMEOUT, events.try_next()).await??.unwrap() {
                WatchEvent::Added(slice) | WatchEvent::Modified(slice) => slices.insert(slice.name_any(), slice),
                WatchEvent::Deleted(slice) => slices.remove(&slice.name_any()),
                _ => None,
            };
            let listed: BTreeSet<_> = slices.values().flat_map(PlacementDecision::clusters).collect();
            assert_eq!(listed.len(), names.len(), "a cluster is in no slice");
        }
    }
    eventually_eq("the second group", json!(50), async || {
        Ok(hub.get("Placement", "edge").await?["status"]["decisionGroups"][1]["clusterCount"].clone())
    })
    .await;
    Ok(())
}

/// The objects as Open Cluster Management leaves them for 120 clusters, of which one is a canary.
async fn place_as_ocm(hub: &Objects) -> Result<()> {
    hub.patch("ManagedCluster", "edge-050", json!({"metadata": {"labels": {"canary": "true"}}})).await?;
    let canary =
        json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"canary": "true"}}}});
    let strategy = json!({"groupStrategy": {"decisionGroups": [canary]}});
    place(hub, "ocm", json!({"predicates": in_env("edge"), "decisionStrategy": strategy})).await?;
    let version = format!("{GROUP}/v1beta1");
    let owner = json!({"apiVersion": version, "kind": "Placement", "name": "ocm", "controller": true,
        "blockOwnerDeletion": true, "uid": hub.get("Placement", "ocm").await?["metadata"]["uid"]});
    let rest: Vec<_> = (0..120).filter(|&number| number != 50).collect();
    for (number, index, group, members) in
        [(1, "0", "canary", &[50][..]), (2, "1", "", &rest[..100]), (3, "1", "", &rest[100..])]
    {
        let name = format!("ocm-decision-{number}");
        let labels = json!({PLACEMENT_LABEL: "ocm", GROUP_INDEX_LABEL: index, GROUP_NAME_LABEL: group});
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": [owner]});
        hub.create(&json!({"apiVersion": version, "kind": "PlacementDecision", "metadata": metadata})).await?;
        let entries: Vec<_> =
            members.iter().map(|number| json!({"clusterName": format!("edge-{number:03}"), "reason": ""})).collect();
        hub.patch_status("PlacementDecision", &name, json!({"decisions": entries})).await?;
    }
    let since = "2024-01-01T00:00:00Z";
    let status = json!({
        "numberOfSelectedClusters": 120,
        "decisionGroups": [
            {"decisionGroupIndex": 0, "decisionGroupName": "canary", "decisions": ["ocm-decision-1"], "clusterCount": 1},
            {"decisionGroupIndex": 1, "decisionGroupName": "", "decisions": ["ocm-decision-2", "ocm-decision-3"], "clusterCount": 119},
        ],
        "conditions": [
            {"type": "PlacementMisconfigured", "status": "False", "reason": "Succeedconfigured",
                "message": "Placement configurations check pass", "lastTransitionTime": since},
            {"type": "PlacementSatisfied", "status": "True", "reason": "AllDecisionsScheduled",
                "message": "All cluster decisions scheduled", "lastTransitionTime": since},
        ],
    });
    hub.patch_status("Placement", "ocm", status).await.map(drop)
}

/// From an earlier process. Open Cluster Management's status only gains `observedGeneration`. A heartbeat causes no run.
#[tokio::test]
async fn takes_over_without_a_write() -> Result<()> {
    let mut fleet = hub_with(&[("b", "prod"), ("c", "dev")]).await?;
    add_edge_clusters(&fleet.hub).await?;
    place(&fleet.hub, "allowed", json!({"predicates": in_env("dev")})).await?;
    for name in ["edge", "allowed"] {
        wait_condition(&fleet.hub, "Placement", name, "PlacementSatisfied", "True").await;
    }
    let elsewhere =
        json!({"metadata": {"annotations": {SCHEDULING_DISABLED_ANNOTATION: "true"}}, "spec": {"numberOfClusters": 0}});
    fleet.hub.patch("Placement", "allowed", elsewhere).await?;
    fleet.hub.server.kill();
    place_as_ocm(&fleet.hub).await?;
    let decisions = fleet.hub.list("PlacementDecision", "").await?;
    fleet.hub.server.restart().await?;
    eventually_eq("the generation that OCM's status gains", 1, async || {
        Ok(fleet.hub.get("Placement", "ocm").await?["status"]["conditions"][0]["observedGeneration"].take())
    })
    .await;
    fleet.hub.server.restart().await?;
    let hub = &fleet.hub;
    let counters = async || {
        let page = hub.server.page("/metrics").await?;
        let value = |name: &str| page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<usize>().ok());
        Ok([value("berth_placement_runs_total"), value("berth_placement_writes_total")])
    };
    let one_run_each = [Some(hub.list("Placement", "").await?.len() - 1), Some(0)];
    eventually_eq("the runs and writes", one_run_each, counters).await;
    hub.patch_status("ManagedCluster", "b", json!({"version": {"kubernetes": "v1.34.3"}})).await?;
    consistently("nothing more happens", Duration::from_secs(1), async || {
        let seen = counters().await?;
        ensure!(seen == one_run_each, "{seen:?}");
        Ok(())
    })
    .await;
    assert_eq!(selected(hub, "allowed").await?, "c");
    assert_eq!(hub.list("PlacementDecision", "").await?, decisions);
    Ok(())
}

fn in_env(env: &str) -> Value {
    json!([{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": env}}}}])
}

async fn add_cluster(hub: &Objects, name: &str, env: &str) -> Result<()> {
    let metadata = json!({"name": name, "labels": {CLUSTER_SET_LABEL: "fleet", "env": env}});
    hub.create(&json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ManagedCluster", "metadata": metadata})).await?;
    Ok(())
}

async fn place(hub: &Objects, name: &str, spec: Value) -> Result<()> {
    let (version, metadata) = (format!("{GROUP}/v1beta1"), json!({"namespace": "default", "name": name}));
    hub.apply_object(&json!({"apiVersion": version, "kind": "Placement", "metadata": metadata, "spec": spec})).await?;
    Ok(())
}

/// The clusters that a consumer finds, in name order.
async fn selected(hub: &Objects, placement: &str) -> Result<String> {
    let decisions = Api::<PlacementDecision>::namespaced(hub.client(), "default");
    let slices = decisions.list(&ListParams::default().labels(&format!("{PLACEMENT_LABEL}={placement}"))).await?;
    let mut clusters: Vec<_> = slices.iter().flat_map(PlacementDecision::clusters).collect();
    clusters.sort();
    Ok(clusters.join(" "))
}

async fn wait_selected(hub: &Objects, placement: &str, expected: &str) {
    eventually_eq(&format!("the clusters of {placement}"), expected, async || selected(hub, placement).await).await;
}

async fn wait_event(hub: &Objects, placement: &str, note: &str) {
    let events = Api::<Event>::namespaced(hub.client(), "default");
    eventually(&format!("the Event {note:?}"), async || {
        let about = events.list(&ListParams::default().fields(&format!("regarding.name={placement}"))).await?;
        let notes: Vec<_> = about.into_iter().filter_map(|event| event.note).collect();
        ensure!(notes.iter().any(|seen| seen == note), "{notes:?}");
        Ok(())
    })
    .await;
}

async fn wait_message(hub: &Objects, placement: &str, kind: &str, words: &str) {
    eventually(&format!("{kind} of {placement} to say {words:?}"), async || {
        let object = hub.get("Placement", placement).await?;
        let message = condition(&object, kind)["message"].as_str().unwrap_or_default();
        ensure!(message.contains(words), "{:#}", object["status"]);
        Ok(())
    })
    .await;
}
