//! An edit as previews show it: one change for each label and taint.

use berth_crds::berth::{Change, KeyChange, LabelTarget, NodeTaint};
use berth_rules::Cluster;
use k8s_openapi::api::core::v1::Taint;

use crate::edit::{Edit, Target};
use crate::evaluate::Evaluation;
use crate::field::{Field, split_taint_id};
use crate::snapshot::Snapshot;

impl Edit {
    /// `snapshot` is the one that the edit was decided from.
    fn key_changes<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = KeyChange> {
        let labels = self.labels.iter().map(|change| (Field::Labels, change));
        labels.chain(self.taints.iter().map(|change| (Field::Taints, change))).map(|(field, (id, new))| {
            let old = snapshot.value(&self.target, field, id).map(str::to_owned);
            let change = match (&old, new) {
                (_, None) => Change::Remove,
                (Some(_), _) => Change::Update,
                (None, _) => Change::Add,
            };
            let (key, effect) = match (field, split_taint_id(id)) {
                (Field::Labels, _) => (id.clone(), None),
                (Field::Taints, (key, effect)) => (key.to_owned(), Some(effect.to_owned())),
            };
            let Target { kind, namespace, name } = self.target.clone();
            KeyChange { change, kind, namespace, name, key, effect, old, new: new.clone() }
        })
    }
}

/// What `evaluate` makes of the snapshot, and every change that enforcing would bring. That includes what pods get from the
/// new labels of their Nodes and Namespaces.
pub fn foresee(mut snapshot: Snapshot, evaluate: impl Fn(&Snapshot) -> Evaluation) -> (Evaluation, Vec<KeyChange>) {
    let first = evaluate(&snapshot);
    let is_of_pod = |edit: &&Edit| edit.target.kind == LabelTarget::Pod;
    let of_sources = first.edits.iter().filter(|edit| !is_of_pod(edit));
    let mut changes = Vec::from_iter(of_sources.clone().flat_map(|edit| edit.key_changes(&snapshot)));
    of_sources.for_each(|edit| snapshot.relabel(&edit.target, &edit.labels));
    let second = (!changes.is_empty()).then(|| evaluate(&snapshot));
    let of_pods = second.as_ref().unwrap_or(&first).edits.iter().filter(is_of_pod);
    changes.extend(of_pods.flat_map(|edit| edit.key_changes(&snapshot)));
    (first, changes)
}

/// Makes those of the changes that are to Nodes and Namespaces, which decide where pods belong.
pub fn apply_to_cluster(changes: &[KeyChange], cluster: &mut Cluster) {
    for KeyChange { name, key, new, .. } in changes.iter().filter(|change| change.kind == LabelTarget::Namespace) {
        let Some(namespace) = cluster.namespaces.get_mut(name) else { continue };
        namespace.labels.remove(key);
        namespace.labels.extend(new.clone().map(|new| (key.clone(), new)));
    }
    for KeyChange { name, key, effect, new, .. } in changes.iter().filter(|change| change.kind == LabelTarget::Node) {
        let Some(node) = cluster.nodes.get_mut(name) else { continue };
        match (effect, new) {
            (None, Some(new)) => drop(node.labels.insert(key.clone(), new.clone())),
            (None, None) => drop(node.labels.remove(key)),
            (Some(effect), _) => {
                node.taints.retain(|taint| (&taint.key, &taint.effect) != (key, effect));
                if new.is_some() && effect == NodeTaint::NO_SCHEDULE {
                    let (key, value, effect) = (key.clone(), new.clone(), effect.clone());
                    node.taints.push(Taint { key, value, effect, time_added: None });
                }
            }
        }
    }
}
