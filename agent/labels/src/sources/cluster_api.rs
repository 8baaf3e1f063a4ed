//! Cluster API. It keeps copying a template's labels to the Machines, but passes only those of a few domains on to the
//! Nodes.

use std::collections::BTreeMap;

use super::{Gap, Link, MachineIndex, Machines, Offer, Purpose, Rival, lineage::Clue, machine_labels};
use crate::{Kind, Snapshot, glob, object::Item};

/// On a Node: the keys that Cluster API wrote there.
const SYNCED_KEYS: &str = "cluster.x-k8s.io/labels-from-machine";
/// On a Node: the namespace of its Machine, and the name of that Machine's owner.
const NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
const OWNER: &str = "cluster.x-k8s.io/owner-name";
/// The annotations that are read of a Node.
pub const ANNOTATIONS: [&str; 3] = [SYNCED_KEYS, NAMESPACE, OWNER];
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

/// One version of the API.
pub struct ClusterApi(pub &'static str);

impl Machines for ClusterApi {
    fn sets(&self) -> Kind {
        Kind { group: "cluster.x-k8s.io", version: self.0, kind: "MachineSet", plural: "machinesets" }
    }

    fn machines(&self) -> Kind {
        Kind { kind: "Machine", plural: "machines", ..self.sets() }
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
            [] => match node.annotation(NAMESPACE).zip(node.annotation(OWNER)) {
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
