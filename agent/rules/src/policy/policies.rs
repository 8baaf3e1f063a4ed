//! Policies in the form that is matched against pods, and the order in which they govern.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use berth_crds::berth::validate::FieldError;
use berth_crds::berth::{
    AssignedPolicy, AssignmentSpec, Combine, FailurePolicy, LABEL_PROPAGATION, Mode, Move, MovePhase, NodeRule,
    PlacementName, Restriction, Risk, Rule, RuleError, SelectorFromCluster, Strategy, WhenUnsatisfiable,
};
use berth_crds::kind::Kind;
use berth_crds::selector::Selector;

use crate::model::constraints::Constraints;
use crate::model::maps::Labels;
use crate::model::namespace::Namespace;
use crate::model::owners::integration::OwnerIntegration;
use crate::model::owners::olm;
use crate::model::owners::registry::{DeclaringOwner, INTEGRATIONS};
use crate::model::owners::store::Owners;
use crate::model::pod::Pod;
use crate::policy::intent::Intent;
use crate::policy::target::Target;

const DECLARED_INTENT: &str = "declared-intent";

/// One generation of a policy on the hub.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
}

impl PolicyId {
    pub fn of(placement: &PlacementName, assigned: &AssignedPolicy) -> Self {
        let AssignedPolicy { name, uid, generation, .. } = assigned;
        Self { namespace: placement.namespace.clone(), name: name.clone(), uid: uid.clone(), generation: *generation }
    }

    /// Whether this policy started the move. They are matched by name, so a policy that is deleted and created
    /// again keeps its moves.
    pub fn owns_move(&self, record: &Move) -> bool {
        record.policy == self.name && record.policy_namespace == self.namespace
    }

    /// Whether the move is this policy's own, or is another's that was made for it too and has not ended.
    pub(crate) fn counts_move(&self, record: &Move) -> bool {
        let is_named = |name: &String| name.split_once('/') == Some((&self.namespace, &self.name));
        self.owns_move(record) || (record.phase != MovePhase::Recovered && record.other_policies.iter().any(is_named))
    }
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
    /// Whether the agent's `--max-mode` has lowered the mode.
    pub(crate) capped: bool,
    pub(crate) priority: i32,
    pub(crate) targets: Vec<Target>,
    pub(crate) is_additive: bool,
    /// What it wants in this cluster.
    pub(crate) intent: Arc<Intent>,
    /// What it wants in every cluster, which is without the keys of `selector_from`.
    common_intent: Arc<Intent>,
    selector_from: Vec<SelectorFromCluster>,
    /// The labels of the ManagedCluster that `selector_from` has read.
    pub cluster_labels: Labels,
    pub(crate) max_unavailable: u32,
    pub(crate) timeout: Duration,
    pub(crate) allow: Vec<Risk>,
    pub(crate) scratch_volumes: Vec<String>,
    pub(crate) fails_closed: bool,
    /// What it wants for every pod that it targets instead of `intent`, if it has `restore`.
    restoring: Option<Arc<Intent>>,
    /// What the hub last forbade it.
    pub(crate) restriction: Option<Restriction>,
}

impl Policy {
    /// Reads one of an Assignment's policies. `None` for a LabelPropagation or a ClusterImport. An unknown kind is an error, since it may be
    /// about the same pods.
    pub fn from_assigned(
        assignment: &AssignmentSpec,
        assigned: &AssignedPolicy,
        max_mode: Mode,
    ) -> Option<Result<Self, RuleError>> {
        match assigned.parse() {
            Ok(Rule::Node(rule)) => {
                let policy = Self::new(PolicyId::of(&assignment.placement, assigned), &rule, max_mode);
                let in_cluster = |policy: Self| Self {
                    restriction: assigned.restriction.clone(),
                    ..policy.in_cluster(assignment.cluster_labels.as_ref())
                };
                Some(policy.map(in_cluster).map_err(RuleError::from))
            }
            Err(error) if assigned.kind != LABEL_PROPAGATION => Some(Err(error)),
            Ok(Rule::Label(_) | Rule::Import(_)) | Err(_) => None,
        }
    }

