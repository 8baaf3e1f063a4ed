use berth_crds::ocm::CLUSTER_SET_LABEL;
use serde_json::{Value, json};

use super::rules::{Invalid, Need, Permission::*, complete, needs};

const NOW: &str = "2030-01-01T00:00:00Z";
const THEN: &str = "2020-01-01T00:00:00Z";

fn cluster(set: &str, spec: Value) -> Value {
    json!({"kind": "ManagedCluster", "metadata": {"name": "east", "labels": {CLUSTER_SET_LABEL: set}}, "spec": spec})
}

#[test]
fn only_the_hub_dates_a_taint() {
    let with = |value: &str, time: Option<&str>| {
        cluster("a", json!({"taints": [{"key": "gpu", "value": value, "effect": "NoSelect", "timeAdded": time}]}))
    };
    let (bare, dated) = (|| cluster("a", json!({})), || with("x", Some(THEN)));
    let cases = [
        ("created with a time", Value::Null, dated(), Some(NOW)),
        ("added", bare(), with("x", None), Some(NOW)),
        ("added with a time", bare(), dated(), None),
        ("changed", dated(), with("y", None), Some(NOW)),
        ("changed with its old time", dated(), with("y", Some(THEN)), None),
        ("kept", dated(), dated(), Some(THEN)),
        ("kept in another zone", dated(), with("x", Some("2020-01-01T01:00:00+01:00")), Some(THEN)),
        ("applied again", dated(), with("x", None), Some(THEN)),
        ("dated anew", dated(), with("x", Some(NOW)), None),
        ("stored without a time", with("x", None), dated(), Some(NOW)),
    ];
    for (case, old, new, expected) in cases {
        let time =
            complete(&old, &new, NOW.parse().unwrap()).map(|cluster| cluster["spec"]["taints"][0]["timeAdded"].clone());
        assert_eq!(time, expected.map(Value::from).ok_or(Invalid::TimeAdded("gpu".into())), "{case}");
    }
}

#[test]
fn a_cluster_without_a_set_is_in_default() {
    let odd = json!({"metadata": {}, "spec": {"taints": [7]}});
    for (new, set) in [(odd, "default"), (cluster("", json!(7)), "default"), (cluster("a", json!({})), "a")] {
        let completed = complete(&Value::Null, &new, NOW.parse().unwrap()).unwrap();
        assert_eq!(
            (&completed["metadata"]["labels"][CLUSTER_SET_LABEL], &completed["spec"]),
            (&json!(set), &new["spec"])
        );
    }
}

#[test]
fn a_write_needs_the_permissions_for_what_it_changes() {
    let accepted = |set, accepted: bool| cluster(set, json!({"hubAcceptsClient": accepted}));
    let at = |url: &str| cluster("a", json!({"managedClusterClientConfigs": [{"url": url}]}));
    let binding =
        |set: &str| json!({"kind": "ManagedClusterSetBinding", "metadata": {"name": "a"}, "spec": {"clusterSet": set}});
    let permission = |permission, name: &str| Need::Permission(permission, name.into());
    let hosted_by = |by: &str| {
        let mut guest = accepted("a", true);
        guest["metadata"]["annotations"] = json!({"berth.dev/hosted-by": by});
        guest
    };
    let mut by_acm = accepted("a", true);
    by_acm["metadata"]["annotations"] = json!({"import.open-cluster-management.io/hosting-cluster-name": "host"});
    let accept = || permission(Accept, "east");
    let namespace = || Need::Namespace("east".into());
    let cases = [
        ("created", Value::Null, accepted("a", false), Ok(vec![permission(Join, "a")])),
        (
            "created as accepted",
            Value::Null,
            accepted("a", true),
            Ok(vec![accept(), namespace(), permission(Join, "a")]),
        ),
        ("accepted", accepted("a", false), accepted("a", true), Ok(vec![accept(), namespace()])),
        ("denied", accepted("a", true), cluster("a", json!({})), Ok(vec![accept()])),
        ("moved", accepted("a", true), accepted("b", true), Ok(vec![permission(Join, "a"), permission(Join, "b")])),
        ("left as it is", accepted("a", true), accepted("a", true), Ok(vec![])),
        ("made a guest", accepted("a", true), hosted_by("host/n/a"), Ok(vec![permission(Host, "host")])),
        ("another HostedCluster", hosted_by("host/n/a"), hosted_by("host/n/b"), Ok(vec![permission(Host, "host")])),
        ("a host alone", accepted("a", true), hosted_by("host"), Ok(vec![permission(Host, "host")])),
        ("by ACM's annotation", accepted("a", true), by_acm, Ok(vec![permission(Host, "host")])),
        ("a guest as before", hosted_by("host/n/a"), hosted_by("host/n/a"), Ok(vec![])),
        ("a guest no more", hosted_by("host/n/a"), accepted("a", true), Ok(vec![])),
        ("https", at("http://east"), at("https://east:6443"), Ok(vec![])),
        ("http", at("https://east"), at("http://east"), Err(Invalid::Url("http://east".into()))),
        ("no host", Value::Null, at("https://"), Err(Invalid::Url("https://".into()))),
        ("http from before", at("http://east"), at("http://east"), Ok(vec![])),
        ("bound", Value::Null, binding("a"), Ok(vec![permission(Bind, "a")])),
        ("bound under another name", Value::Null, binding("b"), Err(Invalid::BindingName("b".into()))),
        ("pointed elsewhere", binding("a"), binding("b"), Err(Invalid::BindingName("b".into()))),
        ("mended", binding("b"), binding("a"), Ok(vec![permission(Bind, "a")])),
        ("a binding left as it is", binding("a"), binding("a"), Ok(vec![])),
    ];
    for (case, old, new, expected) in cases {
        assert_eq!(needs(&old, &new), expected, "{case}");
    }
    assert!(matches!(needs(&Value::Null, &json!({"metadata": {"name": "a.b"}})), Err(Invalid::Name(_))));
}
