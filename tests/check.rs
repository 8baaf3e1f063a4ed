//! `berth check` passes a sound installation, and names the fix for each fault that is put into it.

use anyhow::Result;
use berth_runtime::pki::{Ca, Credential};
use berth_sandbox::Port;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{policy::*, *};

/// Waits until exactly these checks warn or fail, each as `<result> <check>`, and returns what they say.
async fn wait_faults(cluster: &ControlPlane, args: &[&str], expected: &[&str]) -> String {
    eventually(&format!("the faults {expected:?}"), async || {
        let output = berth(cluster, &[&["check", "-o", "json"], args].concat()).await;
        assert_ne!(output.code, Some(2), "{}", output.stderr);
        let mut rows = parse(&output.stdout)["checks"].as_array().unwrap().clone();
        rows.retain(|row| row["result"] == "Warning" || row["result"] == "Failed");
        let seen =
            Vec::from_iter(rows.iter().map(|row| format!("{} {}", row["result"], row["check"]).replace('"', "")));
        anyhow::ensure!(seen == expected, "{rows:#?}");
        assert_eq!(output.code == Some(1), expected.iter().any(|fault| fault.starts_with("Failed")));
        assert!(rows.iter().all(|row| row["fix"].as_str().unwrap().len() > 20), "{rows:#?}");
        assert_eq!(berth_runtime::webhook::redact(&output.stdout), output.stdout);
        Ok(json!(rows).to_string())
    })
    .await
}

#[tokio::test]
async fn before_an_install_it_finds_what_would_stand_in_the_way() -> Result<()> {
    let cluster = Standalone::start(Role::Bare, 0).await;
    wait_faults(&cluster, &[], &[]).await;
    let said = wait_faults(&cluster, &["hub", "--", "--controllers=policies"], &["Failed crds"]).await;
    assert!(said.contains("install ACM or OCM first"), "{said}");
    berth(&cluster, &["check", "hub", "--", "--contollers=policies"]).await.error("correct the flags after --");

    let lease = |namespace: &str, name: &str, renewed: Timestamp| {
        let spec = json!({"holderIdentity": "pod", "renewTime": format!("{renewed:.6}")});
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
    };
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: open-cluster-management-hub}}").await?;
    cluster.apply_object(&lease("open-cluster-management-hub", "placement-lock", Timestamp::now())).await?;
    for (node, ready) in [("ahead", "True"), ("down", "Unknown")] {
        cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})).await?;
        cluster.patch_status("Node", node, json!({"conditions": [{"type": "Ready", "status": ready}]})).await?;
        cluster
            .apply_object(&lease("kube-node-lease", node, Timestamp::now() + SignedDuration::from_hours(24)))
            .await?;
    }
    let said = wait_faults(&cluster, &["hub"], &["Warning ocm", "Failed clocks"]).await;
    assert!(
        said.contains("does not run placement") && said.contains("ahead says") && !said.contains("down says"),
        "{said}"
    );

    cluster
        .apply(
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader, namespace: default}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader},
 rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader},
 subjects: [{kind: ServiceAccount, name: reader, namespace: default}]}",
        )
        .await?;
    let reader = cluster.kubeconfig_for("default", "reader").await?.display().to_string();
    let may_list = async || Ok(kubectl(&cluster, &["get", "deployments", "--kubeconfig", &reader]).await.code);
    eventually_eq("the reader's exit code", Some(0), may_list).await;
    let said =
        wait_faults(&cluster, &["agent", "--skip=clocks", "--kubeconfig", &reader], &["Failed permissions"]).await;
    assert!(said.contains("create deployments.apps in berth-agent"), "{said}");
    Ok(())
}

/// A directory with a webhook certificate for 127.0.0.1, as a mounted Secret has it, and its CA.
fn mounted_certificate() -> Result<(TempDir, Ca)> {
    let mounted = tempfile::tempdir()?;
    let ca = Ca::generate("company", Timestamp::now())?;
    let Credential { chain, key } = ca.issue_server(&["127.0.0.1".into()], Timestamp::now())?;
    for (name, label, der) in [("tls.crt", "CERTIFICATE", &*chain[0]), ("tls.key", "PRIVATE KEY", key.secret_der())] {
        std::fs::write(mounted.path().join(name), pem::encode(&pem::Pem::new(label, der)))?;
    }
    std::fs::write(mounted.path().join("ca.crt"), ca.certificate_pem())?;
    Ok((mounted, ca))
}

