//! The console and the report of a dump, without a browser.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use berth_sandbox::Console;
use serde_json::{Value, json};

use crate::harness::*;

const DUMP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/status/hub.yaml");

/// The status, the content security policy and the body.
fn get(url: &str, headers: &[(&str, &str)]) -> Result<(u16, String, String)> {
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let request = headers.iter().fold(agent.get(url), |request, (name, value)| request.header(*name, *value));
    let mut response = request.call()?;
    let policy = response.headers()["content-security-policy"].to_str()?.to_owned();
    Ok((response.status().as_u16(), policy, response.body_mut().read_to_string()?))
}

/// The counts that a page marks, as in `clusters.Available`.
fn marked(html: &str) -> BTreeMap<String, u64> {
    let marks = html.split("data-count=\"").skip(1).filter_map(|rest| rest.split_once("\">"));
    let by_state = marks.filter(|(name, _)| name.contains('.'));
    by_state.map(|(name, rest)| (name.into(), rest.split('<').next().unwrap().parse().unwrap())).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

#[tokio::test]
async fn the_console_the_report_and_the_status_give_the_same_counts() -> Result<()> {
    let status = parse(&offline(&["status", "-f", DUMP, "-o", "json"]).await.stdout);
    let mut expected = BTreeMap::<String, u64>::new();
    for subject in ["clusters", "placements", "policies", "findings"] {
        for row in items(&status[subject]) {
            let state = row["state"].as_str().or(row["type"].as_str()).unwrap();
            *expected.entry(format!("{subject}.{state}")).or_default() += row["count"].as_u64().unwrap_or(1);
        }
    }
    assert!(
        ["clusters.Unknown", "policies.NonCompliant", "findings.Misplaced"]
            .iter()
            .all(|key| expected.contains_key(*key))
    );

    let dir = tempfile::tempdir()?;
    let console = Console::start(Path::new(BERTH), &["-f", DUMP], &dir.path().join("ui.log")).await?;
    assert_eq!(marked(&get(&console.url, &[])?.2), expected, "the console");
    let html = offline(&["report", "-f", DUMP]).await;
    assert_eq!((html.code, marked(&html.stdout)), (Some(1), expected.clone()), "the report as HTML");
    assert!(!["<script", "<link", " src="].iter().any(|load| html.stdout.contains(load)), "{}", html.stdout);

    let report = parse(&offline(&["report", "-f", DUMP, "-o", "json"]).await.stdout);
    let counts = report["counts"].as_object().unwrap().iter().flat_map(|(subject, states)| {
        states
            .as_object()
            .unwrap()
            .iter()
            .map(move |(state, count)| (format!("{subject}.{state}"), count.as_u64().unwrap()))
    });
    assert_eq!(BTreeMap::from_iter(counts), expected, "the report as JSON");
    let policy = &report["policies"][0];
    let observed = |state: &str| json!(items(&policy["clusters"]).filter(|cluster| cluster["state"] == state).count());
    let counted = ["compliant", "nonCompliant", "unknown"].map(|field| status["policies"][0][field].clone());
    assert_eq!(["Compliant", "NonCompliant", "Unknown"].map(observed), counted);

    let rows = csv_rows(&offline(&["report", "-f", DUMP, "-o", "csv"]).await.stdout)?;
    for (record, subject) in [("cluster", "clusters"), ("policy", "policies")] {
        for (key, count) in expected.iter().filter(|(key, _)| key.starts_with(subject)) {
            let alike =
                rows.iter().filter(|row| row["record"] == record && *key == format!("{subject}.{}", row["state"]));
            assert_eq!(alike.count() as u64, *count, "{key} in the CSV");
        }
    }
    Ok(())
}

fn csv_rows(text: &str) -> Result<Vec<BTreeMap<String, String>>> {
    Ok(csv::Reader::from_reader(text.as_bytes()).deserialize().collect::<Result<_, _>>()?)
}

#[tokio::test]
async fn no_cell_of_the_csv_is_a_formula() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("dump.json");
    for formula in ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a\",=1\n=2"] {
        let mut objects = documents(&std::fs::read_to_string(DUMP)?)?;
        let report = objects.iter_mut().find(|object| object["policies"][0]["findings"][0].is_object()).unwrap();
        for field in ["name", "namespace", "node", "reason", "message", "remedy"] {
            report["policies"][0]["findings"][0][field] = formula.into();
        }
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
        let rows = csv_rows(&offline(&["report", "-o", "csv", "-f", &file.display().to_string()]).await.stdout)?;
        let cells = Vec::from_iter(rows.iter().flat_map(BTreeMap::values));
        assert!(
            cells.iter().filter(|cell| cell.contains(formula.trim().lines().next().unwrap())).count() >= 6,
            "{formula:?}"
        );
        let is_unsafe =
            |cell: &&&String| cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.contains(char::is_control);
        assert_eq!(cells.iter().find(is_unsafe), None);
    }
    Ok(())
}

