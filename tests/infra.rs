//! The day-2 move of OpenShift's console, marketplace and monitoring to infra nodes, one mode after another.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use berth_crds::selector::Selector;
use berth_sandbox::documents;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

use crate::harness::policy::*;
use crate::harness::*;
use crate::status::Watch;

const POLICY: &str = "berth-policies/infra";
const EXAMPLE: &str = include_str!("../examples/infra-nodes/node-placement.yaml");
const PODS: usize = 34;
const MASTER_ROLE: &str = "node-role.kubernetes.io/master";
const PLAIN_PAIRS: [&str; 2] = ["monitoring-plugin", "prometheus-operator-admission-webhook"];
const SCRATCH_PAIRS: [&str; 4] = ["console", "downloads", "thanos-querier", "metrics-server"];
const STATEFUL_PAIRS: [&str; 2] = ["alertmanager-main", "prometheus-k8s"];
const SINGLES: [&str; 6] = [
    "prometheus-operator",
    "openshift-state-metrics",
    "telemeter-client",
    "redhat-operators",
    "certified-operators",
    "community-operators",
];
const LUCKY: [&str; 2] = ["Unpinned NotSteered kube-state-metrics", "Unpinned NotSteered prometheus-k8s"];
const TARGETS: &str = "
strategy: Replace
targets:
- namespaces: {names: [openshift-console]}
- namespaces: {names: [openshift-marketplace]}
  podSelector: {matchExpressions: [{key: name, operator: NotIn, values: [marketplace-operator]}]}
- namespaces: {names: [openshift-monitoring]}
  podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [cluster-monitoring-operator]}]}
";

fn pairs() -> Vec<&'static str> {
    [&PLAIN_PAIRS[..], &SCRATCH_PAIRS, &STATEFUL_PAIRS].concat()
}

#[test]
fn the_manual_prints_the_examples_policies() {
    let cases = [
        (include_str!("../README.md"), EXAMPLE),
        (include_str!("../docs/guides/infra-nodes.md"), include_str!("../examples/marketplace/policy.yaml")),
    ];
    for (page, example) in cases {
        let (_comment, policy) = example.split_once('\n').unwrap();
        assert!(page.contains(&format!("```yaml\n{policy}```")), "the page does not have:\n{policy}");
    }
}

/// Follows the guide with its own files, and shows what it says of a single infra node.
#[tokio::test]
async fn the_examples_policy_needs_two_infra_nodes_and_then_moves_every_pod() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let mut nodes = documents(include_str!("../examples/infra-nodes/nodes.yaml"))?;
    let second = nodes.remove(nodes.iter().position(|node| node["metadata"]["name"] == "infra-2").unwrap());
    cluster.load(nodes).await?;
    cluster.apply(include_str!("../examples/infra-nodes/workloads.yaml")).await?;
    ready_pods(cluster, "", 21 + 5).await;

    hub.patch("ManagedCluster", "cluster-1", json!({"metadata": {"labels": {"env": "production"}}})).await?;
    hub.apply(include_str!("../examples/infra-nodes/binding.yaml")).await?;
    hub.apply(include_str!("../examples/infra-nodes/placement.yaml")).await?;
    hub.apply(EXAMPLE).await?;
    let left = Vec::from_iter(pairs().iter().map(|name| format!("Misplaced NoNodeFits {name}")));
    wait_findings(hub, "infra", &Vec::from_iter(left.iter().map(String::as_str))).await;
    let pods = ready_pods(cluster, "", 21 + 5).await;

    // A drain or a rollout replaces the replica that Berth has left, and the new pod is steered.
    let console = of(&pods, "console").into_iter().find(|pod| is_on(pod, "master")).unwrap();
    cluster.delete("Pod", &path(console)).await?;
    eventually("a Pending finding with the scheduler's message", async || {
        let report = hub.get("ClusterReport", "cluster-1").await?;
        let mut findings = report["policies"][0]["findings"].as_array().into_iter().flatten();
        let pending = findings.find(|finding| finding["type"] == "Pending");
        ensure!(pending.is_some_and(|finding| finding["message"].to_string().contains("anti-affinity")), "{report:#}");
        Ok(())
    })
    .await;

    cluster.apply_object(&second).await?;
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await;
    let pods = ready_pods(cluster, "", 21 + 6).await;
    assert_eq!(pods.iter().filter(|pod| is_steered(pod) && is_on(pod, "infra")).count(), 21);
    let report = wait_findings(hub, "infra", &[]).await;
    assert_eq!(json!([report["checked"], report["exempt"]]), json!([27, 6]));
    Ok(())
}