async fn expire_webhook_ca(cluster: &Objects) -> Result<()> {
    let expired = Ca::generate("old", Timestamp::now() - SignedDuration::from_hours(4 * 365 * 24))?;
    crate::certificates::store_ca(cluster, "berth-agent/berth-agent-webhook-ca", &expired).await
}

/// The check of the servers' webhooks shows that the API server trusts those certificates.
#[tokio::test(flavor = "multi_thread")]
async fn a_sound_installation_with_mounted_certificates_passes() -> Result<()> {
    let (mounted, ca) = mounted_certificate()?;
    let flag = format!("--webhook-cert-dir={}", mounted.path().display());
    let mut fleet = Fleet::with(0).hub_flags(&[&flag]).agent_flags(&[&flag]).start().await;
    fleet.add_cluster("east", Role::Bare).await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let east = &mut clusters[0];
    east.join(hub, &[]).await?;
    steer_shop(hub, east).await?;
    for (cluster, passed) in [(&**hub, "reaches berth-policies"), (&**east, "reaches berth-agent")] {
        let shown = berth(cluster, &["check"]).await.success();
        assert!(
            shown.contains(passed) && shown.contains("with its own certificate") && shown.ends_with("0 warnings.\n"),
            "{shown}"
        );
    }
    let mut config = kube::Config::new(format!("https://{}", east.agent.port).parse()?);
    config.root_cert = Some(vec![ca.certificate().to_vec()]);
    eventually("the agent to serve the mounted certificate", async || {
        let answer = kube::Client::try_from(config.clone())?.apiserver_version().await;
        anyhow::ensure!(matches!(answer, Err(kube::Error::Api(_))), "{answer:?}");
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn it_finds_a_join_token_that_the_hub_does_not_know() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.add_cluster("east", Role::Bare).await?;
    let (hub, east) = (&fleet.hub, &fleet.clusters[0]);
    let token = east.dir().join("token");
    std::fs::write(&token, hub.token(&[]).await?)?;
    let with_token = ["agent", "--token-file", token.to_str().unwrap()];
    wait_faults(east, &with_token, &[]).await;
    let mut unknown = berth_runtime::token::Token::read(&token)?;
    unknown.secret = "0".repeat(unknown.secret.len());
    std::fs::write(&token, unknown.reveal())?;
    assert!(wait_faults(east, &with_token, &["Failed gateway"]).await.contains("does not know this join token"));
    Ok(())
}

#[tokio::test]
async fn it_warns_of_a_foreign_webhook_that_is_in_the_way() -> Result<()> {
    let fleet = Fleet::hub_only(&[]).await;
    let hub = &fleet.hub;
    let foreign =
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: other},
        webhooks: [{name: other.example.com, admissionReviewVersions: [v1], sideEffects: None,
        clientConfig: {service: {namespace: default, name: gone}},
        rules: [{operations: [CREATE], apiGroups: ['*'], apiVersions: ['*'], resources: [managedclusters]}]}]}";
    hub.apply(foreign).await?;
    assert!(wait_faults(hub, &[], &["Warning webhooks"]).await.contains("other.example.com"));
    Ok(())
}

#[tokio::test]
async fn it_finds_a_missing_webhook_configuration() -> Result<()> {
    let fleet = Fleet::hub_only(&[]).await;
    let hub = &fleet.hub;
    kubectl(hub, &["delete", "validatingwebhookconfigurations", "berth-policies"]).await.success();
    assert!(wait_faults(hub, &[], &["Failed webhooks"]).await.contains("berth-policies is missing"));
    Ok(())
}

