//! The annotations of other controllers that are read from a Node.

/// The Machine that Machine API last linked the Node to, as `namespace/name`.
pub const MACHINE: &str = "machine.openshift.io/machine";
/// The label keys that Cluster API wrote on the Node.
pub const SYNCED_KEYS: &str = "cluster.x-k8s.io/labels-from-machine";
/// The namespace of the Node's Cluster API Machine.
pub const MACHINE_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
/// The name of that Machine's owner.
pub const MACHINE_OWNER: &str = "cluster.x-k8s.io/owner-name";
/// The taints that Cluster API keeps on the Node, each as `key:effect`.
pub const SYNCED_TAINTS: &str = "cluster.x-k8s.io/taints-from-machine";
/// HyperShift adds this in its one write of a NodePool's labels and taints to the Node.
pub const LABELS_SYNCED: &str = "hypershift.openshift.io/labelsSynced";

pub const ALL: [&str; 6] = [MACHINE, SYNCED_KEYS, MACHINE_NAMESPACE, MACHINE_OWNER, SYNCED_TAINTS, LABELS_SYNCED];
