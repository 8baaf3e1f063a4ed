//! Decides which ManifestWorks bring an agent to the clusters that Open Cluster Management manages, and how each stands.
//!
//! No agent is sent such a ClusterImport. The hub writes each cluster's report itself.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use berth_crds::berth::{
    CLUSTER_IMPORT, Capabilities, ImportOutcome, ImportRule, MAX_CONCURRENT_UPGRADES, Mode, PolicyReport, SourceKind,
    SourceReport, SourceState, WriteMode,
};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::fleet::{AgentSpec, AgentWork, Index, Policy, PolicyKey, Report};

/// A ManifestWork to create or to change.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkWrite {
    pub cluster: String,
    /// The version that it was planned for. Absent if there is no ManifestWork yet.
    pub resource_version: Option<String>,
    pub agent: AgentSpec,
    /// The ID of the token with which the agent has joined. Without one, the ManifestWork gets a new token.
    pub spent_token: Option<String>,
    pub upgrading: bool,
}

/// What is the same in every pass.
#[derive(Clone, Default)]
pub struct Settings {
    /// The hub's `--agent-image`. Absent without `--import-klusterlets`.
    pub image: Option<String>,
    pub chart: String,
    /// By cluster, why its last write failed.
    pub failures: HashMap<String, String>,
}

/// One pass over all ClusterImports of klusterlets.
pub struct Pass<'a> {
    index: &'a Index,
    settings: &'a Settings,
    now: Instant,
    date: Timestamp,
    /// By cluster, the policy that imports it.
    taken: HashMap<&'a str, &'a PolicyKey>,
    pub writes: Vec<WorkWrite>,
    /// How long until the first token expires.
    pub due: Option<Duration>,
}

impl<'a> Pass<'a> {
    pub fn new(index: &'a Index, settings: &'a Settings, now: Instant, date: Timestamp) -> Self {
        Self { index, settings, now, date, taken: HashMap::new(), writes: Vec::new(), due: None }
    }

    /// Plans one policy's writes. Returns, for each of the `selected` clusters, the report that an agent would send.
    pub fn plan(
        &mut self,
        key: &'a PolicyKey,
        policy: &Policy,
        rule: &ImportRule,
        selected: &[&'a String],
    ) -> BTreeMap<&'a String, Report> {
        let (index, selects) = (self.index, rule.selects());
        let is_source = |name: &str| index.clusters.get(name).is_some_and(|cluster| selects(cluster.labels()));
        let is_upgrading = |name: &str| {
            let record = self.index.works.get(name).and_then(|work| work.record.as_ref());
            record.is_some_and(|record| record.upgrading) && is_source(name)
        };
        let mut free_slots =
            MAX_CONCURRENT_UPGRADES.saturating_sub(selected.iter().filter(|name| is_upgrading(name)).count());
        let mut reports = BTreeMap::new();
        for &name in selected {
            let source = is_source(name)
                .then(|| SourceReport::new("", name, name, &self.import(key, rule, name, &mut free_slots)));
            let report = PolicyReport {
                kind: CLUSTER_IMPORT.into(),
                uid: policy.uid.clone(),
                generation: policy.generation,
                ..PolicyReport::default()
            };
            let policies = vec![report.with_sources(SourceKind::Klusterlet, Vec::from_iter(source))];
            reports.insert(name, Report { capabilities: Capabilities::all(), policies, ..Report::default() });
        }
        reports
    }

