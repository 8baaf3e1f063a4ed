//! Evaluates every pod against every policy: what is not compliant, why it is still so, and which pod is evicted next.
//!
//! Counts are exact. Finding the cause is expensive, so that is done only for the findings that are listed.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::{Finding, FindingType, Mode, MovePhase, Owner, PolicyReport};
use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use crate::evaluation::matches::{Match, Matches};
use crate::evaluation::pools::Pools;
use crate::evaluation::untraced::{self, object_finding};
use crate::eviction::candidate::Candidate;
use crate::eviction::checks::EvictionChecks;
use crate::eviction::input::EvalInput;
use crate::eviction::targeted_pod::{TargetedPod, Violation};
use crate::findings::cause::Cause;
use crate::findings::owner_faults::OwnerFault;
use crate::findings::wording::Wording;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::policy::policies::{Policies, Policy, PolicyId};

/// For how many owners of one policy an evaluation tells waiting pods from blocked ones, while moves are under way or
/// held back. The pods of further owners count as waiting.
const MAX_CHECKED_OWNERS: usize = 200;

/// The result of an evaluation.
#[derive(Debug, Clone, PartialEq)]
pub struct Evaluation {
    /// One report for each policy, in order of precedence.
    pub reports: Vec<PolicyReport>,
    /// The pod to evict next, if any may be evicted now.
    pub next: Option<Candidate>,
    /// When to evaluate again even if nothing changes, because an opt-out expires then.
    pub recheck_at: Option<Timestamp>,
    /// The owners of the pods that are yet to move. A change to one, or to any of its pods, may let the next move.
    pub owners_to_move: BTreeSet<ObjectKey>,
}

/// The counts and findings of one policy, as they are collected.
#[derive(Default)]
struct Tally<'a> {
    checked: u32,
    exempt: u32,
    misplaced: Vec<TargetedPod<'a>>,
    unpinned: Vec<TargetedPod<'a>>,
    counts: BTreeMap<FindingType, u32>,
    findings: BTreeMap<FindingType, Vec<Finding>>,
    max_findings: usize,
}

/// Every finding of each policy, for a cluster that has no agent. No remedy assumes that an agent is running.
pub fn audit(cluster: &Cluster, policies: &Policies) -> Vec<PolicyReport> {
    EvalInput::without_agent(cluster, policies).evaluate_all_namespaces(false).reports
}

/// Whether this one pod is stuck, or is not as a policy wants it. This evaluates no other pod.
pub fn calls_for_evaluation(cluster: &Cluster, policies: &Policies, namespace: &str, name: &str) -> bool {
    let pod = cluster.pod(namespace, name);
    let Some((namespace, pod)) = cluster.namespaces.get(namespace).zip(pod) else { return false };
    let matches = EvalInput::without_agent(cluster, policies).matches_of(namespace, pod);
    pod.is_stuck()
        || policies.iter().zip(&matches).any(|(policy, matches)| {
            !matches.faults.is_empty()
                || matches.pods.iter().filter(|found| found.overridden_by.is_none()).any(|found| {
                    found.targeted(cluster).violation().is_some()
                        || found.combination.contradictions_of(policy).next().is_some()
                        || !found.intent.conflicts.is_empty()
                })
        })
}

/// The steered pods for which the scheduler finds no node. This needs no policy, so it serves a user who may read none.
pub fn stuck_after_steering(cluster: &Cluster) -> impl Iterator<Item = Finding> {
    let pods = cluster.pods.values().flat_map(BTreeMap::values).filter(|pod| pod.is_stuck());
    pods.filter_map(|pod| {
        let (policies, why) = (pod.placed_by.as_ref()?, pod.waiting_for.as_deref().map_or("", String::as_str));
        Some(Finding {
            type_: FindingType::Pending.to_string(),
            reason: "Unschedulable".into(),
            message: format!("{policies} steered the pod, and the scheduler finds no node for it: {why}"),
            remedy: "see what was added with `berth explain pod`, and tell whoever keeps that policy".into(),
            ..pod_finding(pod)
        })
    })
}

