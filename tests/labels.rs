//! Labels reach nodes, namespaces and pods, follow their sources, and go only when they should.

mod node_pools;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_sandbox::Hub;
use serde_json::{Value, json};

use crate::harness::policy::{deployment, is_serving, make_infra, place_on_infra, ready_pods, uids, wait_findings};
use crate::harness::*;

const FIXTURE: &str = include_str!("fixtures/machineset.yaml");
const EXAMPLE: &str = include_str!("../examples/machine-labels/policy.yaml");
const KIND: &str = "LabelPropagation";
const SET: &str = "machine.openshift.io/v1beta1/MachineSet";
const WORKERS: &str = "openshift-machine-api/aro-x7k2p-worker-eastus1";
const OLD: &str = "aro-x7k2p-worker-eastus1-old4b";
const NEW: &str = "aro-x7k2p-worker-eastus1-new7q";
const LATE: &str = "aro-x7k2p-worker-eastus1-new9z";
const INFRA_NODE: &str = "aro-x7k2p-infra-eastus2-h5t2c";
const BATCH: &str = "batch-vm-0";
const TEAM: &str = "example.com/team";

#[tokio::test]
async fn labels_follow_their_sources() -> Result<()> {
    let fleet = Fleet::with(1).hub_flags(&["--grace=4s", "--taint-after=1s"]);
    let flags = ["--settle=5m", "--protect-namespaces=vault*", "--allow-labels=pod-security.kubernetes.io/warn"];
    let mut fleet = fleet.agent_flags(&flags).start().await;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];

    machine_sets(hub, cluster).await?;
    edits_at_the_source(hub, cluster).await?;
    other_routes(hub, cluster).await?;
    selected_keys(hub, cluster).await?;
    outage(hub, cluster).await?;
    pruning(hub, cluster).await
}

