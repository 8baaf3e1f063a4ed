//! The list of all integrations, and the lookups that ask each of them for a pod's owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_crds::kind::Kind;
use serde::Deserialize;
use serde_json::Value;

use crate::model::maps::Labels;
use crate::model::namespace::Namespace;
use crate::model::owners::integration::OwnerIntegration;
use crate::model::owners::store::{OwnerObject, Owners};
use crate::model::owners::{catalog, hypershift, kamaji, klusterlet, olm, olm_v1, unpack};
use crate::model::pod::Pod;

pub(crate) static INTEGRATIONS: [&OwnerIntegration; 7] = [
    &hypershift::INTEGRATION,
    &olm::INTEGRATION,
    &klusterlet::INTEGRATION,
    &kamaji::INTEGRATION,
    &catalog::INTEGRATION,
    &unpack::INTEGRATION,
    &olm_v1::INTEGRATION,
];

/// The integrations' kinds that have no namespace.
const CLUSTER_SCOPED: [Kind; 2] = [klusterlet::KLUSTERLETS, olm_v1::EXTENSIONS];

/// An object that declares where a pod runs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DeclaringOwner {
    pub integration: &'static OwnerIntegration,
    pub record: Arc<OwnerObject>,
    /// The namespace that holds the object, or that of its pods if the object is cluster-scoped.
    pub owner_namespace: Namespace,
}

impl DeclaringOwner {
    /// `namespace` is the namespace of the pods. It may be newer than the cluster's copy.
    pub fn new(
        integration: &'static OwnerIntegration,
        record: &Arc<OwnerObject>,
        namespaces: &BTreeMap<String, Namespace>,
        namespace: &Namespace,
    ) -> Self {
        let is_here = record.namespace.is_empty() || record.namespace == namespace.name;
        let owner_namespace = if is_here { Some(namespace) } else { namespaces.get(&record.namespace) };
        let owner_namespace = owner_namespace.cloned().unwrap_or_else(|| Namespace::named(&record.namespace));
        Self { integration, record: record.clone(), owner_namespace }
    }
}

impl Owners {
    /// Stores an object, or removes it if `object` is `None`. Returns whether anything changed.
    pub fn set(&mut self, kind: &'static Kind, namespace: &str, name: &str, object: Option<&Value>) -> bool {
        let Some(integration) = INTEGRATIONS.iter().find(|integration| integration.kinds.contains(kind)) else {
            return false;
        };
        let namespace = if CLUSTER_SCOPED.contains(kind) { "" } else { namespace };
        let record = object.map(|object| OwnerObject {
            kind: kind.kind,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            labels: Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default(),
            facts: (integration.read)(kind, object),
        });
        let changed = self.get(kind, namespace, name).map(Arc::as_ref) != record.as_ref();
        let namespaces = self.0.entry(kind.kind).or_default();
        let records = namespaces.entry(namespace.to_owned()).or_default();
        match record {
            Some(record) => records.insert(name.into(), record.into()),
            None => records.remove(name),
        };
        if records.is_empty() {
            namespaces.remove(namespace);
        }
        changed
    }

    pub(crate) fn declaring_owners(
        &self,
        namespaces: &BTreeMap<String, Namespace>,
        pod: &Pod,
        namespace: &Namespace,
    ) -> Vec<DeclaringOwner> {
        let declaring_owner = |integration: &'static OwnerIntegration| {
            Some(DeclaringOwner::new(
                integration,
                &(integration.owner_of)(self, pod, namespace)?,
                namespaces,
                namespace,
            ))
        };
        INTEGRATIONS.into_iter().filter_map(declaring_owner).collect()
    }

    /// The objects that declare where some pods of the namespace run.
    pub(crate) fn declaring_owners_for(
        &self,
        namespaces: &BTreeMap<String, Namespace>,
        namespace: &Namespace,
    ) -> impl Iterator<Item = DeclaringOwner> {
        INTEGRATIONS.into_iter().flat_map(move |integration| {
            let records = (integration.owners_for)(self, namespace).into_iter();
            records.map(move |record| DeclaringOwner::new(integration, record, namespaces, namespace))
        })
    }
}
