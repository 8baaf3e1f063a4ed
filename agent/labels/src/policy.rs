//! Policies in the form that is matched against labels, and the limits that a cluster sets on all of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use berth_crds::berth::validate::FieldError;
use berth_crds::berth::{
    self, InlineValues, LABEL_PROPAGATION, LabelRule, LabelSource, LabelTarget, Mode, NodePools, PolicyReport,
};
use berth_crds::glob;
use berth_crds::selector::Selector;
use berth_rules::exempt::{self, RUN_LEVEL};
use berth_rules::{Labels, is_temporary_taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::field::{Field, split_taint_id};
use crate::keys;
use crate::object::ObjectSummary;

const DECLARED_INTENT: &str = "declared-intent";

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The policy's `namespace/name`, under which its labels are recorded.
    pub id: String,
    /// The empty report that an evaluation fills in.
    pub report: PolicyReport,
    pub prune: bool,
    /// The ManagedCluster's labels, if they are known.
    pub cluster_labels: Option<Labels>,
    /// The cluster's NodePools, if the hub relays any.
    pub node_pools: Option<NodePools>,
    /// Whether the hub confirms this generation now. If it does not, the policy removes nothing.
    pub confirmed: bool,
    /// Whether a Pause applies. The policy then keeps its keys from other policies, and changes none.
    pub is_paused: bool,
    pub(crate) mode: Mode,
    pub(crate) priority: i32,
    pub(crate) routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub from: LabelSource,
    pub to: LabelTarget,
    /// For `from: Inline`, these and `taint_keys` are those of its values.
    pub keys: Vec<String>,
    pub taint_keys: Vec<String>,
    pub inline: InlineValues,
    pub sources: Selector,
    pub targets: Selector,
}

/// What a label is for at its source, which decides whether a glob copies it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The source selects its Machines by this label, so only a rule that names the key copies it.
    Selector,
    /// A glob copies it, unless its key is known as bookkeeping.
    Unknown,
    /// The source declares it for Nodes, so a glob copies it whatever its domain.
    Nodes,
}

impl Policy {
    pub fn new(namespace: &str, name: &str, rule: &LabelRule) -> Result<Self, FieldError> {
        rule.validate()?;
        Ok(Self::of_valid(namespace, name, rule))
    }

    /// An Audit policy that checks what MachineSets already declare: the labels and taints of their templates should be
    /// on their Nodes.
    pub fn declared_intent() -> Self {
        let from = LabelSource::MachineSet;
        let to = LabelTarget::Node;
        let (keys, taint_keys) = (vec!["*".into()], vec!["*".into()]);
        let rules =
            vec![berth::Route { from, to, keys, taint_keys, inline: None, selector: None, target_selector: None }];
        Self::of_valid("", DECLARED_INTENT, &LabelRule { rules, priority: i32::MIN, ..LabelRule::default() })
    }

    /// Whether this is [`Self::declared_intent`]. No policy on a hub lacks a namespace.
    pub(crate) fn is_declared_intent(&self) -> bool {
        self.report.namespace.is_empty() && self.report.name == DECLARED_INTENT
    }

    fn of_valid(namespace: &str, name: &str, rule: &LabelRule) -> Self {
        let compile = |selector: &Option<LabelSelector>| {
            selector.as_ref().map_or(Ok(Selector::default()), Selector::compile).ok()
        };
        let routes = rule.rules.iter().filter_map(|route| {
            let sources = compile(&route.selector)?;
            let targets = compile(&route.target_selector)?;
            let inline = route.inline.clone().unwrap_or_default();
            let keys = route.keys.iter().chain(inline.labels.keys()).cloned().collect();
            let taint_keys =
                route.taint_keys.iter().chain(inline.taints.iter().map(|taint| &taint.key)).cloned().collect();
            Some(Route { from: route.from, to: route.to, keys, taint_keys, inline, sources, targets })
        });
        let kind = LABEL_PROPAGATION.into();
        Self {
            id: format!("{namespace}/{name}"),
            report: PolicyReport { kind, namespace: namespace.into(), name: name.into(), ..PolicyReport::default() },
            prune: rule.prune,
            cluster_labels: None,
            node_pools: None,
            confirmed: false,
            is_paused: false,
            mode: rule.mode.into(),
            priority: rule.priority,
            routes: routes.collect(),
        }
    }

