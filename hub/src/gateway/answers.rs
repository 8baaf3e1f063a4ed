//! Stores what an agent sends beside its state: its moves for the history, and its answers to Previews.

use std::{convert::Infallible, time::Duration};

use berth_crds::berth::{EntryType, HistoryEntry, Preview, PreviewAnswer, Topic};
use berth_proto::v1;
use berth_runtime::pace::RateLimit;
use jiff::Timestamp;
use kube::api::ApiResource;
use serde_json::json;
use tokio::{sync::mpsc, time::sleep};
use tonic::Status;

use super::{outbox::Outbox, session::Session};
use crate::write::{self, Write};

/// The rate at which one stream may add to the history. A move is reported at its start and at its end.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);
const REPORT_BURST: u32 = 200;

/// Tells the agent once each message is stored. Until then, the agent keeps its reports.
pub(super) async fn record_moves(
    session: &Session,
    mut sent: mpsc::Receiver<Box<v1::MoveReports>>,
    outbox: &Outbox,
) -> Result<Infallible, Status> {
    let mut rate = RateLimit::new(REPORT_INTERVAL, REPORT_BURST);
    while let Some(reports) = sent.recv().await {
        let entries = entries(&session.identity.cluster, &reports, Timestamp::now());
        for _ in &entries {
            while !rate.allows() {
                sleep(REPORT_INTERVAL).await;
            }
        }
        if !Box::pin(session.gateway.history.record_and_wait(Topic::Moves, entries)).await {
            return Err(Status::unavailable("the hub is stopping"));
        }
        outbox.send(session, v1::Update { recorded: Some(v1::RecordedMoves {}), ..v1::Update::default() }).await?;
    }
    std::future::pending().await
}

/// Each ID begins with the cluster's name, so no agent can replace another's entry.
fn entries(cluster: &str, sent: &v1::MoveReports, now: Timestamp) -> Vec<HistoryEntry> {
    let dropped = |id: String, count: u32, why: &str| HistoryEntry {
        cluster: cluster.into(),
        count: Some(count),
        detail: why.into(),
        ..HistoryEntry::new(EntryType::EntriesDropped, id, now)
    };
    let (reports, unread) = berth_proto::read_moves(sent);
    let mut entries = Vec::new();
    if unread > 0 {
        entries.push(dropped(format!("{cluster}/{now}"), unread as u32, "the hub cannot read these reports of moves"));
    }
    for report in reports {
        let id = format!("{cluster}/{}", report.pod_uid);
        if report.dropped_before > 0 {
            let why = "too many reports of moves waited at the agent";
            entries.push(dropped(format!("{id}/before"), report.dropped_before, why));
        }
        entries.push(HistoryEntry::of_move(id, cluster, report));
    }
    entries
}

pub(super) async fn store_previews(
    session: &Session,
    mut sent: mpsc::Receiver<Box<v1::PreviewAnswer>>,
) -> Result<Infallible, Status> {
    while let Some(answer) = sent.recv().await {
        // A write is tried for as long as the Preview waits for it.
        while let Some(write) = preview_write(session, &answer).map(|write| vec![write])
            && let Some(pause) = Box::pin(write::send_all(&session.gateway.client, write)).await
        {
            sleep(pause).await;
        }
    }
    std::future::pending().await
}

/// `None` unless the cluster has been asked, and has not answered.
fn preview_write(session: &Session, sent: &v1::PreviewAnswer) -> Option<Write> {
    let (index, cluster) = (session.gateway.fleet.read(), &session.identity.cluster);
    let (key, preview) = index.previews_asking(cluster).find(|(_, preview)| preview.uid == sent.uid)?;
    let answer = serde_json::from_str::<PreviewAnswer>(&sent.answer_json).ok().map(|answer| json!(answer));
    let answer = answer.filter(|answer| answer.to_string().len() <= preview.max_bytes);
    let answer =
        answer.unwrap_or_else(|| json!(PreviewAnswer::unanswered("its answer is too long, or cannot be read")));
    Some(Write {
        resource: ApiResource::erase::<Preview>(&()),
        namespace: Some(key.namespace.to_string()),
        name: key.name.to_string(),
        patch: json!({"status": {"answers": {cluster: answer}}}),
    })
}
