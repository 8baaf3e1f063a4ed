//! One stream to the hub: receives entries and sends reports.
//!
//! Policies count as confirmed only while the stream is open and this cluster's API server is healthy.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use berth_crds::berth::{Capabilities, MAX_FOOTPRINTS, PlacementName, Warning};
use berth_proto::v1;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Streaming};

use super::{
    dial::explain,
    exchanges::{Exchanges, Heard},
    identity::{Connection, Identity},
    report_sender::ReportSender,
    settle::Desired,
    shared::{Link, OnDrop},
    state::LinkState,
};
use crate::{channels::publish, policies::ConfirmedGenerations};

const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the greeting waits for the inventory.
const INVENTORY_TIMEOUT: Duration = Duration::from_secs(5);
/// The shortest time between two messages to the hub.
const SEND_INTERVAL: Duration = Duration::from_millis(100);

/// The channels between the sessions of one term of leadership and that term's other tasks.
#[derive(Default)]
pub struct TermChannels {
    /// Why the cluster's own API server is failing. It is empty while that is well.
    pub api_failure: watch::Sender<String>,
    /// `None` until it is known.
    pub inventory: watch::Sender<Option<v1::Inventory>>,
    /// What is wrong with the Assignments.
    pub warnings: watch::Sender<Vec<v1::Warning>>,
    /// `None` while it is not known what the hub wants.
    pub desired: watch::Sender<Option<Desired>>,
}

/// How a session ends without a failure. The next one starts at once.
pub enum SessionEnd {
    NotAccepted,
    CertificateDue,
}

pub struct Session<'a> {
    pub link: &'a Link,
    pub term: &'a TermChannels,
}

