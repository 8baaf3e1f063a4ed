//! Deliberate edits through v1alpha1, in each way that a manifest reaches the hub.

use anyhow::Result;
use berth_crds::ocm::PlacementSpec;
use serde_json::{Value, json};

use super::{clients::Client, *};
use crate::harness::*;

const BEFORE: &str = "
predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {env: prod}}, celSelector: {celExpressions: ['1 < 2']}}}]
prioritizerPolicy:
  configurations:
    - {name: Steady, weight: 0}
    - {scoreCoordinate: {type: AddOn, addOn: {resourceName: load, scoreName: cpu}}}
tolerations: [{key: dedicated, operator: Exists}]
sortBy: Score
";
/// It lacks only what an old client would drop too.
const AFTER: &str = "
predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {env: prod}}}}]
prioritizerPolicy: {configurations: [{name: Steady, weight: 1}]}
";

pub async fn deliberate_edits_stand(hub: &ControlPlane) -> Result<()> {
    let [before, after] = [documents(BEFORE)?.remove(0), documents(AFTER)?.remove(0)];
    hub.create(&object(OLD, "expected", &after)).await?;
    let expected = stored(hub, "expected").await?;
    let ways: [(&str, &[&str]); 5] = [
        ("client-side", &["apply"]),
        ("other-client-side", &["apply", "--field-manager=ci"]),
        ("server-side", &["apply", "--server-side"]),
        ("other-server-side", &["apply", "--server-side", "--field-manager=ci"]),
        ("replace", &["replace"]),
    ];
    for (name, command) in ways {
        send(hub, if name == "replace" { &["create"] } else { command }, &object(OLD, name, &before)).await?;
        let original = stored(hub, name).await?;
        // An old controller's write must neither lose a field nor keep the next edit from removing it.
        Client::V05
            .update(hub, OLD, name, |object| object["metadata"]["finalizers"] = json!(["example.com/keep"]))
            .await?;
        assert_eq!(stored(hub, name).await?, original, "{name}");
        send(hub, command, &object(OLD, name, &after)).await?;
        assert_eq!(stored(hub, name).await?, expected, "{name}");
    }

    let mut patch = json!({"spec": after});
    (patch["spec"]["tolerations"], patch["spec"]["sortBy"]) = (Value::Null, Value::Null);
    for manager in ["kubectl-patch", "helm"] {
        hub.create(&object(OLD, manager, &before)).await?;
        let args =
            ["patch", OLD_RESOURCE, manager, "--field-manager", manager, "--type=merge", "-p", &patch.to_string()];
        kubectl(hub, &args).await.success();
        assert_eq!(stored(hub, manager).await?, expected, "{manager}");
    }
    Ok(())
}

/// Runs kubectl on the manifest, and expects no warning.
async fn send(hub: &ControlPlane, command: &[&str], manifest: &Value) -> Result<()> {
    let file = hub.dir().join("manifest.json");
    std::fs::write(&file, manifest.to_string())?;
    let output = kubectl(hub, &[command, &["-f", file.to_str().unwrap()]].concat()).await;
    assert!(output.code == Some(0) && output.stderr.is_empty(), "{command:?}: {output:?}");
    Ok(())
}

/// The spec that is stored under this name, without the empty structs that Go adds.
async fn stored(hub: &Objects, name: &str) -> Result<Value> {
    let mut stored = hub.get(NEW, name).await?;
    Ok(json!(serde_json::from_value::<PlacementSpec>(stored["spec"].take())?))
}
