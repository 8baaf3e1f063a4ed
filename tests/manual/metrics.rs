//! Generates the reference of metrics from what running servers expose. The observability scenario calls it.

use std::collections::{BTreeMap, BTreeSet};

use super::generated::{assert_page_is_current, table};

/// `hub` and `agent` are the text of `/metrics`, of one replica or of several.
pub fn assert_reference_is_current(hub: &str, agent: &str) {
    let header = ["Metric", "Type", "Description"];
    let page = format!(
        "# Metrics\n\n\
         Each server exposes these at `/metrics`. [Operations](../operations.md#metrics) has their labels, and the alerts.\n\n\
         ## Hub\n\n{}\n## Agent\n\n{}",
        table(header, rows(hub)),
        table(header, rows(agent)),
    );
    assert_page_is_current("metrics.md", "-- availability observability", &page);
}

/// One row for each metric, in the order of their names.
fn rows(exposition: &str) -> BTreeSet<[String; 3]> {
    let descriptors = |prefix| -> BTreeMap<&str, &str> {
        exposition.lines().filter_map(|line| line.strip_prefix(prefix)?.split_once(' ')).collect()
    };
    let help = descriptors("# HELP ");
    let mut rows = BTreeSet::new();
    for (name, metric_type) in descriptors("# TYPE ") {
        rows.insert([format!("`{name}`"), metric_type.to_owned(), help[name].to_owned()]);
    }
    rows
}

#[test]
fn a_metric_is_listed_once_under_the_name_to_query() {
    let replica = "# HELP b_total Runs.\n# TYPE b_total counter\nb_total 2\n# HELP a Is ready.\n# TYPE a gauge\na 1\n";
    let listed = Vec::from_iter(rows(&replica.repeat(2)));
    assert_eq!(listed, [["`a`", "gauge", "Is ready."], ["`b_total`", "counter", "Runs."]]);
}
