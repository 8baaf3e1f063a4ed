//! The commands that only read: on files, and against the decisions of a real hub.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_misconfigured_placement_is_in_the_output_with_its_condition() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, include_str!("../examples/plan/web.yaml").replace("Memory}", "Memroy}")).unwrap();
    let files = ["-f", "examples/plan/fleet.yaml", file.path().to_str().unwrap(), "-o", "json"];

    let planned = offline(&[&["plan"][..], &files].concat()).await;
    let explained = offline(&[&["explain", "placement", "web"][..], &files].concat()).await;

    assert_eq!([planned.code, explained.code], [Some(1); 2]);
    let fault = condition(&parse(&planned.stdout)["items"][0], "PlacementMisconfigured").clone();
    assert!(fault["status"] == "True" && fault["message"].to_string().contains("Memroy"), "{fault}");
    assert!(parse(&explained.stdout)["obstacle"].to_string().contains("Memroy"));
    offline(&["plan", "-f", "absent.yaml"]).await.error("cannot read absent.yaml");
    offline(&["explain", "placement", "wbe", "-f", "examples/plan"]).await.error("the Placements are: shop/web");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preview_equals_what_the_hub_decides() {
    let mut fleet = Fleet::hub_only(&["--controllers=placement"]).await;
    let hub = &fleet.hub;
    kubectl(hub, &["create", "namespace", "shop"]).await.success();
    kubectl(hub, &["apply", "-f", &format!("{ROOT}/examples/plan")]).await.success();
    for cluster in documents(include_str!("../examples/plan/fleet.yaml")).unwrap()[2]["items"].as_array().unwrap() {
        let name = cluster["metadata"]["name"].as_str().unwrap();
        hub.patch_status("ManagedCluster", name, cluster.get("status").cloned().unwrap_or(json!({}))).await.unwrap();
    }

    let planned = parse(&offline(&["plan", "-f", "examples/plan", "-o", "json"]).await.success())["items"].take();
    let decided = async || Ok(hub.get("PlacementDecision", "shop/web-decision-1").await?["status"].take());
    eventually_eq("the hub's decision", planned[1]["status"].clone(), decided).await;
    assert_eq!(hub.get("Placement", "shop/web").await.unwrap()["spec"], planned[0]["spec"], "the same defaults");

    let dump = hub.dir().join("dump.yaml");
    let kinds = "managedclusters,managedclustersets,managedclustersetbindings,placements,placementdecisions";
    std::fs::write(&dump, kubectl(hub, &["get", kinds, "-A", "-oyaml", "--show-managed-fields"]).await.success())
        .unwrap();
    let live = berth(hub, &["explain", "placement", "web", "-n", "shop"]).await.success();
    let from_dump = offline(&["explain", "placement", "web", "-f", dump.to_str().unwrap()]).await;
    assert_eq!((&*from_dump.stderr, &from_dump.stdout), ("", &live));
    assert!(live.starts_with("Placement shop/web selects 2 of 5 clusters"), "{live}");
    berth(hub, &["explain", "placement", "web"]).await.error("choose its namespace with -n");

    fleet.hub.plane.apiserver.kill();
    berth(&fleet.hub, &["explain", "placement", "web"]).await.error("the API server does not answer");
}
