//! The list of all integrations, and the lookups that ask each of them for a pod's owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_crds::kind::Kind;
use serde::Deserialize;
use serde_json::Value;

use crate::model::maps::Labels;
use crate::model::namespace::Namespace;
use crate::model::owners::integration::Product;
use crate::model::owners::store::{Owners, Record};
use crate::model::owners::{hypershift, olm};
use crate::model::pod::Pod;

pub(crate) static PRODUCTS: [&Product; 2] = [&hypershift::PRODUCT, &olm::PRODUCT];

/// An object that declares where a pod runs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Declarer {
    pub product: &'static Product,
    pub record: Arc<Record>,
    /// The namespace that holds the object.
    pub home: Namespace,
}

impl Declarer {
    /// `namespace` is the namespace of the pods. It may be newer than the cluster's copy.
    fn new(
        product: &'static Product,
        record: &Arc<Record>,
        namespaces: &BTreeMap<String, Namespace>,
        namespace: &Namespace,
    ) -> Self {
        let home = if namespace.name == record.namespace { Some(namespace) } else { namespaces.get(&record.namespace) };
        let home = home.cloned().unwrap_or_else(|| Namespace::named(&record.namespace));
        Self { product, record: record.clone(), home }
    }
}

impl Owners {
    /// Stores an object, or removes it if `object` is `None`. Returns whether anything changed.
    pub fn set(&mut self, kind: &'static Kind, namespace: &str, name: &str, object: Option<&Value>) -> bool {
        let product = PRODUCTS.iter().find(|product| product.kinds.contains(kind));
        let record = object.zip(product).map(|(object, product)| Record {
            kind: kind.kind,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            labels: Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default(),
            facts: (product.read)(kind, object),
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

    pub(crate) fn declarers(
        &self,
        namespaces: &BTreeMap<String, Namespace>,
        pod: &Pod,
        namespace: &Namespace,
    ) -> Vec<Declarer> {
        let declarer = |product: &'static Product| {
            Some(Declarer::new(product, (product.owner_of)(self, pod, namespace)?, namespaces, namespace))
        };
        PRODUCTS.into_iter().filter_map(declarer).collect()
    }

    /// The objects that declare where some pods of the namespace run.
    pub(crate) fn declarers_for(
        &self,
        namespaces: &BTreeMap<String, Namespace>,
        namespace: &Namespace,
    ) -> impl Iterator<Item = Declarer> {
        PRODUCTS.into_iter().flat_map(move |product| {
            let records = (product.owners_for)(self, namespace).into_iter();
            records.map(move |record| Declarer::new(product, record, namespaces, namespace))
        })
    }
}
