//! Holds every pod against every policy: what is wrong, why it is still so, and which pod moves next.
//!
//! Counts are exact. The costly question of why is asked only for the findings that are listed.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::{Finding, FindingType, Move, MovePhase, PolicyReport};
use jiff::Timestamp;

use crate::cause::{Cause, Wording};
use crate::guard::Guard;
use crate::steer::Subject;
use crate::{Candidate, Cluster, Namespace, Pod, Policies, Policy, PolicyId, Refusal, fit};

/// All that a survey depends on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// To evict safely, this must hold the pods of every namespace.
    pub cluster: &'a Cluster,
    pub policies: &'a Policies,
    pub moves: &'a [Move],
    /// The generations under which pods may be evicted.
    pub confirmed: &'a BTreeSet<PolicyId>,
    /// Whether the API server is known to reach the webhook, or why not.
    pub webhook: Result<(), &'a str>,
    /// By the UID of the owner.
    pub refusals: &'a BTreeMap<String, Refusal>,
    pub now: Timestamp,
    /// The most findings to list for each policy.
    pub listed: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Survey {
    /// One for each policy, in order of precedence.
    pub reports: Vec<PolicyReport>,
    pub next: Option<Candidate>,
}

/// What has been seen of one policy.
#[derive(Default)]
struct Tally<'a> {
    checked: u32,
    misplaced: Vec<Subject<'a>>,
    unpinned: Vec<Subject<'a>>,
    counts: BTreeMap<FindingType, u32>,
    findings: BTreeMap<FindingType, Vec<Finding>>,
    listed: usize,
}

impl<'a> Situation<'a> {
    pub fn survey(&'a self) -> Survey {
        let mut tallies: Vec<_> =
            self.policies.iter().map(|_| Tally { listed: self.listed, ..Tally::default() }).collect();
        self.cluster.namespaces.values().for_each(|namespace| self.visit(namespace, &mut tallies));

        let guard = Guard::new(self);
        let judged = || self.policies.iter().zip(&tallies).filter(|(policy, _)| guard.may_clear_any(policy));
        let cleared = judged().flat_map(|(policy, tally)| {
            let guard = &guard;
            tally.misplaced.iter().filter_map(move |it| Some((policy, it.pod, guard.check(policy, *it).ok()?)))
        });
        // First tries go before retries, so that owners which always refuse cannot starve the rest.
        let mut next = None;
        for (policy, pod, clearance) in cleared {
            let first_try = clearance.retrying.is_none();
            if first_try || next.is_none() {
                next = Some(guard.candidate(policy, pod, &clearance));
            }
            if first_try {
                break;
            }
        }
        let reports = self.policies.iter().zip(tallies).map(|(policy, tally)| self.report(policy, tally, &guard));
        Survey { reports: reports.collect(), next }
    }

