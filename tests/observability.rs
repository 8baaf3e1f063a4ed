//! The alerts, the dashboard and the manual name only series that the servers have.

use anyhow::Result;
use serde_json::{Value, json};

use crate::harness::policy::*;
use crate::harness::replicas::{Replicated, metric};
use crate::harness::*;

const HUB_ALERTS: &str = include_str!("../deploy/observability/hub-alerts.yaml");
const AGENT_ALERTS: &str = include_str!("../deploy/observability/agent-alerts.yaml");
const DASHBOARD: &str = include_str!("../deploy/observability/dashboard.json");
const MANUAL: &str = include_str!("../docs/operations.md");

#[tokio::test(flavor = "multi_thread")]
async fn the_alerts_the_dashboard_and_the_manual_name_only_real_series() -> Result<()> {
    let it = &crate::availability::start().await?;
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
    assert_served(MANUAL, &both);
    crate::manual::metrics::assert_reference_is_current(&hub, &agent);
    for name in ["cluster-1", "infra", "shop"] {
        assert!(!both.contains(name), "a series for each {name} has no bound:\n{both}");
    }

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
            for value in values.trim_matches(['~', '"']).split('|') {
                let pair = format!("{label}=\"{value}\"");
                assert!(series.iter().any(|line| line.contains(&pair)), "{name} has no {pair}");
            }
        }
    }
}
