//! Runs the labeller against a fake cluster.

use berth_crds::berth::{LABEL_PROPAGATION, Mode};
use berth_labels::Limits;
use serde_json::json;

use super::*;
use crate::fake_cluster::{ASSIGNMENTS, FakeCluster, eventually, let_time_pass};

fn labelling_pods_by_team() -> FakeCluster {
    let cluster = FakeCluster::start();
    let rules = json!([{"from": "Namespace", "to": "Pod", "keys": ["team"]}]);
    cluster.assign("p", LABEL_PROPAGATION, json!({"mode": "Enforce", "rules": rules}));
    cluster.confirm(&["p"]);
    cluster.server().put("namespaces", json!({"metadata": {"name": "a", "labels": {"team": "red"}}}));
    cluster.server().put("pods", json!({"metadata": {"namespace": "a", "name": "web"}}));
    tokio::spawn(run(Context {
        client: cluster.client.clone(),
        cache: cluster.cache.clone(),
        namespace: "berth-agent".into(),
        limits: Limits { max_mode: Mode::Enforce, allow_labels: Vec::new(), protect_namespaces: Vec::new() },
        assignments: cluster.follow_assignments(),
        channels: cluster.channels.clone(),
    }));
    cluster
}

#[tokio::test(start_paused = true)]
async fn while_a_watch_is_stale_no_label_is_removed_and_nothing_is_compliant() {
    for resource in [ASSIGNMENTS, "namespaces", "replicasets.apps"] {
        let cluster = labelling_pods_by_team();
        let has_label = || cluster.server().get("pods", "a", "web")["metadata"]["labels"]["team"] == "red";
        let is_compliant = || cluster.channels.label_reports.borrow().iter().any(|report| report.compliant);
        eventually("the label", || has_label() && is_compliant()).await;
        assert!(*cluster.channels.labeller_watches_pods.borrow());

        cluster.server().broken.insert(resource.into());
        eventually(&format!("{resource} to go Stale"), || !is_compliant()).await;
        cluster.server().put("namespaces", json!({"metadata": {"name": "a"}}));
        let_time_pass().await;
        assert!(has_label() && !is_compliant(), "{resource}");

        cluster.server().broken.clear();
        eventually("the label to go", || !has_label() && is_compliant()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_large_cluster_a_new_pod_is_labelled_at_once_and_counted_later() {
    const PODS: u32 = 4000;
    let cluster = labelling_pods_by_team();
    let put = |namespace: &str, name: &str| {
        cluster.server().put("pods", json!({"metadata": {"namespace": namespace, "name": name}}));
    };
    let checked = || cluster.channels.label_reports.borrow().first().map(|report| report.checked);
    let label = |namespace, name| cluster.server().get("pods", namespace, name)["metadata"]["labels"]["team"].clone();
    let wait = |millis| tokio::time::sleep(std::time::Duration::from_millis(millis));
    cluster.server().put("namespaces", json!({"metadata": {"name": "plain"}}));
    cluster.server().put("namespaces", json!({"metadata": {"name": "guarded", "labels": {"team": "blue"}}}));
    let selects = json!({"metadata": {"namespace": "guarded", "name": "web"}, "spec": {"selector": {"team": "x"}}});
    cluster.server().put("services", selects);
    (1..PODS).for_each(|number| put("plain", &format!("p{number}")));
    eventually("all to be counted", || checked() == Some(PODS)).await;
    let_time_pass().await;

    put("a", "new");
    put("guarded", "new");
    wait(500).await;
    assert_eq!((label("a", "new"), label("guarded", "new"), checked()), (json!("red"), json!(null), Some(PODS)));
    wait(2000).await;
    assert_eq!(checked(), Some(PODS + 2));
    assert!(!cluster.channels.label_reports.borrow()[0].compliant);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_new_pods_neither_holds_the_report_back_nor_shows_as_a_fault() {
    let cluster = labelling_pods_by_team();
    let report = || cluster.channels.label_reports.borrow().first().map(|report| (report.compliant, report.checked));
    eventually("a report", || report() == Some((true, 1))).await;
    for number in 0..200 {
        cluster.server().put("pods", json!({"metadata": {"namespace": "a", "name": format!("p{number}")}}));
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        let (is_compliant, checked) = report().unwrap();
        assert!(is_compliant && checked + 10 > number, "{checked} of {number}");
    }
}
