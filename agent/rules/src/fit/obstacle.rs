//! The reasons why a node cannot take a pod, with their messages and remedies.

use std::collections::BTreeMap;
use std::fmt;

/// Why one node cannot take a pod. The later a variant is listed, the closer the node is to fitting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeObstacle<'a> {
    /// The node does not match the node selector or the required node affinity.
    Labels,
    /// The pod does not tolerate the permanent taint with this key.
    Taint(&'a str),
    /// The volume that this claim is bound to cannot be used from the node.
    Volume(&'a str),
    /// This claim has no volume yet, and could get none that the node can use.
    NoVolume(&'a str),
    /// The node lacks this label, over which the pod must spread.
    SpreadKey(&'a str),
    /// The node is cordoned, not Ready or being deleted, or it has a temporary taint.
    Closed,
    /// This CSI driver has not registered on the node.
    MissingDriver(&'a str),
    /// This claim is missing or being deleted, or it has lost its volume.
    BrokenClaim(&'a str),
    /// This claim must be bound before the pod is scheduled, or is not sure to find a volume to bind to.
    UnboundClaim(&'a str),
    /// This claim gets its volume before a node is chosen, and the node may be unable to use that volume.
    EarlyBinding(&'a str),
    /// Another pod uses this `ReadWriteOncePod` claim.
    ClaimInUse(&'a str),
    /// A pod on another node uses this `ReadWriteOnce` claim.
    HeldClaim(&'a str),
    /// The pod has `resourceClaims`, whose allocation Berth does not predict.
    Devices,
    /// The node does not declare this feature, which the pod needs.
    Feature(&'a str),
    /// The driver reports no room for this claim's volume.
    NoCapacity(&'a str),
    /// The node has too little left of this resource.
    Short(&'a str),
    /// The node cannot attach the pod's volumes of this driver on top of those that it has.
    AttachLimit(&'a str),
    /// Another pod on the node uses the disk of this inline volume.
    DiskConflict(&'a str),
    HostPort(i32),
    AntiAffinity,
    Affinity,
    /// One more pod would exceed the skew over this label.
    Spread(&'a str),
    /// Pending pods may take this from the node before the replacement gets there.
    Contested(&'a str),
    /// The pod fits on the node, but the scheduler may choose this other node, which is down or cannot mount the pod's
    /// volumes.
    Diverted(&'a str),
}

impl NodeObstacle<'_> {
    /// Whether the obstacle stays until someone changes the policy, the pod or the nodes.
    pub(super) fn is_permanent(&self) -> bool {
        use NodeObstacle::*;
        matches!(self, Labels | Taint(_) | Volume(_) | NoVolume(_) | SpreadKey(_) | MissingDriver(_))
    }

    /// Whether the scheduler does not check for this obstacle, so that a pod may be put on the node and then never
    /// start.
    pub(super) fn only_stops_kubelet(&self) -> bool {
        matches!(self, Self::MissingDriver(_) | Self::HeldClaim(_))
    }

    /// Whether the scheduler may accept the node despite this obstacle.
    pub(super) fn is_precaution(&self) -> bool {
        use NodeObstacle::*;
        self.only_stops_kubelet() || matches!(self, EarlyBinding(_) | Devices | Feature(_) | Contested(_) | Diverted(_))
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::Labels => "label or add nodes that meet both the policy and the pod",
            Self::Taint(_) => "add a toleration for that taint to the policy",
            Self::Volume(_) => "add a node that can reach the volume, or move the data to another volume",
            Self::NoVolume(_) => {
                "add a node within the StorageClass's allowedTopologies, or a PersistentVolume that those nodes can use"
            }
            Self::SpreadKey(_) => "give those nodes that label",
            Self::Closed => "uncordon or repair those nodes",
            Self::MissingDriver(_) => {
                "run the driver's node plugin on those nodes; it may need to tolerate their taints"
            }
            Self::BrokenClaim(_) => "restore the claim and its volume",
            Self::UnboundClaim(_) => "check the claim's StorageClass, or add a PersistentVolume for it",
            Self::EarlyBinding(_) => "use a StorageClass with volumeBindingMode: WaitForFirstConsumer",
            Self::ClaimInUse(_) => "stop the other pod that uses the claim, or give this pod a claim of its own",
            Self::HeldClaim(_) => "use a ReadWriteMany volume, or restart the pods that share the claim together",
            Self::Devices => "check that a node that meets the policy has the devices, then delete the pod yourself",
            Self::Feature(_) => "turn that feature on in those nodes' kubelets, or delete the pod yourself",
            Self::NoCapacity(_) => "add storage for those nodes, or free some",
            Self::Short(_) => "add nodes or free some room on them",
            Self::AttachLimit(_) => "add nodes, or move other pods with volumes off them",
            Self::DiskConflict(_) | Self::HostPort(_) | Self::AntiAffinity => {
                "add a node, so that the pods can stay apart"
            }
            Self::Affinity => "move the pods that it must be near first",
            Self::Spread(_) => "add nodes with other values of that label",
            Self::Contested(_) => "wait for the Pending pods to be placed, or add nodes",
            Self::Diverted(_) => {
                "keep the pod off that node with an affinity, repair the node, or make the pod's volumes usable there"
            }
        }
    }
}

/// Describes the nodes that it rules out, as in "3 short of cpu".
impl fmt::Display for NodeObstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Labels => write!(f, "not matching the selector or node affinity"),
            Self::Taint(key) => write!(f, "tainted {key}"),
            Self::Volume(claim) => write!(f, "out of reach of the volume of claim {claim}"),
            Self::NoVolume(claim) => write!(f, "out of reach of any volume that claim {claim} could get"),
            Self::SpreadKey(key) => write!(f, "without the label that the spread over {key} needs"),
            Self::Closed => write!(f, "cordoned or not Ready"),
            Self::MissingDriver(driver) => write!(f, "without the CSI driver {driver}"),
            Self::BrokenClaim(claim) => write!(f, "unable to use claim {claim}, which is lost or being deleted"),
            Self::UnboundClaim(claim) => write!(f, "unable to use claim {claim}, which waits for a volume"),
            Self::EarlyBinding(claim) => {
                write!(f, "not sure to reach the volume that claim {claim} gets before a node is chosen")
            }
            Self::ClaimInUse(claim) => write!(f, "unable to use claim {claim}, which is ReadWriteOncePod and in use"),
            Self::HeldClaim(claim) => write!(f, "unable to attach claim {claim}, which is in use on another node"),
            Self::Devices => write!(f, "not known to have the devices that the pod claims"),
            Self::Feature(feature) => write!(f, "not known to have the feature {feature}"),
            Self::NoCapacity(claim) => write!(f, "short of storage capacity for claim {claim}"),
            Self::Short(resource) => write!(f, "short of {resource}"),
            Self::AttachLimit(driver) => write!(f, "at the volume attach limit of {driver}"),
            Self::DiskConflict(volume) => write!(f, "with the disk of volume {volume} in use"),
            Self::HostPort(port) => write!(f, "with host port {port} taken"),
            Self::AntiAffinity => write!(f, "ruled out by pod anti-affinity"),
            Self::Affinity => write!(f, "ruled out by pod affinity"),
            Self::Spread(key) => write!(f, "ruled out by the spread over {key}"),
            Self::Contested(what) => write!(f, "short of {what} once Pending pods are placed"),
            Self::Diverted(node) => {
                write!(f, "that the scheduler may pass over for {node}, where the pod would not start")
            }
        }
    }
}

/// How many nodes each obstacle rules out. A node counts once, under the first of its obstacles.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NoFit<'a>(pub BTreeMap<NodeObstacle<'a>, usize>);

impl<'a> NoFit<'a> {
    pub(super) fn count(&mut self, obstacle: NodeObstacle<'a>) {
        *self.0.entry(obstacle).or_default() += 1;
    }

    /// Whether the scheduler would find no node either, because no node is ruled out only as a precaution.
    pub fn is_certain(&self) -> bool {
        !self.0.keys().any(NodeObstacle::is_precaution)
    }

    /// The remedy for the nodes that are closest to fitting.
    pub fn remedy(&self) -> &'static str {
        self.0.keys().next_back().unwrap_or(&NodeObstacle::Labels).remedy()
    }
}

impl fmt::Display for NoFit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Keeps the text short when every node has a taint of its own.
        const SHOWN: usize = 6;
        write!(f, "none of {} nodes fits", self.0.values().sum::<usize>())?;
        for (index, (obstacle, count)) in self.0.iter().rev().take(SHOWN).enumerate() {
            write!(f, "{} {count} {obstacle}", if index == 0 { ":" } else { "," })?;
        }
        Ok(())
    }
}
