use serde_json::{Value, json};

use super::{Topic::*, *};
use crate::plan::tests::{cluster, fleet, object, placement, policy};

fn selecting(selector: Value) -> Document {
    placement("web", json!({"predicates": [{}, {"requiredClusterSelector": selector}]}))
}

#[test]
fn each_mistake_is_found_at_its_field() {
    let labels = |labels: Value| selecting(json!({"labelSelector": {"matchLabels": labels}}));
    let test = |kind: &str, key: &str, operator: &str| {
        selecting(json!({kind: {"matchExpressions": [{"key": key, "operator": operator}]}}))
    };
    let tolerating = |toleration: Value| placement("web", json!({"tolerations": [toleration]}));
    let set = |name, selector: Value| object("ManagedClusterSet", name, json!({"clusterSelector": selector}));
    let binding = |name, set: &str| object("ManagedClusterSetBinding", name, json!({"clusterSet": set}));
    let group = json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"a": "b"}}}});
    let grouped = placement("web", json!({"decisionStrategy": {"groupStrategy": {"decisionGroups": [group]}}}));
    let label = "spec.predicates.1.requiredClusterSelector.labelSelector";
    let claim = "spec.predicates.1.requiredClusterSelector.claimSelector";
    let in_group = "spec.decisionStrategy.groupStrategy.decisionGroups.0.groupClusterSelector.labelSelector";
    let unreachable = Some((Unreachable, "spec.tolerations", UNREACHABLE_TAINT));
    let cases = [
        (labels(json!({"env": "prod"})), None),
        (labels(json!({"env": "prd"})), Some((NoMatch, label, "none has env=prd, only dev, prod"))),
        (labels(json!({"evn": "prod"})), Some((NoMatch, label, "none has the label evn"))),
        (labels(json!({"env": "prod", "gpu": "yes"})), Some((NoMatch, label, "none passes all"))),
        (labels(json!({"not valid": "x"})), None),
        (test("labelSelector", "env", "DoesNotExist"), Some((NoMatch, label, "none passes all"))),
        (test("claimSelector", "region", "Exists"), None),
        (test("claimSelector", "env", "Exists"), Some((NoMatch, claim, "none has the claim env"))),
        (grouped, Some((NoMatch, in_group, "none has the label a"))),
        (placement("web", json!({"clusterSets": ["global", "x"]})), Some((UnboundSet, "spec.clusterSets.1", "set x"))),
        (
            object("Placement", "other/web", json!({"tolerations": [{"operator": "Exists"}]})),
            Some((NoBinding, "metadata.namespace", "bound to no set")),
        ),
        (tolerating(json!({"key": UNREACHABLE_TAINT, "tolerationSeconds": 0})), None),
        (tolerating(json!({"key": "gpu", "operator": "Exists"})), unreachable),
        (tolerating(json!({"operator": "Exists", "effect": "NoSelectIfNew"})), unreachable),
        (set("default", json!({})), None),
        (set("edge", json!({})), Some((EmptySet, "spec.clusterSelector", CLUSTER_SET_LABEL))),
        (set("edge", json!({"selectorType": "LabelSelector"})), Some((EmptySet, "spec.clusterSelector", "add a"))),
        (binding("shop/global", "global"), None),
        (binding("shop/edge", "edge"), Some((NoSet, "spec.clusterSet", "no ManagedClusterSet edge"))),
        (binding("shop/mine", "global"), Some((NoSet, "spec.clusterSet", "name it after"))),
        (policy("p", "prod", "Audit"), None),
        (policy("p", "prd", "Audit"), Some((NoPlacement, "spec.placementRef", "no Placement shop/prd"))),
    ];
    let mut world = fleet();
    let mut gpu = cluster("gpu", json!({"env": "dev", "gpu": "yes"}));
    gpu.object["status"] = json!({"clusterClaims": [{"name": "region", "value": "eu"}]});
    world.push(gpu);
    for (file, expected) in cases {
        let files = [file];
        match (&check(&files, world.iter().chain(&files))[..], expected) {
            ([], None) => {}
            ([found], Some((topic, field, words))) => {
                assert!(
                    found.topic == topic && found.path == path(field) && found.message.contains(words),
                    "{found:?}"
                );
            }
            (found, _) => panic!("{}: {found:?}", files[0].object),
        }
    }
}

#[test]
fn only_the_later_of_two_objects_is_checked() {
    let files = [placement("web", json!({"tolerations": []})), placement("web", json!({}))];
    assert!(check(&files, &fleet()).is_empty());
}

#[test]
fn an_annotation_that_nothing_reads_is_named_with_the_one_that_was_meant() {
    let brake = Some("did you mean berth.dev/max-removals?");
    let room = Some("did you mean berth.dev/footprint?");
    let cases = [
        ("annotations", "berth.dev/max-removals", None),
        ("annotations", "berth.dev/approved-removals", None),
        ("annotations", "example.com/footprint", None),
        ("annotations", "berth.dev/max-removal", brake),
        ("annotations", "berth.dev/maxRemovals", brake),
        ("annotations", "berth.io/max-removals", brake),
        ("annotations", "max-removals", brake),
        ("annotations", "berth.dev/footprnit", room),
        ("annotations", "berth.dev/brake", Some("a Placement takes berth.dev/max-removals and berth.dev/footprint")),
        ("labels", "berth.dev/max-removals", Some("make it an annotation")),
        ("labels", "berth.dev/team", None),
    ];
    for (field, key, expected) in cases {
        let mut web = placement("web", json!({}));
        web.object["metadata"][field] = json!({key: "1"});
        let found = check(&[web], &fleet());
        assert_eq!(found.first().and_then(|mistake| mistake.message.rsplit("; ").next()), expected, "{key}");
    }
}
