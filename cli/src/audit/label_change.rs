//! One label that a LabelPropagation would add, update or remove.

use berth_labels::{Edit, Snapshot, Target};
use serde::Serialize;

use crate::output::Tone;

#[derive(Serialize)]
pub struct LabelChange {
    pub change: Change,
    #[serde(flatten)]
    pub target: Target,
    key: String,
    old: Option<String>,
    new: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Change {
    Remove,
    Update,
    Add,
}

impl LabelChange {
    pub fn all_of<'a>(edit: &'a Edit, snapshot: &'a Snapshot) -> impl Iterator<Item = Self> {
        edit.labels.iter().map(|(key, new)| {
            let old = snapshot.label(&edit.target, key).map(str::to_owned);
            let change = match (&old, new) {
                (_, None) => Change::Remove,
                (Some(_), _) => Change::Update,
                (None, _) => Change::Add,
            };
            Self { change, target: edit.target.clone(), key: key.clone(), old, new: new.clone() }
        })
    }

    pub fn row(&self) -> (Tone, Vec<String>) {
        let Self { change, target: Target { kind, namespace, name }, key, old, new } = self;
        let [old, new] = [old, new].map(|value| value.as_ref().map(|text| format!("{text:?}")).unwrap_or_default());
        let tone = if *change == Change::Add { Tone::Good } else { Tone::Plain };
        (tone, vec![format!("{change:?}"), namespace.clone(), format!("{kind}/{name}"), key.clone(), old, new])
    }
}
