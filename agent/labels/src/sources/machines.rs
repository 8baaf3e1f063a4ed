//! What the APIs that create Nodes from MachineSets have in common, and an index of their Machines.

use std::borrow::Cow;
use std::collections::HashMap;

use berth_crds::kind::Kind;

use crate::field::{Field, ListedTaint};
use crate::kinds;
use crate::object::ObjectSummary;
use crate::policy::Purpose;
use crate::selector_terms::selector_keys;
use crate::snapshot::{ObjectKey, Snapshot};
use crate::sources::source::{CompetingWriter, DeliveryGap, Offer, Offers, label_offers};

/// An API that creates Nodes from MachineSets.
pub trait MachineProvider: Sync {
    fn sets(&self) -> Kind;
    fn machines(&self) -> Kind {
        kinds::machines(self.sets())
    }
    /// The labels in a set's template.
    fn offered_labels<'a>(&self, set: &'a ObjectSummary) -> Offers<'a>;
    /// The taints in a set's template that are meant to stay on its Nodes.
    fn offered_taints<'a>(&self, set: &'a ObjectSummary) -> Offers<'a>;
    /// What a Machine keeps from the template that it was made from, and its controller writes to the Node.
    fn kept_by<'a>(&self, _machine: &'a ObjectSummary) -> Vec<(Field, &'a str, CompetingWriter<'a>)> {
        Vec::new()
    }
    /// Finds a Node's Machine as this API's own controller does.
    fn link<'a>(
        &self,
        name: &'a str,
        node: &'a ObjectSummary,
        machines: &MachineIndex<'a>,
        snapshot: &Snapshot,
    ) -> Link<'a>;
    /// What this API's own controllers keep on the Node under `key`.
    fn competing_writer<'a>(
        &self,
        field: Field,
        key: &str,
        node: &'a ObjectSummary,
        machine: Option<&'a ObjectSummary>,
    ) -> Option<CompetingWriter<'a>>;
}

/// The labels that a set gives its Machines.
pub fn machine_labels<'a>(
    set: &'a ObjectSummary,
    gap: &'static DeliveryGap,
) -> impl Iterator<Item = (Cow<'a, str>, Offer<'a>)> {
    set.spec.iter().flat_map(move |spec| {
        label_offers(spec.template_labels(), Purpose::Unknown, Some(gap)).map(|(key, offer)| {
            let is_selector = selector_keys(&spec.selector).any(|used| used == key);
            (key, if is_selector { Offer { purpose: Purpose::Selector, ..offer } } else { offer })
        })
    })
}

/// Those of the taints in a set's template that pass the test.
pub fn template_taints<'a>(
    set: &'a ObjectSummary,
    delivery_gap: Option<&'static DeliveryGap>,
    test: fn(&ListedTaint) -> bool,
) -> Offers<'a> {
    let taints = set.spec.iter().filter_map(|spec| spec.template_spec()).flat_map(|spec| spec.taints());
    let offer = |taint: &'a ListedTaint| Offer { value: taint.value(), purpose: Purpose::Nodes, delivery_gap };
    taints.filter(|taint| test(taint)).map(|taint| (taint.id.as_str().into(), offer(taint))).collect()
}

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub object_key: ObjectKey<'a>,
    pub summary: &'a ObjectSummary,
}

impl std::fmt::Display for Machine<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Machine {}/{}", self.object_key.0, self.object_key.1)
    }
}

pub enum Link<'a> {
    To(Machine<'a>),
    /// Something ties the Node to this API, but not to exactly one Machine. The text says what is wrong.
    Broken(String),
    None,
}

/// A value by which a Machine can be looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MachineKey<'a> {
    ProviderId(&'a str),
    InternalIp(&'a str),
    /// The name in `status.nodeRef`.
    NodeRef(&'a str),
    Name(&'a str),
}

/// The Machines of one API.
#[derive(Default)]
pub struct MachineIndex<'a>(HashMap<MachineKey<'a>, Vec<Machine<'a>>>);

impl<'a> MachineIndex<'a> {
    pub fn of(snapshot: &'a Snapshot, kind: Kind) -> Self {
        let mut index = Self::default();
        for (object_key, summary) in snapshot.all(kind) {
            let machine_keys = (summary.internal_ips().iter().map(|ip| MachineKey::InternalIp(ip)))
                .chain(summary.provider_id().map(MachineKey::ProviderId))
                .chain(summary.node_name().map(MachineKey::NodeRef))
                .chain([MachineKey::Name(object_key.1)]);
            for machine_key in machine_keys {
                let machines = index.0.entry(machine_key).or_default();
                // A Machine may list one address twice.
                if machines.last().is_none_or(|last| last.object_key != object_key) {
                    machines.push(Machine { object_key, summary });
                }
            }
        }
        index
    }

    pub fn find(&self, machine_key: Option<MachineKey<'a>>) -> &[Machine<'a>] {
        machine_key.and_then(|machine_key| self.0.get(&machine_key)).map_or(&[], Vec::as_slice)
    }
}
