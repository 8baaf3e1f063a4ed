//! ClusterImport: a hosting cluster's importer joins real second control planes to the hub, with no person's help.

mod klusterlet;
mod sources;
mod trust;

use anyhow::{Context, Result, ensure};
use berth_sandbox::Sandbox;
use serde_json::{Value, json};

use self::sources::HOSTED_CLUSTER;
use crate::harness::{policy::*, *};

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const POLICY: &str = "berth-policies/guests";
const AGENT: &str = "berth-agent/berth-agent";
const HOSTS: &str = "
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: hosts, namespace: berth-policies}
spec: {predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {role: host}}}}]}
";

/// A hub, the hosting cluster `east` with its importer, and guests that have no agent.
async fn start(guests: &[(&str, Role)], hub_flags: &[&str], importer_flags: &[&str]) -> Result<Fleet> {
    let mut fleet = Fleet::hub_only(hub_flags).await;
    fleet.add_cluster("east", Role::Bare).await?;
    for (name, role) in guests {
        fleet.add_guest(name, *role).await?;
    }
    let Sandbox { hub, clusters, .. } = &mut *fleet;
    let host = &mut clusters[0];
    sources::install_crds(host).await?;
    host.join(hub, &["--label", "role=host"]).await?;
    host.importer.set_flags(&["--import-resync=1s"]).set_flags(importer_flags);
    host.importer.restart().await?;
    place_all(hub).await?;
    hub.apply(HOSTS).await?;
    Ok(fleet)
}

/// Applies a ClusterImport of HostedClusters in the mode Enforce, with `changes` laid over its spec.
async fn import(hub: &Objects, name: &str, changes: Value) -> Result<()> {
    let mut spec = json!({"placementRef": {"name": "hosts"}, "mode": "Enforce", "source": "HostedCluster"});
    berth_charts::merge_values(&mut spec, &changes);
    let metadata = json!({"name": name, "namespace": "berth-policies"});
    hub.apply_object(
        &json!({"apiVersion": "berth.dev/v1alpha1", "kind": "ClusterImport", "metadata": metadata, "spec": spec}),
    )
    .await
    .map(drop)
}

/// Waits until the policy's status lists its sources like `demo Failed NameTaken`, in any order, and returns that status.
async fn wait_sources(hub: &Objects, policy: &str, expected: &[&str]) -> Value {
    eventually(&format!("{policy} to list {expected:?}"), async || {
        let mut policy = hub.get("ClusterImport", policy).await?;
        let sources = policy["status"]["sources"].as_array().into_iter().flatten();
        let words = |source: &Value| {
            ["name", "state", "reason"]
                .map(|field| source[field].as_str().unwrap_or_default())
                .join(" ")
                .trim()
                .to_owned()
        };
        let (mut listed, mut expected) = (Vec::from_iter(sources.map(words)), expected.to_vec());
        listed.sort();
        expected.sort_unstable();
        ensure!(
            listed == expected && policy["status"]["observedGeneration"] == policy["metadata"]["generation"],
            "{:#}",
            policy["status"]
        );
        Ok(policy["status"].take())
    })
    .await
}

fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_source_gets_an_agent_its_labels_and_its_policies() -> Result<()> {
    let fleet = start(&[("hosted", Role::Bare), ("tenant", Role::Bare), ("capi", Role::Bare)], &[], &[]).await?;
    let (hub, host) = (&fleet.hub, &fleet.clusters[0]);
    place_on_infra(hub, "infra", "{mode: Enforce, targets: [{namespaces: {names: [shop]}}]}").await?;
    hub.apply(sources::GUEST_SET).await?;
    let kinds = || sources::KINDS.iter().zip(&fleet.guests);
    for (kind, guest) in kinds() {
        import(
            hub,
            &guest.name,
            json!({"source": kind.source, "clusterSet": "guests", "copyLabels": ["env", "example.com/*"]}),
        )
        .await?;
        kind.create(
            host,
            &format!("clusters/{}", guest.name),
            json!({"env": "dev", "example.com/a": "b", "private": "c"}),
        )
        .await?;
    }
    for (kind, guest) in kinds() {
        wait_sources(
            hub,
            &format!("berth-policies/{}", guest.name),
            &[&format!("{} Waiting ControlPlaneNotReady", guest.name)],
        )
        .await;
        assert_eq!(hub.find("ManagedCluster", &format!("east-{}", guest.name)).await?, None);
        kind.make_ready(host, &format!("clusters/{}", guest.name), &std::fs::read_to_string(&guest.kubeconfig)?)
            .await?;
    }
    for guest in &fleet.guests {
        let (name, policy) = (format!("east-{}", guest.name), format!("berth-policies/{}", guest.name));
        let status = wait_sources(hub, &policy, &[&format!("{} Imported", guest.name)]).await;
        assert_eq!(
            json!([
                status["imported"],
                status["waiting"],
                status["sources"][0]["host"],
                status["sources"][0]["cluster"]
            ]),
            json!([1, 0, "east", name])
        );
        wait_condition(hub, "ClusterImport", &policy, "Compliant", "True").await;
        let cluster = wait_condition(hub, "ManagedCluster", &name, AVAILABLE, "True").await;
        assert_eq!(
            cluster["metadata"]["labels"],
            json!({"cluster.open-cluster-management.io/clusterset": "guests", "env": "dev", "example.com/a": "b"})
        );
        assert_eq!(cluster["metadata"]["annotations"]["berth.dev/hosted-by"], format!("east/clusters/{}", guest.name));

        make_infra(guest, "node-2").await?;
        guest.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
        let mut attempt = 0;
        eventually("the guest to steer a pod", async || {
            attempt += 1;
            ensure!(is_steered(&bare_pod(guest, "shop", &format!("pod-{attempt}")).await?));
            Ok(())
        })
        .await;
        assert_eq!(guest.find("Secret", "berth-agent/berth-agent-token").await?, None);
        assert!(!guest.agent_log().contains("forbidden"), "{}", guest.agent_log());
    }

    let shown = berth(hub, &["status"]).await.stdout;
    let has_row =
        |words: &[&str]| shown.lines().any(|line| line.split_whitespace().take(words.len()).eq(words.iter().copied()));
    assert!(
        has_row(&["east", "east-capi,", "east-hosted,", "east-tenant"])
            && has_row(&[env!("CARGO_PKG_VERSION"), "east,", "east-capi,"]),
        "{shown}"
    );
    berth(hub, &["detach", "east-hosted", "--hub-only"]).await.error("berth-policies/hosted imports east-hosted");

    // The hub has never seen a guest's credential.
    let mut on_hub = hub.server.log() + &host.importer.log() + &host.agent.log();
    for kind in ["Secret", "ConfigMap", "ManagedCluster", "ClusterReport", "ClusterImport", "Event"] {
        for object in hub.list(kind, "").await? {
            on_hub += &object.to_string();
            let entries = object["data"].as_object().into_iter().flatten().filter(|_| kind == "Secret");
            for (_, entry) in entries {
                on_hub +=
                    &String::from_utf8_lossy(&serde_json::from_value::<k8s_openapi::ByteString>(entry.clone())?.0);
            }
        }
    }
    assert!(on_hub.contains("BEGIN PRIVATE KEY"), "the Secrets were not read");
    for guest in &fleet.guests {
        let kubeconfig = parse(&std::fs::read_to_string(&guest.kubeconfig)?);
        assert!(!on_hub.contains(kubeconfig["users"][0]["user"]["token"].as_str().context("no token")?));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_survives_kills_repairs_its_agent_upgrades_it_and_ends_with_its_source() -> Result<()> {
    let mut fleet = start(&[("demo", Role::Managed)], &[], &[]).await?;
    let Sandbox { hub, clusters, guests, .. } = &mut *fleet;
    let (host, guest) = (&mut clusters[0], &guests[0]);
    let kubeconfig = std::fs::read_to_string(&guest.kubeconfig)?;
    HOSTED_CLUSTER.create(host, "clusters/demo", json!({"env": "dev", "tier": "gold"})).await?;
    HOSTED_CLUSTER.make_ready(host, "clusters/demo", &kubeconfig).await?;
    import(hub, "guests", json!({"mode": "Audit"})).await?;
    wait_sources(hub, POLICY, &["demo Waiting AuditMode"]).await;
    assert_eq!(
        (hub.find("ManagedCluster", "east-demo").await?, guest.find("Namespace", "berth-agent").await?),
        (None, None)
    );

    // The importer is killed as soon as each of these appears, and the hub at the first.
    let spec = json!({"copyLabels": ["*"], "onSourceDeleted": "Detach"});
    import(hub, "guests", spec.clone()).await?;
    eventually("the ManagedCluster", async || hub.get("ManagedCluster", "east-demo").await).await;
    host.importer.kill();
    hub.server.restart().await?;
    for (kind, name) in [
        ("Secret", "berth-agent/berth-agent-token"),
        ("Deployment", AGENT),
        ("Secret", "berth-agent/berth-agent-identity"),
    ] {
        host.importer.start()?;
        eventually(name, async || {
            ensure!(
                guest.find(kind, name).await?.is_some()
                    || guest.find("Secret", "berth-agent/berth-agent-identity").await?.is_some()
            );
            Ok(())
        })
        .await;
    }
    host.importer.start()?;
    wait_sources(hub, POLICY, &["demo Imported"]).await;
    let joined = hub.get("ManagedCluster", "east-demo").await?["metadata"]["uid"].take();
    assert_eq!(hub.select("Secret", "berth-system", "berth.dev/imports=east-demo").await?.len(), 1);

    host.patch("HostedCluster", "clusters/demo", json!({"metadata": {"labels": {"env": "prod", "tier": null}}}))
        .await?;
    eventually_eq(
        "the labels",
        json!({"cluster.open-cluster-management.io/clusterset": "default", "env": "prod"}),
        async || Ok(hub.get("ManagedCluster", "east-demo").await?["metadata"]["labels"].take()),
    )
    .await;

    // The old credential stops working, and only then is the Secret rotated.
    let mut revoked = parse(&kubeconfig);
    revoked["users"][0]["user"]["token"] = "revoked".into();
    HOSTED_CLUSTER.make_ready(host, "clusters/demo", &revoked.to_string()).await?;
    wait_sources(hub, POLICY, &["demo Waiting GuestUnreachable"]).await;
    guest.delete("Deployment", AGENT).await?;
    guest.delete("Secret", "berth-agent/berth-agent-identity").await?;
    guest.delete("ClusterRole", "berth-agent").await?;
    HOSTED_CLUSTER.make_ready(host, "clusters/demo", &kubeconfig).await?;
    wait_sources(hub, POLICY, &["demo Imported"]).await;
    guest.get("Secret", "berth-agent/berth-agent-identity").await?;
    assert_eq!(hub.get("ManagedCluster", "east-demo").await?["metadata"]["uid"], joined);

    host.importer.set_flags(&["--image=localhost/berth-agent:next"]).start()?;
    eventually("the guest to run the host's new image", async || {
        let deployment = guest.get("Deployment", AGENT).await?;
        ensure!(
            container(&deployment)["image"] == "localhost/berth-agent:next"
                && deployment["metadata"]["annotations"].get("berth.dev/upgrading").is_none()
        );
        Ok(())
    })
    .await;

    // A source that is merely no longer selected keeps its cluster.
    let mut unselected = spec;
    unselected["selector"] = json!({"matchLabels": {"env": "none"}});
    import(hub, "guests", unselected).await?;
    wait_condition(hub, "ClusterImport", POLICY, "Matched", "False").await;
    consistently("the cluster stays", std::time::Duration::from_secs(2), async || {
        hub.get("ManagedCluster", "east-demo").await.map(drop)
    })
    .await;
    host.importer.kill();
    host.delete("HostedCluster", "clusters/demo").await?;
    host.importer.start()?;
    wait_gone(hub, "ManagedCluster", "east-demo").await;
    Ok(())
}
