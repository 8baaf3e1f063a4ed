//! What the APIs that create Nodes from MachineSets have in common, and an index of their Machines.

use std::collections::{BTreeMap, HashMap};

use crate::kind::Kind;
use crate::kinds;
use crate::object::Item;
use crate::snapshot::{Place, Snapshot};
use crate::sources::source::{Offer, Rival};

/// An API that creates Nodes from MachineSets.
pub trait Machines: Sync {
    fn sets(&self) -> Kind;
    fn machines(&self) -> Kind {
        kinds::machines(self.sets())
    }
    /// The labels in a set's template.
    fn offers<'a>(&self, set: &'a Item) -> BTreeMap<&'a str, Offer<'a>>;
    /// Finds a Node's Machine as this API's own controller does.
    fn link<'a>(&self, name: &'a str, node: &'a Item, machines: &MachineIndex<'a>, snapshot: &Snapshot) -> Link<'a>;
    /// What this API's own controllers keep on the Node under `key`.
    fn rival<'a>(&self, key: &str, node: &'a Item, machine: Option<&'a Item>) -> Option<Rival<'a>>;
}

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub place: &'a Place,
    pub item: &'a Item,
}

impl std::fmt::Display for Machine<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Machine {}/{}", self.place.0, self.place.1)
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
pub enum Clue<'a> {
    ProviderId(&'a str),
    InternalIp(&'a str),
    /// The name in `status.nodeRef`.
    NodeRef(&'a str),
    Name(&'a str),
}

/// The Machines of one API.
#[derive(Default)]
pub struct MachineIndex<'a>(HashMap<Clue<'a>, Vec<Machine<'a>>>);

impl<'a> MachineIndex<'a> {
    pub fn of(snapshot: &'a Snapshot, kind: Kind) -> Self {
        let mut index = Self::default();
        for (place, item) in snapshot.all(kind) {
            let clues = (item.internal_ips().iter().map(|ip| Clue::InternalIp(ip)))
                .chain(item.provider_id().map(Clue::ProviderId))
                .chain(item.node_name().map(Clue::NodeRef))
                .chain([Clue::Name(&place.1)]);
            for clue in clues {
                let machines = index.0.entry(clue).or_default();
                // A Machine may list one address twice.
                if machines.last().is_none_or(|last| last.place != place) {
                    machines.push(Machine { place, item });
                }
            }
        }
        index
    }

    pub fn find(&self, clue: Option<Clue<'a>>) -> &[Machine<'a>] {
        clue.and_then(|clue| self.0.get(&clue)).map_or(&[], Vec::as_slice)
    }
}
