//! The kinds of object that labels are read from and written to.

use std::collections::BTreeSet;

use berth_crds::berth::{LabelSource, LabelTarget};
use berth_crds::kind::Kind;
use berth_rules::control_plane::{HOSTED_CLUSTERS, HOSTED_CONTROL_PLANES};
use serde_json::Value;

/// The kinds that own pods by a selector. Deployments are left out, because their ReplicaSets select by the same keys.
pub(crate) const CONTROLLERS: [Kind; 5] = [
    Kind::new("apps", "v1", "ReplicaSet", "replicasets"),
    Kind::new("apps", "v1", "StatefulSet", "statefulsets"),
    Kind::new("apps", "v1", "DaemonSet", "daemonsets"),
    Kind::new("batch", "v1", "Job", "jobs"),
    Kind::new("", "v1", "ReplicationController", "replicationcontrollers"),
];

pub(crate) const MACHINE_API_SETS: Kind = Kind::new("machine.openshift.io", "v1beta1", "MachineSet", "machinesets");
pub(crate) const CLUSTER_API_SETS: Kind = Kind::new("cluster.x-k8s.io", "v1beta2", "MachineSet", "machinesets");
pub(crate) const OLD_CLUSTER_API_SETS: Kind = Kind { version: "v1beta1", ..CLUSTER_API_SETS };
const MACHINE_SETS: [Kind; 3] = [MACHINE_API_SETS, CLUSTER_API_SETS, OLD_CLUSTER_API_SETS];

const NETWORK: &str = "policy.networking.k8s.io";

const ADMISSION: &str = "admissionregistration.k8s.io";

/// The kinds that select namespaces. A cluster may lack any but the first three.
pub(crate) const NAMESPACE_SELECTORS: [Kind; 13] = [
    Kind::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies"),
    Kind::new(ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    Kind::new(ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    Kind::new(ADMISSION, "v1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
    Kind::new(ADMISSION, "v1", "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings"),
    Kind::new(ADMISSION, "v1beta1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
    Kind::new(ADMISSION, "v1beta1", "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings"),
    Kind::new(NETWORK, "v1alpha1", "AdminNetworkPolicy", "adminnetworkpolicies"),
    Kind::new(NETWORK, "v1alpha1", "BaselineAdminNetworkPolicy", "baselineadminnetworkpolicies"),
    Kind::new(NETWORK, "v1alpha2", "ClusterNetworkPolicy", "clusternetworkpolicies"),
    Kind::new("k8s.cni.cncf.io", "v1beta1", "MultiNetworkPolicy", "multi-networkpolicies"),
];

/// The Machines of the API that has these MachineSets.
pub(crate) fn machines(sets: Kind) -> Kind {
    Kind { kind: "Machine", plural: "machines", ..sets }
}

/// Every kind that any policy can need.
pub fn all() -> BTreeSet<Kind> {
    let targets = [LabelTarget::Node, LabelTarget::Pod].into_iter().flat_map(to_write);
    let sources = [LabelSource::MachineSet, LabelSource::HostedCluster].into_iter().flat_map(to_read);
    targets.chain(sources).chain(NAMESPACE_SELECTORS).collect()
}

pub fn of(target: LabelTarget) -> Kind {
    match target {
        LabelTarget::Node => Kind::NODE,
        LabelTarget::Namespace => Kind::NAMESPACE,
        LabelTarget::Pod => Kind::POD,
    }
}

/// The kinds that must be listed completely before such a target is changed.
pub fn to_write(target: LabelTarget) -> Vec<Kind> {
    match target {
        LabelTarget::Pod => [Kind::POD, Kind::NAMESPACE].into_iter().chain(CONTROLLERS).collect(),
        other => vec![of(other)],
    }
}

/// The kinds that must be listed completely before labels are copied from such a source.
pub(crate) fn to_read(source: LabelSource) -> Vec<Kind> {
    match source {
        LabelSource::MachineSet => MACHINE_SETS.into_iter().flat_map(|sets| [sets, machines(sets)]).collect(),
        LabelSource::HostedCluster => vec![HOSTED_CLUSTERS, HOSTED_CONTROL_PLANES, Kind::NAMESPACE],
        LabelSource::ManagedCluster => Vec::new(),
        LabelSource::Namespace => vec![Kind::NAMESPACE],
    }
}

/// Whether this is a kind of network policy or admission rule that selects namespaces by their labels.
pub fn selects_namespaces(kind: Kind) -> bool {
    NAMESPACE_SELECTORS.contains(&kind)
}

/// Whether metadata is all that is needed of this kind, when it is read together with `others`.
pub fn is_metadata_enough(kind: Kind, others: &BTreeSet<Kind>) -> bool {
    match kind {
        // A Machine is matched with its Node by `spec.providerID` and `status.addresses`.
        Kind::NODE => !MACHINE_SETS.into_iter().any(|sets| others.contains(&machines(sets))),
        Kind::NAMESPACE | Kind::POD | HOSTED_CONTROL_PLANES => true,
        _ => false,
    }
}

/// Whether an object in a dump is read as this kind. Unlike [`Kind::describes`], this compares the version too.
pub(crate) fn is_read_as(object: &Value, kind: Kind) -> bool {
    // A dump may have any version of the kinds that select namespaces, and their selectors are the same in all.
    kind.describes(object) && (object["apiVersion"] == kind.api_version() || selects_namespaces(kind))
}