async fn machine_sets(hub: &Hub, cluster: &Cluster) -> Result<()> {
    let mut example = documents(EXAMPLE)?;
    example[2]["spec"]["mode"] = json!("Audit");
    for object in &example {
        hub.apply_object(object).await?;
    }
    // The CRDs come after the agent has begun to look for them.
    wait_compliant(hub, "machine-labels").await;
    install_owner_crds(cluster).await?;
    load_fixture(cluster, FIXTURE).await?;
    let machines = async || cluster.list("machine.openshift.io/v1beta1/Machine", "").await;
    let (machines_before, mut nodes) = (machines().await?, cluster.list("Node", "").await?);

    // The infra node lacks a taint too.
    let mut unlabelled = [OLD, NEW, INFRA_NODE, INFRA_NODE, BATCH].map(|node| format!("Node/{node}"));
    unlabelled.sort();
    let found = audited(cluster).await?;
    assert_eq!(Vec::from_iter(found.iter().filter_map(|line| line.rsplit(' ').next())), unlabelled);

    let faults = [("WrongPath", OLD), ("WrongPath", NEW), ("OlderMachine", INFRA_NODE), ("WrongDomain", BATCH)];
    let report = wait_faults(hub, "machine-labels", &faults).await;
    let wrong_path = report["findings"].as_array().into_iter().flatten().find(|finding| finding["name"] == OLD);
    let remedy = wrong_path.and_then(|finding| finding["remedy"].as_str()).unwrap_or_default();
    assert!(remedy.contains("spec.template.spec.metadata.labels"), "{report:#}");
    assert_eq!(label(cluster, "Node", OLD, TEAM).await?, None, "Audit writes nothing");

    hub.apply(EXAMPLE).await?;
    wait_compliant(hub, "machine-labels").await;
    for node in &mut nodes {
        let name = node["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let metadata = &mut node["metadata"];
        let gain = match &*name {
            OLD | NEW => Some((TEAM, "payments")),
            INFRA_NODE => Some(("node-role.kubernetes.io/infra", "")),
            BATCH => Some((TEAM, "analytics")),
            _ => None,
        };
        let now = cluster.get("Node", &name).await?["metadata"].take();
        gain.into_iter().for_each(|(key, value)| metadata["labels"][key] = json!(value));
        assert_eq!(own_labels(&now), own_labels(metadata), "{name}");
        assert_eq!(now["annotations"]["berth.dev/labels"].as_str(), gain.map(|(key, _)| key), "{name}");
        let synced = "cluster.x-k8s.io/labels-from-machine";
        assert_eq!(now["annotations"][synced], metadata["annotations"][synced], "{name}");
    }
    let taints = cluster.get("Node", INFRA_NODE).await?["spec"]["taints"].take();
    assert_eq!(taints, json!([{"key": "node-role.kubernetes.io/infra", "effect": "NoSchedule"}]));
    assert_eq!(machines().await?, machines_before);
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": LATE}})).await?;
    let (machine, joined) = (
        format!("openshift-machine-api/{LATE}"),
        json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.9"}]}),
    );
    wait_faults(hub, "machine-labels", &[("Unlinked", LATE)]).await;
    cluster.patch_status("Node", LATE, joined.clone()).await?;
    cluster.patch_status("machine.openshift.io/v1beta1/Machine", &machine, joined).await?;
    wait_label(cluster, "Node", LATE, TEAM, Some("payments")).await;

    assert_eq!(audited(cluster).await?, [""; 0]);

    Ok(())
}

async fn edits_at_the_source(hub: &Hub, cluster: &Cluster) -> Result<()> {
    let set = async |labels| cluster.patch(SET, WORKERS, template(labels)).await;
    let busy_writer = async {
        for number in 0..60 {
            set_labels(cluster, "Node", OLD, json!({format!("other-{number}"): "kept"})).await?;
        }
        anyhow::Ok(())
    };
    let edits = async {
        for value in [Some("gold"), Some("silver"), Some("bronze"), None] {
            set(json!({"tier": value})).await?;
            for node in [OLD, NEW] {
                wait_label(cluster, "Node", node, "tier", value).await;
            }
        }
        Ok(())
    };
    tokio::try_join!(busy_writer, edits)?;
    let labels = cluster.get("Node", OLD).await?["metadata"]["labels"].take();
    assert!((0..60).all(|number| labels[format!("other-{number}")] == "kept"), "{labels:#}");

    // One value was there first, and one is written over Berth's.
    set(json!({"example.com/rack": "r1"})).await?;
    wait_label(cluster, "Node", NEW, "example.com/rack", Some("r1")).await;
    set_labels(cluster, "Node", NEW, json!({"example.com/rack": "r7"})).await?;
    wait_faults(hub, "machine-labels", &[("OtherWriter", OLD), ("OtherWriter", NEW)]).await;
    set(json!({"example.com/rack": null})).await?;
    for (node, kept) in [(LATE, None), (OLD, Some("r12")), (NEW, Some("r7"))] {
        wait_label(cluster, "Node", node, "example.com/rack", kept).await;
    }
    wait_compliant(hub, "machine-labels").await;
    Ok(())
}

async fn other_routes(hub: &Hub, cluster: &Cluster) -> Result<()> {
    let namespaces = [
        ("shop", json!({"tenant": "true", "app": "shop"})),
        ("vault-1", json!({"tenant": "true"})),
        ("clusters", json!({})),
        ("clusters-example", json!({"hypershift.openshift.io/hosted-control-plane": "true"})),
    ];
    for (name, labels) in namespaces {
        let metadata = json!({"name": name, "labels": labels});
        cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    }
    cluster.apply_object(&deployment("shop", "web", 2, json!({}))).await?;
    policy::bare_pod(cluster, "clusters-example", "etcd").await?;
    let mut hosted = documents(include_str!("fixtures/hosted-control-plane.yaml"))?;
    hosted.retain(|object| object["kind"] == "HostedCluster");
    let mut hosted = json!({"apiVersion": hosted[0]["apiVersion"], "kind": "HostedCluster", "spec": hosted[0]["spec"]});
    hosted["metadata"] = json!({"namespace": "clusters", "name": "example", "labels": {"plan": "a", "customer": "x"}});
    hosted["spec"]["labels"] = json!({"plan": "b"});
    cluster.apply_object(&hosted).await?;
    let [warn, enforce] = ["warn", "enforce"].map(|mode| format!("pod-security.kubernetes.io/{mode}"));
    let labels = json!({"cost-center": "17", "site": "oslo", &warn: "baseline", &enforce: "privileged"});
    set_labels(hub, "ManagedCluster", "cluster-1", labels).await?;

    let tenants = json!({"matchLabels": {"tenant": "true"}});
    let rules = json!([
        {"from": "ManagedCluster", "to": "Node", "keys": ["site"]},
        {"from": "ManagedCluster", "to": "Namespace", "keys": ["cost-*", warn, enforce], "targetSelector": tenants},
        {"from": "Namespace", "to": "Pod", "keys": ["cost-center", "app"], "selector": tenants},
        {"from": "HostedCluster", "to": "Pod", "keys": ["*"]},
        {"from": "HostedCluster", "to": "Namespace", "keys": ["plan"]},
    ]);
    let spec = json!({"placementRef": {"name": "all"}, "mode": "Enforce", "prune": true, "rules": rules});
    let metadata = json!({"namespace": "berth-policies", "name": "routes"});
    hub.apply_object(&json!({"apiVersion": "berth.dev/v1alpha1", "kind": KIND, "metadata": metadata, "spec": spec}))
        .await?;

    let pods = ready_pods(cluster, "shop", 2).await;
    let [first, second] = [0, 1].map(|index| pods[index]["metadata"]["name"].as_str().unwrap_or_default());
    let pod = format!("shop/{first}");
    let faults = [("NotAllowed", "shop"), ("ProtectedNamespace", "vault-1"), ("SelectorKey", first)];
    wait_faults(hub, "routes", &[&faults[..], &[("SelectorKey", second)]].concat()).await;
    let expected = [
        ("Node", BATCH, "site", Some("oslo")),
        ("Namespace", "shop", &warn, Some("baseline")),
        ("Pod", &pod, "cost-center", Some("17")),
        ("Pod", "clusters-example/etcd", "customer", Some("x")),
        ("Pod", "clusters-example/etcd", "plan", Some("b")),
        ("Namespace", "clusters-example", "plan", Some("b")),
        ("Pod", &pod, "app", Some("web")),
        ("Namespace", "shop", &enforce, None),
        ("Namespace", "vault-1", "cost-center", None),
        ("Namespace", "clusters", "cost-center", None),
    ];
    for (kind, name, key, value) in expected {
        wait_label(cluster, kind, name, key, value).await;
    }
    for value in [None, Some("18")] {
        set_labels(hub, "ManagedCluster", "cluster-1", json!({"cost-center": value, &enforce: null})).await?;
        wait_label(cluster, "Pod", &pod, "cost-center", value).await;
    }
    wait_compliant(hub, "routes").await;
    Ok(())
}

/// A tenant labels its HostedCluster with keys that a NetworkPolicy and a webhook select namespaces by.
async fn selected_keys(hub: &Hub, cluster: &Cluster) -> Result<()> {
    let allow_from = async |key: &str| {
        let peer = json!({"namespaceSelector": {"matchLabels": {key: "yes"}}});
        let spec = json!({"podSelector": {}, "ingress": [{"from": [peer]}]});
        let metadata = json!({"namespace": "shop", "name": key});
        let policy =
            json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec});
        cluster.apply_object(&policy).await
    };
    let label_source = async |labels| set_labels(cluster, "HostedCluster", "clusters/example", labels).await;
    let expect = async |key, value| wait_label(cluster, "Namespace", "clusters-example", key, value).await;
    allow_from("x-router").await?;
    label_source(json!({"x-router": "yes", "x-later": "yes", "x-scanned": "yes", "x-plain": "yes"})).await?;
    let rules = json!([{"from": "HostedCluster", "to": "Namespace", "keys": ["x-*"]}]);
    let spec = json!({"placementRef": {"name": "all"}, "mode": "Enforce", "rules": rules});
    let metadata = json!({"namespace": "berth-policies", "name": "globbed"});
    let policy = json!({"apiVersion": "berth.dev/v1alpha1", "kind": KIND, "metadata": metadata, "spec": spec});
    hub.apply_object(&policy).await?;
    expect("x-later", Some("yes")).await;
    expect("x-router", None).await;

    // It has no rules, so it is never called.
    cluster
        .apply(
            "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: scanner},
              webhooks: [{name: scanner.example.com, admissionReviewVersions: [v1], sideEffects: None,
                clientConfig: {service: {namespace: shop, name: scanner}},
                namespaceSelector: {matchExpressions: [{key: x-scanned, operator: Exists}]}}]}",
        )
        .await?;
    allow_from("x-later").await?;
    expect("x-later", None).await;
    label_source(json!({"x-scanned": null, "x-plain": null})).await?;
    expect("x-plain", None).await;
    expect("x-scanned", Some("yes")).await;

    let file = cluster.dir().join("globbed.json");
    std::fs::write(&file, policy.to_string())?;
    let audit = parse(&berth(cluster, &["audit", "-o", "json", "-f", file.to_str().unwrap()]).await.success());
    assert_eq!((&audit["policies"][0]["counts"], &audit["preview"]["labels"]), (&json!({"Protected": 3}), &json!([])));
    eventually_eq("the agent's findings", audit["policies"][0]["findings"].clone(), async || {
        Ok(wait_faults(hub, "globbed", &[("SelectsNamespaces", "clusters-example")]).await["findings"].take())
    })
    .await;

    cluster.delete("NetworkPolicy", "shop/x-router").await?;
    expect("x-router", Some("yes")).await;
    hub.delete(KIND, "berth-policies/globbed").await?;
    Ok(())
}

