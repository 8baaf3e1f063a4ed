//! An object that labels and taints are copied from, and what a kind of source must provide.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use berth_crds::berth::{LabelSource, LabelTarget, NodeTaint};
use berth_crds::kind::Kind;
use berth_rules::{Labels, PackedLabels};

use crate::field::{Field, taint_id};
use crate::object::ObjectSummary;
use crate::policy::{Policy, Purpose, Route};
use crate::snapshot::Snapshot;

/// One value of a rule's `from`.
pub struct SourceKind {
    pub from: LabelSource,
    /// The kinds that must be listed completely before anything is copied from it.
    pub kinds: &'static [Kind],
    pub find: Find,
}

#[derive(Clone, Copy)]
pub enum Find {
    /// Its sources are objects in the cluster.
    InCluster(for<'a> fn(&'a Snapshot) -> Box<dyn Sources + 'a>),
    /// Its sources come with the policy.
    ForRule(for<'a> fn(&'a Policy, &'a Route) -> Box<dyn Sources + 'a>),
}

/// The sources of one kind.
pub trait Sources {
    /// `Ok(None)` if the target has no source of this kind.
    fn of<'s>(&'s self, target: &Subject<'s>) -> Result<Option<&'s Source<'s>>, MissingSource<'s>>;

    /// A controller of these sources that keeps writing this key to the target.
    fn competing_writer<'s>(&'s self, _target: &Subject<'s>, _field: Field, _key: &str) -> Option<CompetingWriter<'s>> {
        None
    }
}

/// A target, with all that leads from it to its sources.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub kind: LabelTarget,
    pub name: &'a str,
    /// A pod's namespace, or the namespace that is the target.
    pub namespace: Option<&'a str>,
    /// A pod's node.
    pub node: Option<&'a str>,
    pub summary: &'a ObjectSummary,
}

/// Why a target that should have a source has none.
#[derive(Clone, Copy)]
pub enum MissingSource<'a> {
    /// Why a Node's MachineSet cannot be found.
    Unlinked(&'a str),
    /// Why the cluster's NodePools are not known.
    NodePoolsUnknown(&'a str),
    /// The NodePool that a Node names is not among them.
    NodePoolNotFound(&'a str),
    /// HyperShift has yet to write to the Node.
    NotSynced,
}

/// One source for every target, if it is known.
impl Sources for Option<Source<'_>> {
    fn of<'s>(&'s self, _: &Subject<'s>) -> Result<Option<&'s Source<'s>>, MissingSource<'s>> {
        Ok(self.as_ref())
    }
}

/// Sources that are found by one name, such as that of the target's namespace.
pub struct ByName<'a> {
    pub name_for: for<'s> fn(&Subject<'s>) -> Option<&'s str>,
    pub sources: HashMap<&'a str, Source<'a>>,
}

impl<'a> ByName<'a> {
    /// The objects of a kind that has no namespace, each of which offers its own labels.
    pub fn of_kind(snapshot: &'a Snapshot, kind: Kind, name_for: for<'s> fn(&Subject<'s>) -> Option<&'s str>) -> Self {
        let sources = snapshot.all(kind).map(|((_, name), object)| (name, Source::of_object(kind, name, object)));
        Self { name_for, sources: sources.collect() }
    }
}

impl Sources for ByName<'_> {
    fn of<'s>(&'s self, target: &Subject<'s>) -> Result<Option<&'s Source<'s>>, MissingSource<'s>> {
        Ok((self.name_for)(target).and_then(|name| self.sources.get(name)))
    }
}

/// What a rule can copy, by key.
pub type Offers<'a> = BTreeMap<Cow<'a, str>, Offer<'a>>;

pub struct Source<'a> {
    /// The source's `Kind/name`.
    pub name: String,
    /// What a rule's `selector` is matched against.
    pub labels: Cow<'a, PackedLabels>,
    pub offered_labels: Offers<'a>,
    pub offered_taints: Offers<'a>,
    /// What the source no longer offers, but its controller keeps writing to the target.
    pub stale: Vec<(Field, &'a str, CompetingWriter<'a>)>,
    /// Whether its controller writes once and keeps no record. A value that equals the source's then counts as Berth's.
    pub is_adopted_from: bool,
}

#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub value: &'a str,
    pub purpose: Purpose,
    /// Why the source's own controllers do not put it on the target.
    pub delivery_gap: Option<&'static DeliveryGap>,
}

/// Why something that a node pool declares does not reach a Node, in the words of a finding.
pub struct DeliveryGap {
    pub reason: &'static str,
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// Another controller that keeps a label or a taint on a Node.
#[derive(Clone, Copy)]
pub struct CompetingWriter<'a> {
    pub value: &'a str,
    pub place: &'static str,
}

impl<'a> Source<'a> {
    /// A source that offers just these labels.
    pub fn plain(name: String, labels: &'a Labels) -> Self {
        Self::offering(name, Cow::Owned(labels.into()), label_offers(Some(labels), Purpose::Unknown, None).collect())
    }

    /// An object that offers its own labels.
    pub fn of_object(kind: Kind, name: &str, ObjectSummary { labels, .. }: &'a ObjectSummary) -> Self {
        let offer = |value| Offer { value, purpose: Purpose::Unknown, delivery_gap: None };
        let offers = labels.iter().map(|(key, value)| (key.into(), offer(value))).collect();
        Self::offering(format!("{}/{name}", kind.kind), Cow::Borrowed(labels), offers)
    }

    fn offering(name: String, labels: Cow<'a, PackedLabels>, offered_labels: Offers<'a>) -> Self {
        Self { name, labels, offered_labels, offered_taints: Offers::new(), stale: Vec::new(), is_adopted_from: false }
    }

    pub fn offers(&self, field: Field) -> &Offers<'a> {
        if field == Field::Labels { &self.offered_labels } else { &self.offered_taints }
    }
}

pub fn label_offers<'a>(
    labels: Option<&'a Labels>,
    purpose: Purpose,
    delivery_gap: Option<&'static DeliveryGap>,
) -> impl Iterator<Item = (Cow<'a, str>, Offer<'a>)> {
    labels.into_iter().flatten().map(move |(key, value)| (key.into(), Offer { value, purpose, delivery_gap }))
}

pub fn taint_offers<'a>(taints: &'a [NodeTaint], delivery_gap: Option<&'static DeliveryGap>) -> Offers<'a> {
    let offer = |NodeTaint { key, value, effect }: &'a NodeTaint| {
        (taint_id(key, effect).into(), Offer { value, purpose: Purpose::Nodes, delivery_gap })
    };
    taints.iter().map(offer).collect()
}
