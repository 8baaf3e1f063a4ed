//! Records moves and refusals as Events, on a pod's owner and on that owner's Deployment.
//!
//! The engine never waits here. Its notices go through a bounded queue to a task that finds the Deployment and hands
//! both Events to the process's writer. An Event's name is a digest of what it says, so neither a restart nor a new
//! leader repeats one that still exists.

use std::{collections::HashMap, time::Duration};

use berth_crds::berth::{Finding, FindingType, Mode, Move, MoveReport, MoveResult, Owner, PolicyReport, Restriction};
use berth_runtime::{
    api::describe,
    events::{Event, Recorder, Severity},
    health::Health,
    pace::Backoff,
    pki::sha256_hex,
    tasks::Tasks,
};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use prometheus_client::metrics::counter::Counter;
use serde::Deserialize;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{cache::ViewData, reads::get_owner};

const CONTROLLER: &str = "berth-agent";
const QUEUE: usize = 512;
/// Refusals leave this much of the queue to moves. One that does not fit is offered again after the next evaluation.
const KEPT_FOR_MOVES: usize = 256;
const NOTICE_INTERVAL: Duration = Duration::from_millis(200);
const OWNER_READ_ATTEMPTS: usize = 3;
/// A refusal that has been absent for this long gets a new Event.
const FORGET: Duration = Duration::from_secs(3600);
/// A refusal gets an Event once it has lasted this long. After a healthy move, the counts of an owner and of a
/// disruption budget lag behind for a moment.
const REFUSED_FOR: Duration = Duration::from_secs(5);
/// Findings that get no Event: the pod only waits for other moves or for the hub, or its move has Events of its own.
const SILENT_REASONS: [&str; 7] = [
    "Queued",
    "Moving",
    "MoveFailed",
    "HubUnconfirmed",
    Restriction::PAUSED,
    Restriction::OUTSIDE_WINDOW,
    Restriction::STRICTER_EDIT,
];

#[derive(Clone, Copy)]
enum Reason {
    Started,
    Moved,
    Failed,
    Dropped,
    Refused,
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::Started => "MoveStarted",
            Self::Moved => "Moved",
            Self::Failed => "MoveFailed",
            Self::Dropped => "MoveDropped",
            Self::Refused => "MoveRefused",
        }
    }

    fn severity(self) -> Severity {
        match self {
            Self::Started | Self::Moved | Self::Dropped => Severity::Normal,
            Self::Failed | Self::Refused => Severity::Warning,
        }
    }
}

/// What an owner and its Deployment each get an Event for.
struct Notice {
    /// Equal for notices that say the same thing.
    digest: u64,
    namespace: String,
    owner: Owner,
    reason: Reason,
    message: String,
}

pub struct Events {
    queue: mpsc::Sender<Notice>,
    /// When each notice that has been queued was last true.
    queued: HashMap<u64, Instant>,
    /// When each refusal of the last evaluation is due for its Event.
    due: HashMap<u64, Instant>,
}

impl Events {
    pub fn start(client: Client, health: &Health, tasks: &mut Tasks) -> Self {
        let dropped = health.metric("events_dropped", "Events that were not recorded", Counter::default());
        // The notices are paced already.
        let (recorder, writing) = Recorder::new(client.clone(), CONTROLLER, Duration::ZERO, dropped);
        let (queue, notices) = mpsc::channel(QUEUE);
        tasks.spawn("Event writer", writing);
        tasks.spawn("move notices", record_all(client, notices, recorder));
        Self { queue, queued: HashMap::new(), due: HashMap::new() }
    }

    pub fn record_step(&mut self, record: &Move, report: &MoveReport) {
        let (Move { policy, pod, .. }, why) = (record, &report.detail);
        let (reason, text) = match report.result {
            MoveResult::Started if report.restores => {
                (Reason::Started, format!("evicts {pod}, to return it to its own constraints"))
            }
            MoveResult::Moved if report.restores => {
                (Reason::Moved, format!("has restored {pod}: its replacement is Ready, and not steered by the policy"))
            }
            MoveResult::Started => (Reason::Started, format!("evicts {pod}, which is not where the policy wants it")),
            MoveResult::Moved => (
                Reason::Moved,
                format!("has moved {pod}: its replacement is Ready on a node that satisfies the policy"),
            ),
            MoveResult::Failed => (
                Reason::Failed,
                format!(
                    "failed to move {pod}: {why}. Remedy: repair the workload, then change the policy to try again"
                ),
            ),
            MoveResult::Dropped => (
                Reason::Dropped,
                format!("no longer follows the move of {pod}: the pod stayed, or its owner or the policy has changed"),
            ),
        };
        let digest = digest(&format!("{} {} {}", record.pod_uid, record.started_at.0.as_second(), reason.name()));
        self.enqueue(digest, 0, || Notice {
            digest,
            namespace: record.namespace.clone(),
            owner: record.owner.clone(),
            reason,
            message: format!("NodePlacement {policy} {text}"),
        });
    }

