//! The few fields that are read of an object of any kind, and the form in which they are kept.

use std::sync::Arc;

use berth_crds::interner::Interner;
use berth_crds::kind::Kind;
use berth_rules::control_plane::CLUSTER_KEY;
use berth_rules::{Labels, PackedLabels, trimmed_metadata};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::annotations;
use crate::field::{Field, ListedTaint};
use crate::record::Record;
use crate::selector_terms::{Effect, Selects};

/// An object as the API server sends it. All other fields are skipped as it is parsed.
#[derive(Clone, Debug, Deserialize)]
pub struct Object {
    #[serde(deserialize_with = "trimmed_metadata")]
    pub metadata: ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
    #[serde(default)]
    webhooks: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Spec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub labels: Option<Labels>,
    taints: Option<Vec<ListedTaint>>,
    pub unschedulable: Option<bool>,
    node_name: Option<String>,
    metadata: Option<Metadata>,
    template: Option<Box<Template>>,
    pub selector: Value,
    pub node_selector: Value,
    pod_selector: Value,
    ingress: Value,
    egress: Value,
    subject: Value,
    match_constraints: Value,
    match_resources: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Metadata {
    labels: Option<Labels>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Template {
    metadata: Option<Metadata>,
    spec: Option<Spec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    node_ref: Option<NodeRef>,
    addresses: Option<Vec<Address>>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    type_: Option<String>,
    status: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct NodeRef {
    name: Option<String>,
    uid: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Address {
    #[serde(rename = "type")]
    type_: Option<String>,
    address: Option<String>,
}

/// What only a Node or a Machine has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct NodeFacts {
    is_ready: bool,
    taint_record: Record,
    internal_ips: Box<[String]>,
    /// A Machine's `status.nodeRef.name`.
    node_name: Option<String>,
    /// A Node's own UID, or a Machine's `status.nodeRef.uid`.
    node_uid: Option<String>,
}

impl NodeFacts {
    fn new(kind: Kind, status: Status, metadata: &ObjectMeta) -> Self {
        let is_node = kind == Kind::NODE;
        let mut conditions = status.conditions.iter().flatten().filter(|_| is_node);
        let is_ready = conditions.any(|condition| {
            condition.type_.as_deref() == Some("Ready") && condition.status.as_deref() == Some("True")
        });
        let annotations = metadata.annotations.as_ref().filter(|_| is_node);
        let internal =
            status.addresses.into_iter().flatten().filter(|address| address.type_.as_deref() == Some("InternalIP"));
        let NodeRef { name, uid } = status.node_ref.unwrap_or_default();
        Self {
            is_ready,
            taint_record: annotations.map(|annotations| Record::read(Field::Taints, annotations)).unwrap_or_default(),
            internal_ips: internal.filter_map(|address| address.address).filter(|ip| !ip.is_empty()).collect(),
            node_name: name,
            node_uid: metadata.uid.clone().filter(|_| is_node).or(uid).filter(|uid| !uid.is_empty()),
        }
    }
}

impl Object {
    /// Takes a pod's node out, and drops the rest of its spec, so that the pods of a workload can share one summary.
    pub(crate) fn take_node(&mut self) -> Option<String> {
        self.spec.take()?.node_name.filter(|name| !name.is_empty())
    }
}

impl Spec {
    /// `spec.metadata.labels`
    pub fn metadata_labels(&self) -> Option<&Labels> {
        self.metadata.as_ref()?.labels.as_ref()
    }

    /// `spec.template.metadata.labels`
    pub fn template_labels(&self) -> Option<&Labels> {
        self.template.as_ref()?.metadata.as_ref()?.labels.as_ref()
    }

    /// `spec.template.spec`
    pub fn template_spec(&self) -> Option<&Self> {
        self.template.as_ref()?.spec.as_ref()
    }

    pub fn taints(&self) -> &[ListedTaint] {
        self.taints.as_deref().unwrap_or_default()
    }
}

/// The summary of an object. It has no name and no resource version, so that the pods of a workload can share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ObjectSummary {
    pub labels: PackedLabels,
    label_record: Arc<Record>,
    /// Only the annotations that a source reads.
    pub annotations: Labels,
    /// The controlling owner, as `Kind/name`.
    pub owner: String,
    pub terminating: bool,
    node_facts: Option<Box<NodeFacts>>,
    pub spec: Option<Box<Spec>>,
    pub selects: Selects,
}

impl ObjectSummary {
    pub fn new(kind: Kind, Object { metadata, spec, status, .. }: Object, records: &mut Interner<Record>) -> Self {
        let node_facts = NodeFacts::new(kind, status.unwrap_or_default(), &metadata);
        let mut annotations = metadata.annotations.unwrap_or_default();
        let label_record = records.intern(Record::read(Field::Labels, &annotations));
        annotations.retain(|key, _| key == CLUSTER_KEY || annotations::ALL.contains(&key.as_str()));
        let owner = metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
        Self {
            labels: metadata.labels.as_ref().map(PackedLabels::from).unwrap_or_default(),
            label_record,
            // The map is rebuilt, because one that `retain` has emptied keeps its allocation.
            annotations: annotations.into_iter().collect(),
            owner: owner.map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some(),
            node_facts: (node_facts != NodeFacts::default()).then(|| Box::new(node_facts)),
            spec: spec.filter(|spec| *spec != Spec::default()).map(Box::new),
            selects: Selects::default(),
        }
    }

    /// The summary of an object that holds only what it selects namespaces and pods by. It is `None` if that is nothing.
    pub fn of_selector(object: Object) -> Option<Self> {
        let (spec, mut selects) = (object.spec.unwrap_or_default(), Selects::default());
        for admission in [&object.webhooks, &spec.match_constraints, &spec.match_resources] {
            selects.add_namespaces(admission, Effect::Restricts);
        }
        selects.add_traffic(&spec.ingress);
        selects.add_traffic(&spec.egress);
        selects.add_namespaces(&spec.subject, Effect::Unknown);
        selects.add_pods(&spec.selector, None);
        selects.add_pods(&spec.pod_selector, None);
        (selects != Selects::default()).then(|| Self { selects, ..Self::default() })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn internal_ips(&self) -> &[String] {
        self.node_facts.as_ref().map_or(&[], |facts| &facts.internal_ips)
    }

    /// The Node that a Machine names.
    pub fn node_name(&self) -> Option<&str> {
        self.node_facts.as_ref()?.node_name.as_deref()
    }

    /// The UID of a Node, or of the Node that a Machine names.
    pub fn node_uid(&self) -> Option<&str> {
        self.node_facts.as_ref()?.node_uid.as_deref()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    pub fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
    }

    pub fn is_ready(&self) -> bool {
        self.node_facts.as_ref().is_some_and(|facts| facts.is_ready)
    }

    pub fn taints(&self) -> &[ListedTaint] {
        self.spec.as_ref().map_or(&[], |spec| spec.taints())
    }

    pub fn value(&self, field: Field, key: &str) -> Option<&str> {
        match field {
            Field::Labels => self.label(key),
            Field::Taints => self.taints().iter().find(|taint| taint.id == key).map(ListedTaint::value),
        }
    }

    pub fn record(&self, field: Field) -> &Record {
        static EMPTY: Record = Record(std::collections::BTreeMap::new());
        match field {
            Field::Labels => &self.label_record,
            Field::Taints => self.node_facts.as_ref().map_or(&EMPTY, |facts| &facts.taint_record),
        }
    }

    /// Whether the value is there because Berth wrote or adopted it, and nobody has changed it since.
    pub fn is_ours(&self, field: Field, key: &str) -> bool {
        let Some(value) = self.value(field, key) else { return false };
        match self.record(field).0.get(key) {
            Some(Some(origin)) => origin.value == value,
            // A person has handed the key over to Berth.
            Some(None) => true,
            None => false,
        }
    }
}
