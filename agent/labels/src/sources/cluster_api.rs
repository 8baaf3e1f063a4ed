//! Cluster API. It keeps copying a template's labels to the Machines, but passes only those of a few domains on to the
//! Nodes.

use berth_crds::kind::Kind;

use crate::annotations::{MACHINE_NAMESPACE, MACHINE_OWNER, SYNCED_KEYS, SYNCED_TAINTS};
use crate::field::Field;
use crate::object::ObjectSummary;
use crate::policy::Purpose;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Link, MachineIndex, MachineKey, MachineProvider, machine_labels, template_taints};
use crate::sources::source::{CompetingWriter, DeliveryGap, Offer, Offers};
use berth_crds::glob;

const SYNCED_DOMAINS: [&str; 5] = [
    "node-role.kubernetes.io/*",
    "node-restriction.kubernetes.io/*",
    "*.node-restriction.kubernetes.io/*",
    "node.cluster.x-k8s.io/*",
    "*.node.cluster.x-k8s.io/*",
];

static WRONG_DOMAIN: DeliveryGap = DeliveryGap {
    reason: "WrongDomain",
    cause: "Cluster API passes only a few domains of spec.template.metadata.labels on to Nodes",
    remedy: "use a key under node.cluster.x-k8s.io/ or node-restriction.kubernetes.io/",
};

/// One version of the API, given by the kind of its MachineSets.
pub struct ClusterApi(pub Kind);

impl MachineProvider for ClusterApi {
    fn sets(&self) -> Kind {
        self.0
    }

    fn offered_labels<'a>(&self, set: &'a ObjectSummary) -> Offers<'a> {
        let offers = machine_labels(set, &WRONG_DOMAIN).map(|(key, offer)| {
            let is_synced = glob::any(&SYNCED_DOMAINS, &key);
            (key, if is_synced { Offer { purpose: Purpose::Nodes, delivery_gap: None, ..offer } } else { offer })
        });
        offers.collect()
    }

    /// One with `propagation: OnInitialization` is there to be removed.
    fn offered_taints<'a>(&self, set: &'a ObjectSummary) -> Offers<'a> {
        template_taints(set, None, |taint| taint.entry["propagation"] == "Always")
    }

    /// Links only by the provider ID. Most Machines of this API have their Nodes in other clusters, where names and
    /// addresses may be the same as in this one. Likewise, most Nodes with its annotations have their Machines in
    /// another cluster.
    fn link<'a>(
        &self,
        name: &'a str,
        node: &'a ObjectSummary,
        machines: &MachineIndex<'a>,
        snapshot: &Snapshot,
    ) -> Link<'a> {
        let by_id = machines.find(node.provider_id().map(MachineKey::ProviderId)).iter();
        let by_id =
            Vec::from_iter(by_id.filter(|machine| machine.summary.node_name().is_none_or(|named| named == name)));
        match by_id[..] {
            [machine] => Link::To(*machine),
            [first, second, ..] => Link::Broken(format!("both {first} and {second} have its provider ID")),
            [] => match node.annotation(MACHINE_NAMESPACE).zip(node.annotation(MACHINE_OWNER)) {
                Some((namespace, set)) if snapshot.get(self.sets(), namespace, set).is_some() => Link::Broken(format!(
                    "its annotations name the MachineSet {namespace}/{set}, but no Machine has its provider ID"
                )),
                _ => Link::None,
            },
        }
    }

    fn competing_writer<'a>(
        &self,
        field: Field,
        key: &str,
        node: &'a ObjectSummary,
        _: Option<&'a ObjectSummary>,
    ) -> Option<CompetingWriter<'a>> {
        let (annotation, place) = match field {
            Field::Labels => (SYNCED_KEYS, "its Cluster API Machine's labels"),
            Field::Taints => (SYNCED_TAINTS, "its Cluster API Machine's spec.taints"),
        };
        node.annotation(annotation)?.split(',').find(|synced| *synced == key)?;
        Some(CompetingWriter { value: node.value(field, key)?, place })
    }
}
