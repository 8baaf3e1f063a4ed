//! Evaluates every target once, and collects each policy's report and the edits to make.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_crds::berth::{Finding, FindingType, LabelSource, LabelTarget, Mode, PolicyReport};
use berth_crds::kind::Kind;
use berth_rules::exempt::OPENSHIFT_SCHEDULER;

use crate::decide::context::{ActivePolicy, ClusterContext, Coverage, Decision, TargetContext};
use crate::edit::{Edit, Target};
use crate::field::Field;
use crate::finding::{Problem, WriteBlocker};
use crate::guards::machine_config::MachineConfigPools;
use crate::guards::namespace_selectors::NamespaceSelectors;
use crate::guards::pod_selectors::PodSelectors;
use crate::guards::taints::TaintGuard;
use crate::input::EvalInput;
use crate::kinds;
use crate::object::ObjectSummary;
use crate::policy::{Limits, Policy};
use crate::record::Origin;
use crate::snapshot::{ObjectKey, Snapshot, Stored};
use crate::sources::registry::Registry;
use crate::sources::source::Subject;

/// The result of an evaluation.
#[derive(Debug, Default)]
pub struct Evaluation {
    /// One report for each policy, in order of precedence.
    pub reports: Vec<PolicyReport>,
    /// How far each of those policies got.
    pub coverage: Vec<Coverage>,
    pub edits: Vec<Edit>,
    /// For each deleted policy that cannot be pruned whole, a sentence on what stays.
    pub unpruned: BTreeMap<String, String>,
}

/// Every finding of these policies, and the changes of labels and taints that they would make if all were enforced.
pub fn audit(snapshot: &Snapshot, policies: &[Policy], limits: &Limits) -> Evaluation {
    let pruned = &BTreeSet::new();
    let write_errors = &BTreeMap::new();
    let evaluate_in = |mode| {
        let policies = Vec::from_iter(policies.iter().cloned().map(|policy| policy.simulated_in(mode)));
        EvalInput { snapshot, policies: &policies, limits, pruned, write_errors, max_findings: usize::MAX }.evaluate()
    };
    let mut edits = evaluate_in(Mode::Enforce).edits;
    edits.retain(|edit| !edit.labels.is_empty() || !edit.taints.is_empty());
    Evaluation { edits, ..evaluate_in(Mode::Audit) }
}

#[derive(Default)]
struct Tally {
    checked: u32,
    coverage: Coverage,
    findings: BTreeMap<FindingType, (u32, Vec<Finding>)>,
    protected: BTreeSet<String>,
}

