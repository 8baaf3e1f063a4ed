//! `berth audit` and `berth explain pod` on dumps.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn an_audit_reads_a_dump_and_can_be_narrowed() {
    let dump = ["audit", "-f", "tests/fixtures/hosted-control-plane.yaml", "-o", "json"];
    for (namespace, code, misplaced) in [("clusters-demo", 1, json!(2)), ("clusters-demo-tools", 0, Value::Null)] {
        let output = offline(&[&dump[..], &["-n", namespace]].concat()).await;
        assert_eq!(
            (output.code, &parse(&output.stdout)["policies"][0]["counts"]["Misplaced"]),
            (Some(code), &misplaced)
        );
    }
    offline(&["audit", "-f", "examples/plan/web.yaml"]).await.error("no policy and no Node");
}
