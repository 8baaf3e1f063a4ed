use serde_json::from_value;

use super::*;

const ACM_HOST: &str = "import.open-cluster-management.io/hosting-cluster-name";

/// The source `clusters/demo` of the host `east`, whose guest has no agent yet.
struct Case {
    spec: Value,
    request: v1::ImportRequest,
    cluster: Option<Value>,
    pin: Option<Pin>,
    registers: bool,
}

impl Case {
    fn new() -> Self {
        let guest = Some(v1::Guest { kube_system_uid: "guest".into(), ..v1::Guest::default() });
        Self {
            spec: json!({"mode": "Enforce", "source": "HostedCluster", "clusterSet": "guests", "copyLabels": ["*"]}),
            request: v1::ImportRequest { source_uid: "source".into(), unique_name: true, guest, ..<_>::default() },
            cluster: None,
            pin: None,
            registers: true,
        }
    }

    /// After the hub has created the ManagedCluster and the agent has joined.
    fn joined() -> Self {
        let mut case = Self::new();
        case.store();
        case.pin = Some(Pin { uid: "uid".into(), key: "key".into(), kube_system_uid: "guest".into() });
        case.member("east-demo", "key", "ca");
        case
    }

    fn member(&mut self, cluster: &str, key: &str, ca: &str) {
        let (cluster, key, ca_fingerprint) = (cluster.into(), key.into(), ca.into());
        self.guest().membership = Some(v1::GuestMembership { cluster, key, ca_fingerprint, ..<_>::default() });
    }

    fn guest(&mut self) -> &mut v1::Guest {
        self.request.guest.as_mut().unwrap()
    }

    fn existing(&mut self, annotations: Value) {
        self.cluster = Some(json!({"metadata": {"uid": "uid", "annotations": annotations}, "spec": {}}));
    }

    fn label(&mut self, labels: Value) {
        self.request.labels = from_value(labels).unwrap();
    }

    /// Applies the patch, and returns the cluster's labels.
    fn store(&mut self) -> Value {
        let patch = self.decide().unwrap().metadata.unwrap();
        let cluster = self.cluster.get_or_insert(json!({"metadata": {"uid": "uid"}, "spec": {}}));
        json_patch::merge(&mut cluster["metadata"], &patch);
        let labels = cluster["metadata"]["labels"].clone();
        assert_eq!(self.decide().unwrap().metadata, None, "it would write for ever");
        labels
    }

    fn decide(&self) -> Result<Grant, v1::ImportRefusal> {
        let mut index = Index::new(String::new());
        let by_labels =
            |selector| json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": selector}});
        let sets = [
            ("guests", json!({}), true),
            ("eu", by_labels(json!({"matchLabels": {"region": "eu"}})), true),
            ("global", by_labels(json!({})), false),
            ("pci", by_labels(json!({"matchLabels": {"pci": "true"}})), false),
        ];
        for (name, spec, is_bound) in sets {
            let set = from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
            let binding = from_value(json!({"metadata": {}, "spec": {"clusterSet": name}})).unwrap();
            let _ = index.put_set(name.into(), Some(set));
            let _ = index.put_binding(ObjectKey::new("policies", name), is_bound.then_some(binding));
        }
        let claim = Claim {
            policy: &ServedImport {
                key: ObjectKey::new("policies", "p"),
                rule: from_value(self.spec.clone()).unwrap(),
            },
            hosted_by: HostedBy { host: "east".into(), source: ObjectKey::new("clusters", "demo") },
            request: &self.request,
            gateway: Gateway { address: "hub:443".into(), ca_fingerprint: "ca".into() },
            registers: self.registers,
        };
        let cluster = self.cluster.clone().map(|cluster| from_value(cluster).unwrap());
        claim.decide(&index, cluster.as_ref(), self.pin.as_ref())
    }
}

type Change = fn(&mut Case);

fn check(start: fn() -> Case, cases: &[(&str, Change, &str)]) {
    for (name, change, expected) in cases {
        let mut case = start();
        change(&mut case);
        let outcome = match case.decide() {
            Ok(Grant { is_joined: true, .. }) => "joined".into(),
            Ok(Grant { may_replace, .. }) => if may_replace { "replacing token" } else { "token" }.into(),
            Err(refusal) => refusal.reason,
        };
        assert_eq!(outcome, *expected, "{name}");
    }
}