impl Session<'_> {
    /// Holds a stream, and sets `opened_at` once it is open.
    ///
    /// `recovered_at` is when the last outage ended. It outlasts a session, since renewing the certificate is no outage.
    pub async fn run(
        &self,
        identity: &mut Identity,
        agent_id: &str,
        recovered_at: &mut Option<Instant>,
        opened_at: &mut Option<Instant>,
    ) -> anyhow::Result<SessionEnd> {
        let Some(mut connection) = identity.connect().await? else { return Ok(SessionEnd::NotAccepted) };
        let hello = v1::Hello { wants_report_answers: true, ..hello(&connection, agent_id) };
        let renew_in = connection.renew_in;
        let wrong_token = connection.wrong_token.take();
        let (states, outgoing) = mpsc::channel(1);
        let heard = Heard::default();
        let receive = async {
            let updates = open(identity, &mut connection, outgoing).await?;
            *opened_at = Some(Instant::now());
            tracing::info!(cluster = connection.cluster, "connected to the hub");
            self.link.connected.set(1);
            self.link.state.send_replace(Some(LinkState::Connected));
            self.receive_updates(updates, &heard, recovered_at).await
        };
        let exchanges = Exchanges { channels: &self.link.channels, heard: &heard, states: &states };
        let _open = OnDrop(|| {
            self.link.connected.set(0);
            self.set_desired(None);
            publish(&self.link.channels.preview_requests, Vec::new());
        });
        tokio::select! {
            Err(error) = receive => Err(error),
            never = self.send_states(hello, wrong_token, &heard, &states) => match never {},
            never = exchanges.run() => match never {},
            () = sleep(renew_in) => Ok(SessionEnd::CertificateDue),
        }
    }

    fn set_desired(&self, desired: Option<Desired>) {
        let confirmation = desired
            .as_ref()
            .map(|desired| Arc::new(ConfirmedGenerations::of(&desired.entries, &desired.restrictions.restrictions)));
        publish(&self.link.channels.confirmation, confirmation);
        self.term.desired.send_replace(desired);
    }

    async fn receive_updates(
        &self,
        mut updates: Streaming<v1::Update>,
        heard: &Heard,
        recovered_at: &mut Option<Instant>,
    ) -> anyhow::Result<Infallible> {
        let mut entries = BTreeMap::<PlacementName, v1::Entry>::new();
        // The hub sends a large change as a batch of several updates, and marks the last.
        let mut is_batch_complete = false;
        // The Footprints and the guests of the batch that is arriving, if it changes them. A stream begins with none.
        let mut new_footprints = Some(v1::Footprints::default());
        let mut new_guests = Some(v1::GuestRequests::default());
        let mut restrictions = v1::Restrictions::default();
        let mut api_failure = self.term.api_failure.subscribe();
        loop {
            let update = tokio::select! {
                _ = api_failure.changed() => None,
                update = updates.message() => {
                    let Some(update) = update.map_err(explain)? else { bail!("the hub closed the stream") };
                    Some(update)
                }
            };
            if let Some(update) = update {
                if update.ping {
                    heard.ping.notify_one();
                    continue;
                }
                if update.recorded.is_some() {
                    heard.moves_recorded.notify_one();
                    continue;
                }
                if update.report_received {
                    heard.reports_answered.send_modify(|count| *count += 1);
                    continue;
                }
                for placement in update.removed {
                    entries.remove(&placement.into());
                }
                for entry in update.entries {
                    if let Some(placement) = entry.placement.clone() {
                        entries.insert(placement.into(), entry);
                    }
                }
                is_batch_complete = update.complete;
                new_footprints = update.footprints.or(new_footprints);
                if is_batch_complete && let Some(v1::Footprints { mut footprints }) = new_footprints.take() {
                    footprints.truncate(MAX_FOOTPRINTS);
                    publish(&self.link.channels.footprints, footprints);
                }
                restrictions = update.restrictions.unwrap_or(restrictions);
                if let Some(v1::PreviewRequests { requests }) = update.previews {
                    publish(&self.link.channels.preview_requests, requests);
                }
                new_guests = update.guests.or(new_guests);
                if is_batch_complete && let Some(guests) = new_guests.take() {
                    publish(&self.link.channels.guest_requests, guests);
                }
            }
            // An outage of this cluster's own API server gets it tainted too, so it counts like one of the link.
            if !api_failure.borrow_and_update().is_empty() {
                *recovered_at = None;
                self.set_desired(None);
            } else if is_batch_complete {
                let recovered_at = *recovered_at.get_or_insert_with(Instant::now);
                let (entries, stored_serial) = (entries.clone(), heard.stored_serial.clone());
                self.set_desired(Some(Desired {
                    recovered_at,
                    entries,
                    restrictions: restrictions.clone(),
                    stored_serial,
                }));
            } else {
                // On a slow link, a restriction could wait long at the end of this batch.
                publish(&self.link.channels.confirmation, None);
            }
            if is_batch_complete {
                publish(&heard.first_batch, true);
            }
        }
    }

    /// Sends each part of the agent's state whenever it changes. A slow hub gets only the newest.
    async fn send_states(
        &self,
        hello: v1::Hello,
        wrong_token: Option<String>,
        heard: &Heard,
        states: &mpsc::Sender<v1::AgentState>,
    ) -> Infallible {
        let channels = &self.link.channels;
        let mut api_failure = self.term.api_failure.subscribe();
        let mut inventory = self.term.inventory.subscribe();
        let mut warnings = self.term.warnings.subscribe();
        let mut node_reports = channels.node_reports.subscribe();
        let mut label_reports = channels.label_reports.subscribe();
        let mut import_reports = channels.import_reports.subscribe();
        let mut footprint_reports = channels.footprint_reports.subscribe();
        let mut guest_reports = channels.guest_reports.subscribe();
        let mut confirmation = channels.confirmation.subscribe();
        let mut reports_answered = heard.reports_answered.subscribe();
        let mut first_batch = heard.first_batch.subscribe();
        let mut report_sender = ReportSender::default();
        let wrong_token = wrong_token.map(|message| v1::Warning {
            reason: Warning::WRONG_TOKEN.into(),
            message,
            ..v1::Warning::default()
        });
        let mut sent = v1::AgentState { guests: Some(v1::GuestReports::default()), ..v1::AgentState::default() };

        // The hub marks the cluster available as soon as it is greeted, and Placements need its claims by then.
        let _ = timeout(INVENTORY_TIMEOUT, inventory.wait_for(Option::is_some)).await;
        while let Ok(permit) = states.reserve().await {
            let health = v1::Health {
                failure: api_failure.borrow_and_update().clone(),
                warnings: wrong_token.iter().chain(&*warnings.borrow_and_update()).cloned().collect(),
            };
            // An empty report is sent too. Otherwise the last one would stand, although nothing is observed any more.
            let mut reports = node_reports.borrow_and_update().clone();
            reports.extend_from_slice(&label_reports.borrow_and_update());
            reports.extend_from_slice(&import_reports.borrow_and_update());
            // Without a confirmation, the counts are for an earlier stream's Footprints, or the API server is failing.
            let mut room = berth_proto::write_room(&footprint_reports.borrow_and_update());
            if confirmation.borrow_and_update().is_none() {
                room = v1::Room::default();
            }
            let report = report_sender.next(
                berth_proto::write_report(&reports),
                *reports_answered.borrow_and_update(),
                *first_batch.borrow_and_update(),
            );
            let state = v1::AgentState {
                hello: if_unsent(&mut sent.hello, Some(hello.clone())),
                health: if_unsent(&mut sent.health, Some(health)),
                inventory: if_unsent(&mut sent.inventory, inventory.borrow_and_update().clone()),
                room: if_unsent(&mut sent.room, Some(room)),
                ..report
            };
            drop(reports);
            if state == v1::AgentState::default() {
                // The answer to a ping needs the permit.
                drop(permit);
            } else {
                permit.send(state);
            }
            // These go in a message of their own, since the two together could exceed the size of one.
            let guests = berth_proto::write_guests(&guest_reports.borrow_and_update());
            if let guests @ Some(_) = if_unsent(&mut sent.guests, Some(guests)) {
                let _ = states.send(v1::AgentState { guests, ..v1::AgentState::default() }).await;
            }
            sleep(SEND_INTERVAL).await;
            tokio::select! {
                _ = api_failure.changed() => {}
                _ = inventory.changed() => {}
                _ = warnings.changed() => {}
                _ = node_reports.changed() => {}
                _ = label_reports.changed() => {}
                _ = import_reports.changed() => {}
                _ = footprint_reports.changed() => {}
                _ = guest_reports.changed() => {}
                _ = confirmation.changed() => {}
                _ = reports_answered.changed() => {}
                _ = first_batch.changed() => {}
            }
        }
        // The receiving side reports why the stream has ended.
        std::future::pending().await
    }
}

