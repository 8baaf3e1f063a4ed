//! One agent's stream, from its greeting until the agent leaves or may no longer hold it.

use std::{convert::Infallible, net::IpAddr, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use berth_crds::{berth::Link, names::clip};
use berth_proto::v1;
use berth_runtime::{
    pace::RateLimit,
    pki::{self, AgentIdentity},
};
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
    agent_state::AgentState,
    answers, config_sender,
    context::{CACHE_LAG, Gateway, MAX_ID},
    outbox::{Outbox, Updates},
    report_writer,
    session::Session,
    takeover,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The rate at which a stream's changes to its report are read. A few bytes of them can stand for a whole report.
const CHANGES_INTERVAL: Duration = Duration::from_millis(50);
const CHANGES_BURST: u32 = 20;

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
) -> Result<Updates, Status> {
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
        capabilities: Vec::new(),
        failure: String::new(),
        agent_id: clip(&hello.agent_id, MAX_ID),
        kube_system_uid: clip(&hello.kube_system_uid, MAX_ID),
        standby: hello.standby,
    };
    let session = Session {
        capabilities: gateway.share_capabilities(berth_proto::read_capabilities(hello)),
        wants_report_answers: hello.wants_report_answers,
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
    let mut state = AgentState::default();
    state.update(first);
    let (outbox, updates) = Outbox::new();
    let span = tracing::debug_span!("stream", cluster = session.identity.cluster);
    let opened = Opened { session, outbox, incoming, latest: watch::Sender::new(state) };
    tokio::spawn(run(Box::new(opened), predecessor).instrument(span));
    Ok(updates)
}

/// What a stream holds for as long as it lasts. It is boxed, since a future has room for each argument twice.
struct Opened {
    session: Session,
    outbox: Outbox,
    incoming: Streaming<v1::AgentState>,
    /// Only the newest state waits here, however fast the agent sends.
    latest: watch::Sender<AgentState>,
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
async fn run(mut opened: Box<Opened>, predecessor: Option<String>) {
    tracing::debug!(cluster = opened.session.identity.cluster, "a stream opened");
    opened.session.gateway.streams.inc();
    let end = match AssertUnwindSafe(exchange(&mut opened, predecessor)).catch_unwind().await {
        Ok(Err(end)) => end,
        Err(_) => Status::internal("the hub has failed on this stream; see its log"),
    };
    opened.session.gateway.streams.dec();
    tracing::info!(cluster = opened.session.identity.cluster, reason = ?clip(end.message(), 200), "a stream ended");
    let close = async move {
        let Opened { session, outbox, incoming, latest } = *opened;
        drop((incoming, latest));
        outbox.end(end).await;
        report_writer::release_report(&session).await;
    };
    Box::pin(close).await;
}

/// Runs all parts of the stream, until one of them ends it.
async fn exchange(opened: &mut Opened, predecessor: Option<String>) -> Result<Infallible, Status> {
    let Opened { session, outbox, incoming, latest } = opened;
    let (session, outbox, latest) = (&*session, &*outbox, &*latest);
    answer_report(session, outbox).await?;
    // An agent sends the next of these only after an answer, so it never finds one of them full.
    let ((moves, sent_moves), (previews, sent_previews)) = (mpsc::channel(1), mpsc::channel(4));
    let take_in = |mut message: v1::AgentState| {
        message.restrictions_confirmed.into_iter().for_each(|serial| session.confirm(serial));
        message.moves.take().into_iter().for_each(|reports| _ = moves.try_send(Box::new(reports)));
        message.preview.take().into_iter().for_each(|answer| _ = previews.try_send(Box::new(answer)));
        let has_changes = message.report_changes.is_some();
        latest.borrow().complete(&mut message)?;
        let has_report = message.report.is_some();
        latest.send_if_modified(|state| state.update(message));
        Ok::<_, Status>((has_report, has_changes))
    };
    let listen = async {
        let mut rate = RateLimit::new(CHANGES_INTERVAL, CHANGES_BURST);
        loop {
            let (has_report, has_changes) = take_in(receive(incoming).await?)?;
            while has_changes && !rate.allows() {
                sleep(CHANGES_INTERVAL).await;
            }
            if has_report {
                answer_report(session, outbox).await?;
            }
        }
    };
    tokio::select! {
        // A revoked key is noticed before anything more is sent or stored.
        biased;
        end = keep_checking(session) => end,
        end = outbox.closed() => Err(end),
        end = listen => end,
        end = config_sender::send(session, outbox), if !session.link.standby => end,
        end = report_writer::store(session, predecessor, latest.subscribe()) => end,
        end = answers::record_moves(session, sent_moves, outbox) => end,
        end = answers::store_previews(session, sent_previews) => end,
        end = takeover::defend(session, outbox) => end,
    }
}

async fn answer_report(session: &Session, outbox: &Outbox) -> Result<(), Status> {
    if !session.wants_report_answers {
        return Ok(());
    }
    let sending = outbox.send(session, v1::Update { report_received: true, ..v1::Update::default() });
    sending.await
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
