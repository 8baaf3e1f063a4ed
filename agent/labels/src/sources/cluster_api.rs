//! Cluster API. It keeps copying a template's labels to the Machines, but passes only those of a few domains on to the
//! Nodes.

use std::collections::BTreeMap;

use crate::annotations::{MACHINE_NAMESPACE, MACHINE_OWNER, SYNCED_KEYS};
use crate::glob;
use crate::kind::Kind;
use crate::object::Item;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Clue, Link, MachineIndex, Machines};
use crate::sources::source::{Gap, Offer, Purpose, Rival, machine_labels};

const SYNCED_DOMAINS: [&str; 5] = [
    "node-role.kubernetes.io/*",
    "node-restriction.kubernetes.io/*",
    "*.node-restriction.kubernetes.io/*",
    "node.cluster.x-k8s.io/*",
    "*.node.cluster.x-k8s.io/*",
];

static WRONG_DOMAIN: Gap = Gap {
    reason: "WrongDomain",
    cause: "Cluster API passes only a few domains of spec.template.metadata.labels on to Nodes",
    remedy: "use a key under node.cluster.x-k8s.io/ or node-restriction.kubernetes.io/",
};

/// One version of the API, given by the kind of its MachineSets.
pub struct ClusterApi(pub Kind);

impl Machines for ClusterApi {
    fn sets(&self) -> Kind {
        self.0
    }

    fn offers<'a>(&self, set: &'a Item) -> BTreeMap<&'a str, Offer<'a>> {
        let offers = machine_labels(set, &WRONG_DOMAIN).map(|(key, offer)| {
            if glob::any(&SYNCED_DOMAINS, key) {
                (key, Offer { purpose: Purpose::Nodes, gap: None, ..offer })
            } else {
                (key, offer)
            }
        });
        offers.collect()
    }

    /// Links only by the provider ID. Most Machines of this API have their Nodes in other clusters, where names and
    /// addresses may be the same as in this one. Likewise, most Nodes with its annotations have their Machines in
    /// another cluster.
    fn link<'a>(&self, name: &'a str, node: &'a Item, machines: &MachineIndex<'a>, snapshot: &Snapshot) -> Link<'a> {
        let by_id = machines.find(node.provider_id().map(Clue::ProviderId)).iter();
        let by_id = Vec::from_iter(by_id.filter(|machine| machine.item.node_name().is_none_or(|named| named == name)));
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

    fn rival<'a>(&self, key: &str, node: &'a Item, _: Option<&'a Item>) -> Option<Rival<'a>> {
        node.annotations.get(SYNCED_KEYS)?.split(',').find(|synced| *synced == key)?;
        Some(Rival { value: node.label(key)?, place: "its Cluster API Machine's labels" })
    }
}