#[tokio::test]
async fn console_marketplace_and_monitoring_move_to_infra_nodes() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let before = load(cluster).await?;
    let deployments = cluster.list("Deployment", "").await?;
    let availability = RefCell::new(Availability { fewest: PODS, fewest_by_budget: BTreeMap::new(), deleted: 0 });
    let watching = watch_availability(cluster, &availability).await?;
    tokio::select! {
        outcome = raise_the_mode(hub, cluster, &before, &deployments, &availability) => outcome,
        stopped = watching => Err(stopped),
        Err(stopped) = revert_deployments(cluster, &deployments) => Err(stopped),
        Err(stopped) = recreate_catalog_pods(cluster) => Err(stopped),
    }
}

async fn raise_the_mode(
    hub: &ControlPlane,
    cluster: &Cluster,
    before: &[Value],
    deployments: &[Value],
    availability: &RefCell<Availability>,
) -> Result<()> {
    let set_mode = async |mode: &str| place_on_infra(hub, "infra", &format!("{TARGETS}{mode}")).await;

    set_mode("mode: Audit").await?;
    let report = expect(hub, &[("AuditOnly", &pairs()), ("AuditOnly", &SINGLES)]).await;
    assert_eq!((&report["checked"], &report["counts"]), (&json!(32), &json!({"Misplaced": 21, "Unpinned": 2})));
    assert_eq!(report["exempt"], 9, "node-exporter's pods");
    let status = &wait_condition(hub, "NodePlacement", POLICY, "Compliant", "False").await["status"];
    assert_eq!(status["selected"], 1);
    assert_eq!(cluster.find("MutatingWebhookConfiguration", "berth-agent").await?, None);
    status_shows_the_misplaced_pods(hub, cluster).await;
    let mut map = Watch::start(cluster, &[]);
    map.until(|line| line == "Pods: 34 (21 Misplaced, 2 Unpinned)").await;

    set_mode("mode: Enforce").await?;
    expect(hub, &[("EnforceOnly", &pairs()), ("EnforceOnly", &SINGLES)]).await;
    assert_eq!(uids(&cluster.list("Pod", "").await?), uids(before), "no pod is evicted below the mode Evict");
    cluster.delete("Pod", &path(of(before, "downloads")[0])).await?;
    eventually("a restarted pod to land on an infra node", async || {
        let pods = cluster.list("Pod", "openshift-console").await?;
        ensure!(of(&pods, "downloads").iter().any(|pod| is_steered(pod) && is_serving(pod) && is_on(pod, "infra")));
        Ok(())
    })
    .await;

    set_mode("mode: Evict").await?;
    expect(hub, &[("SingleReplica", &SINGLES), ("StatefulSet", &STATEFUL_PAIRS), ("LocalData", &SCRATCH_PAIRS)]).await;
    // The catalog pods move although their emptyDirs are not listed, because OLM marks them as safe to evict.
    set_mode("mode: Evict\neviction: {allow: [SingleReplica, StatefulSet], scratchVolumes: [tmp, audit-log]}").await?;
    expect(hub, &[("LocalData", &STATEFUL_PAIRS)]).await;
    let held = ready_pods(cluster, "", PODS).await;
    STATEFUL_PAIRS.iter().for_each(|name| assert_eq!(uids(of(&held, name)), uids(of(before, name)), "{name}"));

    set_mode(&format!("mode: Evict\neviction: {}", documents(EXAMPLE)?[0]["spec"]["eviction"])).await?;
    let wait = ["wait", "--for=condition=Compliant", "--timeout=120s", "-n", "berth-policies", "nodeplacement/infra"];
    kubectl(hub, &wait).await.success();
    let after: Vec<_> = cluster.list("Pod", "").await?.into_iter().filter(is_serving).collect();
    assert_end_state(before, &after);
    map.until(|line| line == "+ Nothing needs attention.").await;
    map.interrupt().await;
    let report = expect(hub, &[]).await;
    assert_eq!(
        json!([report["compliant"], report["checked"], report["moving"], report["failedMoves"]]),
        json!([true, 32, 0, 0])
    );
    let status = &hub.get("NodePlacement", POLICY).await?["status"];
    assert_eq!(
        json!([status["selected"], status["compliant"], status["nonCompliant"], status["unknown"]]),
        json!([1, 1, 0, 0])
    );

    let seen = availability.borrow().clone();
    assert_eq!(
        seen.fewest_by_budget.values().collect::<Vec<_>>(),
        [&1; 8],
        "each pair moves one pod at a time: {seen:?}"
    );
    assert_eq!((seen.fewest, seen.deleted), (PODS - 1, 21), "one pod at a time, and each once");
    for (old, new) in deployments.iter().zip(cluster.list("Deployment", "").await?) {
        assert_eq!(old["metadata"]["generation"], new["metadata"]["generation"], "{} was edited", path(old));
    }
    let config = cluster.get("ConfigMap", "openshift-monitoring/cluster-monitoring-config").await?;
    assert_eq!(config["data"]["config.yaml"], "prometheusK8s:\n  retention: 15d\n");

    // The next pods of those that sat right by luck are pinned, and a DaemonSet's are left alone.
    for name in ["kube-state-metrics", "prometheus-k8s", "node-exporter"] {
        cluster.delete("Pod", &path(of(&after, name)[0])).await?;
    }
    wait_findings(hub, "infra", &[]).await;
    let renewed = ready_pods(cluster, "", PODS).await;
    assert!(!of(&renewed, "node-exporter").into_iter().any(is_steered));
    assert_eq!(renewed.iter().filter(|pod| is_steered(pod) && is_on(pod, "infra")).count(), 23);

    // An edit of a template does not last, which is why pods are steered instead.
    let edit = json!({"spec": {"template": {"spec": {"nodeSelector": {INFRA_ROLE: ""}}}}});
    cluster.patch("Deployment", &path(&deployments[0]), edit).await?;
    eventually_eq("the template", deployments[0]["spec"].clone(), async || {
        Ok(cluster.get("Deployment", &path(&deployments[0])).await?["spec"].take())
    })
    .await;

    hub.delete("NodePlacement", POLICY).await?;
    wait_gone(cluster, "MutatingWebhookConfiguration", "berth-agent").await;
    Ok(())
}

