//! The summary of a StorageClass.

use k8s_openapi::api::core::v1::{TopologySelectorLabelRequirement, TopologySelectorTerm};
use k8s_openapi::api::storage::v1::StorageClass;

use crate::model::node::Node;
use crate::model::storage::fields::annotation;

const DEFAULT_ANNOTATIONS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Class {
    /// `None` if the class has only volumes that an administrator made.
    pub provisioner: Option<String>,
    /// Whether the binding mode is `WaitForFirstConsumer`, so that the scheduler chooses the node before there is a
    /// volume.
    pub waits_for_consumer: bool,
    pub is_default: bool,
    /// The creation time, in seconds since 1970.
    pub created: i64,
    allowed_topologies: Vec<TopologySelectorTerm>,
}

impl Class {
    pub fn new(class: StorageClass) -> Self {
        let provisions = !matches!(class.provisioner.as_str(), "" | "kubernetes.io/no-provisioner");
        Self {
            provisioner: provisions.then_some(class.provisioner),
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            is_default: DEFAULT_ANNOTATIONS.iter().any(|key| annotation(&class.metadata, key) == Some("true")),
            created: class.metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            allowed_topologies: class.allowed_topologies.unwrap_or_default(),
        }
    }

    /// Whether the class may make a volume for this node.
    pub fn allows(&self, node: &Node) -> bool {
        let holds = |requirement: &TopologySelectorLabelRequirement| {
            node.labels.get(&requirement.key).is_some_and(|value| requirement.values.contains(value))
        };
        let selects = |term| !requirements(term).is_empty() && requirements(term).iter().all(holds);
        self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(selects)
    }

    /// Whether `allowedTopologies` lists more than one place, such as two zones.
    pub fn allows_several_places(&self) -> bool {
        let mut all = self.allowed_topologies.iter().flat_map(requirements);
        self.allowed_topologies.len() > 1 || all.any(|requirement| requirement.values.len() > 1)
    }
}

fn requirements(term: &TopologySelectorTerm) -> &[TopologySelectorLabelRequirement] {
    term.match_label_expressions.as_deref().unwrap_or_default()
}