    fn visit(&self, namespace: &'a Namespace, tallies: &mut [Tally<'a>]) {
        let cluster = self.cluster;
        let mut concerned: Vec<_> =
            self.policies.iter().zip(tallies).filter(|(it, _)| it.looks_in(namespace)).collect();
        if concerned.is_empty() {
            return;
        }
        if cluster.protects(namespace) {
            let about = || Finding { kind: "Namespace".into(), name: namespace.name.clone(), ..Finding::default() };
            return concerned
                .iter_mut()
                .for_each(|(_, it)| it.note(FindingType::Protected, about, || Cause::Protected));
        }
        for pod in cluster.pods_in(&namespace.name).filter(|pod| !pod.terminating) {
            let mut governor = None;
            for (policy, tally) in &mut concerned {
                let Some(intent) = policy.intent_for(pod, namespace) else { continue };
                match governor.filter(|_| policy.governs()) {
                    Some(winner) => tally.note(FindingType::Overridden, || about(pod), || Cause::Overridden(winner)),
                    None => tally.judge(Subject { cluster, namespace, pod, intent }),
                }
                governor = governor.or(policy.governs().then_some(*policy));
            }
        }
    }

    fn report(&self, policy: &'a Policy, mut tally: Tally<'a>, guard: &Guard<'a>) -> PolicyReport {
        if let (true, Err(error)) = (policy.governs(), self.webhook) {
            let about = || Finding { kind: "Webhook".into(), name: "pods".into(), ..Finding::default() };
            tally.note(FindingType::NotSteering, about, || Cause::WebhookUnreachable(error));
        }
        let records = || self.moves.iter().filter(|record| record.policy_uid == policy.id.uid);
        for record in records().filter(|record| record.phase == MovePhase::Failed) {
            let (kind, name) = (record.owner.kind.clone(), record.owner.name.clone());
            let about = || Finding { kind, name, namespace: record.namespace.clone(), ..Finding::default() };
            tally.note(FindingType::MoveFailed, about, || Cause::MoveFailed(record));
        }
        for subject in std::mem::take(&mut tally.misplaced) {
            let cause = || match guard.check(policy, subject) {
                Ok(clearance) => clearance.retrying.map_or(Cause::Queued, Cause::Denied),
                Err(cause) => cause,
            };
            tally.note(FindingType::Misplaced, || about(subject.pod), cause);
        }
        for subject in std::mem::take(&mut tally.unpinned) {
            let cause = || subject.replacement().err().unwrap_or(Cause::NotSteered);
            tally.note(FindingType::Unpinned, || about(subject.pod), cause);
        }
        let moving = records().filter(|record| record.phase == MovePhase::Moving).count() as u32;
        PolicyReport {
            mode: policy.mode.to_string(),
            compliant: moving == 0 && !tally.counts.keys().any(|found| found.breaks_compliance()),
            checked: tally.checked,
            moving,
            failed_moves: records().count() as u32 - moving,
            counts: tally.counts.iter().map(|(found, count)| (found.to_string(), *count)).collect(),
            findings: tally.findings.into_values().flatten().take(self.listed).collect(),
            ..policy.id.report("NodePlacement")
        }
    }
}

impl PolicyId {
    /// A report that names this generation, and is not compliant.
    pub fn report(&self, kind: &str) -> PolicyReport {
        let Self { namespace, name, uid, generation } = self.clone();
        PolicyReport { kind: kind.to_owned(), namespace, name, uid, generation, ..PolicyReport::default() }
    }
}

impl<'a> Tally<'a> {
    fn judge(&mut self, subject: Subject<'a>) {
        let Subject { cluster, pod, intent, .. } = subject;
        self.checked += 1;
        let pinned = pod.constraints.include(&intent.constraints);
        match cluster.node_of(pod) {
            Some(node) if !intent.constraints.selects(node) => self.misplaced.push(subject),
            Some(_) if !pinned => self.unpinned.push(subject),
            None if pod.unschedulable && !pinned => self.misplaced.push(subject),
            None if pod.unschedulable => {
                // A pod that carries the rule and has a node to go to waits for room, which is not the rule's doing.
                let Err(no_fit) = fit::possible(cluster, pod, &pod.constraints) else { return };
                if subject.replacement().is_ok_and(|fresh| fit::possible(cluster, pod, &fresh).is_ok()) {
                    self.misplaced.push(subject);
                } else {
                    self.note(FindingType::Pending, || about(pod), || Cause::Unsatisfiable(no_fit));
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, found: FindingType, about: impl FnOnce() -> Finding, cause: impl FnOnce() -> Cause<'a>) {
        *self.counts.entry(found).or_default() += 1;
        let findings = self.findings.entry(found).or_default();
        if findings.len() < self.listed {
            let Wording { reason, message, remedy } = cause().wording();
            findings.push(Finding { type_: found.to_string(), reason: reason.to_owned(), message, remedy, ..about() });
        }
    }
}

fn about(pod: &Pod) -> Finding {
    Finding {
        kind: "Pod".to_owned(),
        namespace: pod.namespace.to_string(),
        name: pod.name.to_string(),
        owner: pod.owner.as_ref().map(ToString::to_string).unwrap_or_default(),
        node: pod.node.as_deref().cloned().unwrap_or_default(),
        ..Finding::default()
    }
}
