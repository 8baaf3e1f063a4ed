//! Which Machine a Node belongs to, and which of its MachineSet's labels it should have.

use super::*;

const MACHINE_API: &str = "machine.openshift.io/v1beta1";
const CLUSTER_API: &str = "cluster.x-k8s.io/v1beta1";
const KEY: &str = "node.cluster.x-k8s.io/pool";

/// Fills in `id=… ip=… ref=… uid=…`. A UID goes into `status.nodeRef` if there is one.
fn identified(mut object: Value, words: &str) -> Value {
    let mut addresses = vec![json!({"type": "ExternalIP", "address": "shared"})];
    for (field, value) in words.split_whitespace().map(|word| word.split_once('=').unwrap()) {
        match field {
            "id" => object["spec"]["providerID"] = json!(value),
            "ip" => addresses.push(json!({"type": "InternalIP", "address": value})),
            "ref" => object["status"]["nodeRef"]["name"] = json!(value),
            "uid" if object["kind"] == "Machine" => object["status"]["nodeRef"]["uid"] = json!(value),
            "uid" | "name" => object["metadata"][field] = json!(value),
            "set" => object["metadata"]["ownerReferences"][0]["name"] = json!(value),
            annotation => object["metadata"]["annotations"][annotation] = json!(value),
        }
    }
    object["status"]["addresses"] = json!(addresses);
    object
}

/// The Node `a`, and the Machines `0`, `1`, … Each has a set of its name, which gives Nodes that name under `key`.
fn judged(api: &str, key: &str, node: &str, machines: &[&str]) -> String {
    let mut objects = vec![identified(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}), node)];
    for (index, words) in machines.iter().enumerate() {
        let name = index.to_string();
        let labelled = json!({"metadata": {"labels": {key: name}}});
        let template = if api == MACHINE_API { json!({"spec": labelled}) } else { labelled };
        let mut metadata = json!({"namespace": "m", "name": name});
        objects.push(
            json!({"apiVersion": api, "kind": "MachineSet", "metadata": metadata, "spec": {"template": template}}),
        );
        metadata["ownerReferences"] =
            json!([{"apiVersion": api, "kind": "MachineSet", "name": name, "uid": name, "controller": true}]);
        objects.push(identified(json!({"apiVersion": api, "kind": "Machine", "metadata": metadata}), words));
    }
    let policies = [policy("p", 0, json!({"from": "MachineSet", "to": "Node", "keys": ["*"]}))];
    outcome(&Snapshot::of(&all_kinds(), &objects).unwrap(), &policies, &Limits::default())
        .replace(&format!("+{key}="), "")
}

#[test]
fn machine_api_links_by_provider_id_then_by_internal_ip() {
    let cases: [(_, _, &[_], _); 18] = [
        ("by ID, before nodeRef is set", "id=x", &["id=y", "id=x"], "Missing 1"),
        ("the ID goes before the IP", "id=x ip=1", &["id=y ip=1 ref=a", "id=x ip=2"], "Missing 1"),
        ("an ID in another spelling", "id=ibm ip=1", &["id=ibmvpc ip=1"], "Missing 0"),
        ("any IP of the Machine", "ip=2", &["ip=1 ip=2 ip=2"], "Missing 0"),
        ("only the Node's first IP", "ip=1 ip=2", &["ip=2"], ""),
        ("nodeRef alone", "", &["ref=a"], "Missing 0"),
        ("nodeRef, with no IP to compare", "id=x", &["id=y ref=a"], "Missing 0"),
        ("nodeRef with the Node's UID", "id=x ip=1 uid=u", &["id=y ip=2 ref=a uid=u"], "Missing 0"),
        ("nodeRef to an earlier Node", "uid=new", &["ref=a uid=old"], "Unlinked"),
        ("nodeRef against ID and IP", "id=x ip=1", &["id=y ip=2 ref=a"], "Unlinked"),
        ("a name that is used again", "id=x", &["id=y ref=a", "id=x ref=a"], "Missing 1"),
        ("two have the ID", "id=x ip=1", &["id=x ip=1", "id=x"], "Unlinked"),
        ("two have the IP", "ip=1", &["ip=1", "ip=1"], "Unlinked"),
        ("a kubelet's word links nothing", "machine.openshift.io/machine=m/0", &["id=y"], "Unlinked"),
        ("only the names agree", "id=x ip=1", &["name=a id=y ip=2"], "Unlinked"),
        ("the set is missing", "id=x", &["id=x set=gone"], "Unlinked"),
        ("a Node that was added by hand", "id=x ip=1", &["id=y ip=2"], ""),
        ("no set declares anything", "machine.openshift.io/machine=m/0", &[], ""),
    ];
    for (case, node, machines, expected) in cases {
        assert_eq!(judged(MACHINE_API, KEY, node, machines), expected, "{case}");
    }
}

#[test]
fn cluster_api_links_by_provider_id_alone() {
    let of_set = |set| format!("id=x cluster.x-k8s.io/cluster-namespace=m cluster.x-k8s.io/owner-name={set}");
    let cases: [(_, &str, &[_], _); 6] = [
        ("by ID, before nodeRef is set", "id=x", &["id=x"], "Missing 0"),
        ("another cluster's Node with this name and IP", "id=x ip=1", &["id=y ip=1 ref=a"], ""),
        ("another cluster's Node with this ID", "id=x", &["id=x ref=b", "id=x ref=a"], "Missing 1"),
        ("two have the ID", "id=x", &["id=x", "id=x"], "Unlinked"),
        ("its set is here", &of_set("0"), &["id=X ref=a"], "Unlinked"),
        ("its set is in another cluster", &of_set("elsewhere"), &["id=y"], ""),
    ];
    for (case, node, machines, expected) in cases {
        assert_eq!(judged(CLUSTER_API, KEY, node, machines), expected, "{case}");
    }
}

#[test]
fn a_label_that_is_declared_for_nodes_counts_in_any_domain() {
    let cases = [
        (MACHINE_API, "hypershift.openshift.io/control-plane", "Missing 0"),
        (MACHINE_API, "machine.openshift.io/cluster-api-machine-role", "Missing 0"),
        (MACHINE_API, "cluster.open-cluster-management.io/storage", "Missing 0"),
        (MACHINE_API, "node-role.kubernetes.io/master", "NotNamed"),
        (CLUSTER_API, "cluster.x-k8s.io/cluster-name", ""),
    ];
    for (api, key, expected) in cases {
        assert_eq!(judged(api, key, "id=x", &["id=x"]), expected, "{key}");
    }
}