#[test]
fn a_host_gets_only_a_name_that_is_new_or_its_own_guests() {
    check(
        Case::new,
        &[
            ("a new name", |_| {}, "token"),
            ("a name that is too long", |case| case.spec["nameTemplate"] = "{name}".repeat(16).into(), "InvalidName"),
            ("a set that is not bound", |case| case.spec["clusterSet"] = "pci".into(), "SetNotBound"),
            ("the default set, which is not bound", |case| case.spec["clusterSet"] = Value::Null, "SetNotBound"),
            ("any other cluster", |case| case.existing(json!({})), "NameTaken"),
            (
                "one that an administrator gave it",
                |case| case.existing(json!({HOSTED_BY: "east/clusters/demo"})),
                "token",
            ),
            ("a damaged annotation", |case| case.existing(json!({HOSTED_BY: "east"})), "NameTaken"),
            ("another host's guest", |case| case.existing(json!({HOSTED_BY: "west/clusters/demo"})), "NameConflict"),
            ("another namespace's", |case| case.existing(json!({HOSTED_BY: "east/other/demo"})), "NameConflict"),
            ("its guest by ACM's word", |case| case.existing(json!({ACM_HOST: "east"})), "token"),
            ("another's by ACM's word", |case| case.existing(json!({ACM_HOST: "west"})), "NameTaken"),
            (
                "one of two by ACM's word",
                |case| {
                    case.existing(json!({ACM_HOST: "east"}));
                    case.request.unique_name = false;
                },
                "NameConflict",
            ),
            ("a hub that registers nothing", |case| case.registers = false, "ClusterMissing"),
            ("a guest with another name", |case| case.member("other", "key", "ca"), "AlreadyJoined"),
            ("a guest of another hub", |case| case.member("east-demo", "key", "other"), "AlreadyJoined"),
        ],
    );
}

#[test]
fn a_joined_name_goes_to_another_cluster_only_with_a_new_source() {
    fn other_cluster(case: &mut Case) {
        *case.guest() = v1::Guest { kube_system_uid: "other".into(), ..v1::Guest::default() };
    }
    check(
        Case::joined,
        &[
            ("no change", |_| {}, "joined"),
            ("an agent that has lost its key", |case| case.guest().membership = None, "token"),
            ("a source of another kind", |case| case.spec["source"] = "ClusterAPI".into(), "NameConflict"),
            ("a kubeconfig of another cluster", other_cluster, "OtherCluster"),
            ("a copy of the cluster", |case| case.guest().kube_system_uid = "other".into(), "OtherCluster"),
            (
                "a source that was made anew",
                |case| {
                    other_cluster(case);
                    case.request.source_uid = "new".into();
                    // The old UID stays on record until the new cluster has joined.
                    case.label(json!({"a": "b"}));
                    case.store();
                },
                "replacing token",
            ),
        ],
    );
}

#[test]
fn labels_follow_the_source_and_never_lead_into_a_set_that_is_not_bound() {
    let mut case = Case::joined();
    case.cluster.as_mut().unwrap()["metadata"]["labels"]["owner"] = "admin".into();
    case.label(json!({"env": "dev", "region": "eu", "pci": "true", CLUSTER_SET_LABEL: "pci", "local-cluster": "true", "a b": ""}));
    assert_eq!(case.store(), json!({CLUSTER_SET_LABEL: "guests", "owner": "admin", "env": "dev", "region": "eu"}));
    assert_eq!(case.decide().unwrap().withheld_labels, ["pci"]);

    case.label(json!({"env": "prod", "pci": "false"}));
    assert_eq!(case.store(), json!({CLUSTER_SET_LABEL: "guests", "owner": "admin", "env": "prod", "pci": "false"}));

    // A change that is withheld leaves the value as it was.
    case.label(json!({"env": "test", "pci": "true"}));
    assert_eq!(case.store(), json!({CLUSTER_SET_LABEL: "guests", "owner": "admin", "env": "test", "pci": "false"}));
    assert_eq!(case.decide().unwrap().withheld_labels, ["pci"]);

    // The label was copied before the set was made, or while it was bound.
    case.cluster.as_mut().unwrap()["metadata"]["labels"]["pci"] = "true".into();
    let grant = case.decide().unwrap();
    assert_eq!((grant.metadata, grant.withheld_labels), (None, vec![]));
}
