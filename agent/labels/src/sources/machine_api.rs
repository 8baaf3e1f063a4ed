//! OpenShift's Machine API. It copies a template only to new Machines, and passes only one of the template's two sets
//! of labels on to the Nodes.

use std::collections::BTreeMap;

use berth_crds::kind::Kind;

use crate::annotations::MACHINE;
use crate::kinds;
use crate::object::ObjectSummary;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Link, MachineIndex, MachineKey, MachineProvider};
use crate::sources::source::{CompetingWriter, DeliveryGap, Purpose, SourceLabel, machine_labels, offered_labels};

static WRONG_PATH: DeliveryGap = DeliveryGap {
    reason: "WrongPath",
    cause: "it is under spec.template.metadata.labels, which stops at the Machine",
    remedy: "put it under spec.template.spec.metadata.labels, which reaches new Nodes",
};
static OLDER_MACHINE: DeliveryGap = DeliveryGap {
    reason: "OlderMachine",
    cause: "an edit of spec.template.spec.metadata.labels reaches only Machines that are made after it",
    remedy: "set it in the Machine's spec.metadata.labels too",
};

pub struct MachineApi;

impl MachineProvider for MachineApi {
    fn sets(&self) -> Kind {
        kinds::MACHINE_API_SETS
    }

    fn offered_labels<'a>(&self, set: &'a ObjectSummary) -> BTreeMap<&'a str, SourceLabel<'a>> {
        let for_nodes = set.spec.as_ref().and_then(|spec| spec.template_spec()?.metadata_labels());
        let mut all = BTreeMap::from_iter(machine_labels(set, &WRONG_PATH));
        let for_nodes = offered_labels(for_nodes, Some(&OLDER_MACHINE));
        all.extend(for_nodes.map(|(key, source_label)| (key, SourceLabel { purpose: Purpose::Nodes, ..source_label })));
        all
    }

    /// The nodelink controller tries the provider ID, then the Node's first internal IP, and gives up if two Machines
    /// match. Where neither finds one, `status.nodeRef` shows what it found earlier.
    fn link<'a>(&self, name: &'a str, node: &'a ObjectSummary, machines: &MachineIndex<'a>, _: &Snapshot) -> Link<'a> {
        let by_id = machines.find(node.provider_id().map(MachineKey::ProviderId));
        let by_ip = machines.find(node.internal_ips().first().map(|ip| MachineKey::InternalIp(ip)));
        let naming = machines.find(Some(MachineKey::NodeRef(name)));
        let by_ref = Vec::from_iter(naming.iter().copied().filter(|machine| !is_outdated(machine.summary, node)));
        for (field, found) in [("provider ID", by_id), ("internal IP", by_ip), ("name in status.nodeRef", &by_ref)] {
            match found {
                [] => {}
                [machine] => return Link::To(*machine),
                [first, second, ..] => return Link::Broken(format!("both {first} and {second} have its {field}")),
            }
        }
        let expected = naming.iter().chain(machines.find(Some(MachineKey::Name(name)))).next();
        match (expected, node.annotation(MACHINE)) {
            (Some(machine), _) => Link::Broken(format!("{machine} has neither its provider ID nor its internal IP")),
            (None, Some(_)) => Link::Broken(format!(
                "it has the annotation {MACHINE}, but no Machine has its provider ID or its internal IP"
            )),
            (None, None) => Link::None,
        }
    }

    fn competing_writer<'a>(
        &self,
        key: &str,
        _: &'a ObjectSummary,
        machine: Option<&'a ObjectSummary>,
    ) -> Option<CompetingWriter<'a>> {
        let value = machine?.spec.as_ref()?.metadata_labels()?.get(key)?;
        Some(CompetingWriter { value, place: "its Machine's spec.metadata.labels" })
    }
}

/// Whether a Machine's `status.nodeRef` is about an earlier Node of this name, given that nothing else links the two.
fn is_outdated(machine: &ObjectSummary, node: &ObjectSummary) -> bool {
    if let (Some(named), Some(actual)) = (machine.node_uid(), node.node_uid()) {
        return named != actual;
    }
    [machine, node].iter().all(|summary| summary.provider_id().is_some() && !summary.internal_ips().is_empty())
}