/// The hub's two views and the cluster's own map agree with the agent.
async fn status_shows_the_misplaced_pods(hub: &ControlPlane, cluster: &Cluster) {
    let status = async |plane: &ControlPlane, args: &[&str]| {
        let output = berth(plane, &[&["status", "-o", "json"], args].concat()).await;
        assert_eq!((output.code, &*output.stderr), (Some(1), ""));
        parse(&output.stdout)
    };
    let (fleet, detail, map) = tokio::join!(status(hub, &[]), status(hub, &["cluster-1"]), status(cluster, &[]));
    let worst = &fleet["findings"][0];
    assert_eq!(json!([worst["type"], worst["count"], worst["policy"]]), json!(["Misplaced", 21, POLICY]));
    let places = |findings: &Value| {
        let findings = findings.as_array().unwrap().iter();
        BTreeSet::from_iter(
            findings.map(|finding| json!([finding["type"], finding["name"], finding["node"]]).to_string()),
        )
    };
    assert_eq!(places(&map["findings"]), places(&detail["policies"][0]["findings"]));
    assert_eq!((places(&map["findings"]).len(), &map["policies"]), (23, &json!([POLICY])));
}

/// Loads the fixture, and returns its pods once they sit as it says.
async fn load(cluster: &Cluster) -> Result<Vec<Value>> {
    futures::future::try_join_all(berth_sandbox::owner_crds().iter().map(|crd| cluster.apply_object(crd))).await?;
    load_fixture(cluster, INFRA).await?;
    let pods = ready_pods(cluster, "", PODS).await;

    // Two pods came to infra nodes before those were tainted. The real scheduler has to repeat that history.
    let nodes = cluster.select("Node", "", "node-role.kubernetes.io/worker").await?;
    for node in &nodes {
        let is_worker = node["metadata"]["labels"][INFRA_ROLE].is_null();
        cluster.patch("Node", &path(node), json!({"spec": {"taints": null, "unschedulable": is_worker}})).await?;
    }
    for name in ["kube-state-metrics", "prometheus-k8s"] {
        cluster.delete("Pod", &path(of(&pods, name)[0])).await?;
    }
    let pods = ready_pods(cluster, "", PODS).await;
    for node in &nodes {
        let spec = json!({"taints": node["spec"]["taints"], "unschedulable": false});
        cluster.patch("Node", &path(node), json!({"spec": spec})).await?;
    }
    Ok(pods)
}

