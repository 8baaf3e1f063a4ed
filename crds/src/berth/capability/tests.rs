use std::collections::BTreeSet;

use kube::CustomResourceExt;
use serde_json::json;

use super::{Capability::*, *};
use crate::berth::{LABEL_PROPAGATION, LabelPropagation, NodePlacement, agent_spec};

/// What every agent can read. This never changes, since the agents of the first release do not.
const FIRST_RELEASE: &str = include_str!("first-release.txt");

/// The added kinds of owner. Each came with exactly the fields that `subscriptions` has in the first release.
const ADDED_OWNERS: [&str; 3] = ["tenantControlPlanes", "catalogSources", "clusterExtensions"];

/// The fields that came with the other added objects, so that an agent which knows the object knows them too.
const FIELDS_OF_ADDED_OBJECTS: [&str; 23] = [
    "NodePlacement eviction.windows.days",
    "NodePlacement eviction.windows.days=Mon",
    "NodePlacement eviction.windows.days=Tue",
    "NodePlacement eviction.windows.days=Wed",
    "NodePlacement eviction.windows.days=Thu",
    "NodePlacement eviction.windows.days=Fri",
    "NodePlacement eviction.windows.days=Sat",
    "NodePlacement eviction.windows.days=Sun",
    "NodePlacement eviction.windows.start",
    "NodePlacement eviction.windows.duration",
    "NodePlacement eviction.windows.timeZone",
    "NodePlacement avoidNodes.matchLabels",
    "NodePlacement avoidNodes.matchExpressions",
    "NodePlacement avoidNodes.matchExpressions.key",
    "NodePlacement avoidNodes.matchExpressions.operator",
    "NodePlacement avoidNodes.matchExpressions.values",
    "NodePlacement nodeSelectorFrom.key",
    "NodePlacement nodeSelectorFrom.clusterLabel",
    "LabelPropagation rules.inline.labels",
    "LabelPropagation rules.inline.taints",
    "LabelPropagation rules.inline.taints.key",
    "LabelPropagation rules.inline.taints.value",
    "LabelPropagation rules.inline.taints.effect",
];

/// What every agent with the capability ClusterImport can read of that kind.
const FIRST_CLUSTER_IMPORT: &str = include_str!("first-cluster-import.txt");

/// Lists each field below `schema` as `path`, and each enum value as `path=value`.
fn list_fields(path: &str, schema: &Value, found: &mut Vec<String>) {
    for value in schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        found.push(format!("{path}={value}"));
    }
    for inner in ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key)) {
        list_fields(path, inner, found);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        found.push(path.clone());
        list_fields(&path, field, found);
    }
}

/// The part of each kind's schema that agents are sent.
fn agent_schemas() -> [(String, Value); 3] {
    [NodePlacement::crd(), LabelPropagation::crd(), crate::berth::ClusterImport::crd()].map(|crd| {
        let schema = json!(crd.spec.versions[0].schema);
        let fields = agent_spec(&schema["openAPIV3Schema"]["properties"]["spec"]["properties"]);
        (crd.spec.names.kind, json!({"properties": fields}))
    })
}

#[test]
fn every_field_and_value_added_since_the_first_release_has_a_capability() {
    let mut in_schemas = BTreeSet::new();
    for (kind, schema) in agent_schemas() {
        let mut fields = Vec::new();
        list_fields("", &schema, &mut fields);
        in_schemas.extend(fields.into_iter().map(|field| format!("{kind} {field}")));
    }
    let mut known: BTreeSet<String> =
        FIRST_RELEASE.lines().chain(FIRST_CLUSTER_IMPORT.lines()).map(String::from).collect();
    for Addition { kind, path, written, capability } in ADDITIONS {
        let value = match written {
            Written::Anything => String::new(),
            Written::Value(value) => format!("={value}"),
            Written::Prefix => {
                assert!(in_schemas.contains(&format!("{kind} {path}")), "no schema has {path}");
                continue;
            }
        };
        assert!(known.insert(format!("{kind} {path}{value}")), "{path}{value} is listed twice");
        assert!(Capability::ALL.contains(capability), "add {capability} to Capability::ALL");
    }
    for field in FIRST_RELEASE.lines().filter_map(|line| line.strip_prefix("NodePlacement targets.subscriptions.")) {
        known.extend(ADDED_OWNERS.map(|owner| format!("NodePlacement targets.{owner}.{field}")));
    }
    known.extend(FIELDS_OF_ADDED_OBJECTS.map(String::from));

    let new: Vec<_> = in_schemas.difference(&known).collect();
    assert!(new.is_empty(), "older agents cannot read {new:#?}; add a Capability, and list these in ADDITIONS");
    let removed: Vec<_> = known.difference(&in_schemas).collect();
    assert!(removed.is_empty(), "no schema has {removed:#?}, but fields and values are only ever added");
}

