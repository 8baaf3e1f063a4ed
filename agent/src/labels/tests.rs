//! Runs the labeller against a fake cluster.

use berth_crds::berth::{LABEL_PROPAGATION, Mode};
use berth_labels::Limits;
use serde_json::json;

use super::*;
use crate::fake_cluster::{ASSIGNMENTS, FakeCluster, eventually, let_time_pass};

#[tokio::test(start_paused = true)]
async fn while_a_watch_is_stale_no_label_is_removed_and_nothing_is_compliant() {
    for resource in [ASSIGNMENTS, "namespaces", "replicasets.apps"] {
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
