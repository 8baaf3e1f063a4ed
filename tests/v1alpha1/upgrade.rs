//! A hub whose CRDs another product installed, with objects stored as v1alpha1.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_sandbox::Server;
use serde_json::{Value, json};

use super::{clients::Client, *};
use crate::harness::*;

#[tokio::test]
async fn objects_stored_as_v1alpha1_survive_adoption() -> Result<()> {
    upgrade(&small_crd("Placement", PLACEMENTS)).await
}

#[tokio::test]
async fn a_hub_with_the_crd_of_ocm_v0_6_upgrades() -> Result<()> {
    let Some(crd) = crd_of_ocm_v0_6()? else { return Ok(()) };
    upgrade(&crd).await
}

#[tokio::test]
async fn a_hub_that_refuses_a_foreign_crd_writes_nothing() -> Result<()> {
    assert_refusals_write_nothing(&small_crd("Placement", PLACEMENTS)).await
}

#[tokio::test]
async fn a_hub_that_refuses_the_crd_of_ocm_v0_6_writes_nothing() -> Result<()> {
    let Some(crd) = crd_of_ocm_v0_6()? else { return Ok(()) };
    assert_refusals_write_nothing(&crd).await
}

#[tokio::test]
async fn the_guard_works_on_a_foreign_crd() -> Result<()> {
    assert_guarded(&small_crd("Placement", PLACEMENTS)).await
}

#[tokio::test]
async fn the_guard_works_on_the_crd_of_ocm_v0_6() -> Result<()> {
    let Some(crd) = crd_of_ocm_v0_6()? else { return Ok(()) };
    assert_guarded(&crd).await
}

fn crd_of_ocm_v0_6() -> Result<Option<Value>> {
    let Some(file) = shared_file("upstream/ocm-v0.6/placements.yaml") else { return Ok(None) };
    let mut crd = documents(&std::fs::read_to_string(file)?)?.remove(0);
    crd.as_object_mut().unwrap().remove("status");
    Ok(Some(crd))
}

fn small_crd(kind: &str, name: &str) -> Value {
    let (plural, group) = name.split_once('.').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object("apiextensions.k8s.io/v1/CustomResourceDefinition", name, &spec)
}

fn spec(steady: Value) -> Value {
    let add_on = json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "cpu"}});
    json!({
        "numberOfClusters": 2,
        "tolerations": [{"operator": "Exists"}],
        "prioritizerPolicy": {"mode": "Exact", "configurations": [steady, {"scoreCoordinate": add_on, "weight": -2}]},
    })
}

/// A control plane with this CRD, one decision, and `count` Placements from `old-0` onwards. No hub runs yet.
async fn old_hub(crd: &Value, count: usize) -> Result<Standalone> {
    let hub = Standalone::start(Role::Bare, 0).await;
    hub.apply_object(crd).await?;
    hub.apply_object(&small_crd("PlacementDecision", DECISIONS)).await?;
    for name in [PLACEMENTS, DECISIONS] {
        wait_condition(&hub, CRD, name, "Established", "True").await;
    }
    let mut template = object(OLD, "", &spec(json!({"name": "Steady", "weight": 0})));
    template["metadata"]["annotations"] = json!({berth_crds::ocm::SCHEDULING_DISABLED_ANNOTATION: "true"});
    for number in 0..count {
        template["metadata"]["name"] = json!(format!("old-{number}"));
        hub.create(&template).await?;
    }
    hub.patch_status(OLD, "old-0", json!({"numberOfSelectedClusters": 1})).await?;
    hub.create(&object(OLD_DECISION, "old", &Value::Null)).await?;
    hub.patch_status(OLD_DECISION, "old", decided()).await?;
    Ok(hub)
}

fn decided() -> Value {
    json!({"decisions": [{"clusterName": "a", "reason": "old"}]})
}

/// Starts a hub that only guards v1alpha1, and leaves the CRDs to their owner.
async fn start_guard(hub: &ControlPlane) -> Result<Server> {
    let mut server = Server::hub(Path::new(BERTH), hub)?;
    server.set_flags(&["--controllers=v1alpha1"]);
    server.restart().await?;
    Ok(server)
}

