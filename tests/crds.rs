//! Installing, upgrading and adopting the CRDs, and what the API server makes of them.

use anyhow::Result;
use berth_crds::manifest::{self, OWNED_LABEL};
use berth_runtime::install;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::harness::*;

const CRD: &str = "CustomResourceDefinition";
const PLACEMENTS: &str = "placements.cluster.open-cluster-management.io";

#[tokio::test]
async fn the_hub_upgrades_its_crds_and_respects_those_of_others() -> Result<()> {
    let mut fleet = Fleet::hub_only(&["--controllers=placement"]).await;
    let web =
        "{apiVersion: cluster.open-cluster-management.io/v1beta1, kind: Placement, metadata: {name: web}, spec: {}}";
    fleet.hub.apply(web).await?;

    let edit =
        |owned| json!({"metadata": {"labels": {OWNED_LABEL: owned}}, "spec": {"names": {"shortNames": ["old"]}}});
    let cases = [
        ("an older one of Berth's", json!("true"), &[][..], json!(null)),
        ("another product's", json!(null), &[], json!(["old"])),
        ("an adopted one", json!(null), &["--adopt-crds"], json!(null)),
    ];
    for (case, owned, flags, short_names) in cases {
        fleet.hub.patch(CRD, PLACEMENTS, edit(owned)).await?;
        fleet.hub.server.set_flags(flags);
        fleet.hub.server.restart().await?;
        let crd = fleet.hub.get(CRD, PLACEMENTS).await?;
        assert_eq!(crd["spec"]["names"]["shortNames"], short_names, "{case}");
        assert_eq!(crd["metadata"]["labels"][OWNED_LABEL] == "true", short_names.is_null(), "{case}");
        fleet.hub.get("Placement", "web").await?;
    }
    let revised = |revision| json!({"metadata": {"annotations": {"berth.dev/schema-revision": revision}}});
    fleet.hub.patch(CRD, PLACEMENTS, edit(json!("true"))).await?;
    fleet.hub.patch(CRD, PLACEMENTS, revised("999")).await?;
    fleet.hub.server.restart().await?;
    let newer = fleet.hub.patch(CRD, PLACEMENTS, revised("1")).await?;
    assert_eq!(newer["spec"]["names"]["shortNames"], json!(["old"]), "a newer release's stays");
    Ok(())
}

/// The installer writes only where the stored spec differs, so this is what makes a second start write nothing.
#[tokio::test]
async fn the_crds_are_installed_and_stored_as_generated() -> Result<()> {
    let fleet = Fleet::hub_only(&["--controllers=placement"]).await;
    let hub = &fleet.hub;
    assert_eq!(hub.list(CRD, "").await?.len(), manifest::hub_ocm().len());
    let (client, all) = (hub.client(), [manifest::hub(), manifest::agent()].concat());
    tokio::try_join!(install::crds(&client, all.clone(), false), install::crds(&client, all.clone(), false))?;
    for wanted in all {
        let stored = Api::<CustomResourceDefinition>::all(hub.client()).get(&wanted.name_any()).await?;
        assert_eq!(json!(stored.spec), json!(wanted.spec));
        assert_eq!(stored.metadata.generation, Some(1));
    }
    Ok(())
}

#[tokio::test]
async fn the_crds_have_defaults_validation_and_columns() -> Result<()> {
    let fleet = Fleet::hub_only(&["--controllers=placement"]).await;
    let hub = &fleet.hub;
    let object = |version: &str, kind: &str, rest: &str| {
        format!("{{apiVersion: cluster.open-cluster-management.io/{version}, kind: {kind}, metadata: {rest}}}")
    };
    let placement = |spec: &str| object("v1beta1", "Placement", &format!("{{name: web}}, spec: {spec}"));
    let stored = hub.apply(&placement("{tolerations: [{key: gpu}]}")).await?;
    let expected =
        json!({"tolerations": [{"key": "gpu", "operator": "Equal"}], "sortBy": "ClusterName", "scoreRateLimit": "1m"});
    assert_eq!(stored[0]["spec"], expected);

    for (spec, field) in [
        ("{tolerations: [{key: gpu, effect: NoSchedule}]}", "spec.tolerations[0].effect"),
        ("{prioritizerPolicy: {configurations: [{scoreCoordinate: {}, weight: 11}]}}", "configurations[0].weight"),
    ] {
        let error = format!("{:#}", hub.apply(&placement(spec)).await.unwrap_err());
        assert!(error.contains(field), "{error}");
    }

    let in_set = "{name: a, labels: {cluster.open-cluster-management.io/clusterset: blue}}";
    hub.apply(&object("v1", "ManagedCluster", in_set)).await?;
    wait_condition(hub, "Placement", "web", "PlacementSatisfied", "False").await;
    let tables = kubectl(hub, &["get", "mcl,placements,placementdecisions", "--no-headers"]).await.success();
    let words: Vec<_> = tables.split_whitespace().collect();
    for word in ["blue", "NoManagedClusterSetBindings", "web"] {
        assert!(words.contains(&word), "no {word} in\n{tables}");
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_version_is_refused_with_the_fix() -> Result<()> {
    let cluster = Standalone::start(Role::Bare, 0).await;
    install::crds(&cluster.client(), manifest::agent(), false).await?;
    let mut wanted = manifest::agent().remove(0);
    cluster.patch(CRD, &wanted.name_any(), json!({"metadata": {"labels": null}})).await?;
    wanted.spec.versions[0].name = "v2".into();
    for (adopt, fix) in [(false, "--adopt-crds"), (true, "status.storedVersions")] {
        let error = install::crds(&cluster.client(), vec![wanted.clone()], adopt).await.unwrap_err();
        assert!(format!("{error:#}").contains(fix), "{error:#}");
    }
    Ok(())
}
