//! Waits until every cluster has confirmed a Pause, or cannot evict for another reason.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use berth_crds::{
    berth::{Capabilities, Capability, ClusterReport, Link, Pause, PauseScope},
    condition,
    ocm::{AVAILABLE, ManagedCluster},
};
use berth_hub::cluster_hash::{self, ClusterHash};
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, api::ApiResource};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{
    connection::{self, failed},
    observe::heartbeat::live_replicas,
    output::{self, Tone, count, progress},
};

/// An agent whose stream is dead has lost its permission to evict after this long.
const PERMISSION_LASTS: Duration = Duration::from_secs(35);
/// How long a cluster that has long been away is waited for, in case it has just come back.
const RETURN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

pub struct Covered {
    pub name: String,
    hash: ClusterHash,
    /// Since when the hub has known it to have no stream, if it does.
    away_since: Option<Timestamp>,
}

/// Why a cluster has not confirmed, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Reason {
    NotStopped,
    NoAnswer,
    AgentTooOld,
    NotConnected,
}

#[derive(Serialize)]
struct Unconfirmed {
    name: String,
    reason: Reason,
    message: &'static str,
}

#[derive(Serialize)]
pub struct Outcome {
    name: String,
    /// Whether no eviction can start in any of the clusters.
    pub stopped: bool,
    clusters: usize,
    confirmed: usize,
    unconfirmed: Vec<Unconfirmed>,
}

impl Reason {
    /// `link` is the cluster's stream, if that is open on a replica which is alive.
    fn of(link: Option<&Link>, is_withheld: bool) -> Self {
        match link {
            None => Self::NotConnected,
            Some(link) if Capabilities::from_names(&link.capabilities).contains(Capability::Restrictions) => {
                Self::NoAnswer
            }
            Some(_) if is_withheld => Self::AgentTooOld,
            Some(_) => Self::NotStopped,
        }
    }

    fn may_evict(self) -> bool {
        matches!(self, Self::NotStopped | Self::NoAnswer)
    }

    fn message(self) -> &'static str {
        match self {
            Self::NotStopped => {
                "IT MAY STILL EVICT: its hub replica has not acted on the Pause. Finish the hub's upgrade, or stop the agent"
            }
            Self::NoAnswer => {
                "IT MAY STILL EVICT: its agent is connected, and has not answered. Read the agent's log, or stop the agent"
            }
            Self::AgentTooOld => {
                "Its agent is too old for a Pause, so the hub withholds every spec that evicts, and edits of those. It may still write labels"
            }
            Self::NotConnected => {
                "Its agent has lost the hub or its own API server, and so evicts nothing. Until it is back, it may still add labels and taints"
            }
        }
    }
}

pub async fn covered_clusters(client: &Client, scope: &PauseScope) -> Result<Vec<Covered>> {
    let mut covered = Vec::new();
    for document in connection::list(client, &ApiResource::erase::<ManagedCluster>(&())).await? {
        let metadata = kube::api::ObjectMeta::deserialize(&document.object["metadata"])?;
        let conditions = Vec::deserialize(&document.object["status"]["conditions"]).unwrap_or_default();
        let away_since = match condition::find(&conditions, AVAILABLE) {
            Some(available) => (available.status == "Unknown").then_some(available.last_transition_time.0),
            None => Some(Timestamp::UNIX_EPOCH),
        };
        let cluster = ManagedCluster { metadata, ..ManagedCluster::default() };
        if scope.covers_cluster(cluster.labels()) {
            covered.push(Covered { name: cluster.name_any(), hash: cluster_hash::of(&cluster), away_since });
        }
    }
    Ok(covered)
}

