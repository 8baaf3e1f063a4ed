//! Follows the ClusterImports and their sources, runs a task for each guest, and gathers the results into reports.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use berth_crds::berth::{ImportOutcome, Mode, OnSourceDeleted, PolicyReport, SourceKind, SourceReport};
use berth_runtime::{cache::Cache, pace::Throttle, process::Process, tasks::Tasks};
use futures::future::{pending, select_all};
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until},
};

use super::{
    context::Context,
    detach,
    guest::{self, RoundResult},
    hub::HubLink,
    jobs::{self, GuestKey, Host, Job, Selected},
    options::Options,
    reports,
    source_cache::SourceCache,
    upgrades::Upgrades,
};
use crate::{
    cache::{AssignmentCache, follow_assignments},
    channels::publish,
    link::stored_identity,
    policies::ImportPolicy,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_FACTOR: u32 = 10;
/// How often the hosting cluster's name is read. A rename changes it.
const NAME_INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(options: &Options, namespace: &str, max_mode: Mode, process: Process) -> Result<()> {
    let Process { client, cache, election, starting, .. } = process;
    drop(starting);
    let term = async || {
        let hub = HubLink::new(client.clone(), namespace);
        let context = Arc::new(Context {
            client: client.clone(),
            options: options.clone(),
            max_mode,
            hub,
            upgrades: Upgrades::default(),
        });
        let (parsed, assignments) = watch::channel(AssignmentCache::default());
        let controller = Controller::new(context.clone(), cache.clone(), namespace, assignments);
        let mut tasks = Tasks::default();
        tasks.spawn("Assignment cache", follow_assignments(cache.clone(), max_mode, parsed));
        tasks.spawn("reports", reports::write(election.fenced(), namespace.into(), controller.reports.subscribe()));
        tasks.spawn("detach", detach::run(context, controller.existing.subscribe()));
        tasks.spawn("controller", controller.run());
        tasks.join().await
    };
    election.lead(namespace, "berth-importer", &term).await
}

struct Guest {
    job: watch::Sender<Job>,
    task: AbortHandle,
    /// The last result, with the job that it came from.
    outcome: Option<(Job, ImportOutcome)>,
}

type GuestResult = (GuestKey, RoundResult);

struct Controller {
    context: Arc<Context>,
    cache: Cache,
    namespace: String,
    /// This cluster's name on the hub, with when it was read.
    name: Option<(String, Instant)>,
    assignments: watch::Receiver<AssignmentCache>,
    sources: BTreeMap<SourceKind, SourceCache>,
    guests: BTreeMap<GuestKey, Guest>,
    /// The ClusterImport that the hub last named as having a guest. It outlasts the guest's task.
    holders: BTreeMap<GuestKey, String>,
    tasks: JoinSet<()>,
    results: (mpsc::UnboundedSender<GuestResult>, mpsc::UnboundedReceiver<GuestResult>),
    reports: watch::Sender<Vec<PolicyReport>>,
    existing: watch::Sender<detach::Existing>,
}

impl Controller {
    fn new(
        context: Arc<Context>,
        cache: Cache,
        namespace: &str,
        assignments: watch::Receiver<AssignmentCache>,
    ) -> Self {
        Self {
            context,
            cache,
            namespace: namespace.into(),
            name: None,
            assignments,
            sources: BTreeMap::new(),
            guests: BTreeMap::new(),
            holders: BTreeMap::new(),
            tasks: JoinSet::new(),
            results: mpsc::unbounded_channel(),
            reports: watch::Sender::default(),
            existing: watch::Sender::default(),
        }
    }

    async fn run(mut self) -> Result<()> {
        let mut throttle = Throttle::new(PAUSE_FACTOR, SHORTEST_PAUSE);
        let mut is_due = false;
        loop {
            let sources = Vec::from_iter(self.sources.values_mut().map(|sources| Box::pin(sources.next())));
            let source_changed =
                async { if sources.is_empty() { pending().await } else { select_all(sources).await.0 } };
            tokio::select! {
                changed = self.assignments.changed() => changed?,
                () = source_changed => {}
                Some((key, RoundResult { job, outcome, holder })) = self.results.1.recv() => {
                    self.holders.extend(holder.map(|holder| (key.clone(), holder)));
                    self.guests.entry(key).and_modify(|guest| guest.outcome = Some((job, outcome)));
                }
                Some(Err(ended)) = self.tasks.join_next() => anyhow::ensure!(ended.is_cancelled(), "a guest's task has panicked"),
                () = sleep_until(throttle.not_before()), if is_due => {}
            }
            is_due = Instant::now() < throttle.not_before();
            if !is_due {
                let policies = self
                    .assignments
                    .borrow()
                    .fresh()
                    .map(|assignments| assignments.import_policies())
                    .unwrap_or_default();
                let name = if policies.is_empty() { Some(String::new()) } else { self.name().await };
                let started = Instant::now();
                name.inspect(|name| self.reconcile(name, &policies));
                throttle.record(started);
                is_due = self.name.is_none() && !policies.is_empty();
                if is_due {
                    throttle.delay(Duration::from_secs(2));
                }
            }
        }
    }

    async fn name(&mut self) -> Option<String> {
        if self.name.as_ref().is_none_or(|(_, read_at)| read_at.elapsed() > NAME_INTERVAL) {
            match stored_identity(&self.context.client, &self.namespace).await {
                Ok(identity) => self.name = identity.member.map(|member| (member.cluster, Instant::now())),
                Err(error) => tracing::warn!("{error:#}; trying again"),
            }
        }
        self.name.as_ref().map(|(name, _)| name.clone())
    }

    /// A policy whose Assignment or sources are not Fresh has no tasks and no report.
    #[tracing::instrument(level = "debug", skip_all, fields(controller = "importer"))]
    fn reconcile(&mut self, name: &str, policies: &[ImportPolicy]) {
        self.sources.retain(|kind, _| policies.iter().any(|policy| policy.rule.source == *kind));
        for kind in policies.iter().map(|policy| policy.rule.source) {
            self.sources.entry(kind).or_insert_with(|| SourceCache::new(self.cache.clone(), kind));
        }
        let context = self.context.clone();
        let host = Host { name, max_mode: context.max_mode, import_namespaces: &context.options.import_namespaces };
        let sources_of = |kind| self.sources.get(&kind)?.fresh();
        self.holders.retain(|(kind, source), _| sources_of(*kind).is_some_and(|sources| sources.contains_key(source)));
        let holders = self.holders.iter().map(|(key, holder)| (key, holder.as_str()));
        let selections = jobs::select(&host, policies, sources_of, holders);

        let reports = selections.iter().filter_map(|(policy, selected)| self.report(policy, selected));
        publish(&self.reports, reports.collect());
        let detaches = |policy: &&ImportPolicy| {
            policy.rule.on_source_deleted == Some(OnSourceDeleted::Detach)
                && Mode::from(policy.rule.mode).min(host.max_mode) > Mode::Audit
        };
        let existing = policies
            .iter()
            .filter(detaches)
            .filter_map(|policy| Some((policy.clone(), sources_of(policy.rule.source)?.keys().cloned().collect())));
        publish(&self.existing, existing.collect());

        let jobs = selections.into_iter().flat_map(|(_, selected)| selected).filter_map(|selected| selected.job.ok());
        let jobs = jobs.map(|job| ((job.policy.rule.source, job.source.clone()), job)).collect();
        self.assign(jobs);
    }

    /// There is none while no source has been looked at under this generation, so that a rollout does not take a new
    /// generation for failing.
    fn report(&self, policy: &ImportPolicy, selected: &[Selected]) -> Option<PolicyReport> {
        let outcome = |selected: &Selected| match &selected.job {
            Err(refusal) => Some(refusal.clone()),
            Ok(job) => {
                let (of_job, outcome) = self.guests.get(&(policy.rule.source, job.source.clone()))?.outcome.as_ref()?;
                (of_job.policy == job.policy && of_job.source_uid == job.source_uid).then(|| outcome.clone())
            }
        };
        if !selected.is_empty() && selected.iter().all(|selected| outcome(selected).is_none()) {
            return None;
        }
        let sources = selected.iter().map(|selected| {
            let outcome = outcome(selected)
                .unwrap_or_else(|| ImportOutcome::waiting("Checking", "the importer is looking at it"));
            SourceReport::new(&selected.source.namespace, &selected.source.name, &selected.cluster, &outcome)
        });
        let mode = Mode::from(policy.rule.mode).min(self.context.max_mode).to_string();
        Some(PolicyReport { mode, ..policy.report.clone() }.with_sources(policy.rule.source, sources.collect()))
    }

    fn assign(&mut self, jobs: BTreeMap<GuestKey, Job>) {
        for (key, guest) in self.guests.extract_if(.., |key, _| !jobs.contains_key(key)) {
            guest.task.abort();
            self.context.upgrades.observe(&key, false);
        }
        // All are expected before any task runs, or the first could take the places of upgrades that are under way.
        jobs.keys()
            .filter(|key| !self.guests.contains_key(key))
            .for_each(|key| self.context.upgrades.expect(key.clone()));
        for (key, job) in jobs {
            if let Some(guest) = self.guests.get(&key) {
                publish(&guest.job, job);
                continue;
            }
            let (job, jobs) = watch::channel(job);
            let (results, own_key) = (self.results.0.clone(), key.clone());
            let report = move |result| drop(results.send((own_key.clone(), result)));
            let task = self.tasks.spawn(guest::run(self.context.clone(), key.clone(), jobs, report));
            self.guests.insert(key, Guest { job, task, outcome: None });
        }
    }
}
