//! The annotations of other controllers that are read from a Node.

/// The Machine that Machine API last linked the Node to, as `namespace/name`.
pub const MACHINE: &str = "machine.openshift.io/machine";
/// The label keys that Cluster API wrote on the Node.
pub const SYNCED_KEYS: &str = "cluster.x-k8s.io/labels-from-machine";
/// The namespace of the Node's Cluster API Machine.
pub const MACHINE_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
/// The name of that Machine's owner.
pub const MACHINE_OWNER: &str = "cluster.x-k8s.io/owner-name";
