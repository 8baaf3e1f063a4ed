//! The kinds of object that labels and taints are read from and written to, and those that depend on them.

use berth_crds::berth::LabelTarget;
use berth_crds::kind::Kind;
use berth_rules::control_plane::HOSTED_CONTROL_PLANES;
use berth_rules::exempt::OPENSHIFT_SCHEDULER;
use serde_json::Value;

/// The kinds that own pods by a selector. Deployments are left out, because their ReplicaSets select by the same keys.
pub const CONTROLLERS: [Kind; 5] = [
    Kind::new("apps", "v1", "ReplicaSet", "replicasets"),
    Kind::new("apps", "v1", "StatefulSet", "statefulsets"),
    Kind::new("apps", "v1", "DaemonSet", "daemonsets"),
    Kind::new("batch", "v1", "Job", "jobs"),
    Kind::new("", "v1", "ReplicationController", "replicationcontrollers"),
];

pub(crate) const MACHINE_API_SETS: Kind = Kind::new("machine.openshift.io", "v1beta1", "MachineSet", "machinesets");
pub(crate) const CLUSTER_API_SETS: Kind = Kind::new("cluster.x-k8s.io", "v1beta2", "MachineSet", "machinesets");
pub(crate) const OLD_CLUSTER_API_SETS: Kind = Kind { version: "v1beta1", ..CLUSTER_API_SETS };

pub(crate) const MACHINE_CONFIG_POOLS: Kind =
    Kind::new("machineconfiguration.openshift.io", "v1", "MachineConfigPool", "machineconfigpools");

pub(crate) const NETWORK_POLICIES: Kind = Kind::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");

/// The kinds that select pods without owning them.
pub(crate) const POD_SELECTORS: [Kind; 3] = [
    Kind::new("", "v1", "Service", "services"),
    NETWORK_POLICIES,
    Kind::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"),
];

const NETWORK: &str = "policy.networking.k8s.io";

const ADMISSION: &str = "admissionregistration.k8s.io";

/// The kinds that select namespaces. A cluster may lack any but the first three.
pub(crate) const NAMESPACE_SELECTORS: [Kind; 13] = [
    NETWORK_POLICIES,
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
pub(crate) const fn machines(sets: Kind) -> Kind {
    Kind { kind: "Machine", plural: "machines", ..sets }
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
        LabelTarget::Node => vec![Kind::NODE, MACHINE_CONFIG_POOLS],
        LabelTarget::Namespace => vec![Kind::NAMESPACE, OPENSHIFT_SCHEDULER],
        LabelTarget::Pod => {
            [&[Kind::POD, Kind::NAMESPACE, OPENSHIFT_SCHEDULER][..], &CONTROLLERS, &POD_SELECTORS].concat()
        }
    }
}

/// Whether the kind only ever holds a change back. Without it, a preview may show more changes than the agent makes.
pub fn only_guards(kind: Kind) -> bool {
    [MACHINE_CONFIG_POOLS, OPENSHIFT_SCHEDULER].contains(&kind)
        || (POD_SELECTORS.contains(&kind) && kind != NETWORK_POLICIES)
}

/// Whether this is a kind of network policy or admission rule that selects namespaces by their labels.
pub fn selects_namespaces(kind: Kind) -> bool {
    NAMESPACE_SELECTORS.contains(&kind)
}

/// Whether nothing matters of this kind but what it selects.
pub(crate) fn only_selects(kind: Kind) -> bool {
    CONTROLLERS.contains(&kind) || POD_SELECTORS.contains(&kind) || selects_namespaces(kind)
}

/// Whether metadata is all that is needed of this kind. A pod's node is not in its metadata.
pub fn is_metadata_enough(kind: Kind, needs_nodes_of_pods: bool) -> bool {
    match kind {
        Kind::POD => !needs_nodes_of_pods,
        _ => [Kind::NAMESPACE, HOSTED_CONTROL_PLANES, OPENSHIFT_SCHEDULER].contains(&kind),
    }
}

/// Whether an object in a dump is read as this kind. Unlike [`Kind::describes`], this compares the version too.
pub(crate) fn is_read_as(object: &Value, kind: Kind) -> bool {
    // A dump may have any version of the kinds that only select, and their selectors are the same in all.
    kind.describes(object) && (object["apiVersion"] == kind.api_version() || only_selects(kind))
}
