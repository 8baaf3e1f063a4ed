//! One label or taint that a LabelPropagation would add, update or remove.

use berth_crds::berth::{LabelTarget, NodeTaint};
use berth_labels::{Edit, Field, Snapshot, Target, split_taint_id};
use berth_rules::Cluster;
use k8s_openapi::api::core::v1::Taint;
use serde::Serialize;

use crate::output::Tone;

#[derive(Serialize)]
pub struct KeyChange {
    pub change: Change,
    #[serde(flatten)]
    pub target: Target,
    key: String,
    /// Only a taint has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<String>,
    old: Option<String>,
    new: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Change {
    Remove,
    Update,
    Add,
}

impl KeyChange {
    pub fn all_of<'a>(edit: &'a Edit, snapshot: &'a Snapshot) -> impl Iterator<Item = Self> {
        let labels = edit.labels.iter().map(|change| (Field::Labels, change));
        labels.chain(edit.taints.iter().map(|change| (Field::Taints, change))).map(|(field, (id, new))| {
            let old = snapshot.value(&edit.target, field, id).map(str::to_owned);
            let change = match (&old, new) {
                (_, None) => Change::Remove,
                (Some(_), _) => Change::Update,
                (None, _) => Change::Add,
            };
            let (key, effect) = match (field, split_taint_id(id)) {
                (Field::Labels, _) => (id.clone(), None),
                (Field::Taints, (key, effect)) => (key.to_owned(), Some(effect.to_owned())),
            };
            Self { change, target: edit.target.clone(), key, effect, old, new: new.clone() }
        })
    }

    /// Makes the change, if it is to a Node.
    pub fn apply_to_node(&self, cluster: &mut Cluster) {
        let Self { target, key, effect, new, .. } = self;
        let Some(node) = cluster.nodes.get_mut(&target.name).filter(|_| target.kind == LabelTarget::Node) else {
            return;
        };
        match (effect, new) {
            (None, Some(new)) => drop(node.labels.insert(key.clone(), new.clone())),
            (None, None) => drop(node.labels.remove(key)),
            (Some(effect), _) => {
                node.taints.retain(|taint| (&taint.key, &taint.effect) != (key, effect));
                if new.is_some() && effect == NodeTaint::NO_SCHEDULE {
                    node.taints.push(Taint {
                        key: key.clone(),
                        value: new.clone(),
                        effect: effect.clone(),
                        time_added: None,
                    });
                }
            }
        }
    }

    pub fn row(&self) -> (Tone, Vec<String>) {
        let Self { change, target: Target { kind, namespace, name }, key, effect, old, new } = self;
        let [old, new] = [old, new].map(|value| value.as_ref().map(|text| format!("{text:?}")).unwrap_or_default());
        let tone = if *change == Change::Add { Tone::Good } else { Tone::Plain };
        let place = match effect {
            None => [namespace.clone(), format!("{kind}/{name}"), key.clone()],
            Some(effect) => [name.clone(), key.clone(), effect.clone()],
        };
        (tone, [format!("{change:?}")].into_iter().chain(place).chain([old, new]).collect())
    }
}
