//! Finds the mistakes that an API server accepts and that then silently select nothing, or too little.
//!
//! The checks are pure, and their time grows in proportion to the objects. Only a few of each topic are printed.

mod annotations;
mod index;
mod mistake;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

pub use annotations::annotations;
use berth_crds::{
    berth::{CLUSTER_IMPORT, LABEL_PROPAGATION},
    key::ObjectKey,
    ocm::{
        self, CLUSTER_SET_LABEL, ClaimSelector, ManagedClusterSet, PlacementSpec, SCHEDULING_DISABLED_ANNOTATION,
        SelectorType, Taint, UNREACHABLE_TAINT,
    },
};
use berth_scheduler::tolerates;
use berth_views::qualified_name;
use index::Index;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
pub use mistake::{Mistake, Topic};
use serde::Deserialize;

use crate::input::{Document, Warnings, path};

/// How many mistakes of one topic are printed.
const SHOWN: usize = 3;

pub fn is_policy(document: &Document) -> bool {
    document.api().0 == "berth.dev" && matches!(document.kind(), "NodePlacement" | LABEL_PROPAGATION | CLUSTER_IMPORT)
}

/// Adds the first few mistakes of each topic to `warnings`, and counts the rest.
pub fn warn(mistakes: &[Mistake], warnings: &mut Warnings) {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    mistakes.iter().for_each(|mistake| topics.entry(mistake.topic).or_default().push(mistake));
    for alike in topics.values() {
        for (position, Mistake { kind, key, origin, path, message, .. }) in alike.iter().take(SHOWN).enumerate() {
            let mut message = message.clone();
            let subject = format!("{kind} {}", qualified_name(&key.namespace, &key.name));
            // An object from a hub has its name as its origin, and needs it only once.
            if subject != origin.at(path) {
                message = format!("{subject}: {message}");
            }
            if position == SHOWN - 1 && alike.len() > SHOWN {
                message += &format!(" (and {} more like it)", alike.len() - SHOWN);
            }
            warnings.add(origin, path, &message);
        }
    }
}

/// Checks `files` against `world`, which is all objects, those in `files` too. A later object replaces an earlier one.
pub fn check<'a>(files: &[Document], world: impl IntoIterator<Item = &'a Document>) -> Vec<Mistake> {
    let mut checker = Checker::new(world);
    let checked = || files.iter().enumerate().filter(|(_, document)| document.kind() != "ManagedCluster");
    let latest: HashMap<_, _> =
        checked().map(|(position, document)| ((document.kind(), document.key()), position)).collect();
    for (_, document) in
        checked().filter(|(position, document)| latest[&(document.kind(), document.key())] == *position)
    {
        match document.kind() {
            _ if is_policy(document) => checker.policy(document),
            _ if document.api().0 != ocm::GROUP => {}
            "Placement" => checker.placement(document),
            "ManagedClusterSet" => checker.set(document),
            "ManagedClusterSetBinding" => checker.binding(document),
            _ => {}
        }
    }
    checker.mistakes
}

/// Knows which clusters, sets, bindings and Placements exist, and collects the mistakes found.
struct Checker<'a> {
    labels: Index<'a>,
    claims: Index<'a>,
    sets: HashSet<ObjectKey>,
    bindings: HashSet<ObjectKey>,
    bound_namespaces: HashSet<String>,
    placements: HashSet<ObjectKey>,
    mistakes: Vec<Mistake>,
}

