//! Decides which stream a cluster keeps when two agents have its key. One that still answers is not displaced.
//!
//! The two streams may be on different replicas, so these talk through the ClusterReport. The newcomer's replica writes
//! a challenge. The holder's replica then listens for its agent, and marks the challenge answered or ends the stream.

use std::{convert::Infallible, iter::once, time::Duration};

use berth_crds::berth::{Challenge, Link, SecondAgent};
use berth_proto::v1;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tonic::Status;

use super::{
    outbox::Outbox,
    report_api,
    session::{Arrival, Session},
};
use crate::fleet::Index;

const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// An agent that answers no ping still sends an HTTP/2 ping of its own after 15 s.
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(18);
/// The time that the two replicas get to tell each other.
const RELAY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an agent that was refused before waits for the holder to come back. It covers a restart or an election.
const HEAD_START: Duration = Duration::from_secs(15);
/// A replica that falls silent causes no event for its clusters, so a newcomer looks this often.
const POLL: Duration = Duration::from_millis(250);
/// How long a second agent stays in the report after its last attempt. It tries at least every 35 s.
const SECOND_AGENT_EXPIRY: Duration = Duration::from_secs(60);
const EARLIER_SECOND_AGENTS: usize = 7;

#[derive(Debug, PartialEq, Eq)]
enum TakeoverStep {
    Take,
    Challenge,
    Yield,
}

/// What a newcomer does about a stream that may be open.
fn next_step(holder: &Link, newcomer: &Link) -> TakeoverStep {
    if !newcomer.agent_id.is_empty() && newcomer.agent_id == holder.agent_id {
        TakeoverStep::Take
    } else if newcomer.standby {
        TakeoverStep::Yield
    } else if holder.standby {
        TakeoverStep::Take
    } else {
        TakeoverStep::Challenge
    }
}

fn answers_pings(link: &Link) -> bool {
    !link.agent_id.is_empty()
}

fn answer_timeout(holder: &Link) -> Duration {
    if answers_pings(holder) { PING_TIMEOUT } else { KEEP_ALIVE_TIMEOUT }
}

/// A cluster's last stream, as the index has it.
struct Holder {
    link: Link,
    may_be_open: bool,
    challenge: Option<Challenge>,
    /// The IDs of the agents that were refused, the latest first.
    second_agent_ids: Vec<String>,
}

impl Holder {
    fn of(index: &Index, cluster: &str) -> Option<Self> {
        let report = index.reports.get(cluster)?;
        let may_be_open = index.liveness.may_be_open(&report.link, std::time::Instant::now());
        let second_agent_ids =
            report.second_agent.iter().flat_map(|second| once(&second.agent_id).chain(&second.earlier_agent_ids));
        let second_agent_ids = second_agent_ids.filter(|id| !id.is_empty()).cloned().collect();
        Some(Self { link: report.link.clone(), may_be_open, challenge: report.challenge.clone(), second_agent_ids })
    }
}

