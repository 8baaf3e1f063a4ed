//! OpenShift's Machine API. It copies a template once, to new Machines, and only one of its two sets of labels goes on.

use std::collections::BTreeMap;

use super::{Gap, Machines, Offer, Rival, machine_labels, offers};
use crate::{Kind, object::Item};

const SETS: Kind =
    Kind { group: "machine.openshift.io", version: "v1beta1", kind: "MachineSet", plural: "machinesets" };

static WRONG_PATH: Gap = Gap {
    reason: "WrongPath",
    cause: "it is under spec.template.metadata.labels, which stops at the Machine",
    remedy: "put it under spec.template.spec.metadata.labels, which reaches new Nodes",
};
static OLDER_MACHINE: Gap = Gap {
    reason: "OlderMachine",
    cause: "an edit of spec.template.spec.metadata.labels reaches only Machines that are made after it",
    remedy: "set it in the Machine's spec.metadata.labels too",
};

pub struct MachineApi;

impl Machines for MachineApi {
    fn sets(&self) -> Kind {
        SETS
    }

    fn machines(&self) -> Kind {
        Kind { kind: "Machine", plural: "machines", ..SETS }
    }

    fn offers<'a>(&self, set: &'a Item) -> BTreeMap<&'a str, Offer<'a>> {
        let for_nodes = set.spec.as_ref().and_then(|spec| spec.template_spec()?.metadata_labels());
        let mut all = BTreeMap::from_iter(machine_labels(set, &WRONG_PATH));
        all.extend(offers(for_nodes, Some(&OLDER_MACHINE)));
        all
    }

    /// Its Nodes are always in its own cluster, and on some platforms have no provider ID.
    fn is_node_of(&self, node: &Item, machine: &Item) -> bool {
        node.provider_id().zip(machine.provider_id()).is_none_or(|(node, machine)| node == machine)
    }

    fn rival<'a>(&self, key: &str, _: &'a Item, machine: Option<&'a Item>) -> Option<Rival<'a>> {
        let value = machine?.spec.as_ref()?.metadata_labels()?.get(key)?;
        Some(Rival { value, place: "its Machine's spec.metadata.labels" })
    }
}