impl EvalInput<'_> {
    pub fn evaluate(&self) -> Evaluation {
        self.evaluate_all_namespaces(true)
    }

    fn evaluate_all_namespaces(&self, has_agent: bool) -> Evaluation {
        self.evaluate_matches(&self.matches(self.cluster.namespaces.values()), has_agent)
    }
}

impl<'a> EvalInput<'a> {
    fn evaluate_matches(&'a self, matches: &'a [Matches<'a>], has_agent: bool) -> Evaluation {
        let tallies: Vec<_> =
            self.policies.iter().zip(matches).map(|(policy, matches)| self.tally(policy, matches, has_agent)).collect();
        let checks = EvictionChecks::new(self);
        let next = self.next_eviction(&checks, &tallies);
        let evicting = self.policies.iter().zip(&tallies).filter(|(policy, _)| policy.mode == Mode::Evict);
        let misplaced = evicting.flat_map(|(_, tally)| &tally.misplaced);
        let owners_to_move = misplaced.filter_map(|targeted| targeted.pod.owner_key()).collect();
        let pools = has_agent.then(|| Pools::of(self.cluster));
        let reports = self.policies.iter().zip(matches).zip(tallies).map(|((policy, matches), tally)| {
            // In a cluster where nothing can move, every pod has been checked anyway.
            let max_owners =
                if next.is_none() && checks.may_approve_any(policy) { usize::MAX } else { MAX_CHECKED_OWNERS };
            let Some(pools) = &pools else { return self.report(policy, tally, None) };
            let waiting = count_waiting(&checks, policy, &tally.misplaced, max_owners);
            let governed = matches.pods.iter().filter(|found| found.overridden_by.is_none()).map(|found| found.pod);
            let by_pool = pools.report(governed, tally.misplaced.iter().map(|targeted| targeted.pod));
            let mut report = PolicyReport { waiting, pools: by_pool, ..self.report(policy, tally, Some(&checks)) };
            report.findings.iter_mut().for_each(|finding| finding.pool = pools.name_of(&finding.node).into());
            report
        });
        let reports = reports.collect();
        Evaluation { reports, next, recheck_at: checks.next_opt_out_expiry.get(), owners_to_move }
    }

    /// The first Misplaced pod that passes every eviction check.
    ///
    /// First tries go before retries, so that owners whose evictions are always denied cannot starve the others.
    fn next_eviction(&'a self, checks: &EvictionChecks<'a>, tallies: &[Tally<'a>]) -> Option<Candidate> {
        let mut first_retry = None;
        for (policy, tally) in self.policies.iter().zip(tallies) {
            if !checks.may_approve_any(policy) {
                continue;
            }
            for &targeted in &tally.misplaced {
                let Ok(approval) = checks.check(policy, targeted) else { continue };
                if approval.retrying.is_none() {
                    return Some(checks.candidate(policy, targeted, &approval));
                }
                first_retry.get_or_insert_with(|| checks.candidate(policy, targeted, &approval));
            }
        }
        first_retry
    }

    fn tally(&self, policy: &'a Policy, matches: &'a Matches<'a>, has_agent: bool) -> Tally<'a> {
        let cluster = self.cluster;
        let exempt = matches.exempt;
        let mut tally = Tally { checked: exempt, exempt, max_findings: self.max_findings, ..Tally::default() };
        for (template, reason) in &matches.refused {
            // A full quota refuses a replacement until the evicted pod has ended. That is no finding, because the
            // move's timeout covers it.
            let is_moving = |owner: &&Owner| {
                self.moves.iter().any(|record| record.owner.uid == owner.uid && record.phase == MovePhase::Moving)
            };
            let Some(owner) = template.owner.as_deref().filter(|owner| !is_moving(owner)) else { continue };
            let object = || owner_finding(&template.namespace, owner);
            tally.add_finding(FindingType::Refused, object, || Cause::CreationRefused(reason).wording());
        }
        for namespace in cluster.namespaces.values().filter(|namespace| policy.looks_in(namespace, &cluster.owners)) {
            let object = || Finding { kind: "Namespace".into(), name: namespace.name.clone(), ..Finding::default() };
            if cluster.protects(namespace) {
                tally.add_finding(FindingType::Protected, object, || Cause::Protected.wording());
                continue;
            }
            if policy.governs() && cluster.excludes(namespace) {
                tally.add_finding(FindingType::NotSteering, object, || Cause::NamespaceExcluded.wording());
            }
            for (object, fault) in untraced::unchecked(cluster, policy, namespace, has_agent) {
                tally.add_fault(object, fault);
            }
        }
        for (pod, fault) in &matches.faults {
            tally.checked += 1;
            tally.add_fault(pod_finding(pod), fault.clone());
        }
        let mut conflicts_by_owner = BTreeMap::new();
        for found @ Match { pod, intent, combination, overridden_by, .. } in &matches.pods {
            if let Some(winner) = overridden_by {
                tally.add_finding(FindingType::Overridden, || pod_finding(pod), || Cause::Overridden(winner).wording());
                continue;
            }
            if policy.is_declared_intent() && found.targeted(cluster).overrides_its_catalog() {
                tally.add_finding(FindingType::Overridden, || pod_finding(pod), || Cause::SteeredOnPurpose.wording());
                continue;
            }
            tally.add_pod(found.targeted(cluster));
            if let Some(contradiction) = combination.contradictions_of(policy).next() {
                tally.add_finding(
                    FindingType::Conflict,
                    || pod_finding(pod),
                    || Cause::Contradiction(contradiction).wording(),
                );
            }
            if let Some(owner) = &intent.owner
                && !intent.conflicts.is_empty()
            {
                conflicts_by_owner.insert((owner.kind, &owner.namespace, &owner.name), (owner, &intent.conflicts));
            }
        }
        for (owner, parts) in conflicts_by_owner.into_values() {
            tally.add_finding(FindingType::Conflict, || object_finding(owner), || Cause::Conflict(parts).wording());
        }
        tally
    }

    /// Builds the policy's report. `checks` is `None` for a cluster that has no agent.
    fn report(&self, policy: &'a Policy, mut tally: Tally<'a>, checks: Option<&EvictionChecks<'a>>) -> PolicyReport {
        let webhook_finding = || Finding { kind: "Webhook".into(), name: "pods".into(), ..Finding::default() };
        if policy.governs()
            && let Err(error) = self.webhook
        {
            tally.add_finding(FindingType::NotSteering, webhook_finding, || Cause::WebhookUnreachable(error).wording());
        }
        if checks.is_some() && policy.governs() && policy.fails_closed && !self.cluster.allows_fail_closed {
            tally.add_finding(FindingType::FailsOpen, webhook_finding, || Cause::FailsOpen.wording());
        }
        let records = || self.moves.iter().filter(|record| policy.id.counts_move(record));
        for record in records().filter(|record| record.phase == MovePhase::Failed) {
            let object = || owner_finding(&record.namespace, &record.owner);
            tally.add_finding(FindingType::MoveFailed, object, || Cause::MoveFailed(record, self.cluster).wording());
        }
        for targeted in std::mem::take(&mut tally.misplaced) {
            let cause = || match checks.map(|checks| checks.check(policy, targeted)) {
                Some(Ok(approval)) => Some(approval.retrying.map_or(Cause::Queued, Cause::Denied)),
                Some(Err(cause)) => Some(cause),
                None => targeted.replacement_constraints().err(),
            };
            tally.add_finding(FindingType::Misplaced, || pod_finding(targeted.pod), || targeted.wording(cause()));
        }
        for targeted in std::mem::take(&mut tally.unpinned) {
            let cause = || targeted.replacement_constraints().err().or(checks.map(|_| Cause::NotSteered));
            tally.add_finding(FindingType::Unpinned, || pod_finding(targeted.pod), || targeted.wording(cause()));
        }
        let moving = records().filter(|record| record.phase == MovePhase::Moving).count() as u32;
        let error = policy.intent.missing_cluster_label.as_ref().map(|label| {
            let Wording { message, remedy, .. } = Cause::MissingClusterLabel(policy, label).wording();
            format!("{message}; {remedy}")
        });
        PolicyReport {
            mode: policy.mode.to_string(),
            compliant: error.is_none() && moving == 0 && !tally.counts.keys().any(|found| found.breaks_compliance()),
            error: error.unwrap_or_default(),
            checked: tally.checked,
            exempt: tally.exempt,
            moving,
            failed_moves: records().count() as u32 - moving,
            counts: tally.counts.iter().map(|(found, count)| (found.to_string(), *count)).collect(),
            findings: tally.findings.into_values().flatten().take(self.max_findings).collect(),
            ..policy.id.report("NodePlacement")
        }
    }
}

impl PolicyId {
    /// An empty report for this generation of the policy. It starts as not compliant.
    pub fn report(&self, kind: &str) -> PolicyReport {
        let Self { namespace, name, uid, generation } = self.clone();
        PolicyReport { kind: kind.to_owned(), namespace, name, uid, generation, ..PolicyReport::default() }
    }
}

impl<'a> Tally<'a> {
    fn add_pod(&mut self, targeted: TargetedPod<'a>) {
        self.checked += 1;
        match targeted.violation() {
            Some(Violation::Misplaced) => self.misplaced.push(targeted),
            Some(Violation::Unpinned) => self.unpinned.push(targeted),
            Some(Violation::Pending(cause)) => {
                self.add_finding(FindingType::Pending, || pod_finding(targeted.pod), || cause.wording())
            }
            Some(Violation::OwnerFault(fault)) => self.add_fault(pod_finding(targeted.pod), fault),
            None => {}
        }
    }

    fn add_fault(&mut self, object: Finding, OwnerFault { type_, wording }: OwnerFault) {
        self.add_finding(type_, || object, || wording);
    }

    /// Counts a finding, and builds it only if it will be listed.
    fn add_finding(&mut self, found: FindingType, object: impl FnOnce() -> Finding, wording: impl FnOnce() -> Wording) {
        *self.counts.entry(found).or_default() += 1;
        let findings = self.findings.entry(found).or_default();
        if findings.len() < self.max_findings {
            let Wording { reason, message, remedy } = wording();
            findings.push(Finding { type_: found.to_string(), reason: reason.to_owned(), message, remedy, ..object() });
        }
    }
}

/// How many of the Misplaced pods only wait. One pod stands for all of its owner's.
fn count_waiting<'a>(
    checks: &EvictionChecks<'a>,
    policy: &'a Policy,
    misplaced: &[TargetedPod<'a>],
    max_owners: usize,
) -> u32 {
    let mut by_owner = BTreeMap::new();
    let waits = |targeted: &&TargetedPod<'a>| {
        let Some(owner) = targeted.pod.owner.as_ref().filter(|_| policy.mode == Mode::Evict) else { return false };
        let is_past_limit = by_owner.len() >= max_owners;
        let check = || match checks.check(policy, **targeted) {
            Ok(approval) => approval.retrying.is_none_or(|denial| Cause::Denied(denial).is_waiting()),
            Err(cause) => cause.is_waiting(),
        };
        *by_owner.entry(&owner.uid).or_insert_with(|| is_past_limit || check())
    };
    misplaced.iter().filter(waits).count() as u32
}

fn pod_finding(pod: &Pod) -> Finding {
    Finding {
        kind: "Pod".to_owned(),
        namespace: pod.namespace.to_string(),
        name: pod.name.to_string(),
        owner: pod.owner.as_ref().map(ToString::to_string).unwrap_or_default(),
        node: pod.node.as_deref().cloned().unwrap_or_default(),
        ..Finding::default()
    }
}

fn owner_finding(namespace: &str, owner: &Owner) -> Finding {
    Finding { kind: owner.kind.clone(), namespace: namespace.into(), name: owner.name.clone(), ..Finding::default() }
}
