//! Evaluates every target once, and collects each policy's report and the edits to make.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_crds::berth::{Finding, FindingType, LabelSource, LabelTarget, Mode, PolicyReport};
use berth_crds::kind::Kind;

use crate::decide::{ActivePolicy, Coverage, LabelDecision, TargetContext};
use crate::finding::{Problem, WriteBlocker};
use crate::input::EvalInput;
use crate::kinds;
use crate::namespace_selectors::NamespaceSelectors;
use crate::object::ObjectSummary;
use crate::policy::{Limits, Policy};
use crate::record::{Edit, Target};
use crate::snapshot::Snapshot;
use crate::sources::hypershift;
use crate::sources::lineage::lineages;
use crate::sources::source::Source;

/// The result of an evaluation.
#[derive(Debug, Default)]
pub struct Evaluation {
    /// One report for each policy, in order of precedence.
    pub reports: Vec<PolicyReport>,
    /// How far each of those policies got.
    pub coverage: Vec<Coverage>,
    pub edits: Vec<Edit>,
}

/// Every finding of these policies, and the changes of labels that they would make if all were enforced.
pub fn audit(snapshot: &Snapshot, policies: &[Policy], limits: &Limits) -> Evaluation {
    let pruned = &BTreeSet::new();
    let write_errors = &BTreeMap::new();
    let evaluate_in = |mode| {
        let policies = Vec::from_iter(policies.iter().cloned().map(|policy| policy.simulated_in(mode)));
        EvalInput { snapshot, policies: &policies, limits, pruned, write_errors, max_findings: usize::MAX }.evaluate()
    };
    let edits = evaluate_in(Mode::Enforce).edits.into_iter().filter(|edit| !edit.labels.is_empty()).collect();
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
        let (reports, coverage) = self.evaluate_targets(|edit| edits.push(edit));
        Evaluation { reports, coverage, edits }
    }

    /// Like [`Self::evaluate`], but hands each edit to `take`, for a caller that need not keep them all.
    pub fn evaluate_into(&self, take: impl FnMut(Edit)) -> Vec<PolicyReport> {
        self.evaluate_targets(take).0
    }

    fn evaluate_targets(&self, mut take: impl FnMut(Edit)) -> (Vec<PolicyReport>, Vec<Coverage>) {
        let snapshot = self.snapshot;
        let mut active_policies = Vec::from_iter(self.policies.iter().map(|policy| ActivePolicy {
            policy,
            ready: snapshot.lacks(policy.kinds()).is_none(),
            writes: policy.writes(self.limits),
            cluster: policy.cluster_labels.as_ref().map(|labels| Source::plain("the ManagedCluster".into(), labels)),
        }));
        active_policies.sort_by_key(|active| active.policy.rank());
        let lineages = lineages(snapshot);
        let hosted = hypershift::sources(snapshot);
        let selected = self.controller_selector_keys();
        let namespace_selectors = NamespaceSelectors::of(snapshot);
        let mut namespaces = HashMap::new();
        for ((_, name), namespace) in snapshot.all(Kind::NAMESPACE) {
            let source = Source::plain(format!("Namespace/{name}"), &namespace.labels);
            namespaces.insert(name, (self.limits.protects(name, namespace), source));
        }

        let mut tallies = Vec::from_iter(active_policies.iter().map(|_| Tally::default()));
        let kinds = [LabelTarget::Node, LabelTarget::Namespace, LabelTarget::Pod].into_iter();
        for kind in kinds.filter(|kind| snapshot.lacks(kinds::to_write(*kind)).is_none()) {
            let is_node = kind == LabelTarget::Node;
            let is_pod = kind == LabelTarget::Pod;
            for ((namespace, name), summary) in snapshot.all(kinds::of(kind)) {
                // A pod's own namespace, or the namespace that is the target.
                let enclosing_name = if is_pod { namespace } else { name };
                let enclosing = namespaces.get(enclosing_name).filter(|_| !is_node);
                if summary.terminating || (is_pod && (enclosing.is_none() || is_exempt(summary))) {
                    continue;
                }
                let context = TargetContext {
                    input: self,
                    active_policies: &active_policies,
                    kind,
                    summary,
                    lineage: lineages.get(name.as_str()).filter(|_| is_node),
                    hosted_cluster: hosted.get(enclosing_name),
                    namespace: enclosing.map(|(_, source)| source),
                    selector_keys: selected.get(namespace.as_str()),
                    namespace_selectors: &namespace_selectors,
                };
                let LabelDecision { coverage, problems, labels, record, .. } = context.decide();
                let is_protected = enclosing.is_some_and(|(protected, _)| *protected);
                for (rank, coverage) in coverage {
                    let coverage = if is_protected { coverage.min(Coverage::Protected) } else { coverage };
                    tallies[rank].coverage = tallies[rank].coverage.max(coverage);
                    tallies[rank].checked += u32::from(coverage >= Coverage::NoKey);
                }
                if is_protected {
                    let target =
                        Target { kind: LabelTarget::Namespace, namespace: String::new(), name: enclosing_name.clone() };
                    for (rank, ..) in problems {
                        if tallies[rank].protected.insert(enclosing_name.clone()) {
                            self.add_finding(
                                &mut tallies[rank],
                                &active_policies[rank],
                                &target,
                                "",
                                &Problem::ProtectedNamespace,
                            );
                        }
                    }
                    continue;
                }
                let target = Target { kind, namespace: namespace.clone(), name: name.clone() };
                for (rank, key, problem) in problems {
                    self.add_finding(&mut tallies[rank], &active_policies[rank], &target, key, &problem);
                }
                if self.limits.max_mode > Mode::Audit && (!labels.is_empty() || record != *summary.record) {
                    let version = snapshot.version(&target).unwrap_or_default().to_owned();
                    take(Edit { target, labels, version, record });
                }
            }
        }
        let coverage = tallies.iter().map(|tally| tally.coverage).collect();
        (active_policies.iter().zip(tallies).map(|(active, tally)| self.report(active, tally)).collect(), coverage)
    }

    /// For each namespace, the label keys that controllers select pods by, each with the kind of one such controller.
    fn controller_selector_keys(&self) -> HashMap<&str, HashMap<&str, &'static str>> {
        let mut selected = HashMap::<_, HashMap<_, _>>::new();
        for kind in kinds::CONTROLLERS {
            for ((namespace, _), controller) in self.snapshot.all(kind) {
                let keys = controller.spec.iter().flat_map(|spec| spec.selector_keys());
                selected.entry(namespace.as_str()).or_default().extend(keys.map(|key| (key, kind.kind)));
            }
        }
        selected
    }

    /// Counts a finding, and builds it only if it will be listed.
    fn add_finding(
        &self,
        tally: &mut Tally,
        active: &ActivePolicy<'_>,
        target: &Target,
        key: &str,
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
            } else if is_removal && !active.policy.confirmed {
                WriteBlocker::Unconfirmed
            } else if let Some(error) = self.write_errors.get(target) {
                WriteBlocker::Refused(error)
            } else {
                WriteBlocker::None
            };
            findings.push(problem.finding(target, key, &blocker));
        }
    }

    fn report(&self, active: &ActivePolicy<'_>, tally: Tally) -> PolicyReport {
        let policy = active.policy;
        let reads_cluster = policy.routes.iter().any(|route| route.from == LabelSource::ManagedCluster);
        let error = match self.snapshot.lacks(policy.kinds()) {
            Some(kind) => {
                format!("cannot read {} of {}; let the agent list and watch them", kind.plural, kind.api_version())
            }
            None if reads_cluster && active.cluster.is_none() => {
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

fn is_exempt(pod: &ObjectSummary) -> bool {
    berth_rules::exempt::is_mirror_or_guest(pod.owner.split_once('/').map(|(kind, _)| kind), &pod.labels)
}
