//! The label keys that a glob skips, and those that are written only if the agent's `--allow-labels` lists them.

use berth_crds::glob;

/// Keys that describe their own object to its controllers, and would mislead on any other.
const BOOKKEEPING: [&str; 14] = [
    "berth.dev/*",
    "kubernetes.io/metadata.name",
    "kubernetes.io/hostname",
    "open-cluster-management.io/*",
    "*.open-cluster-management.io/*",
    "machine.openshift.io/*",
    "hive.openshift.io/*",
    "cluster.x-k8s.io/*",
    "topology.cluster.x-k8s.io/*",
    "machine-template-hash",
    "hypershift.openshift.io/*",
    "managed.hypershift.openshift.io.*",
    "olm.operatorgroup.uid/*",
    "pod-template-hash",
];
/// The exception to that list: this key marks spot instances, and belongs on their Nodes.
const INTERRUPTIBLE: &str = "machine.openshift.io/interruptible-instance";

/// Keys that grant privileges.
const PRIVILEGED: [&str; 5] = [
    "pod-security.kubernetes.io/*",
    "security.openshift.io/*",
    "openshift.io/run-level",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/control-plane",
];

pub fn is_bookkeeping(key: &str) -> bool {
    key != INTERRUPTIBLE && glob::any(&BOOKKEEPING, key)
}

pub fn is_privileged(key: &str) -> bool {
    glob::any(&PRIVILEGED, key)
}

/// Whether no kubelet may set this key on its Node. Sensitive workloads are kept apart by such labels.
pub fn is_node_restriction(key: &str) -> bool {
    glob::any(&["node-restriction.kubernetes.io/*", "*.node-restriction.kubernetes.io/*"], key)
}
