//! An object that labels are copied from, and the labels that it offers.

use std::collections::BTreeMap;

use berth_rules::Labels;

use crate::object::ObjectSummary;

pub struct Source<'a> {
    /// The source's `Kind/name`.
    pub name: String,
    /// What a rule's `selector` is matched against.
    pub labels: &'a Labels,
    /// The labels that a rule can copy from this source, by key.
    pub offered_labels: BTreeMap<&'a str, SourceLabel<'a>>,
}

#[derive(Clone, Copy)]
pub struct SourceLabel<'a> {
    pub value: &'a str,
    pub purpose: Purpose,
    /// Why the source's own controllers do not put the label on the target.
    pub delivery_gap: Option<&'static DeliveryGap>,
}

/// What a label is for at its source, which decides whether a glob copies it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The source selects its Machines by this label, so only a rule that names the key copies it.
    Selector,
    /// A glob copies it, unless its key is known as bookkeeping.
    Unknown,
    /// The source declares it for Nodes, so a glob copies it whatever its domain.
    Nodes,
}

/// Why a label in a MachineSet's template does not reach a Node, in the words of a finding.
pub struct DeliveryGap {
    pub reason: &'static str,
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// Another controller that keeps a label on a Node.
pub struct CompetingWriter<'a> {
    pub value: &'a str,
    pub place: &'static str,
}

impl<'a> Source<'a> {
    pub fn plain(name: String, labels: &'a Labels) -> Self {
        Self { name, labels, offered_labels: offered_labels(Some(labels), None).collect() }
    }
}

pub fn offered_labels<'a>(
    labels: Option<&'a Labels>,
    delivery_gap: Option<&'static DeliveryGap>,
) -> impl Iterator<Item = (&'a str, SourceLabel<'a>)> {
    labels
        .into_iter()
        .flatten()
        .map(move |(key, value)| (key.as_str(), SourceLabel { value, purpose: Purpose::Unknown, delivery_gap }))
}

/// The labels that a set gives its Machines.
pub fn machine_labels<'a>(
    set: &'a ObjectSummary,
    delivery_gap: &'static DeliveryGap,
) -> impl Iterator<Item = (&'a str, SourceLabel<'a>)> {
    set.spec.iter().flat_map(move |spec| {
        offered_labels(spec.template_labels(), Some(delivery_gap)).map(|(key, source_label)| {
            let is_selector = spec.selector_keys().any(|used| used == key);
            (key, if is_selector { SourceLabel { purpose: Purpose::Selector, ..source_label } } else { source_label })
        })
    })
}
