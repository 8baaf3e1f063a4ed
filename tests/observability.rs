//! The alerts, the dashboard and the manual name only series that the servers have.

mod alerts;

use anyhow::Result;
use serde_json::{Value, json};

use crate::harness::policy::*;
use crate::harness::replicas::{Replicated, metric};
use crate::harness::*;

const HUB_ALERTS: &str = include_str!("../deploy/observability/hub-alerts.yaml");
const AGENT_ALERTS: &str = include_str!("../deploy/observability/agent-alerts.yaml");
const OBJECT_ALERTS: &str = include_str!("../deploy/observability/object-alerts.yaml");
const DASHBOARD: &str = include_str!("../deploy/observability/dashboard.json");
const MANUAL: &str = include_str!("../docs/operations.md");

#[tokio::test(flavor = "multi_thread")]
async fn the_alerts_the_dashboard_and_the_manual_name_only_real_series() -> Result<()> {
    let it = &mut crate::availability::start().await?;
    let cluster = &it.fleet.clusters[0];
    make_infra(cluster, "node-2").await?;
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    cluster.apply_object(&deployment("shop", "web", 2, json!({}))).await?;
    ready_pods(cluster, "shop", 2).await;
    place_on_infra(&it.fleet.hub, "infra", "{mode: Evict, targets: [{namespaces: {names: [shop]}}]}").await?;
    gauges_follow_the_fleet(it).await?;
    let (mut hub, mut agent) = (String::new(), String::new());
    for replica in 0..2 {
        hub += &it.hubs.servers[replica].page("/metrics").await?;
        agent += &it.agents[0].servers[replica].page("/metrics").await?;
    }
    let both = hub.clone() + &agent;
    let alerts = |text| documents(text).map(|documents| expressions(&documents[0]));
    assert_served(&alerts(HUB_ALERTS)?, &hub);
    assert_served(&alerts(AGENT_ALERTS)?, &agent);
    assert_served(&expressions(&serde_json::from_str(DASHBOARD)?), &both);
    for name in ["cluster-1", "infra", "shop"] {
        assert!(!both.contains(name), "a series for each {name} has no bound:\n{both}");
    }
    let by_object = series_name_their_object(it).await?;
    // An object has a series only for the state that it is in. The totals have every state, with the same labels.
    let object_alerts = alerts(OBJECT_ALERTS)?
        .replace("berth_hub_cluster_state{", "berth_hub_cluster_state berth_hub_clusters{")
        .replace("berth_hub_policy_findings{", "berth_hub_policy_findings berth_hub_findings{");
    assert_served(&object_alerts, &by_object);
    assert_served(MANUAL, &(both + &by_object));
    crate::manual::metrics::assert_reference_is_current(&(hub + &by_object), &agent);
    alerts::assert_well_formed(&by_object).await?;
    alerts::assert_well_formed(&it.agents[0].servers[0].page("/metrics").await?).await?;

    for log in [it.hubs.servers[0].log(), it.agents[0].servers[0].log()] {
        let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
        assert!(lines.iter().any(|line| line["message"] == "leading" && line["lease"].is_string()), "{log}");
    }
    Ok(())
}

async fn gauges_follow_the_fleet(it: &Replicated) -> Result<()> {
    let wait_one = async |series: &str| {
        for hub in &it.hubs.servers {
            eventually_eq(series, 1.0, async || metric(hub, series).await).await;
        }
    };
    wait_one(r#"berth_hub_clusters{state="Available"}"#).await;
    wait_one(r#"berth_hub_policies{state="Compliant"}"#).await;

    let cluster = &it.fleet.clusters[0];
    it.agents[0].answer_from(&[]);
    bare_pod(cluster, "shop", "stray").await?;
    it.agents[0].answer_from(&[0, 1]);
    wait_one(r#"berth_hub_findings{type="Misplaced"}"#).await;
    wait_one(r#"berth_hub_policies{state="NonCompliant"}"#).await;
    wait_one("berth_hub_policies").await;
    cluster.delete("Pod", "shop/stray").await?;
    wait_findings(&it.fleet.hub, "infra", &[]).await;
    eventually_eq("the findings", 0.0, async || metric(&it.hubs.servers[0], "berth_hub_findings").await).await;
    Ok(())
}

/// Turns `--metrics-by-object` on in one replica, and returns its page while there is one of each fault.
async fn series_name_their_object(it: &mut Replicated) -> Result<String> {
    it.agents[0].answer_from(&[]);
    bare_pod(&it.fleet.clusters[0], "shop", "stray").await?;
    it.agents[0].answer_from(&[0, 1]);
    let hub = &it.fleet.hub;
    hub.apply("{apiVersion: berth.dev/v1alpha1, kind: Pause, metadata: {name: incident}, spec: {reason: test}}")
        .await?;
    let invalid = "{mode: Evict, targets: [{namespaces: {names: [Shop_]}}]}";
    unchecked(hub, async || place_on_infra(hub, "invalid", invalid).await).await?;
    let server = &mut it.hubs.servers[1];
    server.set_flags(&["--metrics-by-object"]);
    server.restart().await?;
    let policy = |name| format!(r#"kind="NodePlacement",policy_namespace="berth-policies",policy="{name}""#);
    let expected = [
        r#"berth_hub_cluster_state{managed_cluster="cluster-1",state="Available"} 1"#.to_owned(),
        r#"berth_hub_placement_state{placement_namespace="berth-policies",placement="all",state="Satisfied"} 1"#.into(),
        format!(r#"berth_hub_policy_state{{{},state="Refused"}} 1"#, policy("invalid")),
        format!(r#"berth_hub_policy_findings{{{},managed_cluster="cluster-1",type="Misplaced"}} 1"#, policy("infra")),
        r#"berth_hub_endless_pause_seconds{pause="incident"}"#.into(),
    ];
    Ok(eventually("the series of each object", async || {
        let page = server.page("/metrics").await?;
        anyhow::ensure!(expected.iter().all(|series| page.contains(series)), "{page}");
        Ok(page)
    })
    .await)
}

/// Every field `expr` in a document, one a line.
fn expressions(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(expressions).collect(),
        Value::Object(fields) => match value["expr"].as_str() {
            Some(expression) => format!("{expression}\n"),
            None => fields.values().map(expressions).collect(),
        },
        _ => String::new(),
    }
}

/// Each metric in `text` must be on `page`, with each label value that it is selected by.
fn assert_served(text: &str, page: &str) {
    assert!(text.contains("berth_"), "no metric is named in {text:?}");
    for (start, _) in text.match_indices("berth_") {
        let rest = &text[start..];
        let (name, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap());
        let series: Vec<_> = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).collect();
        assert!(!series.is_empty(), "{name} is not served");
        let matchers = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).map(|(matchers, _)| matchers);
        for matcher in matchers.into_iter().flat_map(|matchers| matchers.split(',')) {
            let (label, values) = matcher.trim().split_once('=').unwrap();
            let label = label.trim_end_matches('!');
            for value in values.trim_matches(['~', '"']).split('|') {
                let pair = format!("{label}=\"{value}\"");
                assert!(series.iter().any(|line| line.contains(&pair)), "{name} has no {pair}");
            }
        }
    }
}
