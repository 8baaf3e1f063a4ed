//! What a decision depends on, and its result.

use std::collections::BTreeMap;

use berth_rules::PackedLabels;

use crate::edit::Changes;
use crate::field::Field;
use crate::finding::Problem;
use crate::guards::machine_config::MachineConfigPools;
use crate::guards::namespace_selectors::NamespaceSelectors;
use crate::guards::pod_selectors::PodSelectors;
use crate::guards::taints::TaintGuard;
use crate::input::EvalInput;
use crate::policy::Policy;
use crate::record::Record;
use crate::sources::registry::Registry;
use crate::sources::source::{CompetingWriter, Subject};

/// A policy, with what one evaluation has worked out about it.
pub struct ActivePolicy<'a> {
    pub policy: &'a Policy,
    /// Whether every kind that the policy reads has been listed completely.
    pub ready: bool,
    /// Whether the mode in force lets the policy write.
    pub writes: bool,
}

/// What is the same for all targets of one evaluation.
pub struct ClusterContext<'a> {
    pub input: &'a EvalInput<'a>,
    /// The policies in order of precedence. A policy's index here is its rank.
    pub active_policies: Vec<ActivePolicy<'a>>,
    pub sources: Registry<'a>,
    pub namespace_selectors: NamespaceSelectors<'a>,
    /// Those of the controllers that own pods.
    pub controller_selectors: PodSelectors<'a>,
    /// Those of Services, NetworkPolicies and disruption budgets.
    pub other_pod_selectors: PodSelectors<'a>,
    pub machine_config_pools: MachineConfigPools<'a>,
}

/// One field of one target.
pub struct TargetContext<'a, 'c> {
    pub cluster: &'c ClusterContext<'a>,
    pub taint_guard: &'c TaintGuard,
    pub target: Subject<'c>,
    /// The labels of the target's namespace, if it has one.
    pub namespace_labels: Option<&'c PackedLabels>,
    pub field: Field,
}

/// How far a policy's rules get with a target. For a whole cluster, the target that gets furthest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// No rule selects the target.
    #[default]
    NoTarget,
    /// The target has no source of the rule's kind.
    NoSource,
    /// The rule's `selector` does not match the source.
    SourceNotSelected,
    /// The target is in a namespace that is never touched.
    Protected,
    /// The source has nothing that the rule asks for.
    NoKey,
    /// The target was compared with the source.
    Compared,
}

#[derive(Default)]
pub struct Decision<'c> {
    /// For each policy that selects the target, by its rank, how far it got.
    pub coverage: BTreeMap<usize, Coverage>,
    /// The rank and the key of each value that may not be copied, but that the target already has.
    pub(super) already_met: Vec<(usize, &'c str)>,
    /// The problems that were found, each with its policy's rank and its key.
    pub problems: Vec<(usize, &'c str, Problem<'c>)>,
    /// The keys of deleted policies that stay, because their removal needs consent.
    pub unpruned: Vec<&'c str>,
    pub changes: Changes,
    /// The target's record after the changes.
    pub record: Record,
}

impl Decision<'_> {
    pub(super) fn has_problem(&self, rank: usize, key: &str) -> bool {
        self.problems.iter().any(|(of_rank, of_key, _)| (*of_rank, *of_key) == (rank, key))
    }
}

impl<'a, 'c> TargetContext<'a, 'c> {
    pub(super) fn current(&self, key: &str) -> Option<&'c str> {
        self.target.summary.value(self.field, key)
    }

    pub(super) fn is_ours(&self, key: &str) -> bool {
        self.target.summary.is_ours(self.field, key)
    }

    pub(super) fn competing_writer(&self, key: &str) -> Option<CompetingWriter<'c>> {
        self.cluster.sources.competing_writer(&self.target, self.field, key)
    }

    /// The policy with this id, and its rank.
    pub(super) fn active_policy(&self, id: &str) -> Option<(usize, &'c ActivePolicy<'a>)> {
        self.cluster.active_policies.iter().enumerate().find(|(_, active)| active.policy.id == id)
    }
}
