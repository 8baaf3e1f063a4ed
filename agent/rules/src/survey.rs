//! Holds every pod against every policy: what is wrong, why it is still so, and which pod moves next.
//!
//! Counts are exact. The costly question of why is asked only for the findings that are listed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_crds::berth::{Finding, FindingType, Move, MovePhase, PolicyReport};
use jiff::Timestamp;

use crate::cause::{Cause, Wording};
use crate::fit::NoFit;
use crate::guard::Guard;
use crate::intent::Intent;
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

/// A pod that a policy targets.
pub(crate) struct Match<'a> {
    namespace: &'a Namespace,
    pub pod: &'a Pod,
    intent: Arc<Intent>,
    /// See [`Intent::likeness`].
    likeness: Option<Box<Pod>>,
    pub overridden_by: Option<&'a Policy>,
}

impl<'a> Match<'a> {
    pub fn subject(&'a self, cluster: &'a Cluster) -> Subject<'a> {
        let pod = self.likeness.as_deref().unwrap_or(self.pod);
        Subject { cluster, namespace: self.namespace, pod, intent: &self.intent }
    }
}

/// How a pod falls short of an intent.
pub(crate) enum Shortfall<'a> {
    Misplaced,
    Unpinned,
    Pending(NoFit<'a>),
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

/// Every finding of each policy, in a cluster that has no agent. No remedy takes an agent for granted.
pub fn audit(cluster: &Cluster, policies: &Policies) -> Vec<PolicyReport> {
    let (confirmed, refusals) = &Default::default();
    let (now, listed) = (Timestamp::UNIX_EPOCH, usize::MAX);
    Situation { cluster, policies, moves: &[], confirmed, webhook: Ok(()), refusals, now, listed }.look(false).reports
}

impl Situation<'_> {
    pub fn survey(&self) -> Survey {
        self.look(true)
    }

    fn look(&self, has_agent: bool) -> Survey {
        self.weigh(&self.matches(self.cluster.namespaces.values()), has_agent)
    }
}