#[test]
fn a_spec_that_leaves_the_new_fields_out_is_given_no_default_that_needs_a_capability() {
    /// The spec that the API server would store if every object were written and every other field left out.
    fn defaults(schema: &Value) -> Option<Value> {
        if let Some(default) = schema.get("default") {
            return Some(default.clone());
        }
        if let Some(items) = schema.get("items") {
            return Some(json!([defaults(items)?]));
        }
        let fields = schema["properties"].as_object()?.iter();
        Some(Value::Object(fields.filter_map(|(name, field)| Some((name.clone(), defaults(field)?))).collect()))
    }

    for (kind, schema) in agent_schemas() {
        let mut spec = defaults(&schema).unwrap();
        // These objects are new themselves, so they are left out too, unless the API server would put them back.
        if let Some(target) = spec.pointer_mut("/targets/0").and_then(Value::as_object_mut) {
            let fields = &schema["properties"]["targets"]["items"]["properties"];
            target.retain(|name, _| !ADDED_OWNERS.contains(&name.as_str()) || fields[name].get("default").is_some());
        }
        for (parent, schema, name) in [
            ("", &schema, "avoidNodes"),
            ("", &schema, "nodeSelectorFrom"),
            ("/eviction", &schema["properties"]["eviction"], "windows"),
            ("/rules/0", &schema["properties"]["rules"]["items"], "inline"),
        ] {
            if let Some(parent) = spec.pointer_mut(parent).and_then(Value::as_object_mut) {
                parent.retain(|field, _| field != name || schema["properties"][name].get("default").is_some());
            }
        }
        assert_eq!(spec["mode"], "Audit");
        assert_eq!(Capabilities::needed_by(&kind, &spec), Capabilities::needed_by(&kind, &json!({})), "{spec:#}");
    }
}

#[test]
fn a_spec_needs_a_capability_for_each_new_field_or_value_that_it_has() {
    let cases: [(&str, Value, &[Capability]); 12] = [
        ("only old fields", json!({"mode": "Evict", "eviction": {"allow": ["LocalData"]}}), &[]),
        ("an empty old list", json!({"eviction": {"allow": []}}), &[]),
        ("a new name as a label's key", json!({"nodeSelector": {"failurePolicy": "DoNotEvict"}}), &[]),
        ("a new field", json!({"eviction": {"scratchVolumes": ["tmp"]}}), &[ScratchVolumes]),
        ("an empty new list", json!({"eviction": {"scratchVolumes": []}}), &[ScratchVolumes]),
        ("failing closed", json!({"failurePolicy": "Fail"}), &[FailurePolicy]),
        ("a default that is written out", json!({"failurePolicy": "Ignore"}), &[FailurePolicy]),
        ("a new value in an old list", json!({"eviction": {"allow": ["LocalData", "DoNotEvict"]}}), &[DoNotEvict]),
        ("old owners", json!({"targets": [{"hostedClusters": {"names": ["a"]}}, {"subscriptions": {}}]}), &[]),
        (
            "new owners",
            json!({"targets": [{"tenantControlPlanes": {}}, {"catalogSources": {}}, {"clusterExtensions": {}}]}),
            &[TenantControlPlanes, CatalogSources, ClusterExtensions],
        ),
        ("a false flag", json!({"targets": [{"hostedClusters": {"includeKlusterlet": false}}]}), &[IncludeKlusterlet]),
        (
            "several",
            json!({"failurePolicy": "Fail", "eviction": {"allow": ["DoNotEvict"], "scratchVolumes": ["tmp"]}}),
            &[FailurePolicy, ScratchVolumes, DoNotEvict],
        ),
    ];
    for (case, spec, expected) in cases {
        assert_eq!(Capabilities::needed_by(NODE_PLACEMENT, &spec), expected.iter().copied().collect(), "{case}");
        assert_eq!(Capabilities::needed_by(LABEL_PROPAGATION, &spec), Capabilities::default(), "{case}");
    }
}

