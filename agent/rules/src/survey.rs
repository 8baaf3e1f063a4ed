//! Holds every pod against every policy: what is wrong, why it is still so, and which pod moves next.
//!
//! Counts are exact. The costly question of why is asked only for the findings that are listed.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_crds::berth::{Finding, FindingType, Move, MovePhase, Owner, PolicyReport};
use jiff::Timestamp;

use crate::cause::{Cause, Wording};
use crate::guard::Guard;
use crate::intent::Intent;
use crate::subject::{Shortfall, Subject};
use crate::{Candidate, Cluster, Namespace, Pod, Policies, Policy, PolicyId, Refusal};

/// All that a survey depends on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// To evict safely, this must hold the pods of every namespace.
    pub cluster: &'a Cluster,
    pub policies: &'a Policies,
    pub moves: &'a [Move],
    /// The generations under which pods may be evicted.
    pub confirmed: &'a BTreeSet<PolicyId>,
    /// A NodePlacement for which the cluster lacks a usable spec. It could outrank the others, so nothing is evicted.
    pub unusable: Option<&'a str>,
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
    /// When time alone may next let a pod move.
    pub recheck_at: Option<Timestamp>,
}

/// A pod that a policy targets.
pub(crate) struct Match<'a> {
    namespace: &'a Namespace,
    pub pod: &'a Pod,
    intent: Arc<Intent>,
    successor: OnceCell<Box<Pod>>,
    pub overridden_by: Option<&'a Policy>,
}

impl<'a> Match<'a> {
    pub fn subject(&'a self, cluster: &'a Cluster) -> Subject<'a> {
        Subject { cluster, namespace: self.namespace, pod: self.pod, intent: &self.intent, successor: &self.successor }
    }
}

/// What one policy targets.
#[derive(Default)]
pub(crate) struct Matches<'a> {
    pub pods: Vec<Match<'a>>,
    /// The number of further pods, which no policy may touch.
    exempt: u32,
    /// The templates of the owners that cannot create their pods, each with the API server's reason.
    refused: Vec<(&'a Pod, &'a str)>,
}

