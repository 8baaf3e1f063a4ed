//! What a hosting cluster and its tenants may not do.

use anyhow::{Context, Result};
use berth_proto::v1;
use berth_sandbox::Sandbox;
use serde_json::json;
use tonic::Code;

use super::{AGENT, HOSTS, POLICY, container, import, sources::HOSTED_CLUSTER, start, wait_sources};
use crate::{gateway::Agent, harness::*};

const OTHERS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: a-team}}
---
{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: east-taken}, spec: {hubAcceptsClient: false}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: pci}
spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {matchLabels: {pci: 'true'}}}}
";

#[tokio::test(flavor = "multi_thread")]
async fn each_refusal_has_its_reason_and_holds_up_no_other_source() -> Result<()> {
    let hub_flags = ["--policy-namespaces=berth-policies,a-team"];
    let mut fleet =
        start(&[("demo", Role::Bare)], &hub_flags, &["--max-mode=Enforce", "--import-namespaces=clusters,more"])
            .await?;
    let Sandbox { hub, clusters, guests, .. } = &mut *fleet;
    let (host, guest) = (&mut clusters[0], &guests[0]);
    hub.apply(OTHERS).await?;
    host.apply("{apiVersion: v1, kind: Namespace, metadata: {name: private}}").await?;
    let good = std::fs::read_to_string(&guest.kubeconfig)?;
    let marker = host.dir().join("has-run");
    let edited = |pointer: &str, value| {
        let mut kubeconfig = parse(&good);
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        kubeconfig.to_string()
    };
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]});
    let sources = [
        ("clusters/a-silent", edited("/clusters/0/cluster/server", format!("https://{}", silent.local_addr()?).into())),
        ("clusters/demo", good.clone()),
        ("clusters/exec", edited("/users/0/user", json!({"exec": exec}))),
        ("clusters/file", edited("/users/0/user", json!({"tokenFile": guest.kubeconfig}))),
        ("clusters/line-break", edited("/users/0/user", json!({"token": "a\n"}))),
        ("clusters/taken", good.clone()),
        ("private/hidden", good.clone()),
    ];
    for (key, kubeconfig) in &sources {
        HOSTED_CLUSTER.create(host, key, json!({"env": "dev"})).await?;
        HOSTED_CLUSTER.make_ready(host, key, kubeconfig).await?;
    }
    let mut expected = vec![
        "a-silent Waiting GuestUnreachable",
        "exec Failed KubeconfigRefused",
        "file Failed KubeconfigRefused",
        "hidden Failed NamespaceNotAllowed",
        "line-break Failed KubeconfigRefused",
        "taken Failed NameTaken",
        "demo Imported ModeLimited",
    ];
    import(hub, "guests", json!({"copyLabels": ["*"], "agent": {"maxMode": "Evict"}})).await?;
    let status = wait_sources(hub, POLICY, &expected).await;
    assert_eq!(json!([status["imported"], status["waiting"], status["failed"]]), json!([1, 1, 5]));
    assert!(!marker.exists());
    let deployment = guest.get("Deployment", AGENT).await?;
    assert!(container(&deployment)["args"].as_array().context("no flags")?.contains(&"--max-mode=Enforce".into()));
    assert_eq!(hub.get("ManagedCluster", "east-taken").await?["metadata"].get("annotations"), None);
    for (account, answer) in [("berth-agent", "no"), ("berth-importer", "yes")] {
        let user = format!("--as=system:serviceaccount:berth-agent:{account}");
        assert_eq!(
            kubectl(host, &["auth", "can-i", "get", "secrets", "-n", "clusters", &user]).await.stdout.trim(),
            answer
        );
    }

    // A second source with the same name, a second one for the same cluster, and a label that another set selects by.
    for key in ["more/demo", "more/twin"] {
        HOSTED_CLUSTER.create(host, key, json!({"env": "other"})).await?;
        HOSTED_CLUSTER.make_ready(host, key, &good).await?;
    }
    host.patch("HostedCluster", "clusters/demo", json!({"metadata": {"labels": {"pci": "true"}}})).await?;
    expected.splice(6.., ["demo Imported LabelsWithheld", "demo Failed NameConflict", "twin Failed AlreadyJoined"]);
    wait_sources(hub, POLICY, &expected).await;
    let metadata = hub.get("ManagedCluster", "east-demo").await?["metadata"].take();
    assert_eq!(
        json!([metadata["annotations"]["berth.dev/hosted-by"], metadata["labels"]["env"], metadata["labels"]["pci"]]),
        json!(["east/clusters/demo", "dev", null])
    );
    assert_eq!(hub.list("ManagedCluster", "").await?.len(), 3);

    let only_demo = json!({"matchLabels": {"pci": "true"}});
    import(hub, "guests", json!({"selector": only_demo, "clusterSet": "pci"})).await?;
    wait_sources(hub, POLICY, &["demo Failed SetNotBound"]).await;
    import(hub, "guests", json!({"selector": only_demo, "agent": {"image": "other.example/berth-agent:1"}})).await?;
    wait_sources(hub, POLICY, &["demo Failed ImageNotAllowed"]).await;
    assert_eq!(guest.get("Deployment", AGENT).await?["spec"], deployment["spec"]);

    // A policy in a namespace that comes first by name does not take the guest, whichever name it would give it.
    import(hub, "guests", json!({"selector": only_demo, "copyLabels": ["env"]})).await?;
    wait_sources(hub, POLICY, &["demo Imported"]).await;
    hub.apply(
        &[include_str!("../../examples/infra-nodes/binding.yaml"), HOSTS]
            .join("---\n")
            .replace("berth-policies", "a-team"),
    )
    .await?;
    for template in ["{host}-{name}", "a-{name}"] {
        let spec = json!({"placementRef": {"name": "hosts"}, "mode": "Enforce", "source": "HostedCluster", "selector": only_demo, "nameTemplate": template});
        let metadata = json!({"name": "guests", "namespace": "a-team"});
        hub.apply_object(
            &json!({"apiVersion": "berth.dev/v1alpha1", "kind": "ClusterImport", "metadata": metadata, "spec": spec}),
        )
        .await?;
        host.importer.restart().await?;
        wait_sources(hub, "a-team/guests", &["demo Failed Overridden"]).await;
        wait_sources(hub, POLICY, &["demo Imported"]).await;
        assert_eq!(hub.get("ManagedCluster", "east-demo").await?["metadata"]["labels"]["env"], "dev");
    }
    hub.delete("ClusterImport", "a-team/guests").await?;

    let max_mode = async || {
        let deployment = guest.get("Deployment", AGENT).await?;
        let mut flags = container(&deployment)["args"].as_array().context("no flags")?.iter();
        flags.find(|flag| flag.to_string().contains("--max-mode")).cloned().context("no mode")
    };
    host.importer.set_flags(&["--max-mode=Audit"]);
    host.importer.restart().await?;
    eventually_eq("the guest to follow its host down", "--max-mode=Audit", max_mode).await;

    // An agent that no importer has installed keeps its own limits.
    guest
        .patch("Deployment", AGENT, json!({"metadata": {"annotations": {"berth.dev/imported-by": "klusterlet"}}}))
        .await?;
    host.importer.set_flags(&["--max-mode=Enforce"]);
    host.importer.restart().await?;
    import(hub, "guests", json!({"selector": only_demo})).await?;
    wait_sources(hub, POLICY, &["demo Imported JoinedOtherwise"]).await;
    assert_eq!(max_mode().await?, "--max-mode=Audit");

    // Another cluster calls the hub by itself.
    let policy = hub.get("ClusterImport", POLICY).await?["metadata"].take();
    let policy = Some(v1::ImportPolicy {
        uid: policy["uid"].as_str().unwrap_or_default().into(),
        generation: policy["generation"].as_i64().unwrap_or_default(),
    });
    let source = Some(v1::SourceName { namespace: "clusters".into(), name: "demo".into() });
    let guest = Some(v1::Guest::default());
    let request = v1::ImportRequest {
        policy: policy.clone(),
        source: source.clone(),
        guest,
        hub_address: "hub:443".into(),
        ..<_>::default()
    };
    let west = Agent::joined(&fleet, "west").await;
    let refusal = west.hub().await.import(request.clone()).await.unwrap_err();
    assert!(
        refusal.code() == Code::FailedPrecondition && refusal.message().contains("selects this cluster"),
        "{refusal}"
    );
    assert_eq!(west.stranger().hub().await.import(request).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(
        west.hub().await.detach_guest(v1::DetachGuestRequest { policy, source }).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    Ok(())
}