impl EvalInput<'_> {
    pub fn evaluate(&self) -> Evaluation {
        let mut edits = Vec::new();
        let evaluation = self.evaluate_into(|edit| edits.push(edit));
        Evaluation { edits, ..evaluation }
    }

    fn context(&self) -> ClusterContext<'_> {
        let snapshot = self.snapshot;
        let mut active_policies = Vec::from_iter(self.policies.iter().map(|policy| ActivePolicy {
            policy,
            ready: snapshot.lacks(policy.kinds()).is_none(),
            writes: policy.writes(self.limits),
        }));
        active_policies.sort_by_key(|active| active.policy.rank());
        ClusterContext {
            input: self,
            active_policies,
            sources: Registry::of(snapshot, self.policies),
            namespace_selectors: NamespaceSelectors::of(snapshot),
            controller_selectors: PodSelectors::of(snapshot, &kinds::CONTROLLERS),
            other_pod_selectors: PodSelectors::of(snapshot, &kinds::POD_SELECTORS),
            machine_config_pools: MachineConfigPools::of(snapshot),
        }
    }

    /// Like [`Self::evaluate`], but hands each edit to `take`, for a caller that need not keep them all.
    pub fn evaluate_into(&self, take: impl FnMut(Edit)) -> Evaluation {
        let kinds = [LabelTarget::Node, LabelTarget::Namespace, LabelTarget::Pod];
        self.evaluate_targets(&kinds, |kind| self.snapshot.all_stored(kinds::of(kind)), take)
    }

    /// Hands to `take` the edits that [`Self::evaluate`] has for these pods. No pod's edit depends on another pod.
    pub fn edits_of_pods(&self, pods: &BTreeSet<Target>, take: impl FnMut(Edit)) {
        let stored = pods.iter().filter_map(|Target { namespace, name, .. }| {
            Some(((namespace.as_str(), name.as_str()), self.snapshot.stored(Kind::POD, namespace, name)?))
        });
        self.evaluate_targets(&[LabelTarget::Pod], |_| stored.clone(), take);
    }

    fn evaluate_targets<'t, I: Iterator<Item = (ObjectKey<'t>, &'t Stored)>>(
        &self,
        kinds: &[LabelTarget],
        targets: impl Fn(LabelTarget) -> I,
        mut take: impl FnMut(Edit),
    ) -> Evaluation {
        let (snapshot, cluster) = (self.snapshot, &self.context());
        let is_openshift = snapshot.all(OPENSHIFT_SCHEDULER).next().is_some();
        let namespaces: HashMap<_, _> = (snapshot.all(Kind::NAMESPACE))
            .map(|((_, name), namespace)| (name, (namespace, self.limits.protects(name, namespace, is_openshift))))
            .collect();
        let mut taint_guard = TaintGuard::of(snapshot, self.policies);
        let mut unpruned = BTreeMap::new();

        let mut tallies = Vec::from_iter(cluster.active_policies.iter().map(|_| Tally::default()));
        for kind in kinds.iter().copied().filter(|kind| snapshot.lacks(kinds::to_write(*kind)).is_none()) {
            for ((namespace, name), stored @ Stored { summary, node, .. }) in targets(kind) {
                let enclosing_name = match kind {
                    LabelTarget::Node => None,
                    LabelTarget::Namespace => Some(name),
                    LabelTarget::Pod => Some(namespace),
                };
                let enclosing = enclosing_name.and_then(|name| namespaces.get(name));
                if summary.terminating || (kind == LabelTarget::Pod && (enclosing.is_none() || is_exempt(summary))) {
                    continue;
                }
                let node = node.as_deref().map(String::as_str);
                let target = Subject { kind, name, namespace: enclosing_name, node, summary };
                let namespace_labels = enclosing.map(|(namespace, _)| &namespace.labels);
                let decide = |field| {
                    TargetContext { cluster, taint_guard: &taint_guard, target, namespace_labels, field }.decide()
                };
                let labels = decide(Field::Labels);
                let taints = if kind == LabelTarget::Node { decide(Field::Taints) } else { Decision::default() };

                let protected = enclosing_name.filter(|_| enclosing.is_some_and(|(_, is_protected)| *is_protected));
                let target = Target { kind, namespace: namespace.into(), name: name.into() };
                self.tally(cluster, &mut tallies, &target, protected, [&labels, &taints]);
                for key in labels.unpruned.iter().filter(|_| protected.is_none()) {
                    let Some(Origin { policy, .. }) = summary.record(Field::Labels).origin(key) else { continue };
                    unpruned.entry(policy.clone()).or_insert_with(|| {
                        format!("{key} stays on {target} and any like it, since pruning it for {policy} needs the key in the agent's --allow-labels")
                    });
                }
                let closes = TaintGuard::closing(&taints.changes, unwritten(&taints));
                if protected.is_none() && self.limits.max_mode > Mode::Audit {
                    edit(target, stored, labels, taints).into_iter().for_each(&mut take);
                }
                taint_guard.count(summary, closes);
            }
        }
        let coverage = tallies.iter().map(|tally| tally.coverage).collect();
        let reports = cluster.active_policies.iter().zip(tallies).map(|(active, tally)| self.report(active, tally));
        Evaluation { reports: reports.collect(), coverage, edits: Vec::new(), unpruned }
    }

    /// Adds one target to each policy's tally. `protected` is its namespace, if that is never touched.
    fn tally(
        &self,
        cluster: &ClusterContext,
        tallies: &mut [Tally],
        target: &Target,
        protected: Option<&str>,
        [labels, taints]: [&Decision; 2],
    ) {
        for (&rank, &coverage) in &labels.coverage {
            let coverage = coverage.max(taints.coverage.get(&rank).copied().unwrap_or_default());
            let coverage = if protected.is_some() { coverage.min(Coverage::Protected) } else { coverage };
            tallies[rank].coverage = tallies[rank].coverage.max(coverage);
            tallies[rank].checked += u32::from(coverage >= Coverage::NoKey);
        }
        for (field, decision) in [(Field::Labels, labels), (Field::Taints, taints)] {
            for (rank, key, problem) in &decision.problems {
                let (tally, active) = (&mut tallies[*rank], &cluster.active_policies[*rank]);
                match protected {
                    None => self.add_finding(tally, active, target, (field, key), problem),
                    Some(name) if tally.protected.insert(name.into()) => {
                        let target =
                            Target { kind: LabelTarget::Namespace, namespace: String::new(), name: name.into() };
                        self.add_finding(tally, active, &target, (field, ""), &Problem::ProtectedNamespace);
                    }
                    Some(_) => {}
                }
            }
        }
    }

    /// Counts a finding, and builds it only if it will be listed.
    fn add_finding(
        &self,
        tally: &mut Tally,
        active: &ActivePolicy<'_>,
        target: &Target,
        (field, key): (Field, &str),
        problem: &Problem<'_>,
    ) {
        let (count, findings) = tally.findings.entry(problem.type_()).or_default();
        *count += 1;
        if findings.len() < self.max_findings {
            let is_removal = matches!(problem, Problem::Leftover | Problem::OpensAccess(_));
            let blocker = if active.policy.mode == Mode::Audit {
                WriteBlocker::Audit
            } else if !active.writes {
                WriteBlocker::Capped
            } else if active.policy.is_paused {
                WriteBlocker::Paused
            } else if is_removal && !active.policy.confirmed {
                WriteBlocker::Unconfirmed
            } else if let Some(error) = self.write_errors.get(target) {
                WriteBlocker::Refused(error)
            } else {
                WriteBlocker::None
            };
            findings.push(problem.finding(target, field, key, &blocker));
        }
    }

    fn report(&self, active: &ActivePolicy<'_>, tally: Tally) -> PolicyReport {
        let policy = active.policy;
        let error = match self.snapshot.lacks(policy.kinds()) {
            Some(kind) => {
                format!("cannot read {} of {}; let the agent list and watch them", kind.plural, kind.api_version())
            }
            None if policy.reads(LabelSource::ManagedCluster) && policy.cluster_labels.is_none() => {
                "the ManagedCluster's labels are not known here; only a hub sends them, and at most 64 KiB".into()
            }
            None => String::new(),
        };
        PolicyReport {
            mode: policy.mode.min(self.limits.max_mode).to_string(),
            compliant: error.is_empty() && !tally.findings.keys().any(|type_| type_.breaks_compliance()),
            error,
            checked: tally.checked,
            counts: tally.findings.iter().map(|(type_, (count, _))| (type_.to_string(), *count)).collect(),
            findings: tally.findings.into_values().flat_map(|(_, findings)| findings).take(self.max_findings).collect(),
            ..policy.report.clone()
        }
    }
}

/// The keys that some policy wants written, whether or not it may write.
fn unwritten<'c>(decision: &Decision<'c>) -> impl Iterator<Item = &'c str> {
    decision.problems.iter().filter(|(.., problem)| matches!(problem, Problem::Unwritten(..))).map(|(_, key, _)| *key)
}

/// `None` if nothing changes.
fn edit(target: Target, Stored { summary, version, .. }: &Stored, labels: Decision, taints: Decision) -> Option<Edit> {
    let records = [(Field::Labels, labels.record), (Field::Taints, taints.record)].into_iter();
    let records = Vec::from_iter(records.filter(|(field, record)| record != summary.record(*field)));
    let (labels, taints) = (labels.changes, taints.changes);
    let old_taints = if taints.is_empty() { Vec::new() } else { summary.taints().to_vec() };
    let is_needed = !labels.is_empty() || !taints.is_empty() || !records.is_empty();
    is_needed.then(|| Edit { target, labels, taints, version: version.to_string(), records, old_taints })
}

fn is_exempt(pod: &ObjectSummary) -> bool {
    berth_rules::exempt::is_mirror_or_guest(pod.owner.split_once('/').map(|(kind, _)| kind), &pod.labels)
}