/// The cluster is cut off until it is deselected, and stays deselected for a while after it is back.
async fn outage(hub: &mut Hub, cluster: &mut Cluster) -> Result<()> {
    // Nothing but a cordon keeps the pods from being moved.
    make_infra(cluster, "aro-x7k2p-byo-0").await?;
    for node in ["aro-x7k2p-byo-0", INFRA_NODE] {
        cluster.patch("Node", node, json!({"spec": {"unschedulable": true}})).await?;
    }
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: tools}}").await?;
    cluster.apply_object(&deployment("tools", "cache", 2, json!({}))).await?;
    let pods = uids(&ready_pods(cluster, "tools", 2).await);
    place_on_infra(hub, "infra", "{mode: Evict, whenUnsatisfiable: Pend, targets: [{namespaces: {names: [tools]}}]}")
        .await?;
    wait_findings(hub, "infra", &["Misplaced NoNodeFits cache"]).await;

    let selected = async |count: u64| {
        let probe =
            async || Ok(hub.get("Placement", "berth-policies/all").await?["status"]["numberOfSelectedClusters"].take());
        eventually_eq("the selected clusters", count, probe).await;
    };
    let select_by = async |selector| {
        let predicates = json!([{"requiredClusterSelector": {"labelSelector": {"matchLabels": selector}}}]);
        hub.patch("Placement", "berth-policies/all", json!({"spec": {"predicates": predicates}})).await
    };
    cluster.agent.kill();
    selected(0).await;
    let taints = hub.get("ManagedCluster", "cluster-1").await?["spec"]["taints"].to_string();
    assert!(taints.contains("unreachable"), "{taints}");
    select_by(json!({"held": "back"})).await?;
    let set_cordon = async |cluster: &Cluster, on: bool| {
        cluster.patch("Node", INFRA_NODE, json!({"spec": {"unschedulable": on}})).await
    };
    set_cordon(cluster, false).await?;
    cluster.agent.restart().await?;

    let cluster = &*cluster;
    let withdrawn =
        async || Ok(cluster.get("Assignment", "berth-policies.all").await?["spec"]["withdrawnAt"].is_string());
    let untouched = async || {
        ensure!(label(cluster, "Node", BATCH, "site").await?.is_some(), "a label is gone");
        let now = cluster.list("Pod", "tools").await?;
        ensure!(uids(&now) == pods && now.iter().all(is_serving), "{now:#?}");
        Ok(())
    };
    eventually_eq("the withdrawal", true, withdrawn).await;
    // Longer than pruning waits in any case.
    consistently("an unsettled withdrawal changes nothing", Duration::from_secs(11), untouched).await;
    set_cordon(cluster, true).await?;
    select_by(json!({})).await?;
    selected(1).await;
    eventually_eq("the withdrawal", false, withdrawn).await;
    wait_compliant(hub, "routes").await;
    untouched().await?;
    assert!(!cluster.agent.log().contains("\"site\": None"), "a label was removed and written again");
    Ok(())
}