/// Returns once `session` may hold the cluster, with the session that the ClusterReport names, if there is a report.
pub(super) async fn wait_to_take_over(session: &Session) -> Result<Option<String>, Status> {
    let (fleet, cluster) = (&session.gateway.fleet, &session.identity.cluster);
    if fleet.read().pins.get(cluster).is_some_and(|pin| pin.excludes(&session.link.kube_system_uid)) {
        let message = format!(
            "this agent has the key of the cluster {cluster}, but runs in a cluster with another kube-system UID; give \
             it a token for another name, or hand the name over with `berth token create --cluster {cluster} --replace`"
        );
        return Err(Box::pin(refuse(session, message)).await);
    }
    let Some(holder) = Holder::of(&fleet.read(), cluster) else { return Ok(None) };
    let deadline = Instant::now() + HEAD_START;
    let was_refused = holder.second_agent_ids.contains(&session.link.agent_id);
    match next_step(&holder.link, &session.link) {
        // The holder's cluster cannot elect a leader for now, which is no reason to hand its name to a copy.
        TakeoverStep::Take if was_refused && holder.link.standby && holder.may_be_open => {
            return Err(Box::pin(refuse(session, same_key(cluster))).await);
        }
        TakeoverStep::Challenge if holder.may_be_open => Box::pin(challenge(session, &holder)).await?,
        TakeoverStep::Yield if holder.may_be_open => {
            return Err(Status::already_exists("another replica of this agent is connected"));
        }
        _ => {}
    }
    // An agent that was refused before waits for the holder to come back. Otherwise each restart of the holder would be
    // a chance for a clone to take the cluster for good.
    if was_refused {
        tracing::info!(
            cluster,
            "a second agent has dialled again; the hub gives the cluster's own agent time to return"
        );
    }
    while was_refused && Instant::now() < deadline {
        if Holder::of(&fleet.read(), cluster).is_some_and(|now| now.link.session != holder.link.session) {
            return Err(Box::pin(refuse(session, same_key(cluster))).await);
        }
        sleep(POLL).await;
    }
    Ok(Some(holder.link.session))
}

fn same_key(cluster: &str) -> String {
    format!(
        "another agent with the same key is connected as {cluster}; if this cluster is a copy, delete its Secret \
         berth-agent-identity and join it under a name of its own"
    )
}

/// Succeeds unless the holder's agent answers.
async fn challenge(session: &Session, holder: &Holder) -> Result<(), Status> {
    let (fleet, cluster) = (&session.gateway.fleet, &session.identity.cluster);
    // Whichever stream wins, the cluster has an agent meanwhile.
    let (_arrival, mut changes) = (Arrival::new(session), fleet.subscribe(cluster));
    let challenge = json!(Challenge { session: session.link.session.clone(), answered: false });
    let permit = report_api::urgent_permit(session).await?;
    // If the report names another stream by now, that shows when this one tries to write it.
    if report_api::patch(session, &holder.link.session, vec![("/challenge", challenge)]).await?.is_none() {
        return Ok(());
    }
    drop(permit);
    let deadline = Instant::now() + answer_timeout(&holder.link) + RELAY_TIMEOUT;
    while Instant::now() < deadline {
        let now = Holder::of(&fleet.read(), cluster);
        let Some(now) = now.filter(|now| now.may_be_open && now.link.session == holder.link.session) else { break };
        // A third agent's challenge may have replaced this one, and its answer is as good.
        if now.challenge != holder.challenge && now.challenge.is_some_and(|challenge| challenge.answered) {
            return Err(refuse(session, same_key(cluster)).await);
        }
        let _ = timeout(POLL, changes.changed()).await;
    }
    Ok(())
}

/// Records the second agent in the ClusterReport, and returns what to tell it.
async fn refuse(session: &Session, message: String) -> Status {
    let cluster = &session.identity.cluster;
    let second_agent_ids =
        Holder::of(&session.gateway.fleet.read(), cluster).into_iter().flat_map(|holder| holder.second_agent_ids);
    let second = SecondAgent {
        earlier_agent_ids: second_agent_ids
            .filter(|id| *id != session.link.agent_id)
            .take(EARLIER_SECOND_AGENTS)
            .collect(),
        address: session.address.map(|address| address.to_string()).unwrap_or_default(),
        agent_id: session.link.agent_id.clone(),
        kube_system_uid: session.link.kube_system_uid.clone(),
        refused_at: Some(Time(Timestamp::now())),
    };
    if session.gateway.fleet.read().reports.get(cluster).is_none_or(|report| report.second_agent.is_none()) {
        tracing::warn!(cluster, address = second.address, "refused a second agent with the cluster's key");
    }
    if let Ok(_permit) = report_api::urgent_permit(session).await {
        // A failure has been logged, and the agent's next attempt writes again.
        let _ = report_api::patch(session, "", vec![("/secondAgent", json!(second))]).await;
    }
    Status::already_exists(message)
}

