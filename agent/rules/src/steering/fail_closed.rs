//! Chooses the pods that the API server refuses while no agent answers, for policies with `failurePolicy: Fail`.
//!
//! The agent must be able to restart without any of these pods. So they never include its own pods, nor those of the
//! cluster's network, DNS and Konnectivity, which are recognised by their usual namespaces and labels.

use berth_crds::selector::{Requirement, Selector, Test};
use serde_json::json;

use crate::model::cluster::Cluster;
use crate::model::owners::integration::PodLocation;
use crate::policy::policies::Policies;
use crate::policy::target::{PodFilter, Target};
use crate::steering::scope::{
    Condition, Scope, label_selector, marked, names, namespaces_of, outside_run_levels, protected_names,
};

/// Namespaces with one of these names, alone or before a dash, hold a network plugin, DNS or Konnectivity.
const NETWORK_NAMESPACES: [&str; 19] = [
    "antrea",
    "calico",
    "cilium",
    "coredns",
    "konnectivity",
    "kube-dns",
    "kube-flannel",
    "kube-ovn",
    "kube-router",
    "openshift-cloud-network",
    "openshift-dns",
    "openshift-kube-proxy",
    "openshift-multus",
    "openshift-network",
    "openshift-ovn-kubernetes",
    "openshift-sdn",
    "ovn-kubernetes",
    "tigera",
    "weave",
];
/// In any other namespace, such pods are recognised by one of these names in one of [`NAME_LABELS`].
const NETWORK_PODS: [&str; 14] = [
    "antrea",
    "calico-kube-controllers",
    "calico-typha",
    "cilium-operator",
    "coredns",
    "konnectivity-agent",
    "konnectivity-server",
    "kube-dns",
    "kube-ovn-controller",
    "kube-proxy",
    "node-local-dns",
    "ovnkube-control-plane",
    "ovnkube-master",
    "tigera-operator",
];
const NAME_LABELS: [&str; 3] = ["app", "app.kubernetes.io/name", "k8s-app"];

pub(crate) fn scopes(cluster: &Cluster, policies: &Policies) -> Vec<Scope> {
    let mut scopes = Vec::new();
    let closed = policies.iter().filter(|policy| policy.fails_closed && policy.governs() && cluster.allows_fail_closed);
    for target in closed.flat_map(|policy| &policy.targets).filter(|target| !target.is_best_effort()) {
        if let Some(scope) = scope(cluster, target).filter(|scope| !scopes.contains(scope)) {
            scopes.push(scope);
        }
    }
    scopes
}

/// Returns `None` if no namespace holds pods of this target.
fn scope(cluster: &Cluster, target: &Target) -> Option<Scope> {
    let (mut namespaces, prefixed) = match target.integration {
        None => namespaces_of(&target.namespaces),
        // The API server cannot tell an owner's pods from others, so their namespaces are listed.
        Some(_) => {
            let targeted = cluster.namespaces.values().filter(|namespace| target.has_owner_for(namespace, cluster));
            (vec![names(Test::In, &targeted.map(|namespace| namespace.name.clone()).collect())?], None)
        }
    };
    namespaces.extend(names(Test::NotIn, &protected_names(cluster, [])));

    let mut pods = Vec::from_iter(target.pods.selector.iter().flat_map(Selector::requirements).cloned());
    let not_network =
        |key: &str| Requirement { key: key.into(), test: Test::NotIn(NETWORK_PODS.map(String::from).into()) };
    pods.extend(NAME_LABELS.map(not_network));
    let (annotated, label) = marked(match target.integration.map(|integration| integration.pod_location) {
        Some(PodLocation::OwnerNamespace(mark)) => Some(mark),
        _ => None,
    });
    pods.extend(label);
    let dispensable = Some(("dispensable", condition(cluster)));
    let conditions = [annotated, dispensable, prefixed, requesting(&target.pods), owned(&target.pods)];
    Some(Scope {
        namespaces: outside_run_levels(namespaces),
        pods: Some(label_selector(pods)),
        conditions: conditions.into_iter().flatten().collect(),
        fails_closed: true,
    })
}

/// The API server has turned each limit without a request into a request before it calls a webhook.
fn requesting(PodFilter { resources, .. }: &PodFilter) -> Option<Condition> {
    let expression = format!(
        "(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])).exists(container, \
         has(container.resources) && has(container.resources.requests) && {}.exists(name, \
         name in container.resources.requests && container.resources.requests[name] != '0'))",
        json!(resources)
    );
    (!resources.is_empty()).then_some(("requesting", expression))
}

fn owned(PodFilter { owner_kinds, .. }: &PodFilter) -> Option<Condition> {
    let mut is_of_kind = format!("owner.kind in {}", json!(owner_kinds));
    if owner_kinds.iter().any(|kind| kind == PodFilter::DEPLOYMENT) {
        is_of_kind += " || owner.kind == 'ReplicaSet' && has(object.metadata.labels) && 'pod-template-hash' in object.metadata.labels";
    }
    let expression = format!(
        "has(object.metadata.ownerReferences) && \
         object.metadata.ownerReferences.exists(owner, has(owner.controller) && owner.controller && ({is_of_kind}))"
    );
    (!owner_kinds.is_empty()).then_some(("owned", expression))
}

/// A CEL expression that excludes what label selectors cannot: namespaces by prefix, pods that are never steered, and
/// node-critical pods.
fn condition(cluster: &Cluster) -> String {
    let protected: Vec<&str> = cluster.protected.iter().filter_map(|pattern| pattern.strip_suffix('*')).collect();
    let is_protected = protected.iter().map(|prefix| format!("request.namespace.startsWith({})", json!(prefix)));
    let excluded = [
        &format!("{}.exists(name, (request.namespace + '-').startsWith(name + '-'))", json!(NETWORK_NAMESPACES)),
        "has(object.spec.nodeName) && object.spec.nodeName != ''",
        "has(object.spec.priorityClassName) && object.spec.priorityClassName == 'system-node-critical'",
        "has(object.metadata.ownerReferences) && \
         object.metadata.ownerReferences.exists(owner, owner.kind in ['DaemonSet', 'VirtualMachineInstance'])",
        // KubeVirt's disk pods.
        "has(object.metadata.ownerReferences) && has(object.metadata.labels) && \
         object.metadata.ownerReferences.exists(owner, owner.kind in ['Pod', 'PersistentVolumeClaim', 'DataVolume']) && \
         ('kubevirt.io' in object.metadata.labels || 'cdi.kubevirt.io' in object.metadata.labels)",
    ];
    let cases = is_protected.chain(excluded.map(str::to_owned));
    cases.map(|case| format!("!({case})")).collect::<Vec<_>>().join(" && ")
}
