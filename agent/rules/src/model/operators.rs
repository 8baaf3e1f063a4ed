//! Operators that create their pods themselves, with no ReplicaSet or StatefulSet in between. Berth steers such pods,
//! and never evicts one, since only the operator knows a safe order of restarts.

use berth_crds::berth::Owner;

/// An operator that is known to leave a steered pod running, because it compares a pod with what it has recorded in the
/// pod's annotations and not with the pod's spec.
pub(crate) struct Operator {
    pub name: &'static str,
    group: &'static str,
    kind: &'static str,
    /// The command that makes it restart the pods of an owner, given that owner's namespace and name.
    pub restart: fn(&str, &str) -> String,
    /// Whether it may delete a pod that the scheduler cannot place, and create another.
    pub replaces_unschedulable_pods: bool,
}

static OPERATORS: [Operator; 2] = [
    Operator {
        name: "Strimzi",
        group: "core.strimzi.io",
        kind: "StrimziPodSet",
        restart: |namespace, name| {
            format!("kubectl -n {namespace} annotate strimzipodset {name} strimzi.io/manual-rolling-update=true")
        },
        replaces_unschedulable_pods: false,
    },
    Operator {
        name: "CloudNativePG",
        group: "postgresql.cnpg.io",
        kind: "Cluster",
        restart: |namespace, name| format!("kubectl cnpg restart {name} -n {namespace}"),
        // It does so in a node maintenance window with `reusePVC: false`, and deletes the pod's claims too.
        replaces_unschedulable_pods: true,
    },
];

impl Operator {
    pub fn of(owner: &Owner) -> Option<&'static Self> {
        OPERATORS.iter().find(|operator| operator.group == owner.group() && operator.kind == owner.kind)
    }
}
