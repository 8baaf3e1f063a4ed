//! Cluster API. It keeps copying a template's labels to the Machines, but passes only those of a few domains on to the
//! Nodes.

use std::collections::BTreeMap;

use berth_crds::kind::Kind;

use crate::annotations::{MACHINE_NAMESPACE, MACHINE_OWNER, SYNCED_KEYS};
use crate::object::ObjectSummary;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Link, MachineIndex, MachineKey, MachineProvider};
use crate::sources::source::{CompetingWriter, DeliveryGap, Purpose, SourceLabel, machine_labels};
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

    fn offered_labels<'a>(&self, set: &'a ObjectSummary) -> BTreeMap<&'a str, SourceLabel<'a>> {
        let offered_labels = machine_labels(set, &WRONG_DOMAIN).map(|(key, source_label)| {
            if glob::any(&SYNCED_DOMAINS, key) {
                (key, SourceLabel { purpose: Purpose::Nodes, delivery_gap: None, ..source_label })
            } else {
                (key, source_label)
            }
        });
        offered_labels.collect()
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
        key: &str,
        node: &'a ObjectSummary,
        _: Option<&'a ObjectSummary>,
    ) -> Option<CompetingWriter<'a>> {
        node.annotations.get(SYNCED_KEYS)?.split(',').find(|synced| *synced == key)?;
        Some(CompetingWriter { value: node.label(key)?, place: "its Cluster API Machine's labels" })
    }
}