/// Answers the challenges to `session`, and takes a second agent off its report once that has stopped trying.
pub(super) async fn defend(session: &Session, outbox: &Outbox) -> Result<Infallible, Status> {
    let (fleet, cluster, id) = (&session.gateway.fleet, &session.identity.cluster, &session.link.session);
    let mut changes = fleet.subscribe(cluster);
    let mut handled = None;
    let mut second_agent = None;
    let mut expires = None;
    loop {
        let (challenge, refused) = match fleet.read().reports.get(cluster).filter(|report| report.link.session == *id) {
            Some(report) => (
                report.challenge.clone().filter(|challenge| !challenge.answered),
                report.second_agent.clone().map(Box::new),
            ),
            None => (None, None),
        };
        if refused != second_agent {
            expires = refused.is_some().then(|| Instant::now() + SECOND_AGENT_EXPIRY);
            second_agent = refused;
        }
        if challenge.is_some() && challenge != handled {
            let ping = outbox.send(session, v1::Update { ping: true, ..v1::Update::default() });
            if !Box::pin(answers(&session.link, session.heard.clone(), ping)).await {
                return Err(Status::aborted("another agent has connected, and this one did not answer"));
            }
            // The newcomer does not wait long, so this does not queue behind the fleet's reports.
            let _ = Box::pin(report_api::patch(session, id, vec![("/challenge/answered", true.into())])).await;
            handled = challenge;
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(expires.unwrap_or_else(Instant::now)), if expires.is_some() => {
                expires = Some(Instant::now() + SECOND_AGENT_EXPIRY);
                let _permit = report_api::urgent_permit(session).await?;
                let _ = Box::pin(report_api::patch(session, id, vec![("/secondAgent", Value::Null)])).await;
            }
        }
    }
}

/// Whether anything arrives from the agent from now on, in time.
async fn answers(link: &Link, mut heard: watch::Receiver<()>, send_ping: impl Future) -> bool {
    heard.mark_unchanged();
    let ping = async {
        if answers_pings(link) {
            send_ping.await;
        }
        std::future::pending().await
    };
    tokio::select! {
        never = ping => never,
        heard = timeout(answer_timeout(link), heard.changed()) => matches!(heard, Ok(Ok(()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(agent_id: &str, standby: bool) -> Link {
        Link { agent_id: agent_id.into(), standby, ..Link::default() }
    }

    #[test]
    fn only_its_own_process_or_a_leader_displaces_a_stream_unasked() {
        let cases = [
            ("the same process dials again", link("a", false), link("a", false), TakeoverStep::Take),
            ("a restart, a new leader or a clone", link("a", false), link("b", false), TakeoverStep::Challenge),
            ("two older agents", link("", false), link("", false), TakeoverStep::Challenge),
            ("a leader loses its Lease", link("a", false), link("a", true), TakeoverStep::Take),
            ("a replica that is cut off from its API server", link("a", false), link("b", true), TakeoverStep::Yield),
            ("two replicas report one failure", link("a", true), link("b", true), TakeoverStep::Yield),
            ("a replica leads again", link("a", true), link("b", false), TakeoverStep::Take),
        ];
        for (case, holder, newcomer, expected) in cases {
            assert_eq!(next_step(&holder, &newcomer), expected, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_older_agent_is_not_pinged_and_gets_time_for_its_own_keep_alive() {
        let cases = [("a", 3, true, 1), ("a", 5, false, 1), ("", 15, true, 0), ("", 19, false, 0)];
        for (agent_id, seconds, expected, pings) in cases {
            let ((arrives, heard), mut sent) = (watch::channel(()), 0);
            // What arrived before the challenge proves nothing.
            arrives.send_replace(());
            let agent = async {
                sleep(Duration::from_secs(seconds)).await;
                arrives.send_replace(());
            };
            let link = link(agent_id, false);
            let (answered, ()) = tokio::join!(answers(&link, heard, async { sent += 1 }), agent);
            assert_eq!((answered, sent), (expected, pings), "{agent_id:?} after {seconds} s");
        }
    }
}
