//! Finds the source of each target, and the labels that it offers.
//!
//! A target whose source is not found has none. That is different from a source that offers nothing: only the latter
//! takes labels away.

pub mod cluster_api;
pub mod hypershift;
mod machine_api;

use std::collections::{BTreeMap, HashMap};

use crate::{Kind, Labels, Snapshot, object::Item};

pub struct Source<'a> {
    /// `Kind/name`
    pub name: String,
    /// What a rule's `selector` is matched against.
    pub labels: &'a Labels,
    pub offers: BTreeMap<&'a str, Offer<'a>>,
}

#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub value: &'a str,
    /// Whether only a rule that names the key copies it.
    pub bookkeeping: bool,
    /// Why the source's own controllers do not deliver it.
    pub gap: Option<&'static Gap>,
}

pub struct Gap {
    pub reason: &'static str,
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// Another controller that keeps a label on a Node.
pub struct Rival<'a> {
    pub value: &'a str,
    pub place: &'static str,
}

/// A way of making Nodes from MachineSets.
pub trait Machines: Sync {
    fn sets(&self) -> Kind;
    fn machines(&self) -> Kind;
    /// The labels in a set's template.
    fn offers<'a>(&self, set: &'a Item) -> BTreeMap<&'a str, Offer<'a>>;
    /// Whether the Node that a Machine names is really its own.
    fn is_node_of(&self, node: &Item, machine: &Item) -> bool;
    /// What this API's own controllers keep on the Node under `key`.
    fn rival<'a>(&self, key: &str, node: &'a Item, machine: Option<&'a Item>) -> Option<Rival<'a>>;
}

pub static MACHINE_APIS: [&dyn Machines; 3] =
    [&machine_api::MachineApi, &cluster_api::ClusterApi("v1beta2"), &cluster_api::ClusterApi("v1beta1")];

/// A Node's Machine, and that Machine's set if it has one.
pub struct Lineage<'a> {
    pub machine: &'a Item,
    pub set: Option<Source<'a>>,
}

/// By the Node's name. Only a Machine's word counts, since a kubelet can write its own Node's annotations.
pub fn lineages(snapshot: &Snapshot) -> HashMap<&str, Lineage<'_>> {
    let mut lineages = HashMap::new();
    for api in MACHINE_APIS {
        for ((namespace, _), machine) in snapshot.all(api.machines()) {
            let Some(name) = machine.node.as_deref() else { continue };
            if !snapshot.get(Kind::NODE, "", name).is_some_and(|node| api.is_node_of(node, machine)) {
                continue;
            }
            let set =
                machine.owner.strip_prefix("MachineSet/").and_then(|set| snapshot.get(api.sets(), namespace, set));
            let set =
                set.map(|set| Source { name: machine.owner.clone(), labels: &set.labels, offers: api.offers(set) });
            lineages.entry(name).or_insert(Lineage { machine, set });
        }
    }
    lineages
}

impl<'a> Source<'a> {
    pub fn plain(name: String, labels: &'a Labels) -> Self {
        Self { name, labels, offers: offers(Some(labels), None).collect() }
    }
}

fn offers<'a>(labels: Option<&'a Labels>, gap: Option<&'static Gap>) -> impl Iterator<Item = (&'a str, Offer<'a>)> {
    labels.into_iter().flatten().map(move |(key, value)| (key.as_str(), Offer { value, bookkeeping: false, gap }))
}

/// The labels that a set gives its Machines. Those that it finds them by are bookkeeping.
fn machine_labels<'a>(set: &'a Item, gap: &'static Gap) -> impl Iterator<Item = (&'a str, Offer<'a>)> {
    set.spec.iter().flat_map(move |spec| {
        offers(spec.template_labels(), Some(gap))
            .map(|(key, offer)| (key, Offer { bookkeeping: spec.selector_keys().any(|used| used == key), ..offer }))
    })
}
