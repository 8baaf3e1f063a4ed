//! One stream to the hub. While it is open and this cluster is well, what the hub wants is known and may be acted on.

use std::{cell::Cell, collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use berth_crds::berth::{Capabilities, MAX_FOOTPRINTS, NODE_PLACEMENT, PlacementName, Warning};
use berth_proto::v1;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Streaming};

use super::{
    Finally, Link, LinkState,
    dial::explain,
    identity::{Connection, Identity},
    inventory::ClusterStatus,
    settle::Desired,
};
use crate::authority::ConfirmedGenerations;

/// What a stream reads from and writes to.
pub struct Session<'a> {
    pub link: &'a Link,
    pub local: &'a watch::Sender<ClusterStatus>,
    pub wanted: &'a watch::Sender<Option<Desired>>,
    /// When the last outage ended. Changing streams to renew the certificate is no outage.
    pub recovered: Cell<Option<Instant>>,
    /// What is amiss with the Assignments.
    pub warnings: &'a watch::Sender<Vec<v1::Warning>>,
}

/// Holds a stream until it fails, or until the certificate is due for renewal. It sets `opened` once there is one.
pub async fn run_session(
    identity: &mut Identity,
    agent_id: &str,
    ends: &Session<'_>,
    opened: &mut Option<Instant>,
) -> anyhow::Result<()> {
    let Some(mut connection) = identity.connect().await? else {
        ends.recovered.set(None);
        ends.link.state.send_replace(Some(LinkState::NotAccepted));
        return Ok(());
    };
    let (hello, renew_in, wrong_token) =
        (hello(&connection, agent_id), connection.renew_in, connection.wrong_token.take());
    let ((states, outgoing), pinged) = (mpsc::channel(1), Notify::new());
    let receive = async {
        let updates = open(identity, &mut connection, outgoing).await?;
        *opened = Some(Instant::now());
        tracing::info!(cluster = connection.cluster, "connected to the hub");
        ends.link.connected.set(1);
        ends.link.state.send_replace(Some(LinkState::Connected));
        follow(updates, ends, &pinged).await
    };
    let answer_pings = async {
        loop {
            pinged.notified().await;
            // The receiving side reports why the stream has ended.
            let _ = states.send(v1::AgentState::default()).await;
        }
    };
    let _open = Finally(|| {
        ends.link.connected.set(0);
        publish(ends, None);
    });
    tokio::select! {
        Err(error) = receive => Err(error),
        never = report(hello, wrong_token, ends, &states) => match never {},
        never = answer_pings => never,
        () = sleep(renew_in) => Ok(()),
    }
}