    pub fn new(id: PolicyId, rule: &NodeRule, max_mode: Mode) -> Result<Self, FieldError> {
        rule.validate()?;
        let limits = rule.eviction.clone().unwrap_or_default();
        let selector = rule.node_selector.clone();
        let tolerations = rule.tolerations.clone();
        let mut constraints = Constraints::new(selector, rule.node_affinity.as_ref(), tolerations);
        if let Some(Ok(avoided)) = rule.avoid_nodes.as_ref().map(Selector::compile) {
            constraints.merge(&Constraints::avoiding(&avoided));
        }
        let intent = Arc::new(Intent {
            constraints,
            strategy: rule.strategy,
            when_unsatisfiable: rule.when_unsatisfiable,
            avoids_nodes: rule.avoid_nodes.is_some(),
            ..Intent::default()
        });
        let restoring = (rule.restore == Some(true)).then(|| {
            let when_unsatisfiable = WhenUnsatisfiable::Pend;
            Arc::new(Intent { restores: Some(id.to_string()), when_unsatisfiable, ..Intent::default() })
        });
        let policy = Self {
            id,
            mode: rule.mode.min(max_mode),
            capped: rule.mode > max_mode,
            priority: rule.priority,
            targets: rule.targets.iter().flat_map(Target::expand).collect(),
            // A restored pod is steered by whichever other policies match it.
            is_additive: rule.combine == Some(Combine::Additive) || restoring.is_some(),
            intent: intent.clone(),
            common_intent: intent,
            selector_from: if restoring.is_some() { Vec::new() } else { rule.node_selector_from.clone() },
            cluster_labels: Labels::new(),
            max_unavailable: limits.max_unavailable,
            timeout: limits.timeout().unwrap_or(Duration::MAX),
            allow: limits.allow,
            scratch_volumes: limits.scratch_volumes,
            fails_closed: rule.failure_policy == Some(FailurePolicy::Fail),
            restoring,
            restriction: None,
        };
        Ok(policy.in_cluster(None))
    }

    /// This policy in a cluster whose ManagedCluster has these labels, if they are known.
    pub fn in_cluster(self, labels: Option<&Labels>) -> Self {
        if self.selector_from.is_empty() {
            return self;
        }
        let cluster_labels = self.read_from(labels);
        let mut intent = Intent::clone(&self.common_intent);
        for SelectorFromCluster { key, cluster_label } in &self.selector_from {
            if let Some(value) = cluster_labels.get(cluster_label) {
                intent.constraints.node_selector.insert(key.clone(), value.clone());
            } else {
                intent.missing_cluster_label.get_or_insert_with(|| cluster_label.clone());
                // Nothing would take the place of what the pod gave up.
                intent.strategy = Strategy::Merge;
            }
        }
        Self { intent: Arc::new(intent), cluster_labels, ..self }
    }

