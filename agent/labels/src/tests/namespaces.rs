//! What a glob does with a key that namespaces are selected by.

use super::*;

const NETWORK_POLICY: &str = "networking.k8s.io/v1 NetworkPolicy";
const ADMIN_POLICY: &str = "policy.networking.k8s.io/v1alpha1 AdminNetworkPolicy";
const WEBHOOK: &str = "admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration";

/// An object of `apiVersion kind`, in whose body `$` stands for `selector`.
fn selecting(kind: &str, body: &str, selector: &str) -> Value {
    let mut object: Value = serde_saphyr::from_str(&body.replace('$', selector)).unwrap();
    let (version, kind) = kind.split_once(' ').unwrap();
    (object["apiVersion"], object["kind"], object["metadata"]) = (json!(version), json!(kind), json!({"name": "s"}));
    object
}

fn test(operator: &str) -> String {
    let values = if operator.ends_with("In") { "['1']" } else { "[]" };
    format!("{{matchExpressions: [{{key: k, operator: {operator}, values: {values}}}]}}")
}

fn allows(operator: &str) -> Value {
    selecting(NETWORK_POLICY, "spec: {ingress: [{from: [{namespaceSelector: $}]}]}", &test(operator))
}

fn checks(operator: &str) -> Value {
    selecting(WEBHOOK, "webhooks: [{namespaceSelector: $}]", &test(operator))
}

fn copying(keys: &[&str], source: Option<&str>) -> Policy {
    let mut policy = from_cluster("p", 0, keys, source.map_or(json!({}), |value| json!({"k": value})));
    policy.routes[0].to = berth_crds::berth::LabelTarget::Namespace;
    policy
}

fn judged(written: Option<&str>, policy: Policy, selecting: &[Value]) -> String {
    let mut namespace = node(written, written);
    namespace["kind"] = json!("Namespace");
    outcome(&Snapshot::of(&all_kinds(), selecting.iter().chain([&namespace])).unwrap(), &[policy], &Limits::default())
}

#[test]
fn a_glob_skips_a_key_wherever_namespaces_are_selected_by_it() {
    let admission = |rest: &str| format!("admissionregistration.k8s.io/{rest}");
    let network = |rest: &str| format!("policy.networking.k8s.io/{rest}");
    let places: [(&str, _); 14] = [
        (NETWORK_POLICY, "spec: {ingress: [{}, {from: [{podSelector: {}}, {namespaceSelector: $}]}]}"),
        (NETWORK_POLICY, "spec: {egress: [{to: [{namespaceSelector: $}]}]}"),
        ("k8s.cni.cncf.io/v1beta1 MultiNetworkPolicy", "spec: {ingress: [{from: [{namespaceSelector: $}]}]}"),
        (ADMIN_POLICY, "spec: {subject: {namespaces: $}}"),
        (ADMIN_POLICY, "spec: {subject: {pods: {namespaceSelector: $}}}"),
        (ADMIN_POLICY, "spec: {egress: [{action: Deny, to: [{pods: {namespaceSelector: $}}]}]}"),
        (
            &network("v1alpha1 BaselineAdminNetworkPolicy"),
            "spec: {ingress: [{action: Allow, from: [{namespaces: $}]}]}",
        ),
        (&network("v1alpha2 ClusterNetworkPolicy"), "spec: {ingress: [{action: Accept, from: [{namespaces: $}]}]}"),
        (WEBHOOK, "webhooks: [{}, {namespaceSelector: $}]"),
        (&admission("v1 MutatingWebhookConfiguration"), "webhooks: [{namespaceSelector: $}]"),
        (&admission("v1 ValidatingAdmissionPolicy"), "spec: {matchConstraints: {namespaceSelector: $}}"),
        (&admission("v1 ValidatingAdmissionPolicyBinding"), "spec: {matchResources: {namespaceSelector: $}}"),
        (&admission("v1beta1 MutatingAdmissionPolicy"), "spec: {matchConstraints: {namespaceSelector: $}}"),
        (&admission("v1alpha1 MutatingAdmissionPolicyBinding"), "spec: {matchResources: {namespaceSelector: $}}"),
    ];
    let selectors = ["In", "NotIn", "Exists", "DoesNotExist"].map(test);
    for (kind, body) in places {
        for selector in selectors.iter().map(String::as_str).chain(["{matchLabels: {k: other}}"]) {
            let objects = [selecting(kind, body, selector)];
            let cases =
                [(&["*"][..], "SelectsNamespaces"), (&["?"], "SelectsNamespaces"), (&["*", "k"], "Missing +k=1")];
            for (keys, expected) in cases {
                assert_eq!(judged(None, copying(keys, Some("1")), &objects), expected, "{keys:?} {}", objects[0]);
            }
        }
        let unrelated = [selecting(kind, body, "{matchLabels: {other: '1'}}")];
        assert_eq!(judged(None, copying(&["*"], Some("1")), &unrelated), "Missing +k=1", "{kind} {body}");
    }
    let of_pods =
        [selecting(NETWORK_POLICY, "spec: {podSelector: $, ingress: [{from: [{podSelector: $}]}]}", &test("In"))];
    assert_eq!(judged(None, copying(&["*"], Some("1")), &of_pods), "Missing +k=1");
    let nodes = Snapshot::of(&all_kinds(), [&node(None, None), &allows("In")]).unwrap();
    assert_eq!(outcome(&nodes, &[from_cluster("p", 0, &["*"], json!({"k": "1"}))], &Limits::default()), "Missing +k=1");
}

