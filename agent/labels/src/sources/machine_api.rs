//! OpenShift's Machine API. It copies a template only to new Machines, and passes only one of the template's two sets
//! of labels on to the Nodes.

use std::collections::BTreeMap;

use crate::annotations::MACHINE;
use crate::kind::Kind;
use crate::kinds;
use crate::object::Item;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Clue, Link, MachineIndex, Machines};
use crate::sources::source::{Gap, Offer, Purpose, Rival, machine_labels, offers};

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
        kinds::MACHINE_API_SETS
    }

    fn offers<'a>(&self, set: &'a Item) -> BTreeMap<&'a str, Offer<'a>> {
        let for_nodes = set.spec.as_ref().and_then(|spec| spec.template_spec()?.metadata_labels());
        let mut all = BTreeMap::from_iter(machine_labels(set, &WRONG_PATH));
        let for_nodes = offers(for_nodes, Some(&OLDER_MACHINE));
        all.extend(for_nodes.map(|(key, offer)| (key, Offer { purpose: Purpose::Nodes, ..offer })));
        all
    }

    /// The nodelink controller tries the provider ID, then the Node's first internal IP, and gives up if two Machines
    /// match. Where neither finds one, `status.nodeRef` shows what it found earlier.
    fn link<'a>(&self, name: &'a str, node: &'a Item, machines: &MachineIndex<'a>, _: &Snapshot) -> Link<'a> {
        let by_id = machines.find(node.provider_id().map(Clue::ProviderId));
        let by_ip = machines.find(node.internal_ips().first().map(|ip| Clue::InternalIp(ip)));
        let naming = machines.find(Some(Clue::NodeRef(name)));
        let by_ref = Vec::from_iter(naming.iter().copied().filter(|machine| !is_outdated(machine.item, node)));
        for (field, found) in [("provider ID", by_id), ("internal IP", by_ip), ("name in status.nodeRef", &by_ref)] {
            match found {
                [] => {}
                [machine] => return Link::To(*machine),
                [first, second, ..] => return Link::Broken(format!("both {first} and {second} have its {field}")),
            }
        }
        let expected = naming.iter().chain(machines.find(Some(Clue::Name(name)))).next();
        match (expected, node.annotation(MACHINE)) {
            (Some(machine), _) => Link::Broken(format!("{machine} has neither its provider ID nor its internal IP")),
            (None, Some(_)) => Link::Broken(format!(
                "it has the annotation {MACHINE}, but no Machine has its provider ID or its internal IP"
            )),
            (None, None) => Link::None,
        }
    }

    fn rival<'a>(&self, key: &str, _: &'a Item, machine: Option<&'a Item>) -> Option<Rival<'a>> {
        let value = machine?.spec.as_ref()?.metadata_labels()?.get(key)?;
        Some(Rival { value, place: "its Machine's spec.metadata.labels" })
    }
}

/// Whether a Machine's `status.nodeRef` is about an earlier Node of this name, given that nothing else links the two.
fn is_outdated(machine: &Item, node: &Item) -> bool {
    if let (Some(named), Some(actual)) = (machine.node_uid(), node.node_uid()) {
        return named != actual;
    }
    [machine, node].iter().all(|item| item.provider_id().is_some() && !item.internal_ips().is_empty())
}