impl<'a> Situation<'a> {
    /// For each policy, the pods that it targets in these namespaces.
    pub(crate) fn matches(&self, namespaces: impl IntoIterator<Item = &'a Namespace>) -> Vec<Vec<Match<'a>>> {
        let mut matches: Vec<_> = self.policies.iter().map(|_| Vec::new()).collect();
        namespaces.into_iter().for_each(|namespace| self.visit(namespace, &mut matches));
        matches
    }

    fn weigh(&'a self, matches: &'a [Vec<Match<'a>>], has_agent: bool) -> Survey {
        let tallies: Vec<_> = self.policies.iter().zip(matches).map(|(policy, it)| self.tally(policy, it)).collect();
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
        let reports = self
            .policies
            .iter()
            .zip(tallies)
            .map(|(policy, tally)| self.report(policy, tally, has_agent.then_some(&guard)));
        Survey { reports: reports.collect(), next }
    }

    fn visit(&self, namespace: &'a Namespace, matches: &mut [Vec<Match<'a>>]) {
        let cluster = self.cluster;
        let mut concerned: Vec<_> =
            self.policies.iter().zip(matches).filter(|(it, _)| it.looks_in(namespace, &cluster.owners)).collect();
        if concerned.is_empty() || cluster.protects(namespace) {
            return;
        }
        for pod in cluster.pods_in(&namespace.name).filter(|pod| !pod.terminating) {
            let (declarers, mut governor) = (cluster.declarers(pod, namespace), None);
            for (policy, matches) in &mut concerned {
                let Some(intent) = policy.intent_for(pod, namespace, &declarers) else { continue };
                let (likeness, overridden_by) =
                    (intent.likeness(pod).map(Box::new), governor.filter(|_| policy.governs()));
                matches.push(Match { namespace, pod, intent, likeness, overridden_by });
                governor = governor.or(policy.governs().then_some(*policy));
            }
        }
    }

    fn tally(&self, policy: &Policy, matches: &'a [Match<'a>]) -> Tally<'a> {
        let (cluster, mut tally) = (self.cluster, Tally { listed: self.listed, ..Tally::default() });
        for namespace in cluster.namespaces.values() {
            if policy.looks_in(namespace, &cluster.owners) && cluster.protects(namespace) {
                let about = || Finding { kind: "Namespace".into(), name: namespace.name.clone(), ..Finding::default() };
                tally.note(FindingType::Protected, about, || Cause::Protected.wording());
            }
        }
        let mut contradicted = BTreeMap::new();
        for found @ Match { pod, intent, overridden_by, .. } in matches {
            if let Some(winner) = overridden_by {
                tally.note(FindingType::Overridden, || about(pod), || Cause::Overridden(winner).wording());
                continue;
            }
            tally.judge(found.subject(cluster));
            let owner = intent.owner.as_ref().filter(|_| !intent.conflicts.is_empty());
            contradicted.extend(owner.map(|it| ((it.kind, &it.namespace, &it.name), &intent.conflicts)));
        }
        for ((kind, namespace, name), parts) in contradicted {
            let (kind, namespace, name) = (kind.into(), namespace.clone(), name.clone());
            let about = || Finding { kind, namespace, name, ..Finding::default() };
            tally.note(FindingType::Conflict, about, || Cause::Conflict(parts).wording());
        }
        tally
    }

    /// Without a `guard`, it reports for a cluster that has no agent.
    fn report(&self, policy: &'a Policy, mut tally: Tally<'a>, guard: Option<&Guard<'a>>) -> PolicyReport {
        if let (true, Err(error)) = (policy.governs(), self.webhook) {
            let about = || Finding { kind: "Webhook".into(), name: "pods".into(), ..Finding::default() };
            tally.note(FindingType::NotSteering, about, || Cause::WebhookUnreachable(error).wording());
        }
        let records = || self.moves.iter().filter(|record| record.policy_uid == policy.id.uid);
        for record in records().filter(|record| record.phase == MovePhase::Failed) {
            let (kind, name) = (record.owner.kind.clone(), record.owner.name.clone());
            let about = || Finding { kind, name, namespace: record.namespace.clone(), ..Finding::default() };
            tally.note(FindingType::MoveFailed, about, || Cause::MoveFailed(record).wording());
        }
        for subject in std::mem::take(&mut tally.misplaced) {
            let cause = || match guard.map(|guard| guard.check(policy, subject)) {
                Some(Ok(clearance)) => Some(clearance.retrying.map_or(Cause::Queued, Cause::Denied)),
                Some(Err(cause)) => Some(cause),
                None => subject.replacement().err(),
            };
            tally.note(FindingType::Misplaced, || about(subject.pod), || subject.wording(cause()));
        }
        for subject in std::mem::take(&mut tally.unpinned) {
            let cause = || subject.replacement().err().or(guard.map(|_| Cause::NotSteered));
            tally.note(FindingType::Unpinned, || about(subject.pod), || subject.wording(cause()));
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

impl<'a> Subject<'a> {
    pub fn shortfall(&self) -> Option<Shortfall<'a>> {
        let Subject { cluster, pod, intent, .. } = *self;
        let pinned = pod.constraints.include(&intent.constraints);
        let unlabelled = || intent.missing_labels(pod).next().is_some();
        let invalid = intent.declared().is_some_and(|declared| declared.invalid.is_some());
        let unreadable = intent.declared().is_some_and(|declared| declared.unreadable);
        match cluster.node_of(pod) {
            Some(node) if unreadable || !intent.constraints.selects(node) => Some(Shortfall::Misplaced),
            Some(_) if !pinned || unlabelled() || invalid => Some(Shortfall::Unpinned),
            None if pod.unschedulable && !pinned => Some(Shortfall::Misplaced),
            None if pod.unschedulable => {
                // A pod that carries the rule and has a node to go to waits for room, which is not the rule's doing.
                let no_fit = fit::possible(cluster, pod, &pod.constraints).err()?;
                let curable = self.replacement().is_ok_and(|fresh| fit::possible(cluster, pod, &fresh).is_ok());
                Some(if curable { Shortfall::Misplaced } else { Shortfall::Pending(no_fit) })
            }
            _ => None,
        }
    }
}

impl<'a> Tally<'a> {
    fn judge(&mut self, subject: Subject<'a>) {
        self.checked += 1;
        match subject.shortfall() {
            Some(Shortfall::Misplaced) => self.misplaced.push(subject),
            Some(Shortfall::Unpinned) => self.unpinned.push(subject),
            Some(Shortfall::Pending(no_fit)) => {
                self.note(FindingType::Pending, || about(subject.pod), || Cause::Unsatisfiable(no_fit).wording());
            }
            None => {}
        }
    }

    fn note(&mut self, found: FindingType, about: impl FnOnce() -> Finding, wording: impl FnOnce() -> Wording) {
        *self.counts.entry(found).or_default() += 1;
        let findings = self.findings.entry(found).or_default();
        if findings.len() < self.listed {
            let Wording { reason, message, remedy } = wording();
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