pub fn hello(connection: &Connection, agent_id: &str) -> v1::Hello {
    v1::Hello {
        cluster: connection.cluster.clone(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities: Capabilities::all().names(),
        kube_system_uid: connection.kube_system_uid.clone(),
        agent_id: agent_id.into(),
        standby: false,
    }
}

pub async fn open(
    identity: &mut Identity,
    connection: &mut Connection,
    outgoing: mpsc::Receiver<v1::AgentState>,
) -> anyhow::Result<Streaming<v1::Update>> {
    let opened = timeout(Duration::from_secs(30), connection.hub.open(ReceiverStream::new(outgoing))).await;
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

fn publish(ends: &Session<'_>, wanted: Option<Desired>) {
    let confirmed = wanted.as_ref().map(|wanted| {
        let mut confirmation = ConfirmedGenerations::default();
        for (placement, entry) in &wanted.entries {
            for policy in &entry.policies {
                if !policy.spec_json.is_empty() {
                    confirmation.generations.insert((policy.uid.clone(), policy.generation));
                } else if policy.kind == NODE_PLACEMENT {
                    confirmation.withheld.insert(format!("{}/{}", placement.namespace, policy.name));
                }
            }
        }
        Arc::new(confirmation)
    });
    ends.link.authority.send_if_modified(|old| std::mem::replace(old, confirmed.clone()) != confirmed);
    ends.wanted.send_replace(wanted);
}

async fn follow(mut updates: Streaming<v1::Update>, ends: &Session<'_>, pinged: &Notify) -> anyhow::Result<Infallible> {
    let (mut entries, mut whole) = (BTreeMap::<PlacementName, v1::Entry>::new(), false);
    let mut local = ends.local.subscribe();
    // The Footprints of the batch that is arriving, if it changes them. A stream begins with none.
    let mut footprints = Some(v1::Footprints::default());
    loop {
        let changed = tokio::select! {
            _ = local.changed() => false,
            update = updates.message() => {
                let Some(update) = update.map_err(explain)? else { bail!("the hub closed the stream") };
                if update.ping {
                    pinged.notify_one();
                    continue;
                }
                update.removed.into_iter().for_each(|placement| drop(entries.remove(&placement.into())));
                entries.extend(update.entries.into_iter().filter_map(|entry| Some((entry.placement.clone()?.into(), entry))));
                whole = update.complete;
                footprints = update.footprints.or(footprints);
                if let Some(v1::Footprints { footprints: mut asked }) = footprints.take_if(|_| whole) {
                    asked.truncate(MAX_FOOTPRINTS);
                    ends.link.footprints.send_if_modified(|old| std::mem::replace(old, asked) != *old);
                }
                true
            }
        };
        // An outage of this cluster's own API server gets it tainted too, so it counts like one of the link.
        if !local.borrow_and_update().health.failure.is_empty() {
            ends.recovered.set(None);
            publish(ends, None);
        } else if whole && (changed || ends.recovered.get().is_none()) {
            let recovered = ends.recovered.get().unwrap_or_else(Instant::now);
            ends.recovered.set(Some(recovered));
            publish(ends, Some(Desired { recovered, entries: entries.clone() }));
        }
    }
}

/// Sends each part of the agent's state whenever it changes. A slow hub gets only the newest.
async fn report(
    hello: v1::Hello,
    wrong_token: Option<String>,
    ends: &Session<'_>,
    states: &mpsc::Sender<v1::AgentState>,
) -> Infallible {
    fn news<T: Clone + PartialEq>(sent: &mut Option<T>, now: Option<T>) -> Option<T> {
        now.filter(|now| sent.replace(now.clone()).as_ref() != Some(now))
    }
    let (mut local, mut reports, mut sent) =
        (ends.local.subscribe(), ends.link.reports.clone(), v1::AgentState::default());
    let (mut room, mut authority) = (ends.link.room.subscribe(), ends.link.authority.subscribe());
    let mut warnings = ends.warnings.subscribe();
    let wrong_token =
        wrong_token.map(|message| v1::Warning { reason: Warning::WRONG_TOKEN.into(), message, ..<_>::default() });
    // The hub marks the cluster available as soon as it is greeted, and Placements need its claims by then.
    let _ = timeout(Duration::from_secs(5), local.wait_for(|local| local.inventory.is_some())).await;
    while let Ok(slot) = states.reserve().await {
        let ClusterStatus { mut health, inventory } = local.borrow_and_update().clone();
        health.warnings = wrong_token.iter().chain(&*warnings.borrow_and_update()).cloned().collect();
        // Leaving the report out would let the last one stand, although nothing is observed any more.
        let report = berth_proto::write_report(reports.borrow_and_update().as_deref().unwrap_or_default());
        // There is authority once this stream has said what to count, and while the watches can hear of changes.
        let current = authority.borrow_and_update().is_some();
        let answers = berth_proto::write_room(&room.borrow_and_update());
        let state = v1::AgentState {
            hello: news(&mut sent.hello, Some(hello.clone())),
            health: news(&mut sent.health, Some(health)),
            inventory: news(&mut sent.inventory, inventory),
            report: news(&mut sent.report, Some(report)),
            room: news(&mut sent.room, Some(if current { answers } else { v1::Room::default() })),
        };
        if state == v1::AgentState::default() {
            // The answer to a ping needs the slot.
            drop(slot);
        } else {
            slot.send(state);
        }
        sleep(Duration::from_millis(100)).await;
        tokio::select! {
            _ = local.changed() => {}
            _ = warnings.changed() => {}
            Ok(()) = reports.changed() => {}
            Ok(()) = room.changed() => {}
            Ok(()) = authority.changed() => {}
        }
    }
    // The receiving side reports why the stream has ended.
    std::future::pending().await
}
