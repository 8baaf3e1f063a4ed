//! One agent's stream, from its greeting until the agent leaves or may no longer hold it.

use std::{convert::Infallible, net::IpAddr, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use berth_crds::{berth::Link, names::clip};
use berth_proto::v1;
use berth_runtime::pki::{self, AgentIdentity};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tonic::{Code, Status, Streaming};
use tracing::Instrument;

use super::{
    admit::AccessError,
    answers, config_sender,
    context::{CACHE_LAG, Gateway, MAX_ID},
    report_writer,
    session::Session,
    takeover,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

type Updates = mpsc::Sender<Result<v1::Update, Status>>;

/// Who opens a stream.
pub(super) struct Caller {
    pub identity: AgentIdentity,
    pub address: Option<IpAddr>,
    pub heard: watch::Receiver<()>,
}

pub(super) async fn open(
    gateway: Arc<Gateway>,
    Caller { identity, address, heard }: Caller,
    mut incoming: Streaming<v1::AgentState>,
) -> Result<mpsc::Receiver<Result<v1::Update, Status>>, Status> {
    gateway.ensure_observing()?;
    gateway.authorize(&identity.cluster, &identity.key, CACHE_LAG).await?;
    let first =
        timeout(HELLO_TIMEOUT, receive(&mut incoming)).await.unwrap_or_else(|_| Ok(v1::AgentState::default()))?;
    let hello = first.hello.as_ref().ok_or_else(|| Status::invalid_argument("the first message must have a hello"))?;
    if hello.cluster != identity.cluster {
        return Err(AccessError::OtherCluster { certified: identity.cluster, claimed: clip(&hello.cluster, 63) }.into());
    }
    let link = Link {
        connected: true,
        replica: gateway.replica.clone(),
        session: pki::random_hex(8),
        agent_version: clip(&hello.agent_version, 63),
        capabilities: berth_proto::read_capabilities(hello),
        failure: String::new(),
        agent_id: clip(&hello.agent_id, MAX_ID),
        kube_system_uid: clip(&hello.kube_system_uid, MAX_ID),
        standby: hello.standby,
    };
    let session = Session {
        gateway,
        identity,
        address,
        heard,
        link,
        has_claimed_report: false.into(),
        unconfirmed: Default::default(),
    };
    session.check()?;
    let predecessor = takeover::wait_to_take_over(&session).await?;
    let (updates, stream) = mpsc::channel(1);
    let span = tracing::debug_span!("stream", cluster = session.identity.cluster);
    tokio::spawn(run(session, predecessor, first, incoming, updates).instrument(span));
    Ok(stream)
}

async fn receive(incoming: &mut Streaming<v1::AgentState>) -> Result<v1::AgentState, Status> {
    match incoming.message().await {
        Ok(Some(state)) => Ok(state),
        Ok(None) => Err(Status::cancelled("the agent closed the stream")),
        Err(status) if status.code() == Code::OutOfRange => Err(Status::out_of_range(format!(
            "a message is over the limit of {} bytes; send fewer findings or claims",
            berth_proto::MAX_AGENT_MESSAGE
        ))),
        Err(status) => Err(status),
    }
}

/// However the stream ends, even by a panic, its ClusterReport is marked as disconnected.
async fn run(
    session: Session,
    predecessor: Option<String>,
    first: v1::AgentState,
    incoming: Streaming<v1::AgentState>,
    updates: Updates,
) {
    let cluster = &session.identity.cluster;
    tracing::debug!(cluster, "a stream opened");
    session.gateway.streams.inc();
    let end = match AssertUnwindSafe(exchange(&session, predecessor, first, incoming, &updates)).catch_unwind().await {
        Ok(Err(end)) => end,
        Err(_) => Status::internal("the hub has failed on this stream; see its log"),
    };
    session.gateway.streams.dec();
    tracing::info!(cluster, reason = ?clip(end.message(), 200), "a stream ended");
    // A peer that does not read is not waited for.
    let _ = timeout(Duration::from_secs(1), updates.send(Err(end))).await;
    drop(updates);
    report_writer::release_report(&session).await;
}

/// Runs all parts of the stream, until one of them ends it.
async fn exchange(
    session: &Session,
    predecessor: Option<String>,
    first: v1::AgentState,
    mut incoming: Streaming<v1::AgentState>,
    updates: &Updates,
) -> Result<Infallible, Status> {
    // Only the newest state waits here, however fast the agent sends.
    let (latest, states) = watch::channel(first);
    // An agent sends the next of these only after an answer, so it never finds one of them full.
    let ((moves, sent_moves), (previews, sent_previews)) = (mpsc::channel(1), mpsc::channel(4));
    let listen = async {
        loop {
            let mut state = receive(&mut incoming).await?;
            state.restrictions_confirmed.into_iter().for_each(|serial| session.confirm(serial));
            state.moves.take().into_iter().for_each(|reports| _ = moves.try_send(reports));
            state.preview.take().into_iter().for_each(|answer| _ = previews.try_send(answer));
            let v1::AgentState { health, inventory, report, room, guests, .. } = state;
            if health.is_none() && inventory.is_none() && report.is_none() && room.is_none() && guests.is_none() {
                continue;
            }
            latest.send_modify(|state| {
                state.health = health.or(state.health.take());
                state.inventory = inventory.or(state.inventory.take());
                state.report = report.or(state.report.take());
                state.room = room.or(state.room.take());
                state.guests = guests.or(state.guests.take());
            });
        }
    };
    // The change that ends the stream may also cause an update. A deleted cluster has no entries, for instance, and its
    // agent must not be told to drop everything. So the session is checked before each update is sent.
    let (proposed, mut unchecked) = mpsc::channel(1);
    let deliver = async {
        while let Some(update) = unchecked.recv().await {
            session.check()?;
            updates.send(update).await.map_err(|_| Status::cancelled("the agent is gone"))?;
        }
        std::future::pending().await
    };
    tokio::select! {
        // A revoked key is noticed before anything more is sent or stored.
        biased;
        end = keep_checking(session) => end,
        () = updates.closed() => Err(Status::cancelled("the agent is gone")),
        end = listen => end,
        end = config_sender::send(session, &proposed), if !session.link.standby => end,
        end = deliver => end,
        end = report_writer::store(session, predecessor, states) => end,
        end = answers::record_moves(session, sent_moves, &proposed) => end,
        end = answers::store_previews(session, sent_previews) => end,
        end = takeover::defend(session, &proposed) => end,
    }
}

async fn keep_checking(session: &Session) -> Result<Infallible, Status> {
    let mut changes = session.gateway.fleet.subscribe(&session.identity.cluster);
    loop {
        session.check()?;
        let until_expiry = Timestamp::now().duration_until(session.identity.expires).try_into().unwrap_or_default();
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(until_expiry) => {}
        }
    }
}
