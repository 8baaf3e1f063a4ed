//! Every alert rule, and the metrics themselves, through `promtool`.

use std::collections::BTreeMap;
use std::fs::{self, File};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::*;

const FILES: [&str; 3] = ["agent-alerts.yaml", "hub-alerts.yaml", "object-alerts.yaml"];

/// `page` is the text of one replica's `/metrics`.
pub async fn assert_well_formed(page: &str) -> Result<()> {
    let Some(promtool) = program("promtool") else { return Ok(()) };
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, page)?;
    let output = Command::new(promtool).args(["check", "metrics"]).stdin(File::open(&file)?).output().await?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// A test for promtool: after two hours of these series, exactly the alerts with these labels fire.
fn test(rule: &Value, series: &Value, firing: &[Value]) -> Value {
    let series = series.as_object().unwrap().iter().map(|(series, values)| json!({"series": series, "values": values}));
    let sample = |labels: &Value| {
        let labels = labels.as_object().unwrap().iter().chain(rule["labels"].as_object().unwrap());
        let labels: String = labels.map(|(name, value)| format!(",{name}={value}")).collect();
        json!({"labels": format!("ALERTS{{alertname={},alertstate=\"firing\"{labels}}}", rule["alert"]), "value": 1})
    };
    let query = format!("ALERTS{{alertname={},alertstate=\"firing\"}}", rule["alert"]);
    let expected = json!({"expr": query, "eval_time": "2h", "exp_samples": Vec::from_iter(firing.iter().map(sample))});
    json!({"interval": "1m", "input_series": Vec::from_iter(series), "promql_expr_test": [expected]})
}

#[tokio::test]
async fn every_alert_fires_when_it_should_and_is_silent_otherwise() -> Result<()> {
    let Some(promtool) = program("promtool") else { return Ok(()) };
    let files = FILES.map(|file| format!("{ROOT}/deploy/observability/{file}"));
    run(Command::new(&promtool).args(["check", "rules"]).args(&files)).await.success();

    let cases = documents(include_str!("alert-cases.yaml"))?.remove(0);
    let mut cases = BTreeMap::from_iter(cases.as_array().unwrap().iter().map(|case| (case["alert"].to_string(), case)));
    let mut tests = Vec::new();
    for file in &files {
        for rule in documents(&fs::read_to_string(file)?)?[0]["groups"][0]["rules"].as_array().unwrap() {
            let case =
                cases.remove(&rule["alert"].to_string()).unwrap_or_else(|| panic!("{} has no case", rule["alert"]));
            let firing = case["fires"].as_array().cloned().unwrap_or(vec![json!({})]);
            tests.extend([test(rule, &case["when"], &firing), test(rule, &case["silent"], &[])]);
        }
    }
    assert!(cases.is_empty(), "these are no alerts: {:?}", cases.keys());
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({"rule_files": files, "evaluation_interval": "1m", "tests": tests}).to_string())?;
    run(Command::new(promtool).args(["test", "rules"]).arg(file.path())).await.success();
    Ok(())
}
