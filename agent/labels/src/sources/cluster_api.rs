//! Cluster API. A template's labels keep flowing to Machines, but only those of a few domains go on to Nodes.

use std::collections::BTreeMap;

use super::{Gap, Machines, Offer, Rival, machine_labels};
use crate::{Kind, glob, object::Item};

/// On a Node: the keys that Cluster API wrote there.
pub const SYNCED_KEYS: &str = "cluster.x-k8s.io/labels-from-machine";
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
        let gap = |key| (!glob::any(&SYNCED_DOMAINS, key)).then_some(&WRONG_DOMAIN);
        machine_labels(set, &WRONG_DOMAIN).map(|(key, offer)| (key, Offer { gap: gap(key), ..offer })).collect()
    }

    /// Its Nodes are often in another cluster, where they may have the same names as ours.
    fn is_node_of(&self, node: &Item, machine: &Item) -> bool {
        node.provider_id().is_some() && node.provider_id() == machine.provider_id()
    }

    fn rival<'a>(&self, key: &str, node: &'a Item, _: Option<&'a Item>) -> Option<Rival<'a>> {
        node.annotations.get(SYNCED_KEYS)?.split(',').find(|synced| *synced == key)?;
        Some(Rival { value: node.label(key)?, place: "its Cluster API Machine's labels" })
    }
}
