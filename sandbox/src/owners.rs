//! Stand-ins for the CRDs of HyperShift, Kamaji, OLM, the klusterlet, Machine API and Cluster API: the same names, versions
//! and scopes, with any content allowed.
//!
//! No controller acts on them. They let a sandbox hold the objects in which users declare where things run.

use serde_json::{Value, json};

const KINDS: [(&str, &str, &[&str]); 7] = [
    ("hypershift.openshift.io", "v1beta1", &["HostedCluster", "HostedControlPlane", "NodePool"]),
    ("operators.coreos.com", "v1alpha1", &["Subscription", "ClusterServiceVersion", "CatalogSource"]),
    ("kamaji.clastix.io", "v1alpha1", &["TenantControlPlane"]),
    ("olm.operatorframework.io", "v1", &["ClusterExtension"]),
    ("operator.open-cluster-management.io", "v1", &["Klusterlet"]),
    ("machine.openshift.io", "v1beta1", &["MachineSet", "Machine"]),
    ("cluster.x-k8s.io", "v1beta2", &["Cluster", "MachineDeployment", "MachineSet", "Machine"]),
];
const CLUSTER_SCOPED: [&str; 2] = ["ClusterExtension", "Klusterlet"];

pub fn owner_crds() -> Vec<Value> {
    KINDS.iter().flat_map(|(group, version, kinds)| kinds.iter().map(|kind| stand_in(group, version, kind))).collect()
}

pub fn stand_in(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": if CLUSTER_SCOPED.contains(&kind) { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
        },
    })
}
