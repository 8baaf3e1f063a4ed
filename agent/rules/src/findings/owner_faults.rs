//! The faults of declared intent that Berth only reports, because neither steering nor an eviction would fix them.

use berth_crds::berth::FindingType;
use berth_crds::names::clip;

use crate::findings::wording::{Wording, say};
use crate::fit::platform;
use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::control_plane::{MANAGED_CLUSTER_NAME, NODE_SIZE, REQUEST_SERVING};
use crate::model::namespace::Namespace;
use crate::model::owners::hypershift;
use crate::model::owners::integration::OwnerIntegration;
use crate::model::owners::store::OwnerObject;
use crate::model::pod::Pod;

/// The length at which a list of names in a message is cut off.
const MAX_LIST: usize = 300;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OwnerFault {
    pub type_: FindingType,
    pub wording: Wording,
}

/// For a pod that lacks a part of the rule, on a node that cannot be read.
pub(crate) fn node_hidden(lacking: &str) -> OwnerFault {
    let message = format!("the pod lacks {lacking}, and you may not read Nodes to see whether it is on a right one");
    let remedy = "add that to its workload's pod template, or ask somebody who may list Nodes to run this command";
    OwnerFault { type_: FindingType::Unchecked, wording: say("NodeHidden", message, remedy) }
}

/// What is wrong with a pod of this owner, apart from the constraints that are `wanted` for it.
pub(crate) fn of_pod(
    cluster: &Cluster,
    namespace: &Namespace,
    pod: &Pod,
    integration: &OwnerIntegration,
    owner: &OwnerObject,
    wanted: &Constraints,
) -> Option<OwnerFault> {
    if *integration != hypershift::INTEGRATION {
        return None;
    }
    stale_selector(cluster, namespace, pod, owner, wanted).or_else(|| wrong_size_class(cluster, pod, owner))
}

/// A HostedCluster without a selector leaves each pod's own in place, so steering does not remove one that it had before.
fn stale_selector(
    cluster: &Cluster,
    namespace: &Namespace,
    pod: &Pod,
    owner: &OwnerObject,
    wanted: &Constraints,
) -> Option<OwnerFault> {
    let declaration = &owner.facts.declaration;
    let declares_no_selector = declaration.node_selector.is_none() && !declaration.unreadable;
    if !pod.is_stuck() || !declares_no_selector || pod.needs.has_runtime_class {
        return None;
    }
    let forced = cluster.forced_selector(namespace, &pod.constraints);
    let is_explained =
        |key: &str| platform::is_key(key) || forced.contains_key(key) || wanted.node_selector.contains_key(key);
    let stale = pod.constraints.node_selector.iter().filter(|(key, _)| !is_explained(key));
    let stale = list(stale.map(|(key, value)| format!("{key}={value}")))?;
    let wording = say(
        "StaleSelector",
        format!("the pod keeps the nodeSelector {stale}, which {owner} does not declare; {}", scheduler_says(pod)),
        "delete the pod; if its replacement has that selector too, remove it from the pod template, or declare the \
         selector that you want in the HostedCluster",
    );
    Some(OwnerFault { type_: FindingType::Pending, wording })
}

/// HyperShift moves request-serving pods itself, once it has set nodes of the new size aside for their cluster.
fn wrong_size_class(cluster: &Cluster, pod: &Pod, owner: &OwnerObject) -> Option<OwnerFault> {
    let size_class = owner.facts.size_class.as_ref()?;
    pod.labels.get(REQUEST_SERVING).filter(|value| *value == "true")?;
    let found = match cluster.node_of(pod)?.labels.get(NODE_SIZE) {
        Some(size) if *size != size_class.name => format!("the size class {}", clip(size, 63)),
        None if size_class.is_required => "no size class".into(),
        _ => return None,
    };
    let wording = say(
        "WrongSizeClass",
        format!("the request-serving pod's node has {found}, but {owner} has the size class {}", size_class.name),
        format!(
            "wait if HyperShift is resizing the cluster; otherwise give it request-serving nodes with {NODE_SIZE}={}, \
             and check the rollout of the pod's Deployment",
            size_class.name
        ),
    );
    Some(OwnerFault { type_: FindingType::Misplaced, wording })
}

/// An unpack pod without a node. Nothing leads from it to one Subscription, so `sources` are all that may wait for it.
pub(crate) fn stuck_unpack_pod<'a>(pod: &Pod, sources: impl Iterator<Item = &'a OwnerObject>) -> OwnerFault {
    let sources = list(sources.map(ToString::to_string)).unwrap_or_default();
    let wording = say(
        "UnpackPending",
        format!(
            "the pod unpacks a bundle, which may hold up an install or an upgrade for {sources}; {}",
            scheduler_says(pod)
        ),
        "an unpack Job gets nothing from spec.config or spec.grpcPodConfig; let it onto a node with the tolerations of \
         a NodePlacement that has a catalogSources target, and then delete the Job",
    );
    OwnerFault { type_: FindingType::Pending, wording }
}

pub(crate) fn no_csv(subscription: &OwnerObject) -> OwnerFault {
    let olm_says = subscription.facts.waiting_for.as_ref().map(|why| format!("; OLM says: {why}")).unwrap_or_default();
    let wording = say(
        "NoCSV",
        format!("its status names no ClusterServiceVersion, so its operator's pods cannot be found{olm_says}"),
        "wait if the operator is being installed; otherwise follow the Subscription's conditions",
    );
    OwnerFault { type_: FindingType::Unchecked, wording }
}

pub(crate) fn ambiguous_klusterlet<'a>(claimants: impl Iterator<Item = &'a OwnerObject>) -> OwnerFault {
    let claimants = list(claimants.map(ToString::to_string)).unwrap_or_default();
    let wording = say(
        "AmbiguousOwner",
        format!("the klusterlet here could belong to any of {claimants}, so its pods are left as they are"),
        format!(
            "give each HostedCluster the name of its own ManagedCluster in the annotation {MANAGED_CLUSTER_NAME}; \
             discovery ignores that, so clusters that ACM discovers need different names"
        ),
    );
    OwnerFault { type_: FindingType::Unchecked, wording }
}

fn scheduler_says(pod: &Pod) -> String {
    let reason = pod.waiting_for.as_deref().map_or("it gives no reason", String::as_str);
    format!("the scheduler finds no node for it: {reason}")
}

/// `None` if there are no items.
fn list(items: impl Iterator<Item = String>) -> Option<String> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| clip(&items.join(", "), MAX_LIST))
}