    fn import(
        &mut self,
        key: &'a PolicyKey,
        rule: &ImportRule,
        name: &'a str,
        free_slots: &mut usize,
    ) -> ImportOutcome {
        let Some(default_image) = &self.settings.image else {
            let message =
                "the hub runs without --import-klusterlets; set the Helm values importKlusterlets and agentImage";
            return ImportOutcome::failed("NotEnabled", message);
        };
        let agent = match rule.image(default_image) {
            Ok(image) => {
                AgentSpec { image, max_mode: rule.max_mode().min(Mode::Enforce), chart: self.settings.chart.clone() }
            }
            Err(message) => return ImportOutcome::failed("ImageNotAllowed", message),
        };
        let work = self.index.works.get(name);
        if work.is_some_and(|work| work.record.is_none()) {
            return ImportOutcome::failed(
                "ManifestWorkTaken",
                format!("{name} has a ManifestWork {} that Berth has not written; delete it", AgentWork::NAME),
            );
        }
        let has_key = self.index.has_joined(name);
        if has_key && work.is_none() {
            return self.connection(
                name,
                ImportOutcome::new(
                    SourceState::Imported,
                    "JoinedOtherwise",
                    "its agent was installed in another way, and is left alone",
                ),
            );
        }
        // A ManifestWork that nothing applies would only keep a token in the open.
        if !has_key && !self.index.has_klusterlet_lease(name) {
            return ImportOutcome::waiting("NoKlusterlet", "no klusterlet has registered for it");
        }
        if rule.mode == WriteMode::Audit {
            let would = ImportOutcome::waiting("AuditMode", "it would be imported in the mode Enforce");
            return if has_key { self.connection(name, ImportOutcome::imported()) } else { would };
        }
        let holder = *self.taken.entry(name).or_insert(key);
        if holder != key {
            return ImportOutcome::failed(
                "Overridden",
                format!("the ClusterImport {}/{} imports it; narrow one of the two", holder.namespace, holder.name),
            );
        }
        let outcome = match work.filter(|_| has_key) {
            Some(work) => self.keep(name, work, agent, free_slots),
            None => self.join(name, work, agent),
        };
        if let Some(failure) = self.settings.failures.get(name).or(work.and_then(|work| work.failure.as_ref())) {
            return ImportOutcome::failed("InstallFailed", failure);
        }
        if outcome == ImportOutcome::imported() && rule.max_mode() > Mode::Enforce {
            return ImportOutcome::new(
                SourceState::Imported,
                "ModeLimited",
                "its agent has the mode Enforce, since a ManifestWork never installs a higher one",
            );
        }
        outcome
    }

    /// Keeps a working token in the ManifestWork of a cluster that has no key.
    fn join(&mut self, name: &str, work: Option<&AgentWork>, agent: AgentSpec) -> ImportOutcome {
        let expires = work
            .and_then(|work| work.record.as_ref())
            .filter(|record| record.agent == agent)
            .and_then(|record| record.token_expires);
        match expires.and_then(|expires| Duration::try_from(self.date.duration_until(expires)).ok()) {
            Some(left) => self.due = Some(self.due.map_or(left, |due| due.min(left))),
            None => {
                let resource_version = work.map(|work| work.resource_version.clone());
                self.writes.push(WorkWrite {
                    cluster: name.into(),
                    resource_version,
                    agent,
                    spent_token: None,
                    upgrading: false,
                });
            }
        }
        ImportOutcome::waiting(
            "AgentNotJoined",
            "its agent has not joined yet; if this lasts, see its ManifestWork and `berth check` there",
        )
    }

    /// Takes the token out of the ManifestWork of a cluster that has joined, and keeps its agent as the policy says.
    fn keep(&mut self, name: &str, work: &AgentWork, mut agent: AgentSpec, free_slots: &mut usize) -> ImportOutcome {
        let Some(record) = &work.record else { return ImportOutcome::imported() };
        let is_connected = self.index.live_report(name, self.now).is_some();
        let mut upgrading =
            record.upgrading && !(is_connected && work.rolled_out.as_ref() == Some(&record.agent.image));
        let mut outcome = ImportOutcome::imported();
        // An agent that does not run has nothing to lose. One that runs may have lost its connection only for a moment.
        let is_running = is_connected || work.rolled_out.is_some();
        if agent.image != record.agent.image && is_running && !record.upgrading {
            if let Some(left) = free_slots.checked_sub(1).filter(|_| is_connected) {
                (*free_slots, upgrading) = (left, true);
            } else {
                outcome = ImportOutcome::waiting(
                    "UpgradeQueued",
                    format!(
                        "its agent gets {} once it is connected, and after those that are being upgraded",
                        agent.image
                    ),
                );
                // A new chart may not suit the old image, so only a lower mode is worth a write.
                agent = AgentSpec { max_mode: agent.max_mode.min(record.agent.max_mode), ..record.agent.clone() };
            }
        }
        upgrading |= record.upgrading && agent.image != record.agent.image;
        if upgrading {
            outcome = ImportOutcome::waiting("Upgrading", format!("its agent does not run {} yet", agent.image));
        }
        if agent != record.agent || record.token_expires.is_some() || upgrading != record.upgrading {
            let (resource_version, spent_token) = (Some(work.resource_version.clone()), Some(record.token_id.clone()));
            self.writes.push(WorkWrite { cluster: name.into(), resource_version, agent, spent_token, upgrading });
        }
        if outcome.state == SourceState::Imported { self.connection(name, outcome) } else { outcome }
    }

    /// `imported`, unless the cluster's agent is not connected.
    fn connection(&self, name: &str, imported: ImportOutcome) -> ImportOutcome {
        if self.index.live_report(name, self.now).is_some() {
            return imported;
        }
        ImportOutcome::waiting(
            "AgentNotConnected",
            "its agent is not connected; run `berth check` there, and `berth join` if it has lost its key",
        )
    }
}

#[cfg(test)]
mod tests;