#[test]
fn prefixes_combining_and_new_sources_need_their_capabilities() {
    let cases: [(&str, Value, &[Capability]); 7] = [
        (NODE_PLACEMENT, json!({"strategy": "Replace", "targets": [{"namespaces": {"names": ["a"]}}]}), &[]),
        (NODE_PLACEMENT, json!({"targets": [{"namespaces": {"names": ["a", "b-*"]}}]}), &[NamespacePrefixes]),
        (
            NODE_PLACEMENT,
            json!({"targets": [{"subscriptions": {"namespaces": {"names": ["*"]}}}]}),
            &[NamespacePrefixes],
        ),
        (NODE_PLACEMENT, json!({"combine": "Exclusive", "strategy": "ReplaceAll"}), &[Combine, ReplaceAll]),
        (LABEL_PROPAGATION, json!({"rules": [{"from": "MachineSet", "to": "Node", "keys": ["*"]}]}), &[]),
        (LABEL_PROPAGATION, json!({"rules": [{"from": "NodePool", "taintKeys": []}]}), &[NodePools, Taints]),
        (LABEL_PROPAGATION, json!({"rules": [{"from": "Node"}, {"from": "Inline"}]}), &[NodeSource, InlineSource]),
    ];
    for (kind, spec, expected) in cases {
        assert_eq!(Capabilities::needed_by(kind, &spec), expected.iter().copied().collect(), "{spec}");
    }
}

#[test]
fn capabilities_keep_their_names_and_unknown_names_are_skipped() {
    let names = [
        "SuspendEvictions",
        "FailurePolicy",
        "ScratchVolumes",
        "DoNotEvict",
        "TenantControlPlanes",
        "CatalogSources",
        "ClusterExtensions",
        "IncludeKlusterlet",
        "ClusterImport",
        "Combine",
        "AvoidNodes",
        "NodeSelectorFrom",
        "ReplaceAll",
        "NamespacePrefixes",
        "Resources",
        "OwnerKinds",
        "Taints",
        "InlineSource",
        "NodeSource",
        "NodePools",
        "Restrictions",
        "Restore",
        "Previews",
        "FromTheFuture",
    ]
    .map(String::from);
    assert_eq!(Capabilities::from_names(&names).names(), names[..names.len() - 1]);
    assert_eq!(Capabilities::from_names(&Capabilities::all().names()), Capabilities::all());
}

#[test]
fn an_agent_that_is_too_old_is_told_only_what_it_lacks() {
    let needs = Capabilities::from_iter([FailurePolicy, ScratchVolumes, DoNotEvict]);
    let cases: [(&[Capability], Option<&str>); 3] = [
        (&Capability::ALL, None),
        (
            &[FailurePolicy, DoNotEvict],
            Some("capability ScratchVolumes; upgrade the agent, or remove spec.eviction.scratchVolumes"),
        ),
        (
            &[ScratchVolumes],
            Some(
                "capabilities FailurePolicy, DoNotEvict; upgrade the agent, or remove spec.failurePolicy and \
                 DoNotEvict from spec.eviction.allow",
            ),
        ),
    ];
    for (announced, expected) in cases {
        let agent: Capabilities = announced.iter().copied().collect();
        let expected = expected.map(|rest| format!("the agent is too old: it lacks the {rest}"));
        assert_eq!(agent.check(needs).err().map(|error| error.to_string()), expected);
    }
}
