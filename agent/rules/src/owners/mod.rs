//! Objects of other products that declare where their pods run, and the way from a pod to its declarer.
//!
//! Each product is one module that fills in a [`Product`]. To add one, list it in [`PRODUCTS`] and give it a key in
//! the API's `Target`. Watches, live reads, webhook scopes and snapshots all follow from that.

mod declared;
mod hypershift;
mod olm;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::declared::Declared;
use crate::{Cluster, Kind, Labels, Namespace, Namespaced, Pod, Policies, Summariser};

pub(crate) static PRODUCTS: [&Product; 2] = [&hypershift::PRODUCT, &olm::PRODUCT];

/// How Berth reads a product whose objects declare where pods run.
#[derive(Debug)]
pub(crate) struct Product {
    /// Its key in a policy's target.
    pub key: &'static str,
    /// The kind that holds the declaration, and the kinds that lead from a pod to it.
    pub kinds: &'static [Kind],
    pub reach: Reach,
    /// Reads an object of one of these kinds.
    read: fn(&Kind, &Value) -> Facts,
    /// The owners whose pods run in the namespace.
    owners_for: for<'a> fn(&'a Owners, &Namespace) -> Vec<&'a Arc<Record>>,
    /// Whether the namespace may hold pods of an owner.
    pub present: fn(&Owners, &Namespace) -> bool,
    /// The owner of a pod, if it has one.
    owner_of: for<'a> fn(&'a Owners, &Pod, &Namespace) -> Option<&'a Arc<Record>>,
    /// What to read from the API server to find the owner of a new pod. The list is empty if the pod cannot have one.
    trail: fn(&Owners, &core::Pod, &Namespace) -> Vec<Read>,
}

impl PartialEq for Product {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

/// Where an owner's pods run. This lets the API server select them for the webhook before Berth has seen the owner.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Reach {
    /// The pods have a namespace to themselves, which has this label.
    Apart { label: &'static str, value: &'static str },
    /// The pods run in the owner's namespace, and have this annotation.
    Beside { annotation: &'static str },
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Facts {
    pub declared: Declared,
    /// Names of the objects that this one points to.
    links: Vec<String>,
}

/// The summary of one of a product's objects.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub facts: Facts,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// The objects of all products in one cluster. A clone shares them, so it is cheap.
#[derive(Debug, Clone, Default)]
pub struct Owners(BTreeMap<&'static str, Namespaced<Arc<Record>>>);

/// A list request to the API server. It is limited to one namespace and one name, where those are given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Read {
    pub kind: &'static Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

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
    fn new(product: &'static Product, record: &Arc<Record>, cluster: &Cluster, namespace: &Namespace) -> Self {
        let home = if namespace.name == record.namespace {
            Some(namespace)
        } else {
            cluster.namespaces.get(&record.namespace)
        };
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

    pub fn forget(&mut self, kind: &Kind) {
        self.0.remove(kind.kind);
    }

    /// What to read from the API server before `new` is steered, because the cached owners may be out of date.
    ///
    /// They may be out of date if they hold no owner for the pod. They may also be if the pod arrives with another node
    /// selector than its owner declares, because the pod's controller may have seen an edit first.
    pub fn doubts(&self, policies: &Policies, namespace: &Namespace, new: &core::Pod) -> Vec<Read> {
        let pod = Summariser::default().summarise(new).filter(|pod| !pod.exempt && pod.node.is_none());
        let Some(pod) = pod else { return Vec::new() };
        let own = &pod.constraints.node_selector;
        let differs = |owner: &Record| {
            !own.is_empty() && owner.facts.declared.node_selector.as_ref().is_some_and(|declared| declared != own)
        };
        let reads = |product: &Product| match (product.owner_of)(self, &pod, namespace) {
            None => (product.trail)(self, new, namespace),
            Some(owner) => (product.kinds.iter().filter(|kind| kind.kind == owner.kind && differs(owner)))
                .map(|kind| Read { kind, namespace: Some(owner.namespace.clone()), name: Some(owner.name.clone()) })
                .collect(),
        };
        policies.products().flat_map(reads).collect()
    }

    pub(crate) fn declarers(&self, cluster: &Cluster, pod: &Pod, namespace: &Namespace) -> Vec<Declarer> {
        let declarer = |product: &'static Product| {
            Some(Declarer::new(product, (product.owner_of)(self, pod, namespace)?, cluster, namespace))
        };
        PRODUCTS.into_iter().filter_map(declarer).collect()
    }

    /// The objects that declare where some pods of the namespace run.
    pub(crate) fn declarers_for(&self, cluster: &Cluster, namespace: &Namespace) -> impl Iterator<Item = Declarer> {
        PRODUCTS.into_iter().flat_map(move |product| {
            let records = (product.owners_for)(self, namespace).into_iter();
            records.map(move |record| Declarer::new(product, record, cluster, namespace))
        })
    }

    fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Option<&Arc<Record>> {
        self.0.get(kind.kind)?.get(namespace)?.get(name)
    }

    fn within<'a>(&'a self, kind: &Kind, namespace: &str) -> impl Iterator<Item = &'a Arc<Record>> + use<'a> {
        self.0.get(kind.kind).and_then(|namespaces| namespaces.get(namespace)).into_iter().flat_map(BTreeMap::values)
    }
}

/// The text in `value`, unless that is absent or empty.
fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