    /// Those of a ManagedCluster's labels that this policy reads.
    pub fn read_from(&self, labels: Option<&Labels>) -> Labels {
        let read = self.selector_from.iter().filter_map(|from| labels?.get_key_value(&from.cluster_label));
        read.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// Whether the policy started the move as it is now: in this generation, and with these labels of the cluster.
    pub(crate) fn started(&self, record: &Move) -> bool {
        (&record.policy_uid, record.generation) == (&self.id.uid, self.id.generation)
            && record.cluster_labels == self.cluster_labels
    }

    /// An Audit policy that checks the pods of every kind of owner against what that owner declares.
    pub fn declared_intent() -> Self {
        Self {
            id: PolicyId { name: DECLARED_INTENT.into(), ..PolicyId::default() },
            mode: Mode::Audit,
            capped: false,
            priority: 0,
            targets: INTEGRATIONS.map(Target::all_of).into(),
            is_additive: false,
            intent: Arc::default(),
            common_intent: Arc::default(),
            selector_from: Vec::new(),
            cluster_labels: Labels::new(),
            max_unavailable: 0,
            timeout: Duration::MAX,
            allow: Vec::new(),
            scratch_volumes: Vec::new(),
            fails_closed: false,
            restoring: None,
            restriction: None,
        }
    }

    /// This policy as it would be in the mode Evict, under an agent that allows that.
    pub fn evicting(&self) -> Self {
        Self { mode: Mode::Evict, capped: false, ..self.clone() }
    }

    /// This policy under an agent with this `--max-mode`.
    pub fn capped_at(self, max_mode: Mode) -> Self {
        Self { mode: self.mode.min(max_mode), capped: self.capped || self.mode > max_mode, ..self }
    }

    /// Whether the policy steers pods. An Audit policy never governs a pod, so trying one out cannot displace a live
    /// policy.
    pub fn governs(&self) -> bool {
        self.mode > Mode::Audit && !self.restores()
    }

    /// Whether the policy has stopped steering, and wants the pods that it steered back under their own constraints.
    pub(crate) fn restores(&self) -> bool {
        self.restoring.is_some()
    }

    /// Whether the policy may target pods in this namespace.
    pub fn looks_in(&self, namespace: &Namespace, owners: &Owners) -> bool {
        self.targets.iter().any(|target| target.looks_in(namespace, owners))
    }

    /// Whether a target matches this owner.
    pub(crate) fn names_owner(&self, owner: &DeclaringOwner) -> bool {
        self.targets.iter().any(|target| target.names(owner))
    }

    /// Whether a target matches the pod through this owner, even if nothing is declared for it.
    pub(crate) fn matches_through(&self, pod: &Pod, owner: &DeclaringOwner) -> bool {
        self.targets.iter().any(|target| target.matches_through_owner(pod, owner))
    }

    /// Whether the policy reports OLM's unpack pods, which run outside the namespaces that it targets.
    pub fn reports_unpack_pods(&self) -> bool {
        self.targets.iter().any(|target| target.integration == Some(&olm::INTEGRATION))
    }

    /// Whether this is [`Self::declared_intent`]. No policy on a hub lacks a namespace.
    pub(crate) fn is_declared_intent(&self) -> bool {
        self.id.namespace.is_empty() && self.id.name == DECLARED_INTENT
    }

    /// What this policy wants for the pod, or `None` if it does not target the pod. A target that names the pod's owner
    /// has precedence over one that names its namespace.
    pub(crate) fn intent_for(
        &self,
        pod: &Pod,
        namespace: &Namespace,
        declaring_owners: &[DeclaringOwner],
    ) -> Option<Arc<Intent>> {
        if let Some(restoring) = &self.restoring {
            let is_targeted = declaring_owners.iter().any(|owner| self.matches_through(pod, owner))
                || self.targets.iter().any(|target| target.matches_by_namespace(pod, namespace));
            return is_targeted.then(|| restoring.clone());
        }
        for declaring_owner in declaring_owners {
            if self.matches_through(pod, declaring_owner)
                && let Some(intent) = self.intent.merged_with_owner(declaring_owner)
            {
                return Some(Arc::new(intent));
            }
        }
        self.targets.iter().any(|target| target.matches_by_namespace(pod, namespace)).then(|| self.intent.clone())
    }
}

/// Policies in order of precedence: highest priority, then namespace and name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policies(Vec<Policy>);

impl FromIterator<Policy> for Policies {
    fn from_iter<I: IntoIterator<Item = Policy>>(policies: I) -> Self {
        let mut policies: Vec<_> = policies.into_iter().collect();
        // While a policy moves to another Placement, two Assignments hold it. The newer generation counts.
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
    /// These policies once every Pause has ended and every window is open.
    pub fn unrestricted(mut self) -> Self {
        self.0.iter_mut().for_each(|policy| policy.restriction = None);
        self
    }

    /// The names of all namespaces whose pods the policies target, if every target lists them.
    ///
    /// It is `None` with a best-effort target too, whose steering depends on what all other pods use.
    pub fn named_namespaces(&self) -> Option<BTreeSet<&String>> {
        let mut names = BTreeSet::new();
        for target in self.targets() {
            let filter = target.pod_namespaces()?;
            if filter.names.is_empty() || !filter.prefixes.is_empty() || target.is_best_effort() {
                return None;
            }
            names.extend(&filter.names);
        }
        Some(names)
    }

    /// The kinds that [`Owners`] must hold for these policies.
    pub fn owner_kinds(&self) -> impl Iterator<Item = &'static Kind> {
        self.integrations().flat_map(|integration| integration.kinds)
    }

    pub(crate) fn integrations(&self) -> impl Iterator<Item = &'static OwnerIntegration> {
        INTEGRATIONS
            .into_iter()
            .filter(|integration| self.targets().any(|target| target.integration == Some(integration)))
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.iter().flat_map(|policy| &policy.targets)
    }
}
