//! The few fields that are read of an object of any kind, and the form in which they are kept.

use std::sync::Arc;

use berth_crds::interner::Interner;
use berth_crds::kind::Kind;
use berth_rules::control_plane::CLUSTER_KEY;
use berth_rules::{Labels, trimmed_metadata};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::annotations::{MACHINE, MACHINE_NAMESPACE, MACHINE_OWNER, SYNCED_KEYS};
use crate::record::OwnedLabels;
use crate::selector_terms::Terms;

/// An object as the API server sends it. All other fields are skipped as it is parsed.
#[derive(Clone, Debug, Deserialize)]
pub struct Object {
    #[serde(deserialize_with = "trimmed_metadata")]
    pub metadata: ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
    #[serde(default, deserialize_with = "Terms::of_admission")]
    webhooks: Terms,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Spec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub labels: Option<Labels>,
    metadata: Option<Metadata>,
    template: Option<Box<Template>>,
    #[serde(default)]
    selector: Value,
    #[serde(default, deserialize_with = "Terms::of_traffic")]
    ingress: Terms,
    #[serde(default, deserialize_with = "Terms::of_traffic")]
    egress: Terms,
    #[serde(default, deserialize_with = "Terms::of_subject")]
    subject: Terms,
    #[serde(default, rename = "matchConstraints", deserialize_with = "Terms::of_admission")]
    match_constraints: Terms,
    #[serde(default, rename = "matchResources", deserialize_with = "Terms::of_admission")]
    match_resources: Terms,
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

/// The fields by which a Node and its Machine are matched, besides their provider IDs.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Identity {
    internal_ips: Box<[String]>,
    /// A Machine's `status.nodeRef.name`.
    node_name: Option<String>,
    /// A Node's own UID, or a Machine's `status.nodeRef.uid`.
    node_uid: Option<String>,
}

impl Identity {
    fn new(status: Status, own_node_uid: Option<String>) -> Self {
        let internal =
            status.addresses.into_iter().flatten().filter(|address| address.type_.as_deref() == Some("InternalIP"));
        let NodeRef { name, uid } = status.node_ref.unwrap_or_default();
        Self {
            internal_ips: internal.filter_map(|address| address.address).filter(|ip| !ip.is_empty()).collect(),
            node_name: name,
            node_uid: own_node_uid.or(uid).filter(|uid| !uid.is_empty()),
        }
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

    /// The keys of a label selector, or of a ReplicationController's plain map.
    pub fn selector_keys(&self) -> impl Iterator<Item = &str> {
        let maps = [&self.selector, &self.selector["matchLabels"]].into_iter().filter_map(Value::as_object);
        let equal = maps.flatten().filter(|(_, value)| value.is_string()).map(|(key, _)| key.as_str());
        let expressions = self.selector["matchExpressions"].as_array().into_iter().flatten();
        equal.chain(expressions.filter_map(|expression| expression["key"].as_str()))
    }
}

/// The summary of an object. It has no name and no resource version, so that the pods of a workload can share one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ObjectSummary {
    pub labels: Labels,
    pub record: Arc<OwnedLabels>,
    /// Only the annotations that a source reads.
    pub annotations: Labels,
    /// The controlling owner, as `Kind/name`.
    pub owner: String,
    pub terminating: bool,
    identity: Option<Box<Identity>>,
    pub spec: Option<Box<Spec>>,
    /// For a network policy or an admission rule, the requirements of its namespace selectors.
    pub namespace_terms: Terms,
}

impl ObjectSummary {
    pub fn new(kind: Kind, Object { metadata, spec, status, .. }: Object, records: &mut Interner<OwnedLabels>) -> Self {
        let mut annotations = metadata.annotations.unwrap_or_default();
        let record = records.intern(OwnedLabels::read(&annotations));
        annotations.retain(|key, _| {
            [CLUSTER_KEY, MACHINE, SYNCED_KEYS, MACHINE_NAMESPACE, MACHINE_OWNER].contains(&key.as_str())
        });
        let identity = Identity::new(status.unwrap_or_default(), metadata.uid.filter(|_| kind == Kind::NODE));
        let owner = metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
        Self {
            labels: metadata.labels.unwrap_or_default(),
            record,
            // The map is rebuilt, because one that `retain` has emptied keeps its allocation.
            annotations: annotations.into_iter().collect(),
            owner: owner.map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some(),
            identity: (identity != Identity::default()).then(|| Box::new(identity)),
            spec: spec.filter(|spec| *spec != Spec::default()).map(Box::new),
            namespace_terms: Terms::default(),
        }
    }

    /// The summary of a controller, which holds only the keys that it selects pods by.
    pub fn of_controller(object: &Object) -> Self {
        let selector = object.spec.iter().flat_map(Spec::selector_keys).map(|key| (key, "")).collect();
        Self { spec: Some(Box::new(Spec { selector, ..Spec::default() })), ..Self::default() }
    }

    /// The summary of a network policy or an admission rule, which holds only the requirements of its namespace
    /// selectors. It is `None` if there are none.
    pub fn of_namespace_selector(object: Object) -> Option<Self> {
        let Spec { ingress, egress, subject, match_constraints, match_resources, .. } = object.spec.unwrap_or_default();
        let fields = [object.webhooks, ingress, egress, subject, match_constraints, match_resources];
        let terms = Terms(fields.into_iter().flat_map(|terms| terms.0).collect());
        (!terms.0.is_empty()).then(|| Self { namespace_terms: terms, ..Self::default() })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn internal_ips(&self) -> &[String] {
        self.identity.as_ref().map_or(&[], |identity| &identity.internal_ips)
    }

    /// The Node that a Machine names.
    pub fn node_name(&self) -> Option<&str> {
        self.identity.as_ref()?.node_name.as_deref()
    }

    /// The UID of a Node, or of the Node that a Machine names.
    pub fn node_uid(&self) -> Option<&str> {
        self.identity.as_ref()?.node_uid.as_deref()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
    }

    /// Whether the label is there because Berth wrote it, and nobody has changed it since.
    pub fn is_ours(&self, key: &str) -> bool {
        let Some(value) = self.label(key) else { return false };
        match self.record.0.get(key) {
            Some(Some(origin)) => origin.value == value,
            // A person has handed the key over to Berth.
            Some(None) => true,
            None => false,
        }
    }
}