/// Waits until just these workloads are Misplaced, for these reasons.
async fn expect(hub: &Objects, misplaced: &[(&str, &[&str])]) -> Value {
    let findings =
        misplaced.iter().flat_map(|(reason, names)| names.iter().map(move |name| format!("Misplaced {reason} {name}")));
    let findings: Vec<_> = findings.collect();
    wait_findings(hub, "infra", &findings.iter().map(String::as_str).chain(LUCKY).collect::<Vec<_>>()).await
}

fn assert_end_state(before: &[Value], after: &[Value]) {
    assert_eq!(after.len(), PODS);
    for name in pairs().iter().chain(&SINGLES) {
        let old = &of(before, name)[0]["spec"];
        for pod in of(after, name).into_iter().filter(|pod| pod["metadata"]["name"] != "prometheus-k8s-0") {
            let (spec, os) = (&pod["spec"], "kubernetes.io/os");
            assert!(is_on(pod, "infra") && is_steered(pod) && spec["nodeSelector"][MASTER_ROLE].is_null(), "{pod:#}");
            assert_eq!(
                (&spec["nodeSelector"][os], &spec["affinity"]),
                (&old["nodeSelector"][os], &old["affinity"]),
                "{name}"
            );
            assert_eq!(pod["metadata"]["annotations"]["berth.dev/placed-by"], POLICY);
        }
    }
    let staying = [
        ("node-exporter", 9, "ocp4"),
        ("marketplace-operator", 1, "master"),
        ("cluster-monitoring-operator", 1, "master"),
        ("kube-state-metrics", 1, "infra"),
        ("prometheus-k8s-0", 1, "infra"),
    ];
    for (name, count, node) in staying {
        let pods = of(after, name);
        assert!(pods.len() == count && pods.iter().all(|pod| is_on(pod, node) && !is_steered(pod)), "{name}");
        assert_eq!(uids(pods), uids(of(before, name)), "{name}");
    }
}

/// The pods of a workload. Controllers add at most two parts to its name, so a longer name is another workload's.
fn of<'a>(pods: &'a [Value], workload: &str) -> Vec<&'a Value> {
    let suffix = |pod: &'a Value| pod["metadata"]["name"].as_str().unwrap().strip_prefix(workload);
    pods.iter().filter(|pod| suffix(pod).is_some_and(|rest| rest.matches('-').count() <= 2)).collect()
}

fn is_on(pod: &Value, role: &str) -> bool {
    pod["spec"]["nodeName"].as_str().is_some_and(|node| node.contains(role))
}

fn path(object: &Value) -> String {
    let text = |field| object["metadata"][field].as_str().unwrap_or_default();
    format!("{}/{}", text("namespace"), text("name"))
}