/// Both policies are deleted while the agent is down. Only `routes` prunes.
async fn pruning(hub: &mut Hub, cluster: &mut Cluster) -> Result<()> {
    cluster.agent.kill();
    for policy in ["routes", "machine-labels"] {
        hub.delete(KIND, &format!("berth-policies/{policy}")).await?;
    }
    hub.server.kill();
    cluster.agent.set_flags(&["--settle=1s"]);
    cluster.agent.restart().await?;
    cluster.patch(SET, WORKERS, template(json!({TEAM: null, "offline": "yes"}))).await?;
    wait_label(cluster, "Node", OLD, "offline", Some("yes")).await;
    assert_eq!(label(cluster, "Node", OLD, TEAM).await?.as_deref(), Some("payments"), "nothing goes without the hub");

    // The agent restarts once more after the policies have left its Assignment, and before it has pruned.
    hub.server.restart().await?;
    eventually("the policies to be dropped", async || {
        let assignment = cluster.find("Assignment", "berth-policies.all").await?.unwrap_or_default();
        ensure!(!assignment["spec"].to_string().contains(KIND), "{assignment:#}");
        Ok(())
    })
    .await;
    cluster.agent.restart().await?;
    let pruned =
        [("Node", OLD, "site"), ("Namespace", "shop", "cost-center"), ("Pod", "clusters-example/etcd", "plan")];
    for (kind, name, key) in pruned {
        wait_label(cluster, kind, name, key, None).await;
    }
    let ledger = async || Ok(cluster.get("ConfigMap", "berth-agent/berth-labels").await?["data"]["policies"].take());
    eventually_eq("the ledger", "{}", ledger).await;
    assert!(cluster.get("Namespace", "shop").await?["metadata"]["annotations"]["berth.dev/labels"].is_null());
    assert_eq!(label(cluster, "Node", BATCH, TEAM).await?.as_deref(), Some("analytics"));
    Ok(())
}