/// What has been seen of one policy.
#[derive(Default)]
struct Tally<'a> {
    checked: u32,
    exempt: u32,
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
    let situation =
        Situation { cluster, policies, moves: &[], confirmed, unusable: None, webhook: Ok(()), refusals, now, listed };
    situation.look(false).reports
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
    pub(crate) fn matches(&self, namespaces: impl IntoIterator<Item = &'a Namespace>) -> Vec<Matches<'a>> {
        let mut matches: Vec<_> = self.policies.iter().map(|_| Matches::default()).collect();
        namespaces.into_iter().for_each(|namespace| self.visit(namespace, &mut matches));
        matches
    }

    fn weigh(&'a self, matches: &'a [Matches<'a>], has_agent: bool) -> Survey {
        let tallies: Vec<_> = self.policies.iter().zip(matches).map(|(policy, it)| self.tally(policy, it)).collect();
        let guard = Guard::new(self);
        let judged = || self.policies.iter().zip(&tallies).filter(|(policy, _)| guard.may_clear_any(policy));
        let cleared = judged().flat_map(|(policy, tally)| {
            let guard = &guard;
            tally.misplaced.iter().filter_map(move |it| Some((policy, *it, guard.check(policy, *it).ok()?)))
        });
        // First tries go before retries, so that owners which always refuse cannot starve the rest.
        let mut next = None;
        for (policy, subject, clearance) in cleared {
            let first_try = clearance.retrying.is_none();
            if first_try || next.is_none() {
                next = Some(guard.candidate(policy, subject, &clearance));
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
        Survey { reports: reports.collect(), next, recheck_at: guard.next_lapse.get() }
    }

    fn visit(&self, namespace: &'a Namespace, matches: &mut [Matches<'a>]) {
        let cluster = self.cluster;
        let mut concerned: Vec<_> =
            self.policies.iter().zip(matches).filter(|(it, _)| it.looks_in(namespace, &cluster.owners)).collect();
        if concerned.is_empty() {
            return;
        }
        let protected = cluster.protects(namespace);
        let existing = cluster.pods_in(&namespace.name).filter(|pod| !pod.terminating).map(|pod| (pod, None));
        let refused = cluster.refused_pods(&namespace.name).filter(|_| !protected).map(|(pod, why)| (pod, Some(why)));
        for (pod, refusal) in existing.chain(refused) {
            let (declarers, mut governor) = (cluster.declarers(pod, namespace), None);
            for (policy, matches) in &mut concerned {
                let Some(intent) = policy.intent_for(pod, namespace, &declarers) else { continue };
                let overridden_by = governor.filter(|_| policy.governs());
                governor = governor.or(policy.governs().then_some(*policy));
                match refusal {
                    Some(_) if overridden_by.is_some() => {}
                    Some(reason) => matches.refused.push((pod, reason)),
                    None if pod.exempt || protected => matches.exempt += 1,
                    None => {
                        matches.pods.push(Match { namespace, pod, intent, successor: OnceCell::new(), overridden_by })
                    }
                }
            }
        }
    }

    fn tally(&self, policy: &Policy, matches: &'a Matches<'a>) -> Tally<'a> {
        let (cluster, exempt) = (self.cluster, matches.exempt);
        let mut tally = Tally { checked: exempt, exempt, listed: self.listed, ..Tally::default() };
        for (template, reason) in &matches.refused {
            // A full quota refuses a replacement until the evicted pod has ended. The move's timeout covers that.
            let is_moving = |owner: &&Owner| {
                self.moves.iter().any(|record| record.owner.uid == owner.uid && record.phase == MovePhase::Moving)
            };
            let Some(owner) = template.owner.as_deref().filter(|owner| !is_moving(owner)) else { continue };
            let about = || about_owner(&template.namespace, owner);
            tally.note(FindingType::Refused, about, || Cause::CreationRefused(reason).wording());
        }
        for namespace in cluster.namespaces.values().filter(|it| policy.looks_in(it, &cluster.owners)) {
            let about = || Finding { kind: "Namespace".into(), name: namespace.name.clone(), ..Finding::default() };
            if cluster.protects(namespace) {
                tally.note(FindingType::Protected, about, || Cause::Protected.wording());
            } else if policy.governs() && cluster.excludes(namespace) {
                tally.note(FindingType::NotSteering, about, || Cause::NamespaceExcluded.wording());
            }
        }
        let mut contradicted = BTreeMap::new();
        for found @ Match { pod, intent, overridden_by, .. } in &matches.pods {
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
        let about_webhook = || Finding { kind: "Webhook".into(), name: "pods".into(), ..Finding::default() };
        if let (true, Err(error)) = (policy.governs(), self.webhook) {
            tally.note(FindingType::NotSteering, about_webhook, || Cause::WebhookUnreachable(error).wording());
        }
        if guard.is_some() && policy.governs() && policy.fails_closed && !self.cluster.allows_fail_closed {
            tally.note(FindingType::FailsOpen, about_webhook, || Cause::FailsOpen.wording());
        }
        let records = || self.moves.iter().filter(|record| policy.id.answers_for(record));
        for record in records().filter(|record| record.phase == MovePhase::Failed) {
            let about = || about_owner(&record.namespace, &record.owner);
            tally.note(FindingType::MoveFailed, about, || Cause::MoveFailed(record, self.cluster).wording());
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
            exempt: tally.exempt,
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
        self.checked += 1;
        match subject.shortfall() {
            Some(Shortfall::Misplaced) => self.misplaced.push(subject),
            Some(Shortfall::Unpinned) => self.unpinned.push(subject),
            Some(Shortfall::Pending(cause)) => {
                self.note(FindingType::Pending, || about(subject.pod), || cause.wording())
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

fn about_owner(namespace: &str, owner: &Owner) -> Finding {
    Finding { kind: owner.kind.clone(), namespace: namespace.into(), name: owner.name.clone(), ..Finding::default() }
}
