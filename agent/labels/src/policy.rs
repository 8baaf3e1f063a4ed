//! Policies in the form that is matched against labels, and the limits that a cluster sets on all of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use berth_crds::berth::validate::FieldError;
use berth_crds::berth::{self, LABEL_PROPAGATION, LabelRule, LabelSource, LabelTarget, Mode, PolicyReport};
use berth_crds::glob;
use berth_crds::kind::Kind;
use berth_crds::selector::Selector;
use berth_rules::Labels;
use berth_rules::exempt::{self, RUN_LEVEL};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::object::ObjectSummary;
use crate::sources::source::Purpose;
use crate::{keys, kinds};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The policy's `namespace/name`, under which its labels are recorded.
    pub id: String,
    /// The empty report that an evaluation fills in.
    pub report: PolicyReport,
    pub prune: bool,
    /// The ManagedCluster's labels, if they are known.
    pub cluster_labels: Option<Labels>,
    /// Whether the hub confirms this generation now. If it does not, the policy removes no label.
    pub confirmed: bool,
    pub(crate) mode: Mode,
    pub(crate) priority: i32,
    pub(crate) routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub from: LabelSource,
    pub to: LabelTarget,
    pub keys: Vec<String>,
    pub sources: Selector,
    pub targets: Selector,
}

impl Policy {
    pub fn new(namespace: &str, name: &str, rule: &LabelRule) -> Result<Self, FieldError> {
        rule.validate()?;
        Ok(Self::of_valid(namespace, name, rule))
    }

    /// An Audit policy that checks what MachineSets already declare: the labels of their templates should be on their
    /// Nodes.
    pub fn declared_intent() -> Self {
        let from = LabelSource::MachineSet;
        let to = LabelTarget::Node;
        let keys = vec!["*".into()];
        let rules = vec![berth::Route { from, to, keys, selector: None, target_selector: None }];
        Self::of_valid("", "declared-intent", &LabelRule { rules, priority: i32::MIN, ..LabelRule::default() })
    }

    fn of_valid(namespace: &str, name: &str, rule: &LabelRule) -> Self {
        let compile = |selector: &Option<LabelSelector>| {
            selector.as_ref().map_or(Ok(Selector::default()), Selector::compile).ok()
        };
        let routes = rule.rules.iter().filter_map(|route| {
            let sources = compile(&route.selector)?;
            let targets = compile(&route.target_selector)?;
            Some(Route { from: route.from, to: route.to, keys: route.keys.clone(), sources, targets })
        });
        let kind = LABEL_PROPAGATION.into();
        Self {
            id: format!("{namespace}/{name}"),
            report: PolicyReport { kind, namespace: namespace.into(), name: name.into(), ..PolicyReport::default() },
            prune: rule.prune,
            cluster_labels: None,
            confirmed: false,
            mode: rule.mode.into(),
            priority: rule.priority,
            routes: routes.collect(),
        }
    }

    /// The kinds that must be read to evaluate this policy.
    pub fn kinds(&self) -> BTreeSet<Kind> {
        let mut kinds = BTreeSet::new();
        for route in &self.routes {
            kinds.extend(kinds::to_read(route.from));
            kinds.extend(kinds::to_write(route.to));
        }
        if self.has_glob_for_namespaces() {
            kinds.extend(kinds::NAMESPACE_SELECTORS);
        }
        kinds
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

    /// Whether the rule asks for this key. A protected key counts if a glob that does not start with `*` matches it, so
    /// that it gets a finding.
    pub fn asks_for(&self, key: &str, purpose: Purpose) -> bool {
        let aims_at =
            |pattern: &String| glob::matches(pattern, key) && (!pattern.starts_with('*') || !keys::is_protected(key));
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
            let own =
                || target.record.origin(key).is_some_and(|origin| origin.policy == policy && origin.from == self.from);
            requirement.accepts(target.label(key))
                || (requirement.accepts(None) && own() && target.is_ours(key) && self.asks_for(key, Purpose::Nodes))
        })
    }
}

/// The agent's flags that cap every policy.
#[derive(Clone, Debug)]
pub struct Limits {
    pub max_mode: Mode,
    /// The protected keys that may be written, as globs.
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
        !keys::is_protected(key) || glob::any(&self.allow_labels, key)
    }

    pub(crate) fn protects(&self, name: &str, namespace: &ObjectSummary) -> bool {
        // Berth must be able to take back a run level that it wrote itself.
        let run_level = namespace.label(RUN_LEVEL.0).filter(|_| !namespace.is_ours(RUN_LEVEL.0));
        exempt::is_protected(name, run_level, &self.protect_namespaces)
    }
}
