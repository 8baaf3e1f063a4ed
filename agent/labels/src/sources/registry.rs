//! The kinds of source, and the sources that one evaluation has found of each.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::{LabelSource, LabelTarget};
use berth_crds::kind::Kind;

use crate::field::Field;
use crate::kinds;
use crate::policy::Policy;
use crate::snapshot::Snapshot;
use crate::sources::source::{CompetingWriter, Find, SourceKind, Sources, Subject};
use crate::sources::{hosted_cluster, inline, machine_set, managed_cluster, namespace, node, node_pool};

static SOURCES: [&SourceKind; 7] = [
    &hosted_cluster::SOURCE,
    &inline::SOURCE,
    &machine_set::SOURCE,
    &managed_cluster::SOURCE,
    &namespace::SOURCE,
    &node::SOURCE,
    &node_pool::SOURCE,
];

fn kind_of(from: LabelSource) -> Option<&'static SourceKind> {
    SOURCES.into_iter().find(|source| source.from == from)
}

/// Every kind of object that any policy can need.
pub fn all_kinds() -> BTreeSet<Kind> {
    let of_targets = [LabelTarget::Node, LabelTarget::Pod].into_iter().flat_map(kinds::to_write);
    let of_sources = SOURCES.into_iter().flat_map(|source| source.kinds).copied();
    of_targets.chain(of_sources).chain(kinds::NAMESPACE_SELECTORS).collect()
}

impl Policy {
    /// The kinds that must be read to evaluate this policy.
    pub fn kinds(&self) -> BTreeSet<Kind> {
        let mut kinds = BTreeSet::new();
        for route in &self.routes {
            kinds.extend(kind_of(route.from).into_iter().flat_map(|source| source.kinds));
            kinds.extend(kinds::to_write(route.to));
            // A pool's own values are often in its Machines too, whose controller puts them back.
            if (route.from, route.to) == (LabelSource::Inline, LabelTarget::Node) {
                kinds.extend(machine_set::SOURCE.kinds);
            }
        }
        if self.has_glob_for_namespaces() {
            kinds.extend(kinds::NAMESPACE_SELECTORS);
        }
        kinds
    }
}

pub struct Registry<'a> {
    /// Those that are objects in the cluster, and so are the same for every rule.
    in_cluster: BTreeMap<LabelSource, Box<dyn Sources + 'a>>,
    /// The others, by the policy's id and the index of its rule.
    of_rules: BTreeMap<(&'a str, usize), Box<dyn Sources + 'a>>,
}

impl<'a> Registry<'a> {
    pub fn of(snapshot: &'a Snapshot, policies: &'a [Policy]) -> Self {
        let mut registry = Self { in_cluster: BTreeMap::new(), of_rules: BTreeMap::new() };
        for source in SOURCES {
            let rules =
                policies.iter().flat_map(|policy| policy.routes.iter().enumerate().map(move |rule| (policy, rule)));
            let mut rules = rules.filter(|(_, (_, route))| route.from == source.from);
            match source.find {
                // A Node's Machine matters to every rule, since its controller may write the same key.
                Find::InCluster(find) if source.from == LabelSource::MachineSet || rules.next().is_some() => {
                    registry.in_cluster.insert(source.from, find(snapshot));
                }
                Find::InCluster(_) => {}
                Find::ForRule(find) => {
                    let found =
                        rules.map(|(policy, (index, route))| ((policy.id.as_str(), index), find(policy, route)));
                    registry.of_rules.extend(found);
                }
            }
        }
        registry
    }

    /// The sources of the policy's rule with this index.
    pub fn of_rule(&self, policy: &'a Policy, index: usize) -> Option<&(dyn Sources + 'a)> {
        let in_cluster = self.in_cluster.get(&policy.routes.get(index)?.from);
        in_cluster.or_else(|| self.of_rules.get(&(policy.id.as_str(), index))).map(Box::as_ref)
    }

    /// Another controller that keeps writing this key to the target.
    pub fn competing_writer<'s>(
        &'s self,
        target: &Subject<'s>,
        field: Field,
        key: &str,
    ) -> Option<CompetingWriter<'s>> {
        self.in_cluster.values().find_map(|sources| sources.competing_writer(target, field, key))
    }
}
