//! Policies in the form that is matched against pods, and the order in which they govern.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use berth_crds::berth::validate::FieldError;
use berth_crds::berth::{self, Mode, NodeRule, Risk, Strategy, WhenUnsatisfiable};
use berth_crds::selector::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{Constraints, Namespace, Pod};

/// One generation of a policy on the hub.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
}

impl fmt::Display for PolicyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub id: PolicyId,
    /// The mode in force: the policy's own, or the cluster's cap if that is lower.
    pub mode: Mode,
    pub(crate) capped: bool,
    priority: i32,
    pub(crate) targets: Vec<Target>,
    intent: Intent,
    pub(crate) max_unavailable: u32,
    pub(crate) timeout: Duration,
    pub(crate) allow: Vec<Risk>,
}

/// What a policy wants for one pod. Steering, findings and moves know a policy's wishes only through this.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Intent {
    pub constraints: Constraints,
    pub strategy: Strategy,
    pub when_unsatisfiable: WhenUnsatisfiable,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Target {
    /// Empty for any name.
    pub names: BTreeSet<String>,
    pub namespaces: Option<Selector>,
    pods: Option<Selector>,
}

impl Policy {
    pub fn new(id: PolicyId, rule: &NodeRule, max_mode: Mode) -> Result<Self, FieldError> {
        rule.validate()?;
        let limits = rule.eviction.clone().unwrap_or_default();
        let (selector, tolerations) = (rule.node_selector.clone(), rule.tolerations.clone());
        Ok(Self {
            id,
            mode: rule.mode.min(max_mode),
            capped: rule.mode > max_mode,
            priority: rule.priority,
            targets: rule.targets.iter().filter_map(Target::new).collect(),
            intent: Intent {
                constraints: Constraints::new(selector, rule.node_affinity.as_ref(), tolerations),
                strategy: rule.strategy,
                when_unsatisfiable: rule.when_unsatisfiable,
            },
            max_unavailable: limits.max_unavailable,
            timeout: limits.timeout().unwrap_or(Duration::MAX),
            allow: limits.allow,
        })
    }

    /// An Audit policy never governs, so a trial cannot displace a live policy.
    pub fn governs(&self) -> bool {
        self.mode > Mode::Audit
    }

    pub fn looks_in(&self, namespace: &Namespace) -> bool {
        self.targets.iter().any(|target| target.looks_in(namespace))
    }

    /// What this policy wants for the pod, if it targets it.
    pub(crate) fn intent_for(&self, pod: &Pod, namespace: &Namespace) -> Option<&Intent> {
        let selects =
            |target: &Target| target.looks_in(namespace) && target.pods.iter().all(|it| it.matches(&pod.labels));
        (!pod.exempt && self.targets.iter().any(selects)).then_some(&self.intent)
    }
}

impl Target {
    /// `None` for a target that validation refuses.
    fn new(target: &berth::Target) -> Option<Self> {
        let compile = |selector: &Option<LabelSelector>| selector.as_ref().map(Selector::compile).transpose().ok();
        let namespaces = target.namespaces.as_ref()?;
        Some(Self {
            names: namespaces.names.iter().cloned().collect(),
            namespaces: compile(&namespaces.selector)?,
            pods: compile(&target.pod_selector)?,
        })
    }

    fn looks_in(&self, namespace: &Namespace) -> bool {
        (self.names.is_empty() || self.names.contains(&namespace.name))
            && self.namespaces.iter().all(|selector| selector.matches(&namespace.labels))
    }
}

/// Policies in order of precedence: highest priority, then namespace and name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policies(Vec<Policy>);

impl FromIterator<Policy> for Policies {
    fn from_iter<I: IntoIterator<Item = Policy>>(policies: I) -> Self {
        let mut policies: Vec<_> = policies.into_iter().collect();
        // While a policy changes its Placement, two Assignments hold it. The newer generation counts.
        policies.sort_by(|a, b| b.id.cmp(&a.id));
        policies.dedup_by_key(|policy| PolicyId { generation: 0, ..policy.id.clone() });
        policies.sort_by(|a, b| b.priority.cmp(&a.priority).then_with(|| a.id.cmp(&b.id)));
        Self(policies)
    }
}

impl std::ops::Deref for Policies {
    type Target = [Policy];

    fn deref(&self) -> &[Policy] {
        &self.0
    }
}

impl Policies {
    /// The names of all namespaces that the policies target, unless one picks namespaces by label alone.
    pub fn named_namespaces(&self) -> Option<BTreeSet<&String>> {
        let targets = || self.iter().flat_map(|policy| &policy.targets);
        targets().all(|it| !it.names.is_empty()).then(|| targets().flat_map(|it| &it.names).collect())
    }

    pub(crate) fn governing(&self, pod: &Pod, namespace: &Namespace) -> Option<(&Policy, &Intent)> {
        self.iter().filter(|it| it.governs()).find_map(|policy| Some((policy, policy.intent_for(pod, namespace)?)))
    }
}
