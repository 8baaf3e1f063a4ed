//! Decides when a Node may not be given a taint.

use berth_crds::berth::NodeTaint;
use berth_crds::kind::Kind;
use berth_rules::is_temporary_taint;

use crate::annotations::LABELS_SYNCED;
use crate::edit::Changes;
use crate::field::split_taint_id;
use crate::object::ObjectSummary;
use crate::policy::Policy;
use crate::snapshot::Snapshot;
use crate::sources::node_pool::is_unsynced;

/// What the taints of one Node depend on in the others.
pub struct TaintGuard {
    /// How many Nodes stay open if the taints that were decided so far are written.
    open: usize,
    /// The same if the policies that only report wrote theirs too.
    open_if_all_wrote: usize,
    is_hosted: bool,
}

impl TaintGuard {
    pub fn of(snapshot: &Snapshot, policies: &[Policy]) -> Self {
        let nodes = || snapshot.all(Kind::NODE).map(|(_, node)| node);
        let has_node_pools = policies.iter().flat_map(|policy| &policy.node_pools).any(|known| !known.pools.is_empty());
        let is_hosted = has_node_pools || nodes().any(|node| node.annotation(LABELS_SYNCED).is_some());
        let guard = Self { open: 0, open_if_all_wrote: 0, is_hosted };
        let open = nodes().filter(|node| guard.is_open(node)).count();
        Self { open, open_if_all_wrote: open, ..guard }
    }

    /// Whether this new taint would leave no Node for a pod without tolerations.
    ///
    /// A Node that is only cordoned or not Ready is spared too, or the last one would be tainted at its next reboot.
    pub fn is_last_open(&self, node: &ObjectSummary, taint_id: &str, writes: bool) -> bool {
        let open = if writes { self.open } else { self.open_if_all_wrote };
        closes(taint_id) && hard_taint_keys(node).all(is_temporary_taint) && open <= usize::from(self.is_open(node))
    }

    /// Whether these `changes` close a Node, and whether the taints that are `wanted` by any policy would.
    pub fn closing<'k>(changes: &Changes, mut wanted: impl Iterator<Item = &'k str>) -> [bool; 2] {
        [changes.iter().any(|(id, value)| value.is_some() && closes(id)), wanted.any(closes)]
    }

    /// Takes note of what [`Self::closing`] has said of a Node.
    pub fn count(&mut self, node: &ObjectSummary, [is_closed, would_be_closed]: [bool; 2]) {
        if self.is_open(node) {
            self.open -= usize::from(is_closed);
            self.open_if_all_wrote -= usize::from(would_be_closed);
        }
    }

    /// Whether HyperShift has yet to make its one write to the Node. That write appends the NodePool's taints, and the
    /// API server would refuse it for ever if one of them were there already.
    pub fn awaits_hypershift(&self, node: &ObjectSummary) -> bool {
        self.is_hosted && is_unsynced(node)
    }

    /// Whether the Node would take a pod with no tolerations now, and is not about to get its NodePool's taints.
    fn is_open(&self, node: &ObjectSummary) -> bool {
        let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let is_closed = is_cordoned || node.terminating || hard_taint_keys(node).next().is_some();
        node.is_ready() && !is_closed && !self.awaits_hypershift(node)
    }
}

fn closes(taint_id: &str) -> bool {
    [NodeTaint::NO_SCHEDULE, NodeTaint::NO_EXECUTE].contains(&split_taint_id(taint_id).1)
}

fn hard_taint_keys(node: &ObjectSummary) -> impl Iterator<Item = &str> {
    node.taints().iter().filter(|taint| closes(&taint.id)).map(|taint| split_taint_id(&taint.id).0)
}