#[test]
fn a_label_that_a_glob_wrote_earlier_ends_on_the_safe_side() {
    let denies = selecting(ADMIN_POLICY, "spec: {ingress: [{action: Deny, from: [{namespaces: $}]}]}", &test("In"));
    let subject = selecting(ADMIN_POLICY, "spec: {subject: {namespaces: $}}", &test("NotIn"));
    // What the glob wrote, and what the source has now.
    let cases = [
        ("it lets traffic in", "1", Some("1"), vec![allows("In")], "OpensAccess -k"),
        ("it escapes a webhook", "1", Some("1"), vec![checks("DoesNotExist")], "OpensAccess -k"),
        ("an invalid value does not save it", "1", Some("a b"), vec![allows("In")], "OpensAccess SelectsNamespaces -k"),
        ("it keeps traffic out", "1", None, vec![allows("NotIn")], "SelectsNamespaces"),
        ("a webhook checks it", "1", None, vec![checks("Exists")], "SelectsNamespaces"),
        ("a new value would escape", "1", Some("2"), vec![checks("In")], "SelectsNamespaces"),
        ("it is denied", "1", None, vec![denies], "SelectsNamespaces"),
        ("it decides which policy applies", "1", None, vec![subject], "SelectsNamespaces"),
        ("it does both", "1", Some("1"), vec![allows("In"), checks("In")], "OpensAccess"),
        ("its value is of no consequence", "2", Some("2"), vec![allows("In")], ""),
        ("the same, and it left the source", "2", None, vec![allows("In")], "Leftover -k"),
        ("a new value would let traffic in", "2", Some("1"), vec![allows("In")], "Leftover SelectsNamespaces -k"),
    ];
    for (case, written, source, objects, expected) in cases {
        assert_eq!(judged(Some(written), copying(&["*"], source), &objects), expected, "{case}");
    }
    for keys in [&["*", "k"][..], &["other"]] {
        assert_eq!(judged(Some("1"), copying(keys, None), &[checks("In")]), "Leftover -k", "{keys:?}");
    }
    let unconfirmed = Policy { confirmed: false, ..copying(&["*"], Some("1")) };
    assert_eq!(judged(Some("1"), unconfirmed, &[allows("In")]), "OpensAccess");
}

#[test]
fn a_glob_waits_for_every_selector_and_follows_their_edits() {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}});
    let judge = |snapshot: &Snapshot, key| outcome(snapshot, &[copying(&[key], Some("1"))], &Limits::default());
    for kind in kinds::NAMESPACE_SELECTORS {
        let mut snapshot = Snapshot::of(&all_kinds(), [&namespace]).unwrap();
        snapshot.set_complete(kind, false);
        assert_eq!([judge(&snapshot, "*"), judge(&snapshot, "k")], ["", "Missing +k=1"], "{kind:?}");
    }

    let mut snapshot = Snapshot::of(&all_kinds(), [&namespace, &allows("In")]).unwrap();
    let by_name = "{matchLabels: {kubernetes.io/metadata.name: a}}";
    let edited = selecting(NETWORK_POLICY, "spec: {ingress: [{from: [{namespaceSelector: $}]}]}", by_name);
    let kind = kinds::NAMESPACE_SELECTORS[0];
    assert!(snapshot.put(kind, serde_json::from_value(edited).unwrap()));
    assert_eq!((judge(&snapshot, "*").as_str(), snapshot.all(kind).count()), ("Missing +k=1", 0));
}