#[tokio::test]
async fn the_console_answers_only_its_own_user() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let console = Console::start(Path::new(BERTH), &["-f", DUMP], &dir.path().join("ui.log")).await?;
    let url = &console.url;
    assert!(console.process.log().starts_with(url.as_str()));
    let root = url.trim_end_matches('/').rsplit_once('/').unwrap().0;
    type Headers<'a> = &'a [(&'a str, &'a str)];
    let cases: [(String, Headers, u16); 8] = [
        (url.clone(), &[], 200),
        (format!("{url}console.js"), &[], 200),
        (format!("{url}cluster?name=none"), &[], 404),
        (format!("{root}/"), &[], 403),
        (format!("{root}/{}/", "0".repeat(32)), &[], 403),
        (format!("{root}/0/events"), &[], 403),
        (url.clone(), &[("host", "other.example")], 403),
        (url.clone(), &[("origin", "http://other.example")], 403),
    ];
    for (url, headers, expected) in cases {
        let (status, policy, body) = get(&url, headers)?;
        assert_eq!(status, expected, "{url} {headers:?}");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert!(status != 403 || !body.contains("east-1"), "{body}");
    }
    offline(&["ui", "-f", DUMP, "--listen", "0.0.0.0:0"]).await.error("only on loopback");
    offline(&["ui", "-f", DUMP, "--listen", root.trim_start_matches("http://")]).await.error("choose another --listen");
    Ok(())
}

#[tokio::test]
async fn a_deeply_nested_manifest_is_refused() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let console = Console::start(Path::new(BERTH), &["-f", DUMP], &dir.path().join("ui.log")).await?;
    let manifest = format!("apiVersion: v1\nkind: ConfigMap\ndata: {}{}", "[".repeat(100), "]".repeat(100));
    let origin = console.url.trim_end_matches('/').rsplit_once('/').unwrap().0;
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let request = agent.post(format!("{}what-if", console.url)).header("origin", origin);
    let page = request.send_form([("manifest", manifest)])?.body_mut().read_to_string()?;
    assert!(page.contains("There is no plan"), "{page}");
    Ok(())
}

#[tokio::test]
async fn a_report_says_what_its_dump_lacks() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("dump.json").display().to_string();
    let cases = [
        ("ClusterReport", ["No ClusterReport was read", "They are not known for"]),
        ("NodePlacement", ["is Deleted", "east-1 still reports on it: 2 Misplaced"]),
    ];
    for (kind, expected) in cases {
        let mut objects = documents(&std::fs::read_to_string(DUMP)?)?;
        objects.retain(|object| object["kind"] != kind);
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
        let html = offline(&["report", "-f", &file]).await.stdout;
        assert!(expected.iter().all(|words| html.contains(words)) && !html.contains("None is reported"), "{html}");
    }
    Ok(())
}
