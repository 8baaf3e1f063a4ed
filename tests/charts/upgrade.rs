//! The released charts and servers are upgraded with their values, hub first, and rolled back as the manual says.

use std::collections::BTreeMap;

use berth_runtime::{pki, token::Token};

use super::*;
use crate::compatibility::{Breaks, assert_upgrade_steps_cover, json_keys, schemas};

const POLICY: &str = "berth-policies/infra";

#[tokio::test]
async fn a_release_is_upgraded_and_rolled_back_with_all_that_it_stored() -> Result<()> {
    let Some(release) = Release::find() else { return Ok(()) };
    let (_turn, dir) = (turn().await, TempDir::with_prefix("berth-test-")?);
    let layout = Layout(dir.path().to_owned());
    let (hub, east) =
        tokio::try_join!(Site::start(&layout, "hub", "berth-system"), Site::start(&layout, "agent", "berth-agent"))?;
    let create_token = async |cluster: &str| {
        let mut berth = tokio::process::Command::new(&release.berth);
        berth.args(["token", "create", "--auto-accept", "--cluster", cluster]).env("KUBECONFIG", &hub.kubeconfig);
        run(&mut berth).await.success().trim().to_owned()
    };

    let gateway = Port::reserve()?;
    let values = format!("ports.gateway={},gateway.address={gateway},grace=45s", gateway.address().port());
    hub.install_from(&release.source, &["--set", &values]).await?;
    let hub_server = hub.run_program(&release.berth).await?;
    let (token, spare) = (create_token("cluster-1").await, create_token("cluster-2").await);
    east.install_from(&release.source, &["--set=maxMode=Evict", "--set-literal", &format!("token={token}")]).await?;
    let agent = east.run_program(&release.berth).await?;
    make_infra(&east, "node-2").await?;
    east.apply("{apiVersion: v1, kind: Namespace, metadata: {name: apps, labels: {team: blue}}}").await?;
    east.apply_object(&deployment("apps", "web", 2, json!({}))).await?;
    place_on_infra(&hub, "infra", "{mode: Evict, targets: [{namespaces: {names: [apps]}}]}").await?;
    hub.apply(LABELS).await?;
    hub.apply(&std::fs::read_to_string(release.source.join("examples/footprint/footprint.yaml"))?).await?;
    edit_reaches_pods(&hub, &east, "released").await?;
    let pods = uids(&ready_pods(&east, "apps", 2).await);

    drop(hub_server);
    let before = stored(&hub).await?;
    let released_crds = hub.list("CustomResourceDefinition", "").await?;
    hub.install(&[]).await?;
    let hub_server = hub.run_server().await?;
    // Only a running hub has the version v1alpha1.
    let mut breaks = Breaks::new();
    for released in &released_crds {
        let current = hub.get("CustomResourceDefinition", released["metadata"]["name"].as_str().unwrap()).await?;
        schemas::compare_versions(released, &current, &mut breaks);
    }
    assert_upgrade_steps_cover(&breaks);
    assert_kept(&before, &stored(&hub).await?);
    edit_reaches_pods(&hub, &east, "new-hub").await?;
    let live = [
        "status",
        "status cluster-1",
        "token list",
        "plan --live -f examples/plan/live/policy.yaml",
        "explain placement all -n berth-policies",
        "approve all -n berth-policies --dry-run",
    ];
    assert_upgrade_steps_cover(&json_keys::compare(&release, &hub.kubeconfig, &live).await);
    join_with(&spare.parse()?).await?;
    hub.delete("ManagedCluster", "cluster-2").await?;

    drop(agent);
    let before = stored(&east).await?;
    east.install(&[]).await?;
    let agent = east.run_server().await?;
    assert_kept(&before, &stored(&east).await?);
    edit_reaches_pods(&hub, &east, "new-agent").await?;
    let args = hub.get("Deployment", "berth-system/berth-hub").await?["spec"].to_string();
    assert!(args.contains("--grace=45s"), "{args}");

    drop((agent, hub_server));
    let before = stored(&hub).await?;
    east.roll_back().await?;
    hub.roll_back().await?;
    let _servers = tokio::try_join!(hub.run_program(&release.berth), east.run_program(&release.berth))?;
    assert_kept(&before, &stored(&hub).await?);
    edit_reaches_pods(&hub, &east, "rolled-back").await?;
    assert_eq!(uids(&east.list("Pod", "apps").await?), pods, "no step evicts a pod");
    Ok(())
}

/// Edits go through each of the hub's webhooks, and one of them on through the agent to a new pod.
async fn edit_reaches_pods(hub: &Site, east: &Site, step: &str) -> Result<()> {
    let note = json!({"metadata": {"annotations": {"step": step}}});
    for (kind, name) in [("ManagedCluster", "cluster-1"), (OLD_PLACEMENT, "berth-policies/all")] {
        eventually(&format!("an edit of {name} when {step}"), async || hub.patch(kind, name, note.clone()).await).await;
    }
    // Such a toleration is added to new pods, and moves no old one.
    let tolerations = [INFRA_ROLE, step].map(|key| json!({"key": key, "operator": "Exists"}));
    hub.patch("NodePlacement", POLICY, json!({"spec": {"tolerations": tolerations}})).await?;
    eventually(&format!("a pod to be steered when {step}"), async || {
        let pod = kubectl(east, &["run", "new", "-n=apps", "--image=web", "--dry-run=server", "-ojson"]).await;
        ensure!(pod.stdout.contains(&format!("\"key\": \"{step}\"")), "{pod:?}");
        Ok(())
    })
    .await;
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await;
    wait_condition(hub, "LabelPropagation", "berth-policies/team", "Compliant", "True").await;
    Ok(())
}

/// The UID and the content of each object, and each entry of each Secret.
async fn stored(site: &Site) -> Result<BTreeMap<String, Value>> {
    let mut stored = BTreeMap::new();
    for crd in site.list("CustomResourceDefinition", "").await? {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
        for object in site.list(kind, "").await? {
            let content = json!([object["metadata"]["uid"], object["spec"], object["status"]["decisions"]]);
            stored.insert(format!("{kind} {}", berth_sandbox::identify(&object)?.1), content);
        }
    }
    for secret in site.select("Secret", "", "owner!=helm").await? {
        // Secret paths move on at every start.
        for (entry, value) in
            secret["data"].as_object().into_iter().flatten().filter(|(entry, _)| *entry != "paths.json")
        {
            stored.insert(format!("Secret {} {entry}", secret["metadata"]["name"]), value.clone());
        }
    }
    Ok(stored)
}

#[track_caller]
fn assert_kept(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) {
    assert!(before.len() > 3, "{:?}", before.keys());
    for (name, content) in before {
        assert_eq!(after.get(name), Some(content), "{name}");
    }
}

async fn join_with(token: &Token) -> Result<()> {
    let request = berth_proto::v1::JoinRequest {
        token_id: token.id.clone(),
        token_secret: token.secret.clone(),
        certificate_request: pki::request(&pki::generate_key()?)?,
        ..Default::default()
    };
    berth_agent::dial(&token.address, &token.ca_fingerprint, None).await?.join(request).await?;
    Ok(())
}
