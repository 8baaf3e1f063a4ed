use serde_json::{Value, json};

use crate::berth::Rule;

fn parse(changes: &Value) -> Result<Rule, String> {
    let mut spec = json!({"targets": [{"namespaces": {"names": ["shop"]}}], "nodeSelector": {"infra": ""}});
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Rule::parse("NodePlacement", &spec).map_err(|error| error.to_string())
}

fn required(terms: Value) -> Value {
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}

fn narrowed(field: &str, value: &str) -> Value {
    json!({"targets": [{"namespaces": {"selector": {}}, field: [value]}]})
}

#[test]
fn sound_policies_pass() {
    for changes in [
        json!({}),
        json!({"nodeAffinity": {}}),
        json!({"targets": [{"namespaces": {"names": ["team-*", "*"]}}], "combine": "Additive", "strategy": "ReplaceAll"}),
        json!({"nodeSelector": {}, "avoidNodes": {"matchLabels": {"dedicated": "acme"}}}),
        json!({"nodeSelector": {}, "nodeSelectorFrom": [{"key": "pool", "clusterLabel": "example.com/gpu-pool"}]}),
        narrowed("resources", "nvidia.com/gpu"),
        narrowed("ownerKinds", "StrimziPodSet"),
        json!({"nodeSelector": {}, "targets": [{"hostedClusters": {}}, {"subscriptions": {"names": ["etcd.v1"]}}]}),
        json!({"nodeSelector": {}, "targets": [{"tenantControlPlanes": {}}, {"catalogSources": {}}]}),
        json!({"targets": [{"clusterExtensions": {"names": ["a"]}}, {"hostedClusters": {"includeKlusterlet": true}}]}),
        json!({"targets": [{"namespaces": {"selector": {}}}]}),
        json!({"nodeSelector": {}, "tolerations": [{"operator": "Exists"}]}),
        json!({"tolerations": [{"key": "a", "effect": "NoExecute", "tolerationSeconds": 5}]}),
        json!({"eviction": {"allow": ["LocalData"]}}),
        json!({"failurePolicy": "Fail", "eviction": {"allow": ["DoNotEvict"], "scratchVolumes": ["audit-log"]}}),
        required(json!([{"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["8"]}]}])),
        required(json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}])),
    ] {
        assert_eq!(parse(&changes).err(), None, "{changes}");
    }
}

#[test]
fn each_mistake_is_named_by_its_field() {
    let term = json!({"matchExpressions": [{"key": "a", "operator": "Exists"}]});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 0, "preference": term}]});
    let cases = [
        (json!({"targets": []}), "spec.targets: is empty"),
        (json!({"targets": [{}]}), "spec.targets[0]: names no pods"),
        (json!({"targets": [{"namespaces": {}}]}), "spec.targets[0].namespaces: is empty"),
        (json!({"targets": [{"namespaces": {"names": ["shop_1"]}}]}), "namespaces.names[0]: \"shop_1\" is not"),
        (json!({"targets": [{"namespaces": {"names": ["*-shop"]}}]}), "names[0]: \"*-shop\" matches no namespace"),
        (json!({"targets": [{"namespaces": {"names": ["shop-**"]}}]}), "matches no namespace"),
        (json!({"targets": [{"resources": ["nvidia.com/gpu"]}]}), "spec.targets[0]: names no pods"),
        (narrowed("resources", "gpu"), "resources[0]: no pod can request \"gpu\""),
        (narrowed("ownerKinds", "job"), "ownerKinds[0]: \"job\" is not a kind"),
        (narrowed("ownerKinds", "CronJob"), "use Job"),
        (json!({"avoidNodes": {}}), "spec.avoidNodes: is empty"),
        (json!({"avoidNodes": {"matchLabels": {"a b": ""}}}), "spec.avoidNodes:"),
        (json!({"avoidNodes": {"matchExpressions": vec![&term["matchExpressions"][0]; 17]}}), "makes 17 terms"),
        (json!({"nodeSelectorFrom": [{"key": "infra", "clusterLabel": "a"}]}), "key: is given a value twice"),
        (json!({"nodeSelectorFrom": [{"key": "a", "clusterLabel": "b c"}]}), "nodeSelectorFrom[0].clusterLabel"),
        (json!({"targets": [{"podSelector": {"matchLabels": {"a b": ""}}}]}), "spec.targets[0].podSelector:"),
        (json!({"targets": [{"namespaces": {"except": ["a"]}}]}), "the field spec.targets.0.namespaces.except"),
        (json!({"targets": [{"hostedClusters": {}, "subscriptions": {}}]}), "spec.targets[0]: has several"),
        (json!({"targets": [{"hostedClusters": {"names": ["a/b"]}}]}), "spec.targets[0].hostedClusters.names[0]"),
        (json!({"targets": [{"subscriptions": {"namespaces": {}}}]}), "subscriptions.namespaces: is empty"),
        (json!({"targets": [{"catalogSources": {}, "clusterExtensions": {}}]}), "catalogSources and clusterExtensions"),
        (json!({"targets": [{"tenantControlPlanes": {"names": ["A"]}}]}), "targets[0].tenantControlPlanes.names[0]"),
        (json!({"targets": [{"catalogSources": {"namespaces": {}}}]}), "catalogSources.namespaces: is empty"),
        (json!({"targets": [{"clusterExtensions": {"names": [""]}}]}), "targets[0].clusterExtensions.names[0]"),
        (json!({"targets": [{"hostedClusters": {"klusterlet": true}}]}), "spec.targets.0.hostedClusters.klusterlet"),
        (json!({"targets": [{"subscriptions": {"includeKlusterlet": true}}]}), "subscriptions.includeKlusterlet"),
        (json!({"nodeSelector": {}}), "nothing says where"),
        (json!({"nodeSelector": {"a": "b c"}}), "spec.nodeSelector: \"b c\""),
        (json!({"nodeSelector": {"a": "b".repeat(40_000)}}), "the limit is 32768"),
        (json!({"mode": "Delete"}), "unknown variant `Delete`"),
        (json!({"tolerations": [{}]}), "spec.tolerations[0].key"),
        (json!({"tolerations": [{"key": "a", "operator": "In"}]}), "spec.tolerations[0].operator"),
        (json!({"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]}), "spec.tolerations[0].value"),
        (json!({"tolerations": [{"key": "a", "effect": "NoSelect"}]}), "spec.tolerations[0].effect"),
        (json!({"tolerations": [{"key": "a", "tolerationSeconds": 1}]}), "needs the effect NoExecute"),
        (json!({"eviction": {"timeout": "soon"}}), "spec.eviction.timeout: \"soon\""),
        (json!({"eviction": {"timeout": "0s"}}), "would fail every move"),
        (json!({"eviction": {"maxUnavailable": 0}}), "spec.eviction.maxUnavailable"),
        (json!({"eviction": {"scratchVolumes": ["tmp", "/tmp"]}}), "spec.eviction.scratchVolumes[1]: \"/tmp\""),
        (json!({"nodeAffinity": preferred}), "[0].weight"),
        (required(json!([])), "has 0 terms"),
        (required(json!(vec![term; 17])), "has 17 terms"),
        (required(json!([{}])), "matches no node"),
        (required(json!([{"matchExpressions": [{"key": "a", "operator": "Gt", "values": ["x"]}]}])), "one integer"),
        (required(json!([{"matchFields": [{"key": "spec.x", "operator": "In", "values": ["a"]}]}])), "metadata.name"),
    ];
    for (changes, expected) in cases {
        let error = parse(&changes).expect_err(expected);
        assert!(error.contains(expected), "wanted {expected:?} in {error:?}");
    }
}

#[test]
fn an_unknown_kind_asks_for_an_upgrade() {
    assert!(Rule::parse("Quota", &json!({})).unwrap_err().to_string().contains("upgrade"));
}

#[test]
fn every_fault_of_a_whole_spec_is_listed() {
    let spec = json!({
        "placementRef": {"name": "a"}, "rollout": {"minSuccessTime": "5", "maxFailures": -1},
        "targets": [{}], "tolerations": [{"key": "a", "operator": "exists", "effect": "NoSchedul"}],
        "eviction": {"timeout": "ten minutes"},
    });
    let fields = Vec::from_iter(super::faults("NodePlacement", &spec).into_iter().map(|fault| fault.field));
    let expected = "targets[0] tolerations[0].operator tolerations[0].effect eviction.timeout rollout.minSuccessTime \
                    rollout.maxFailures";
    assert_eq!(fields.join(" ").replace("spec.", ""), expected);
}