    pub fn reads(&self, source: LabelSource) -> bool {
        self.routes.iter().any(|route| route.from == source)
    }

    pub fn has_taints(&self) -> bool {
        self.routes.iter().any(|route| !route.taint_keys.is_empty())
    }

    /// Whether a rule copies labels to namespaces by a glob. What such a rule copies depends on the cluster's namespace
    /// selectors.
    pub fn has_glob_for_namespaces(&self) -> bool {
        let routes = self.routes.iter().filter(|route| route.to == LabelTarget::Namespace);
        routes.flat_map(|route| &route.keys).any(|key| key.contains(['*', '?']))
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn targets(&self) -> BTreeSet<LabelTarget> {
        self.routes.iter().map(|route| route.to).collect()
    }

    pub fn writes(&self, limits: &Limits) -> bool {
        self.mode.min(limits.max_mode) > Mode::Audit
    }

    /// The policy as a preview runs it: in this mode, and as if the hub confirmed it.
    pub(crate) fn simulated_in(self, mode: Mode) -> Self {
        Self { mode, confirmed: true, ..self }
    }

    /// The sort key for precedence. The policy with the lowest key wins.
    pub(crate) fn rank(&self) -> impl Ord {
        (Reverse(self.priority), &self.report.namespace, &self.report.name)
    }
}

impl Route {
    /// Whether the rule lists this exact key, and not just a glob that matches it.
    pub fn names(&self, key: &str) -> bool {
        self.keys.iter().any(|named| named == key)
    }

    /// Whether the rule asks for this key. A privileged key counts if a glob that does not start with `*` matches it, so
    /// that it gets a finding.
    pub fn asks_for(&self, field: Field, key: &str, purpose: Purpose) -> bool {
        if field == Field::Taints {
            // A pool may give its Nodes a taint that another controller removes once they have started.
            let (key, _) = split_taint_id(key);
            let is_named = self.taint_keys.iter().any(|named| named == key);
            return is_named || (glob::any(&self.taint_keys, key) && !is_temporary_taint(key));
        }
        let aims_at =
            |pattern: &String| glob::matches(pattern, key) && (!pattern.starts_with('*') || !keys::is_privileged(key));
        self.names(key)
            || match purpose {
                Purpose::Selector => false,
                Purpose::Unknown => self.keys.iter().any(aims_at) && !keys::is_bookkeeping(key),
                Purpose::Nodes => glob::any(&self.keys, key),
            }
    }

    /// Whether the rule's `targetSelector` matches the target. A label that the rule itself wrote never deselects the
    /// target, or the label would be added and removed for ever.
    pub fn selects(&self, target: &ObjectSummary, policy: &str) -> bool {
        self.targets.requirements().iter().all(|requirement| {
            let key = &requirement.key;
            let is_own = || {
                let origin = target.record(Field::Labels).origin(key);
                origin.is_some_and(|origin| origin.policy == policy && origin.from == self.from && !origin.adopted)
                    && target.is_ours(Field::Labels, key)
                    && self.asks_for(Field::Labels, key, Purpose::Nodes)
            };
            requirement.accepts(target.label(key)) || (requirement.accepts(None) && is_own())
        })
    }
}

/// The agent's flags that cap every policy.
#[derive(Clone, Debug)]
pub struct Limits {
    pub max_mode: Mode,
    /// The keys that may be written although they need consent, as globs.
    pub allow_labels: Vec<String>,
    /// Namespaces that are never touched, beside the built-in ones: names, or prefixes that end in `*`.
    pub protect_namespaces: Vec<String>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_mode: Mode::Enforce, allow_labels: Vec::new(), protect_namespaces: Vec::new() }
    }
}

impl Limits {
    pub(crate) fn allows(&self, key: &str) -> bool {
        glob::any(&self.allow_labels, key)
    }

    pub(crate) fn protects(&self, name: &str, namespace: &ObjectSummary, is_openshift: bool) -> bool {
        // Berth must be able to take back a run level that it wrote itself.
        let run_level = namespace.label(RUN_LEVEL.0).filter(|_| !namespace.is_ours(Field::Labels, RUN_LEVEL.0));
        exempt::is_protected(name, run_level, &self.protect_namespaces, is_openshift)
    }
}