async fn upgrade(crd: &Value) -> Result<()> {
    // More than one page, and nothing but the migration writes them.
    let count = 205;
    let hub = &old_hub(crd, count).await?.plane;
    hub.patch(OLD, "old-0", json!({"metadata": {"finalizers": ["example.com/keep"]}})).await?;
    let mut server = start_guard(hub).await?;
    let before = hub.list(OLD, "").await?;

    server.set_flags(&["--controllers=placement,v1alpha1,registration,policies", "--adopt-crds"]);
    server.restart().await?;
    for crd in [PLACEMENTS, DECISIONS] {
        let stored = async || Ok(hub.get(CRD, crd).await?["status"]["storedVersions"].clone());
        eventually_eq("storedVersions", json!(["v1beta1"]), stored).await;
    }
    server.kill();

    let mut expected = spec(json!({"scoreCoordinate": {"type": "BuiltIn", "builtIn": "Steady"}, "weight": 0}));
    (expected["sortBy"], expected["scoreRateLimit"]) = (json!("ClusterName"), json!("1m"));
    assert_eq!(hub.list(NEW, "").await?.len(), count);
    for old in &before {
        // A list may come from the API server's cache. This reads etcd.
        let new = hub.get(NEW, old["metadata"]["name"].as_str().unwrap()).await?;
        assert_eq!((&new["spec"], &new["status"]), (&expected, &old["status"]));
        for field in ["uid", "annotations", "finalizers", "creationTimestamp"] {
            assert_eq!(new["metadata"][field], old["metadata"][field], "{field}");
        }
    }
    assert_eq!(hub.get(NEW_DECISION, "old").await?["status"], decided());
    hub.create(&object(NEW, "new", &json!({}))).await?;
    hub.patch(NEW, "old-0", json!({"metadata": {"finalizers": null}})).await?;
    for (kind, name) in [(NEW, "new"), (NEW, "old-0"), (NEW, "old-1"), (NEW_DECISION, "old")] {
        hub.delete(kind, name).await?;
        assert_eq!(hub.find(kind, name).await?, None);
    }
    Ok(())
}

async fn assert_refusals_write_nothing(crd: &Value) -> Result<()> {
    let hub = &old_hub(crd, 1).await?.plane;
    let crds = hub.list(CRD, "").await?;
    let cases = [
        (&["--controllers=placement,v1alpha1"][..], "pass --adopt-crds"),
        (&["--controllers=placement", "--adopt-crds"], "add v1alpha1 to --controllers"),
    ];
    for (flags, fix) in cases {
        let mut refused = Server::hub(Path::new(BERTH), hub)?;
        refused.set_flags(flags);
        refused.authorize().await?;
        refused.start()?;
        eventually_eq("the hub to have exited", true, async || Ok(refused.check().is_err())).await;
        assert!(refused.log_tail().contains(fix), "{}", refused.log_tail());
    }
    assert_eq!(hub.list(CRD, "").await?, crds);
    assert_eq!(hub.list("MutatingWebhookConfiguration", "").await?, [Value::Null; 0]);
    Ok(())
}

async fn assert_guarded(crd: &Value) -> Result<()> {
    let hub = &old_hub(crd, 1).await?.plane;
    let crds = hub.list(CRD, "").await?;
    let _server = start_guard(hub).await?;
    let spec = hub.get(OLD, "old-0").await?["spec"].clone();
    eventually("the API server to load the guard", async || {
        let patch = r#"{"spec":{"tolerations":null}}"#;
        let flags = ["--field-manager=old-controller", "--dry-run=server", "--type=merge", "-p", patch];
        let output = kubectl(hub, &[&["patch", PLACEMENTS, "old-0"], &flags[..]].concat()).await;
        ensure!(output.stderr.contains("kept spec.tolerations"), "{output:?}");
        Ok(())
    })
    .await;
    for client in Client::ALL {
        let finalizers = json!([format!("example.com/{client:?}")]);
        client.update(hub, OLD, "old-0", |object| object["metadata"]["finalizers"] = finalizers.clone()).await?;
        let stored = hub.get(OLD, "old-0").await?;
        assert_eq!((&stored["spec"], &stored["metadata"]["finalizers"]), (&spec, &finalizers), "{client:?}");
    }
    assert_eq!(hub.list(CRD, "").await?, crds);
    Ok(())
}
