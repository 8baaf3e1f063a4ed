//! The webhooks answer only at the secret paths that are registered, and a path that a client has seen stops working.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_crds::ocm::GROUP;
use berth_runtime::{pki::Ca, webhook::redact};
use berth_sandbox::{Port, Server};
use kube::{Client, Config, api::PostParams, core::Request};
use serde_json::{Value, json};

use crate::{
    certificates::store_ca,
    harness::{policy::*, *},
};

const CRD: (&str, &str) = ("CustomResourceDefinition", "placements.cluster.open-cluster-management.io");
const BINDING: &str = include_str!("../examples/infra-nodes/binding.yaml");

#[tokio::test(flavor = "multi_thread")]
async fn only_a_caller_with_a_current_path_is_answered() -> Result<()> {
    let elsewhere = Port::reserve()?;
    let mut fleet = Fleet::hub_only(&[&format!("--webhook-listen={elsewhere}")]).await;
    fleet.add_cluster("east", Role::Bare).await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let (east, hub_address) = (&mut clusters[0], hub.server.hub_webhooks.as_ref().context("no port")?.address());

    // While the API server cannot reach the hub, it quotes the path to a tenant, and to the hub itself.
    let refusal = eventually("a refusal", async || hub.apply(BINDING).await.err().context("it was admitted")).await;
    let refusal = format!("{refusal:#}");
    let seen = refusal.split(&hub_address.to_string()).nth(1).and_then(|rest| rest.split('?').next());
    let seen = seen.with_context(|| format!("no path in {refusal}"))?;
    let token = hub.token(&["--cluster=east", "--auto-accept"]).await?;
    east.agent.set_env("BERTH_TOKEN", &token).start()?;
    eventually_eq("the hub's own refusal", true, async || Ok(hub.server.log().contains("redacted/admission/"))).await;
    assert!(answers(elsewhere.address(), seen).await?);

    let conversion = hub.get(CRD.0, CRD.1).await?["spec"]["conversion"].take();
    hub.server.set_flags(&[format!("--webhook-listen={hub_address}")]);
    hub.server.restart().await?;
    wait_condition(hub, "ManagedCluster", "east", "ManagedClusterConditionAvailable", "True").await;
    steer_shop(hub, east).await?;
    let agents_first = registered_paths(east).await?.remove(0);
    east.agent.restart().await?;
    eventually_eq("answers at the earlier paths", [false; 2], async || {
        let pod = kubectl(east, &["run", "web", "-n=shop", "--image=web", "--dry-run=server", "-ojson"]).await;
        assert!(is_steered(&parse(&pod.success())), "steering goes on while the paths are replaced");
        Ok([answers(hub_address, seen).await?, answers(east.agent.port.address(), &agents_first).await?])
    })
    .await;
    assert_eq!(hub.get(CRD.0, CRD.1).await?["spec"]["conversion"], conversion, "a new path would end all watches");

    let (mut of_hub, converter) = (registered_paths(hub).await?, path_of(&conversion["webhook"]));
    assert!(!answers(hub_address, &converter.replace("/v1alpha1/convert", "/admission/validate")).await?);
    of_hub.push(converter);
    assert_eq!(of_hub.len(), 6);
    only_these_are_served(&hub.server, hub_address, &of_hub).await?;
    only_these_are_served(&east.agent, east.agent.port.address(), &registered_paths(east).await?).await
}

/// Whether the server has anything at `path`. The body is no review, so a route refuses it with another status.
async fn answers(server: SocketAddr, path: &str) -> Result<bool> {
    let mut config = Config::new(format!("https://{server}").parse()?);
    config.accept_invalid_certs = true;
    let request = Request::new(path).create(&PostParams::default(), b"[]".into())?;
    let status = Client::try_from(config)?.send(request.map(Into::into)).await?.status();
    Ok(status != 404)
}

fn path_of(webhook: &Value) -> String {
    let url = webhook["clientConfig"]["url"].as_str().unwrap();
    format!("/{}", url.splitn(4, '/').last().unwrap())
}

async fn registered_paths(cluster: &Objects) -> Result<Vec<String>> {
    let mut configurations = cluster.list("MutatingWebhookConfiguration", "").await?;
    configurations.extend(cluster.list("ValidatingWebhookConfiguration", "").await?);
    Ok(configurations
        .iter()
        .flat_map(|configuration| configuration["webhooks"].as_array())
        .flatten()
        .map(path_of)
        .collect())
}

async fn only_these_are_served(server: &Server, address: SocketAddr, paths: &[String]) -> Result<()> {
    for path in paths {
        let (secret, route) = path[1..].split_once('/').context("no route")?;
        assert!(answers(address, path).await? && !answers(address, &format!("/{route}")).await?, "{path}");
        let metrics = server.page("/metrics").await?;
        assert!(metrics.contains(&format!("path=\"/{route}\"")) && !metrics.contains(secret), "{metrics}");
    }
    assert_eq!(redact(&server.log()), server.log());
    Ok(())
}

/// A hub with one Placement, which has just started on the Secret of a release that had no secret paths.
async fn upgraded_hub() -> Result<Fleet> {
    let mut fleet = Fleet::hub_only(&[]).await;
    let hub = &mut fleet.hub;
    place_all(hub).await?;
    hub.server.kill();
    let (secret, yesterday) = ("berth-system/berth-hub-webhook-ca", jiff::Timestamp::now() - Duration::from_hours(24));
    store_ca(hub, secret, &Ca::generate("released", yesterday)?).await?;
    hub.patch("Secret", secret, json!({"data": {"paths.json": null}})).await?;
    hub.server.restart().await?;
    Ok(fleet)
}

/// The earlier release's replicas serve no others, and run until the new ones are ready.
#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_begins_with_the_plain_paths() -> Result<()> {
    let fleet = upgraded_hub().await?;
    let hub = &fleet.hub;
    let address = hub.server.hub_webhooks.as_ref().context("no port")?.address();
    assert_eq!(
        registered_paths(hub).await?,
        ["/admission/default", "/v1alpha1/guard", "/admission/validate", "/admission/policies", "/admission/warn"]
    );
    assert!(answers(address, "/admission/validate").await?);
    eventually("a conversion", async || hub.list(&format!("{GROUP}/v1alpha1/Placement"), "").await).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_registration_is_repaired() -> Result<()> {
    let fleet = upgraded_hub().await?;
    let hub = &fleet.hub;
    let east = format!("{{apiVersion: {GROUP}/v1, kind: ManagedCluster, metadata: {{name: east}}, spec: {{}}}}");
    eventually("the API server to load the plain paths", async || hub.apply(&east).await).await;
    let (kind, name) = ("MutatingWebhookConfiguration", "berth-admission");
    let mut webhooks = hub.get(kind, name).await?["webhooks"].take();
    let url = webhooks[0]["clientConfig"]["url"].as_str().context("no URL")?.to_owned();
    webhooks[0]["clientConfig"]["url"] = url.replace("/admission", "/berth.key-9-0/admission").into();
    hub.patch(kind, name, json!({"webhooks": webhooks})).await?;
    eventually("an edit through the repaired registration", async || {
        hub.patch("ManagedCluster", "east", json!({"metadata": {"labels": {"edited": "true"}}})).await?;
        ensure!(hub.get(kind, name).await?["webhooks"][0]["clientConfig"]["url"] == url);
        Ok(())
    })
    .await;
    Ok(())
}