/// Does what the console and monitoring operators do to their Deployments.
async fn revert_deployments(cluster: &Objects, wanted: &[Value]) -> Result<()> {
    loop {
        for (wanted, live) in wanted.iter().zip(cluster.list("Deployment", "").await?) {
            if live["spec"] != wanted["spec"] {
                let patch = json!([{"op": "replace", "path": "/spec", "value": wanted["spec"]}]);
                let namespace = live["metadata"]["namespace"].as_str().unwrap();
                let api = Api::<k8s_openapi::api::apps::v1::Deployment>::namespaced(cluster.client(), namespace);
                let patch = kube::api::Patch::Json::<()>(serde_json::from_value(patch)?);
                api.patch(live["metadata"]["name"].as_str().unwrap(), &Default::default(), &patch).await?;
            }
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

/// Does what OLM does: gives each CatalogSource that has no pod a new one, from its `grpcPodConfig`.
async fn recreate_catalog_pods(cluster: &Objects) -> Result<()> {
    let namespace = "openshift-marketplace";
    let sources = cluster.list("CatalogSource", namespace).await?;
    loop {
        let pods = cluster.list("Pod", namespace).await?;
        for source in &sources {
            let name = source["metadata"]["name"].as_str().unwrap();
            if of(&pods, name).is_empty() {
                let (version, uid) = ("operators.coreos.com/v1alpha1", &source["metadata"]["uid"]);
                let owner = json!({"apiVersion": version, "kind": "CatalogSource", "name": name, "uid": uid, "controller": true});
                let metadata = json!({
                    "generateName": format!("{name}-"), "namespace": namespace,
                    "labels": {"olm.catalogSource": name}, "ownerReferences": [owner],
                    "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
                });
                let config = &source["spec"]["grpcPodConfig"];
                let spec = json!({
                    "nodeSelector": config["nodeSelector"], "tolerations": config["tolerations"],
                    "priorityClassName": config["priorityClassName"],
                    "volumes": [{"name": "utilities", "emptyDir": {}}, {"name": "catalog-content", "emptyDir": {}}],
                    "containers": [{"name": "registry-server", "image": source["spec"]["image"]}],
                });
                cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
            }
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

/// The worst that the API server has ever held.
#[derive(Clone, Debug)]
struct Availability {
    /// The fewest serving pods in the whole cluster.
    fewest: usize,
    fewest_by_budget: BTreeMap<String, usize>,
    deleted: usize,
}

async fn watch_availability(cluster: &Objects, worst: &RefCell<Availability>) -> Result<impl Future<Output = Error>> {
    let selector =
        |budget: &Value| Selector::compile(&serde_json::from_value(budget["spec"]["selector"].clone()).unwrap());
    let budgets = cluster.list("PodDisruptionBudget", "").await?;
    let budgets: Vec<_> = budgets.iter().map(|budget| (path(budget), selector(budget).unwrap())).collect();
    let api = Api::<Pod>::all(cluster.client());
    let list = api.list(&ListParams::default()).await?;
    let mut events =
        api.watch(&WatchParams::default(), list.metadata.resource_version.as_ref().unwrap()).await?.boxed();
    let mut pods: BTreeMap<_, _> = list.into_iter().map(|pod| (pod.metadata.uid.clone(), pod)).collect();

    let mut deleted = BTreeSet::new();
    Ok(async move {
        while let Some(Ok(event)) = events.next().await {
            let (WatchEvent::Added(pod) | WatchEvent::Modified(pod) | WatchEvent::Deleted(pod)) = event else {
                continue;
            };
            deleted.extend(pod.metadata.deletion_timestamp.as_ref().and(pod.metadata.uid.clone()));
            pods.insert(pod.metadata.uid.clone(), pod);
            let serving: Vec<_> = pods.values().filter(|pod| is_serving(&json!(pod))).collect();
            let mut worst = worst.borrow_mut();
            (worst.fewest, worst.deleted) = (worst.fewest.min(serving.len()), deleted.len());
            for (name, selector) in &budgets {
                let healthy = serving
                    .iter()
                    .filter(|pod| pod.metadata.labels.iter().any(|labels| selector.matches(labels)))
                    .count();
                worst
                    .fewest_by_budget
                    .entry(name.clone())
                    .and_modify(|fewest| *fewest = healthy.min(*fewest))
                    .or_insert(healthy);
            }
        }
        anyhow!("the watch of pods ended")
    })
}