impl<'a> Checker<'a> {
    fn new(world: impl IntoIterator<Item = &'a Document>) -> Self {
        let mut clusters = HashMap::new();
        let mut keys = HashMap::<_, HashSet<_>>::new();
        for document in world.into_iter().filter(|document| document.api().0 == ocm::GROUP) {
            match document.kind() {
                "ManagedCluster" => _ = clusters.insert(document.key(), &document.object),
                kind => _ = keys.entry(kind).or_default().insert(document.key()),
            }
        }
        let labels = clusters.values().map(|cluster| {
            let labels = cluster["metadata"]["labels"].as_object().into_iter().flatten();
            labels.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))).collect()
        });
        let claims = clusters.values().map(|cluster| {
            let claims = cluster["status"]["clusterClaims"].as_array().into_iter().flatten();
            claims
                .filter_map(|claim| Some((claim["name"].as_str()?, claim["value"].as_str().unwrap_or_default())))
                .collect()
        });
        let [sets, bindings, placements] = ["ManagedClusterSet", "ManagedClusterSetBinding", "Placement"]
            .map(|kind| keys.remove(kind).unwrap_or_default());
        Self {
            labels: Index::new(labels.collect()),
            claims: Index::new(claims.collect()),
            bound_namespaces: bindings.iter().map(|key| key.namespace.to_string()).collect(),
            sets,
            bindings,
            placements,
            mistakes: Vec::new(),
        }
    }

    /// `field` is a path such as `spec.predicates.0`.
    fn add(&mut self, topic: Topic, document: &Document, field: &str, message: &str) {
        self.mistakes.push(Mistake::new(topic, document, path(field), message));
    }

    fn placement(&mut self, document: &Document) {
        self.mistakes.extend(annotations(document));
        let is_disabled = document.object["metadata"]["annotations"][SCHEDULING_DISABLED_ANNOTATION] == "true";
        if is_disabled {
            return;
        }
        // The scheduler itself reports a spec that cannot be read, as Misconfigured.
        let Ok(spec) = PlacementSpec::deserialize(&document.object["spec"]) else { return };
        let key = document.key();
        if self.bound_namespaces.contains(&*key.namespace) {
            for (index, set) in spec.cluster_sets.iter().enumerate() {
                if !self.bindings.contains(&key.sibling(set.as_str())) {
                    let message =
                        format!("the set {set} is not bound to its namespace; add a ManagedClusterSetBinding");
                    self.add(Topic::UnboundSet, document, &format!("spec.clusterSets.{index}"), &message);
                }
            }
        } else {
            let message = "its namespace is bound to no set, so it selects nothing; add a ManagedClusterSetBinding";
            self.add(Topic::NoBinding, document, "metadata.namespace", message);
        }
        for (index, selector) in
            spec.predicates.iter().map(|predicate| &predicate.required_cluster_selector).enumerate()
        {
            let field = format!("spec.predicates.{index}.requiredClusterSelector");
            self.selectors(document, &field, &selector.label_selector, &selector.claim_selector);
        }
        let groups = spec.decision_strategy.group_strategy.decision_groups.iter();
        for (index, selector) in groups.map(|group| &group.group_cluster_selector).enumerate() {
            let field = format!("spec.decisionStrategy.groupStrategy.decisionGroups.{index}.groupClusterSelector");
            self.selectors(document, &field, &selector.label_selector, &selector.claim_selector);
        }
        let unreachable = Taint { key: UNREACHABLE_TAINT.into(), ..Taint::default() };
        if !spec.tolerations.iter().any(|toleration| tolerates(toleration, &unreachable)) {
            let message = format!("it drops a cluster that the hub cannot reach; tolerate {UNREACHABLE_TAINT}");
            self.add(Topic::Unreachable, document, "spec.tolerations", &message);
        }
    }

    fn selectors(&mut self, document: &Document, field: &str, labels: &LabelSelector, claims: &ClaimSelector) {
        let claims = LabelSelector { match_expressions: Some(claims.match_expressions.clone()), match_labels: None };
        for (noun, cause) in
            [("label", self.labels.miss(labels, "label")), ("claim", self.claims.miss(&claims, "claim"))]
        {
            let Some(cause) = cause else { continue };
            let message = format!("the {noun}Selector matches no cluster; {cause}");
            self.add(Topic::NoMatch, document, &format!("{field}.{noun}Selector"), &message);
        }
    }

    fn set(&mut self, document: &Document) {
        let Ok(set) = document.read::<ManagedClusterSet>() else { return };
        let name = document.key().name.to_string();
        let selector = set.spec.cluster_selector;
        let cause = match (selector.selector_type, selector.label_selector) {
            (SelectorType::LabelSelector, Some(labels)) => self.labels.miss(&labels, "label"),
            (SelectorType::LabelSelector, None) => Some("add a labelSelector, or {} for every cluster".into()),
            // This one is empty on a hub whose clusters all have a set.
            _ if name == "default" => None,
            (SelectorType::ExclusiveClusterSetLabel, _) => {
                let match_labels = Some([(CLUSTER_SET_LABEL.into(), name)].into());
                self.labels.miss(&LabelSelector { match_labels, match_expressions: None }, "label")
            }
        };
        if let Some(cause) = cause {
            self.add(Topic::EmptySet, document, "spec.clusterSelector", &format!("it holds no cluster; {cause}"));
        }
    }

    fn binding(&mut self, document: &Document) {
        let name = document.key().name;
        let named = document.object["spec"]["clusterSet"].as_str();
        if let Some(set) = named.filter(|set| **set != *name) {
            let message = format!("a binding goes by its name, so this does not bind {set}; name it after its set");
            self.add(Topic::NoSet, document, "spec.clusterSet", &message);
        } else if !self.sets.contains(&ObjectKey::new("", &name)) {
            let message = format!("there is no ManagedClusterSet {name}; add it, or correct the name");
            self.add(Topic::NoSet, document, "spec.clusterSet", &message);
        }
    }

    fn policy(&mut self, document: &Document) {
        let name = document.object["spec"]["placementRef"]["name"].as_str().unwrap_or_default();
        let placement = document.key().sibling(name);
        if !self.placements.contains(&placement) {
            let message =
                format!("there is no Placement {placement}, so it reaches no cluster; add it, or correct the name");
            self.add(Topic::NoPlacement, document, "spec.placementRef", &message);
        }
    }
}
