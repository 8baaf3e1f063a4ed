//! OpenShift's Machine API. It copies a template only to new Machines, and passes only one of the template's two sets
//! of labels on to the Nodes.

use berth_crds::kind::Kind;

use crate::annotations::MACHINE;
use crate::field::Field;
use crate::kinds;
use crate::object::ObjectSummary;
use crate::policy::Purpose;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Link, MachineIndex, MachineKey, MachineProvider, machine_labels, template_taints};
use crate::sources::source::{CompetingWriter, DeliveryGap, Offers, label_offers};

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
static OLDER_MACHINE_TAINT: DeliveryGap = DeliveryGap {
    reason: "OlderMachine",
    cause: "an edit of spec.template.spec.taints reaches only Machines that are made after it",
    remedy: "set it in the Machine's spec.taints too",
};

pub struct MachineApi;

impl MachineProvider for MachineApi {
    fn sets(&self) -> Kind {
        kinds::MACHINE_API_SETS
    }

    fn offered_labels<'a>(&self, set: &'a ObjectSummary) -> Offers<'a> {
        let for_nodes = set.spec.as_ref().and_then(|spec| spec.template_spec()?.metadata_labels());
        machine_labels(set, &WRONG_PATH).chain(label_offers(for_nodes, Purpose::Nodes, Some(&OLDER_MACHINE))).collect()
    }

    fn offered_taints<'a>(&self, set: &'a ObjectSummary) -> Offers<'a> {
        template_taints(set, Some(&OLDER_MACHINE_TAINT), |_| true)
    }

    fn kept_by<'a>(&self, machine: &'a ObjectSummary) -> Vec<(Field, &'a str, CompetingWriter<'a>)> {
        let labels = machine.spec.iter().filter_map(|spec| spec.metadata_labels()).flat_map(|labels| labels.keys());
        // A cloud's provider adds labels of this domain to a Machine, such as that of a spot instance.
        let labels = labels.filter(|key| !key.starts_with("machine.openshift.io/")).map(|key| (Field::Labels, key));
        let keys = labels.chain(machine.taints().iter().map(|taint| (Field::Taints, &taint.id)));
        keys.filter_map(|(field, key)| Some((field, key.as_str(), written_from(machine, field, key)?))).collect()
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
        field: Field,
        key: &str,
        _: &'a ObjectSummary,
        machine: Option<&'a ObjectSummary>,
    ) -> Option<CompetingWriter<'a>> {
        written_from(machine?, field, key)
    }
}

fn written_from<'a>(machine: &'a ObjectSummary, field: Field, key: &str) -> Option<CompetingWriter<'a>> {
    Some(match field {
        Field::Labels => CompetingWriter {
            value: machine.spec.as_ref()?.metadata_labels()?.get(key)?,
            place: "its Machine's spec.metadata.labels",
        },
        Field::Taints => CompetingWriter { value: machine.value(field, key)?, place: "its Machine's spec.taints" },
    })
}

/// Whether a Machine's `status.nodeRef` is about an earlier Node of this name, given that nothing else links the two.
fn is_outdated(machine: &ObjectSummary, node: &ObjectSummary) -> bool {
    if let (Some(named), Some(actual)) = (machine.node_uid(), node.node_uid()) {
        return named != actual;
    }
    [machine, node].iter().all(|summary| summary.provider_id().is_some() && !summary.internal_ips().is_empty())
}
