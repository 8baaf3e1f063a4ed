//! Links each Node to its Machine and that Machine's set, or says why a Node that should have one has none.

use std::collections::HashMap;

use super::{MACHINE_APIS, Machines, Source};
use crate::{Kind, Snapshot, object::Item, snapshot::Place};

/// The Machine and the MachineSet that a Node came from, as far as they are known.
pub struct Lineage<'a> {
    pub machine: Option<&'a Item>,
    pub set: Option<Source<'a>>,
    /// Why the Node's set cannot be found, although it seems to have one.
    pub broken: Option<String>,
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
    fn of(snapshot: &'a Snapshot, kind: Kind) -> Self {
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

/// The lineage of each Node, by its name. A Node's annotations never link it to a Machine, since a kubelet can write
/// them.
pub fn lineages(snapshot: &Snapshot) -> HashMap<&str, Lineage<'_>> {
    let mut lineages = HashMap::<&str, Lineage<'_>>::new();
    for api in MACHINE_APIS {
        let machines = MachineIndex::of(snapshot, api.machines());
        // Without a MachineSet nothing is declared for any Node, so no missing link matters.
        let has_sets = snapshot.all(api.sets()).next().is_some();
        for ((_, name), node) in snapshot.all(Kind::NODE) {
            if lineages.get(name.as_str()).is_some_and(|known| known.broken.is_none()) {
                continue;
            }
            let lineage = match api.link(name, node, &machines, snapshot) {
                Link::To(machine) => of_machine(snapshot, api, machine),
                Link::Broken(why) if has_sets => Lineage { machine: None, set: None, broken: Some(why) },
                Link::Broken(_) | Link::None => continue,
            };
            lineages.insert(name, Lineage { broken: lineage.broken.filter(|_| has_sets), ..lineage });
        }
    }
    lineages
}

fn of_machine<'a>(snapshot: &'a Snapshot, api: &dyn Machines, machine: Machine<'a>) -> Lineage<'a> {
    let Machine { place: (namespace, _), item } = machine;
    let owner = item.owner.strip_prefix("MachineSet/");
    let set = owner.and_then(|name| snapshot.get(api.sets(), namespace, name));
    let missing = owner.filter(|_| set.is_none() && !item.terminating);
    Lineage {
        machine: Some(item),
        set: set.map(|set| Source { name: item.owner.clone(), labels: &set.labels, offers: api.offers(set) }),
        broken: missing.map(|name| format!("its {machine} belongs to the MachineSet {name}, which is not found")),
    }
}