#[tokio::test]
async fn it_finds_the_one_webhook_that_is_out_of_reach() -> Result<()> {
    let fleet = Fleet::hub_only(&[]).await;
    let hub = &fleet.hub;
    // The guard sees only updates, so its check needs a Placement.
    place_all(hub).await?;
    // Only the guard is out of reach, and the conversion webhook is not.
    let astray = r#"[{"op": "replace", "path": "/webhooks/0/clientConfig", "value": {"service": {"namespace": "default", "name": "gone"}}}]"#;
    eventually("the guard to be found out of reach", async || {
        kubectl(hub, &["patch", "mutatingwebhookconfiguration/berth-v1alpha1", "--type=json", "-p", astray]).await;
        let shown = berth(hub, &["check"]).await.stdout;
        anyhow::ensure!(shown.contains("does not reach berth-v1alpha1") && shown.contains("1 failure"), "{shown}");
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn it_finds_the_permissions_that_other_flags_would_need() -> Result<()> {
    let fleet = Fleet::hub_only(&[]).await;
    let hub = &fleet.hub;
    let said = wait_faults(hub, &["hub", "--", "--policy-namespaces=other"], &["Failed permissions"]).await;
    assert!(said.contains("create controllerrevisions.apps in other"), "{said}");
    Ok(())
}

#[tokio::test]
async fn it_finds_servers_that_listen_at_the_wrong_address() -> Result<()> {
    let mut fleet = Fleet::with_bare_cluster().await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let east = &mut clusters[0];
    steer_shop(hub, east).await?;

    // The servers run, but not where the API server and the agents look for them.
    let [webhook, gateway, of_agent] = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
    hub.server.set_flags(&[format!("--webhook-listen={webhook}"), format!("--gateway-listen={gateway}")]);
    east.agent.set_flags(&[format!("--webhook-listen={of_agent}")]);
    tokio::try_join!(hub.server.restart(), east.agent.restart())?;
    wait_faults(hub, &[], &[&["Failed webhooks"; 4][..], &["Failed gateway"]].concat()).await;
    wait_faults(east, &[], &["Failed webhooks", "Failed gateway", "Failed link"]).await;
    Ok(())
}

#[tokio::test]
async fn it_finds_an_expired_ca() -> Result<()> {
    let mut fleet = Fleet::with_bare_cluster().await?;
    let east = &mut fleet.clusters[0];
    east.agent.kill();
    expire_webhook_ca(east).await?;
    let said = wait_faults(east, &["--skip=webhooks,gateway,link"], &["Failed certificates"]).await;
    assert!(said.contains("berth-agent-webhook-ca expired"), "{said}");
    Ok(())
}

#[tokio::test]
async fn it_reports_every_fault_of_an_agent_with_a_mounted_certificate() -> Result<()> {
    let mut fleet = Fleet::with_bare_cluster().await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let east = &mut clusters[0];
    steer_shop(hub, east).await?;
    east.agent.kill();
    expire_webhook_ca(east).await?;
    east.apply(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: berth-agent, namespace: berth-agent},
 spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {
   containers: [{name: agent, image: none}], volumes: [{name: webhook-certificate, secret: {secretName: mounted}}]}}}}",
    )
    .await?;
    let (mounted, _) = mounted_certificate()?;
    let files = format!("--from-file={}", mounted.path().display());
    kubectl(east, &["-n", "berth-agent", "create", "secret", "generic", "mounted", &files]).await.success();
    kubectl(east, &["delete", "mutatingwebhookconfiguration/berth-agent"]).await.success();
    let expected = ["Failed webhooks", "Failed certificates", "Failed certificates"];
    let said = wait_faults(east, &["--skip=permissions,replicas,gateway,link"], &expected).await;
    assert!(said.contains("berth-agent is missing") && said.contains("name berth-agent.berth-agent.svc"), "{said}");
    Ok(())
}

#[tokio::test]
async fn the_link_is_skipped_while_no_replica_of_the_agent_is_ready() -> Result<()> {
    // A bare control plane has no controller that would write the Deployment's status.
    let cluster = Standalone::start(Role::Bare, 0).await;
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: berth-agent}}").await?;
    cluster.apply_object(&deployment("berth-agent", "berth-agent", 1, json!({}))).await?;
    let metadata = json!({"name": "berth-link", "namespace": "berth-agent"});
    let state = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state": "Connected"}});
    cluster.apply_object(&state).await?;

    let cases =
        [(1, "Passed", "the agent reports a stream to its hub"), (0, "Skipped", "no replica of the agent is ready")];
    for (ready, result, message) in cases {
        let status = json!({"replicas": 1, "readyReplicas": ready});
        cluster.patch_status("Deployment", "berth-agent/berth-agent", status).await?;
        let output = berth(&cluster, &["check", "-o", "json"]).await;
        let mut rows = parse(&output.stdout)["checks"].as_array().unwrap().clone();
        rows.retain(|row| row["check"] == "link");
        let expected = json!({"component": "agent", "check": "link", "result": result, "message": message, "fix": ""});
        assert_eq!(rows, [expected], "with {ready} ready");
    }
    Ok(())
}
