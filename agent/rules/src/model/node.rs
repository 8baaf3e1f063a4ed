//! The summary of a Node, and how node selector terms are matched against it.

use k8s_openapi::api::core::v1::{self as core, NodeSelectorRequirement, NodeSelectorTerm, Taint};

use crate::model::maps::Labels;
use crate::model::resources::Resources;

/// Key prefixes of the taints that describe a temporary state of a node, and not its purpose. The controller that sets
/// such a taint also removes it.
const TEMPORARY_TAINTS: [&str; 23] = [
    // Administrators put keys of their own under `node.kubernetes.io/` too, so Kubernetes' are listed one by one.
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/out-of-service",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    "medik8s.io/drain",
    "medik8s.io/remediation",
    "kubevirt.io/drain",
    "cni.istio.io/not-ready",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/uninitialized",
    "ToBeDeletedByClusterAutoscaler",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "karpenter.sh/unregistered",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
];

/// The key suffix of the taints that keep pods off a new node until its network or storage plugin runs.
const STARTUP_TAINT: &str = "/agent-not-ready";

/// The temporary taints of a node on which no pod can start.
const DOWN_TAINTS: [&str; 6] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/out-of-service",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
];

/// How long a node's plugins get to register after it becomes Ready.
const STARTUP_SECONDS: i64 = 120;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    /// The permanent taints that keep pods off the node. `PreferNoSchedule` taints are left out.
    pub taints: Vec<Taint>,
    /// The taints that keep pods off for a while, such as that of a cordon.
    pub temporary_taints: Vec<Taint>,
    pub allocatable: Resources,
    /// Whether the node is Ready, not cordoned, not being deleted, and without a temporary taint.
    pub open: bool,
    /// Whether the kubelet's last report came soon after the node became Ready. CSI drivers may not have registered
    /// yet.
    pub just_started: bool,
    /// Its `status.declaredFeatures`. That field is newer than [`core::Node`], so the caller has to fill it in.
    pub declared_features: Vec<String>,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let mut conditions = status.conditions.iter().flatten();
        let ready = conditions.find(|condition| condition.type_ == "Ready" && condition.status == "True");
        let seconds_ready = ready.and_then(|ready| {
            Some(ready.last_heartbeat_time.as_ref()?.0.as_second() - ready.last_transition_time.as_ref()?.0.as_second())
        });
        let hard_taints = spec.taints.into_iter().flatten().filter(|taint| taint.effect != "PreferNoSchedule");
        let (temporary_taints, taints): (Vec<_>, Vec<_>) =
            hard_taints.partition(|taint| is_temporary_taint(&taint.key));
        let is_cordoned = spec.unschedulable == Some(true) || node.metadata.deletion_timestamp.is_some();
        Self {
            name: node.metadata.name.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            allocatable: Resources::read(status.allocatable.iter().flatten()),
            open: ready.is_some() && !is_cordoned && temporary_taints.is_empty(),
            just_started: seconds_ready.is_some_and(|seconds| seconds < STARTUP_SECONDS),
            declared_features: Vec::new(),
            taints,
            temporary_taints,
        }
    }
}

/// Whether a taint with this key describes a temporary state of its node, and belongs to the controller that sets it.
pub fn is_temporary_taint(key: &str) -> bool {
    TEMPORARY_TAINTS.iter().any(|prefix| key.starts_with(prefix)) || key.ends_with(STARTUP_TAINT)
}

impl Node {
    pub(crate) fn is_down(&self) -> bool {
        self.temporary_taints.iter().any(|taint| DOWN_TAINTS.contains(&taint.key.as_str()))
    }

    /// Whether any of `terms` selects this node. An empty list selects every node.
    pub(crate) fn meets_any(&self, terms: &[NodeSelectorTerm]) -> bool {
        terms.is_empty() || terms.iter().any(|term| self.meets(term))
    }

    fn meets(&self, term: &NodeSelectorTerm) -> bool {
        !is_empty(term)
            && term
                .match_expressions
                .iter()
                .flatten()
                .all(|requirement| holds(requirement, self.labels.get(&requirement.key)))
            && term.match_fields.iter().flatten().all(|requirement| holds(requirement, Some(&self.name)))
    }
}

/// Whether the term has no requirements. Such a term selects no node.
pub(crate) fn is_empty(term: &NodeSelectorTerm) -> bool {
    term.match_expressions.iter().chain(&term.match_fields).all(Vec::is_empty)
}

/// Whether a label or field with this value, or without one, satisfies the requirement.
pub(crate) fn holds(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = || value.is_some_and(|value| values.contains(value));
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => listed(),
        "NotIn" => !listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}