    /// Records why a policy in the mode Evict leaves an owner's pods where they are: once for each reason and generation.
    ///
    /// `reports` has one report for each of the view's policies, in their order.
    pub fn record_refusals(&mut self, reports: &[PolicyReport], view: &ViewData) {
        let now = Instant::now();
        let earlier = std::mem::take(&mut self.due);
        for (policy, report) in view.policies.iter().zip(reports).filter(|(policy, _)| policy.mode == Mode::Evict) {
            for Finding { namespace, name, reason, message, remedy, .. } in
                report.findings.iter().filter(|finding| is_refusal(finding))
            {
                let pod = view.cluster.pods.get(namespace).and_then(|pods| pods.get(name.as_str()));
                let Some(pod) = pod else { continue };
                let owner = pod.owner.as_deref().cloned().unwrap_or_else(|| Owner {
                    api_version: "v1".into(),
                    kind: "Pod".into(),
                    name: name.clone(),
                    uid: pod.uid.to_string(),
                });
                let digest = digest(&format!("{} {} {} {reason}", owner.uid, policy.id.uid, policy.id.generation));
                let due = earlier.get(&digest).copied().unwrap_or(now + REFUSED_FOR);
                self.due.insert(digest, due);
                if now < due {
                    continue;
                }
                let policy = &policy.id.name;
                self.enqueue(digest, KEPT_FOR_MOVES, || Notice {
                    digest,
                    namespace: namespace.clone(),
                    owner,
                    reason: Reason::Refused,
                    message: format!(
                        "NodePlacement {policy} does not move {name} ({reason}): {message}. Remedy: {remedy}"
                    ),
                });
            }
        }
        self.queued.retain(|_, last_true| now - *last_true < FORGET);
    }

    /// When each refusal needs an evaluation, to see whether it has lasted.
    pub fn due(&self) -> impl Iterator<Item = Instant> {
        self.due.values().copied()
    }

    fn enqueue(&mut self, digest: u64, leave_free: usize, notice: impl FnOnce() -> Notice) {
        let is_queued = self.queued.contains_key(&digest)
            || (self.queue.capacity() > leave_free && self.queue.try_send(notice()).is_ok());
        if is_queued {
            self.queued.insert(digest, Instant::now());
        }
    }
}

fn is_refusal(finding: &Finding) -> bool {
    finding.type_.parse() == Ok(FindingType::Misplaced) && !SILENT_REASONS.contains(&finding.reason.as_str())
}

/// It names stored Events, so it must be the same in every release.
fn digest(text: &str) -> u64 {
    u64::from_str_radix(&sha256_hex(text.as_bytes())[..16], 16).unwrap_or_default()
}

async fn record_all(client: Client, mut notices: mpsc::Receiver<Notice>, recorder: Recorder) -> anyhow::Result<()> {
    while let Some(notice) = notices.recv().await {
        recorder.record(event(&notice, &notice.owner));
        if let Some(deployment) = find_deployment(&client, &notice).await {
            recorder.record(event(&notice, &deployment));
        }
        sleep(NOTICE_INTERVAL).await;
    }
    Ok(())
}

/// The controller of the notice's owner, if that owner is a ReplicaSet.
async fn find_deployment(client: &Client, notice: &Notice) -> Option<Owner> {
    if notice.owner.kind != "ReplicaSet" {
        return None;
    }
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));
    for _ in 0..OWNER_READ_ATTEMPTS {
        match get_owner(client, &notice.namespace, &notice.owner).await {
            Ok(replica_set) => {
                let replica_set = replica_set?;
                let owners = replica_set["metadata"]["ownerReferences"].as_array()?;
                return Owner::deserialize(owners.iter().find(|owner| owner["controller"] == true)?).ok();
            }
            Err(error) => {
                tracing::warn!(namespace = notice.namespace, error = describe(&error), "cannot read a ReplicaSet");
                sleep(backoff.pause()).await;
            }
        }
    }
    None
}

fn event(notice: &Notice, about: &Owner) -> Event {
    Event {
        regarding: ObjectReference {
            api_version: Some(about.api_version.clone()),
            kind: Some(about.kind.clone()),
            namespace: Some(notice.namespace.clone()),
            name: Some(about.name.clone()),
            uid: Some(about.uid.clone()),
            ..ObjectReference::default()
        },
        related: None,
        controller: CONTROLLER,
        severity: notice.reason.severity(),
        reason: notice.reason.name(),
        action: "Move",
        note: notice.message.clone(),
        id: Some(digest(&format!("{} {}", notice.digest, about.uid))),
        is_routine: false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_queued_once_and_one_that_does_not_fit_can_be_offered_again() {
        let (queue, mut notices) = mpsc::channel(2);
        let mut events = Events { queue, queued: HashMap::new(), due: HashMap::new() };
        let mut offer = |offers: &[(u64, usize)]| {
            for &(digest, leave_free) in offers {
                let (api_version, kind, name, uid, namespace, message) = Default::default();
                let owner = Owner { api_version, kind, name, uid };
                let notice = Notice { digest, namespace, owner, reason: Reason::Moved, message };
                events.enqueue(digest, leave_free, || notice);
            }
            std::iter::from_fn(|| Some(notices.try_recv().ok()?.digest)).collect::<Vec<_>>()
        };
        assert_eq!(offer(&[(1, 1), (1, 0), (2, 1), (3, 0), (4, 0)]), [1, 3]);
        assert_eq!(offer(&[(1, 1), (2, 1), (3, 0)]), [2]);
    }

    #[test]
    fn a_digest_is_the_start_of_the_sha_256() {
        assert_eq!(digest("abc"), 0xba78_16bf_8f01_cfea);
    }
}
