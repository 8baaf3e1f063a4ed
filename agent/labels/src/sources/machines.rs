//! What the APIs that create Nodes from MachineSets have in common, and an index of their Machines.

use std::collections::{BTreeMap, HashMap};

use berth_crds::kind::Kind;

use crate::kinds;
use crate::object::ObjectSummary;
use crate::snapshot::{ObjectKey, Snapshot};
use crate::sources::source::{CompetingWriter, SourceLabel};

/// An API that creates Nodes from MachineSets.
pub trait MachineProvider: Sync {
    fn sets(&self) -> Kind;
    fn machines(&self) -> Kind {
        kinds::machines(self.sets())
    }
    /// The labels in a set's template.
    fn offered_labels<'a>(&self, set: &'a ObjectSummary) -> BTreeMap<&'a str, SourceLabel<'a>>;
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
        key: &str,
        node: &'a ObjectSummary,
        machine: Option<&'a ObjectSummary>,
    ) -> Option<CompetingWriter<'a>>;
}

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub object_key: &'a ObjectKey,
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
                .chain([MachineKey::Name(&object_key.1)]);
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
