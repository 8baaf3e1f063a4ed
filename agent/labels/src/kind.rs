//! The kinds of object that labels are read from and written to.

use std::collections::BTreeSet;

use berth_crds::berth::{LabelSource, LabelTarget};

use crate::{
    namespace_selectors,
    sources::{MACHINE_APIS, hypershift},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// Empty for the core group. A group with a dot comes from a CRD, which a cluster may lack.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const NODE: Self = Self::v1("", "Node", "nodes");
    pub const NAMESPACE: Self = Self::v1("", "Namespace", "namespaces");
    pub const POD: Self = Self::v1("", "Pod", "pods");
    /// The kinds that own pods by a selector. Deployments are left out, because their ReplicaSets select by the same
    /// keys.
    pub(crate) const CONTROLLERS: [Self; 5] = [
        Self::v1("apps", "ReplicaSet", "replicasets"),
        Self::v1("apps", "StatefulSet", "statefulsets"),
        Self::v1("apps", "DaemonSet", "daemonsets"),
        Self::v1("batch", "Job", "jobs"),
        Self::v1("", "ReplicationController", "replicationcontrollers"),
    ];

    pub(crate) const fn new(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural }
    }

    const fn v1(group: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { group, version: "v1", kind, plural }
    }

    /// Every kind that any policy can need.
    pub fn all() -> BTreeSet<Self> {
        let targets = [LabelTarget::Node, LabelTarget::Pod].into_iter().flat_map(Self::to_write);
        targets
            .chain([LabelSource::MachineSet, LabelSource::HostedCluster].into_iter().flat_map(Self::to_read))
            .chain(namespace_selectors::KINDS)
            .collect()
    }

    pub fn api_version(self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Whether it is a kind of network policy or admission rule that selects namespaces by their labels.
    pub fn selects_namespaces(self) -> bool {
        namespace_selectors::KINDS.contains(&self)
    }

    /// Whether an object with this `apiVersion` and `kind` is read as this kind.
    pub fn describes(self, object: &serde_json::Value) -> bool {
        if object["kind"] != self.kind {
            return false;
        }
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        // A dump may have any version of these, and their selectors are the same in all.
        group == self.group && (version == self.version || self.selects_namespaces())
    }

    pub fn of(target: LabelTarget) -> Self {
        match target {
            LabelTarget::Node => Self::NODE,
            LabelTarget::Namespace => Self::NAMESPACE,
            LabelTarget::Pod => Self::POD,
        }
    }

    /// The kinds that must be listed completely before such a target is changed.
    pub fn to_write(target: LabelTarget) -> Vec<Self> {
        match target {
            LabelTarget::Pod => [Self::POD, Self::NAMESPACE].into_iter().chain(Self::CONTROLLERS).collect(),
            other => vec![Self::of(other)],
        }
    }

    pub(crate) fn to_read(source: LabelSource) -> Vec<Self> {
        match source {
            LabelSource::MachineSet => MACHINE_APIS.iter().flat_map(|api| [api.sets(), api.machines()]).collect(),
            LabelSource::HostedCluster => vec![hypershift::CLUSTERS, hypershift::CONTROL_PLANES, Self::NAMESPACE],
            LabelSource::ManagedCluster => Vec::new(),
            LabelSource::Namespace => vec![Self::NAMESPACE],
        }
    }

    /// Whether metadata is all that is needed of this kind, when it is read together with `others`.
    pub fn is_metadata_enough(self, others: &BTreeSet<Self>) -> bool {
        match self {
            // A Machine is matched with its Node by `spec.providerID` and `status.addresses`.
            Self::NODE => !MACHINE_APIS.iter().any(|api| others.contains(&api.machines())),
            Self::NAMESPACE | Self::POD | hypershift::CONTROL_PLANES => true,
            _ => false,
        }
    }
}
