//! The summary of a Namespace, and which namespaces no policy may touch.

use k8s_openapi::api::core::v1::{self as core, Toleration};

use crate::model::disruption::OptOut;
use crate::model::exempt::{self, RUN_LEVEL};
use crate::model::maps::Labels;

pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Namespace {
    pub name: String,
    pub labels: Labels,
    /// The node selector that admission forces on every pod. With `None`, the cluster's default applies.
    pub node_selector: Option<Labels>,
    /// Whether the selector comes from Kubernetes' own annotation, which only the admission plugin PodNodeSelector
    /// enforces.
    pub selector_needs_plugin: bool,
    /// Set if an annotation on the namespace asks that none of its pods be evicted.
    pub opt_out: Option<OptOut>,
    /// If this list is not empty, admission refuses a pod with a toleration that the list does not cover.
    pub toleration_whitelist: Vec<Toleration>,
}

impl From<core::Namespace> for Namespace {
    fn from(namespace: core::Namespace) -> Self {
        let annotations = namespace.metadata.annotations.unwrap_or_default();
        let own_selector = annotations.get("scheduler.alpha.kubernetes.io/node-selector");
        let selector = own_selector.or_else(|| annotations.get("openshift.io/node-selector"));
        let whitelist = annotations.get("scheduler.alpha.kubernetes.io/tolerationsWhitelist");
        let name = namespace.metadata.name.unwrap_or_default();
        let mut labels = namespace.metadata.labels.unwrap_or_default();
        // The API server adds this label, but a manifest lacks it.
        labels.insert(NAME_LABEL.to_owned(), name.clone());
        Self {
            name,
            labels,
            node_selector: selector.map(|text| parse_node_selector(text)),
            selector_needs_plugin: own_selector.is_some(),
            opt_out: OptOut::from_berth_annotation(&annotations),
            toleration_whitelist: whitelist.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
        }
    }
}

/// Reads `key=value,other=value`.
pub fn parse_node_selector(text: &str) -> Labels {
    let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.trim().to_owned(), value.trim_start_matches('=').trim().to_owned())).collect()
}

impl Namespace {
    /// A namespace of which only the name is known.
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.to_owned(), labels: [(NAME_LABEL.to_owned(), name.to_owned())].into(), ..Self::default() }
    }

    /// Whether no policy may touch this namespace. `patterns` are names, or prefixes that end in `*`.
    pub(crate) fn is_protected(&self, patterns: &[String], openshift: bool) -> bool {
        exempt::is_protected(&self.name, self.labels.get(RUN_LEVEL.0).map(String::as_str), patterns, openshift)
    }
}