pub async fn wait(client: &Client, pause: &Pause, mut waiting: Vec<Covered>) -> Result<Outcome> {
    let _progress = progress("Waiting for the agents to confirm");
    let (name, clusters, started) = (pause.name_any(), waiting.len(), Instant::now());
    let created = pause.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    let has_long_been_away = |cluster: &Covered| {
        cluster
            .away_since
            .is_some_and(|since| created.duration_since(since) >= PERMISSION_LASTS.try_into().unwrap_or_default())
    };
    let mut may_end_early = true;
    let unconfirmed = loop {
        let stored =
            Api::<Pause>::all(client.clone()).get_opt(&name).await.map_err(|error| failed("read the Pause", error))?;
        let stored = stored.filter(|stored| stored.uid() == pause.uid() && stored.spec == pause.spec);
        let status = stored.context("somebody has deleted or edited it")?.status.unwrap_or_default();
        let [confirmed, withheld] =
            [status.confirmed_clusters, status.withheld_clusters].map(|set| cluster_hash::read(&set));
        waiting.retain(|cluster| !confirmed.contains(&cluster.hash));
        if waiting.is_empty() {
            break Vec::new();
        }
        let is_over = started.elapsed() >= PERMISSION_LASTS;
        if is_over || (may_end_early && started.elapsed() >= RETURN && waiting.iter().all(has_long_been_away)) {
            let unconfirmed = explain(client, &waiting, &withheld).await?;
            if is_over || unconfirmed.iter().all(|cluster| cluster.reason == Reason::NotConnected) {
                break unconfirmed;
            }
            may_end_early = false;
        }
        sleep(POLL).await;
    };
    // This goes by the hub's clock.
    let has_expired = pause.spec.until.as_ref().is_some_and(|until| until.0 <= created + started.elapsed());
    ensure!(!has_expired, "it has expired already; give a longer --for, and check this machine's clock");
    let stopped = !unconfirmed.iter().any(|cluster| cluster.reason.may_evict());
    Ok(Outcome { name, stopped, clusters, confirmed: clusters - unconfirmed.len(), unconfirmed })
}

async fn explain(client: &Client, clusters: &[Covered], withheld: &BTreeSet<ClusterHash>) -> Result<Vec<Unconfirmed>> {
    let reports = connection::list(client, &ApiResource::erase::<ClusterReport>(&())).await?;
    let links =
        reports.iter().filter_map(|report| Some((report.key().name, Link::deserialize(&report.object["link"]).ok()?)));
    // Without the permission to list Leases, every replica counts as alive.
    let alive = live_replicas(client).await;
    let is_open = |link: &Link| {
        link.connected && link.failure.is_empty() && alive.as_ref().is_none_or(|alive| alive.contains(&link.replica))
    };
    let open = BTreeMap::from_iter(links.filter(|(_, link)| is_open(link)));
    let mut unconfirmed = Vec::from_iter(clusters.iter().map(|Covered { name, hash, .. }| {
        let reason = Reason::of(open.get(name.as_str()), withheld.contains(hash));
        Unconfirmed { name: name.clone(), reason, message: reason.message() }
    }));
    unconfirmed.sort_by_key(|cluster| cluster.reason);
    Ok(unconfirmed)
}

impl Outcome {
    pub fn describe(&self, scope: &PauseScope) -> Vec<String> {
        let Self { name, confirmed, .. } = self;
        let clusters = count(self.clusters, "cluster", "clusters");
        let mut lines = vec![Tone::Bold.paint(&format!("The Pause {name} applies to {scope}."))];
        lines.push(Tone::Plain.paint(&format!("{confirmed} of {clusters} confirmed it.")));
        for group in self.unconfirmed.chunk_by(|a, b| a.reason == b.reason) {
            let (Unconfirmed { reason, message, .. }, names) = (&group[0], group.iter().map(|cluster| &cluster.name));
            let tone = if reason.may_evict() { Tone::Bad } else { Tone::Plain };
            lines.push(tone.paint(&format!("{reason:?}: {message}.")));
            lines.extend(
                Vec::from_iter(names).chunks(10).map(|row| tone.paint(&format!("  {}", output::join_first(row, 10)))),
            );
        }
        if self.stopped {
            let or_its_end = scope.until.map(|until| format!(" {until:.0}, or")).unwrap_or_default();
            lines.push(Tone::Good.paint(&format!("No eviction starts there until{or_its_end}: berth resume {name}")));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_agent_counts_as_stopped_only_if_the_hub_says_that_it_withholds_its_specs() {
        let (older, current) = (Link::default(), Link { capabilities: Capabilities::all().names(), ..Link::default() });
        let reasons = [(None, false), (Some(&current), false), (Some(&older), true), (Some(&older), false)];
        let expected = [Reason::NotConnected, Reason::NoAnswer, Reason::AgentTooOld, Reason::NotStopped];
        assert_eq!(reasons.map(|(link, is_withheld)| Reason::of(link, is_withheld)), expected);
    }
}