fn template(labels: Value) -> Value {
    json!({"spec": {"template": {"metadata": {"labels": labels}}}})
}

/// Without the two that Kubernetes adds to a new Node in its own time.
fn own_labels(metadata: &Value) -> Vec<(&String, &Value)> {
    let labels = metadata["labels"].as_object().into_iter().flatten();
    labels.filter(|(key, _)| !key.starts_with("beta.kubernetes.io/")).collect()
}

async fn set_labels(objects: &Objects, kind: &str, name: &str, labels: Value) -> Result<Value> {
    objects.patch(kind, name, json!({"metadata": {"labels": labels}})).await
}

async fn label(objects: &Objects, kind: &str, name: &str, key: &str) -> Result<Option<String>> {
    Ok(objects.get(kind, name).await?["metadata"]["labels"][key].as_str().map(String::from))
}

async fn wait_label(objects: &Objects, kind: &str, name: &str, key: &str, value: Option<&str>) {
    let probe = async || label(objects, kind, name, key).await;
    eventually_eq(&format!("{key} of {kind} {name}"), value.map(String::from), probe).await;
}

async fn wait_compliant(hub: &Objects, policy: &str) {
    wait_condition(hub, KIND, &format!("berth-policies/{policy}"), "Compliant", "True").await;
}

/// Waits until the policy has exactly these findings, each as its reason and its object's name.
async fn wait_faults(hub: &Objects, policy: &str, expected: &[(&str, &str)]) -> Value {
    eventually(&format!("the findings {expected:?}"), async || {
        let cluster = hub.get("ClusterReport", "cluster-1").await?;
        let report = cluster["policies"].as_array().into_iter().flatten().find(|report| report["name"] == policy);
        let report = report.context("no report")?;
        let findings = report["findings"].as_array().into_iter().flatten();
        let seen = BTreeSet::from_iter(
            findings.filter_map(|finding| finding["reason"].as_str().zip(finding["name"].as_str())),
        );
        ensure!(seen == expected.iter().copied().collect(), "{report:#}");
        Ok(report.clone())
    })
    .await
}
