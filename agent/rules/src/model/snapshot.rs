//! Builds a [`Cluster`] from plain objects, as lists or a dump give them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use berth_crds::kind::Kind;
use berth_crds::quantity::parse_milli;
use k8s_openapi::api::core::v1 as core;
use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

use crate::model::cluster::Cluster;
use crate::model::exempt::OPENSHIFT_SCHEDULER;
use crate::model::machine_sets::EmptyMachineSets;
use crate::model::namespace::{Namespace, parse_node_selector};
use crate::model::node::Node;
use crate::model::owners::registry::INTEGRATIONS;
use crate::model::owners::{hypershift, olm};
use crate::model::storage::store::Storage;
use crate::model::workload::Workloads;

const BUILT_IN: [Kind; 4] = [Kind::NAMESPACE, Kind::NODE, Kind::POD, OPENSHIFT_SCHEDULER];

/// The kinds that a [`Snapshot`] needs before it can be evaluated.
pub fn snapshot_kinds() -> impl Iterator<Item = &'static Kind> {
    let volumes = Storage::KINDS.iter().filter(|kind| kind.group.is_empty());
    BUILT_IN.iter().chain(volumes).chain(hypershift::INTEGRATION.kinds).chain(olm::INTEGRATION.kinds)
}

/// The kinds that every kind of owner needs.
pub fn owner_kinds() -> impl Iterator<Item = &'static Kind> {
    INTEGRATIONS.iter().flat_map(|integration| integration.kinds)
}

/// The other kinds that a [`Snapshot`] reads. They make the results more precise, or add kinds of owner.
pub fn detail_kinds() -> impl Iterator<Item = &'static Kind> {
    let drivers = Storage::KINDS.iter().filter(|kind| !kind.group.is_empty());
    let kinds = drivers.chain(Workloads::KINDS).chain([&EmptyMachineSets::KIND]).chain(owner_kinds());
    let mut seen = BTreeSet::from_iter(snapshot_kinds());
    kinds.filter(move |kind| seen.insert(*kind))
}

/// Builds a [`Cluster`]. Objects may come in any order, and only their summaries are kept.
#[derive(Debug, Default)]
pub struct Snapshot {
    cluster: Cluster,
}

impl Snapshot {
    /// Adds an object, which must have its `apiVersion` and `kind`. Objects of other kinds are skipped.
    ///
    /// It replaces an object of the same name, even if it cannot be read.
    pub fn add(&mut self, object: &Value) -> Result<(), serde_json::Error> {
        static KINDS: LazyLock<Vec<&Kind>> = LazyLock::new(|| snapshot_kinds().chain(detail_kinds()).collect());
        let Some(&kind) = KINDS.iter().find(|kind| kind.describes(object)) else {
            return Ok(());
        };
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let cluster = &mut self.cluster;
        match kind.kind {
            "Namespace" => drop(cluster.namespaces.insert(name.into(), read::<core::Namespace, _>(object)?)),
            "Node" => {
                cluster.nodes.remove(name);
                cluster.nodes.insert(name.into(), read_node(object)?);
            }
            "Pod" => {
                let mut pod =
                    read::<core::Pod, core::Pod>(object).inspect_err(|_| _ = cluster.set_pod(namespace, name, None))?;
                pod.metadata.namespace = Some(namespace.into());
                // Pods are told apart by their UIDs, which a manifest lacks.
                pod.metadata.uid.get_or_insert_with(|| format!("{namespace}/{name}"));
                if cluster.set_pod(namespace, name, Some(&pod)) {
                    cluster.namespaces.entry(namespace.into()).or_insert_with(|| Namespace::named(namespace));
                }
            }
            "Scheduler" => {
                let text = object["spec"]["defaultNodeSelector"].as_str().unwrap_or_default();
                cluster.default_node_selector = Some(parse_node_selector(text));
            }
            _ => drop(
                cluster
                    .set(kind, namespace, name, Some(object))
                    .inspect_err(|_| _ = cluster.set(kind, namespace, name, None))?,
            ),
        }
        Ok(())
    }

    pub fn finish(self) -> Cluster {
        self.cluster
    }
}

fn read<K: DeserializeOwned, T: From<K>>(object: &Value) -> Result<T, serde_json::Error> {
    K::deserialize(object).map(T::from)
}

fn read_node(object: &Value) -> Result<Node, serde_json::Error> {
    let node = read::<core::Node, core::Node>(object)?;
    // No API server has validated a manifest, and an amount that cannot be parsed would count as unlimited capacity.
    for (resource, amount) in node.status.iter().flat_map(|status| &status.allocatable).flatten() {
        parse_milli(&amount.0).map_err(|error| Error::custom(format!("status.allocatable.{resource}: {error}")))?;
    }
    let declared_features = read::<Option<Vec<String>>, Option<Vec<String>>>(&object["status"]["declaredFeatures"])?;
    Ok(Node { declared_features: declared_features.unwrap_or_default(), ..node.into() })
}