/// Returns `current` unless it is what was last sent, and notes it as sent.
fn if_unsent<T: Clone + PartialEq>(sent: &mut Option<T>, current: Option<T>) -> Option<T> {
    if current.is_none() || current == *sent {
        return None;
    }
    sent.clone_from(&current);
    current
}

pub fn hello(connection: &Connection, agent_id: &str) -> v1::Hello {
    v1::Hello {
        cluster: connection.cluster.clone(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities: Capabilities::all().names(),
        kube_system_uid: connection.kube_system_uid.clone(),
        agent_id: agent_id.into(),
        ..v1::Hello::default()
    }
}

pub async fn open(
    identity: &mut Identity,
    connection: &mut Connection,
    outgoing: mpsc::Receiver<v1::AgentState>,
) -> anyhow::Result<Streaming<v1::Update>> {
    let opened = timeout(OPEN_TIMEOUT, connection.hub.open(ReceiverStream::new(outgoing))).await;
    match opened.context("the hub does not answer")? {
        Ok(updates) => Ok(updates.into_inner()),
        Err(status) => {
            // TLS 1.3 reports a refused certificate only now, and not always by name.
            if status.code() != Code::AlreadyExists {
                identity.distrust_certificate();
            }
            Err(explain(status))
        }
    }
}
