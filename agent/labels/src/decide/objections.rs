//! What in the cluster speaks against one change, whichever policy asks for it.

use berth_crds::berth::{LabelTarget, NodeTaint};

use crate::decide::context::TargetContext;
use crate::edit::Changes;
use crate::field::{Field, split_taint_id};
use crate::finding::Objection;
use crate::keys;

impl<'c> TargetContext<'_, 'c> {
    /// Why the key may not be given this `new` value, or be removed, after the `earlier` changes to the same target.
    /// `writes` says whether the policy that asks for it may write.
    pub(super) fn objection(
        &self,
        key: &str,
        new: Option<&str>,
        earlier: &Changes,
        writes: bool,
    ) -> Option<Objection<'c>> {
        match self.field {
            Field::Labels => self.objection_to_label(key, new, earlier),
            // Removing a taint keeps no pod from running.
            Field::Taints => new.and_then(|_| self.objection_to_taint(key, writes)),
        }
    }

    fn objection_to_label(&self, key: &str, new: Option<&str>, earlier: &Changes) -> Option<Objection<'c>> {
        let (cluster, kind) = (self.cluster, self.target.kind);
        let has_consent = cluster.input.limits.allows(key);
        if !has_consent && (keys::is_privileged(key) || (kind == LabelTarget::Node && keys::is_node_restriction(key))) {
            return Some(Objection::NotAllowed);
        }
        match (kind, self.target.namespace.zip(self.namespace_labels)) {
            (LabelTarget::Pod, Some((namespace, labels))) => {
                let controller = cluster.controller_selectors.using(key, namespace, labels);
                let other = || cluster.other_pod_selectors.using(key, namespace, labels).filter(|_| !has_consent);
                controller.map(Objection::SelectorKey).or_else(|| other().map(Objection::SelectsPods))
            }
            (LabelTarget::Node, _) if !has_consent => {
                let before = |key: &str| earlier.get(key).map_or_else(|| self.current(key), Option::as_deref);
                let from = cluster.machine_config_pools.pool_of(before);
                let to = cluster.machine_config_pools.pool_of(|other| if other == key { new } else { before(other) });
                (from != to).then_some(Objection::MachineConfigPool { from, to })
            }
            _ => None,
        }
    }

    fn objection_to_taint(&self, id: &str, writes: bool) -> Option<Objection<'c>> {
        let node = self.target.summary;
        if split_taint_id(id).1 == NodeTaint::NO_EXECUTE {
            Some(Objection::NoExecute)
        } else if self.taint_guard.awaits_hypershift(node) {
            Some(Objection::NotSynced)
        } else {
            self.taint_guard.is_last_open(node, id, writes).then_some(Objection::LastOpenNode)
        }
    }
}
