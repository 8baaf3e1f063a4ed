//! A policy's targets in the form that is matched against namespaces, owners and pods.

use std::collections::BTreeSet;

use berth_crds::berth::{self, NamespaceMatch};
use berth_crds::selector::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::model::cluster::Cluster;
use crate::model::maps::Labels;
use crate::model::namespace::Namespace;
use crate::model::owners::integration::{OwnerIntegration, PodLocation};
use crate::model::owners::registry::{DeclaringOwner, INTEGRATIONS};
use crate::model::owners::store::Owners;
use crate::model::pod::Pod;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Target {
    /// The namespaces of the pods, or those of their owners if there is an `integration`.
    pub namespaces: Filter,
    pub integration: Option<&'static OwnerIntegration>,
    owners: Filter,
    pub pods: PodFilter,
}

/// Narrows a target to some of its pods. An empty list matches any pod.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PodFilter {
    pub selector: Option<Selector>,
    pub resources: Vec<String>,
    pub owner_kinds: Vec<String>,
}

/// Matches objects by name and by label. The default filter matches every object.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Filter {
    /// Any name matches if there are neither names nor prefixes.
    pub names: BTreeSet<String>,
    pub prefixes: BTreeSet<String>,
    pub selector: Option<Selector>,
}

impl Target {
    /// One target for each way in which the policy's target reaches pods. There is none if validation refuses it.
    pub fn expand(target: &berth::Target) -> Vec<Self> {
        let Some(selector) = compile(&target.pod_selector) else { return Vec::new() };
        let pods = PodFilter { selector, resources: target.resources.clone(), owner_kinds: target.owner_kinds.clone() };
        let namespaces = |namespaces: &NamespaceMatch| Filter::new(&namespaces.names, &namespaces.selector);
        let through_owners = INTEGRATIONS.into_iter().filter_map(|integration| {
            let owners = (integration.matched_by)(target)?;
            Some(Self {
                namespaces: owners.namespaces.as_ref().map_or(Some(Filter::default()), namespaces)?,
                integration: Some(integration),
                owners: Filter::new(&owners.names, &owners.selector)?,
                pods: pods.clone(),
            })
        });
        let by_namespace = target.namespaces.as_ref().and_then(namespaces);
        let by_namespace = by_namespace.map(|namespaces| Self { namespaces, pods: pods.clone(), ..Self::default() });
        through_owners.chain(by_namespace).collect()
    }

    pub fn is_best_effort(&self) -> bool {
        self.integration.is_some_and(|integration| integration.best_effort)
    }

    /// A target for the pods of every owner of this kind.
    pub fn all_of(integration: &'static OwnerIntegration) -> Self {
        Self { integration: Some(integration), ..Self::default() }
    }

    /// The filter that a pod's own namespace must pass, if there is one.
    pub fn pod_namespaces(&self) -> Option<&Filter> {
        let is_dedicated = self
            .integration
            .is_some_and(|integration| matches!(integration.pod_location, PodLocation::DedicatedNamespace { .. }));
        (!is_dedicated).then_some(&self.namespaces)
    }

    /// Whether the target may match pods in this namespace.
    pub fn looks_in(&self, namespace: &Namespace, owners: &Owners) -> bool {
        self.pod_namespaces().is_none_or(|filter| filter.matches(&namespace.name, &namespace.labels))
            && self.integration.is_none_or(|integration| (integration.may_have_pods_in)(owners, namespace))
    }

    /// Whether the target matches the pod by its namespace.
    pub fn matches_by_namespace(&self, pod: &Pod, namespace: &Namespace) -> bool {
        self.integration.is_none()
            && self.namespaces.matches(&namespace.name, &namespace.labels)
            && self.pods.matches(pod)
    }

    /// Whether the target matches the pod through this owner.
    pub fn matches_through_owner(&self, pod: &Pod, declaring_owner: &DeclaringOwner) -> bool {
        self.names(declaring_owner) && self.pods.matches(pod)
    }

    /// Whether the target matches an owner whose pods run in this namespace.
    pub fn has_owner_for(&self, namespace: &Namespace, cluster: &Cluster) -> bool {
        cluster
            .owners
            .declaring_owners_for(&cluster.namespaces, namespace)
            .any(|declaring_owner| self.names(&declaring_owner))
    }

    /// Whether the target matches this owner, whichever of its pods the `podSelector` picks.
    pub fn names(&self, DeclaringOwner { integration, record, owner_namespace }: &DeclaringOwner) -> bool {
        self.integration == Some(integration)
            && record.members().all(|owner| self.owners.matches(&owner.name, &owner.labels))
            && self.namespaces.matches(&owner_namespace.name, &owner_namespace.labels)
    }
}

impl PodFilter {
    /// The kind that stands for a ReplicaSet which a Deployment controls.
    pub const DEPLOYMENT: &str = "Deployment";

    fn matches(&self, pod: &Pod) -> bool {
        let is_owned_by = |kind: &String| {
            pod.owner.as_ref().is_some_and(|owner| owner.kind == *kind)
                || (kind == Self::DEPLOYMENT && pod.deployment().is_some())
        };
        self.selector.iter().all(|selector| pod.labels.satisfy(selector))
            && (self.resources.is_empty() || self.resources.iter().any(|name| pod.requests.has(name)))
            && (self.owner_kinds.is_empty() || self.owner_kinds.iter().any(is_owned_by))
    }
}

impl Filter {
    fn new(patterns: &[String], selector: &Option<LabelSelector>) -> Option<Self> {
        let names = patterns.iter().filter(|name| !name.ends_with('*')).cloned().collect();
        let prefixes = patterns.iter().filter_map(|pattern| pattern.strip_suffix('*')).map(String::from).collect();
        Some(Self { names, prefixes, selector: compile(selector)? })
    }

    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        let has_name = (self.names.is_empty() && self.prefixes.is_empty())
            || self.names.contains(name)
            || self.prefixes.iter().any(|prefix| name.starts_with(prefix));
        has_name && self.selector.iter().all(|selector| selector.matches(labels))
    }
}

/// The outer `None` means that the selector is not valid, and the inner one that there is no selector.
fn compile(selector: &Option<LabelSelector>) -> Option<Option<Selector>> {
    selector.as_ref().map(Selector::compile).transpose().ok()
}
