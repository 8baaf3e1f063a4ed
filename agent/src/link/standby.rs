//! Tells the hub why no replica can lead, so that an API server that refuses writes is not taken for a broken route.
//!
//! Only the leader holds the real stream. This one carries nothing but the failure: it receives no policy, gives no
//! authority to evict and writes nothing to the cluster. So any replica may hold it, and the hub drops it for a leader's.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use berth_proto::v1;
use berth_runtime::election::LeaseFailure;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    dial::explain,
    identity::Identity,
    redial::{Failure, Redial},
    session,
    shared::{Link, OnDrop},
};
use crate::inventory::FAILURE_TOLERANCE;

/// How long the API server must refuse before the hub is told. A leader has stopped by then.
const REFUSAL_TOLERANCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(500);
/// How often the hub is told of a change in the failure's wording.
const REFRESH: Duration = Duration::from_secs(10);
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);

type Failures = watch::Receiver<Option<LeaseFailure>>;

/// What to tell the hub, once the failure has lasted.
fn describe(failure: &LeaseFailure, now: Instant) -> Option<String> {
    let (tolerance, what) = if failure.refused {
        (REFUSAL_TOLERANCE, "The API server refuses the agent's writes")
    } else {
        (FAILURE_TOLERANCE, "The API server does not answer the agent")
    };
    (now - failure.since >= tolerance).then(|| format!("{what}: {}", failure.message))
}

fn current(failures: &Failures) -> Option<String> {
    describe(failures.borrow().as_ref()?, Instant::now())
}

/// Holds a stream whenever the election keeps failing.
pub async fn stand_by(link: Arc<Link>, failures: Failures) -> anyhow::Result<()> {
    let mut changes = failures.clone();
    loop {
        changes.wait_for(Option::is_some).await?;
        tokio::select! {
            _ = async { changes.wait_for(Option::is_none).await.is_ok() } => {}
            never = keep_reporting(&link, &failures) => match never {},
        }
    }
}

async fn keep_reporting(link: &Link, failures: &Failures) -> Infallible {
    let mut redial = Redial::new(link.agent_id.clone());
    let _over = OnDrop(|| _ = link.lease_failing.set(0));
    loop {
        let Some(failure) = current(failures) else {
            sleep(POLL).await;
            continue;
        };
        link.lease_failing.set(1);
        let started = Instant::now();
        let mut opened = None;
        match report(link, failure, failures, &redial.agent_id, &mut opened).await {
            Ok(()) => redial.succeeded(),
            Err(error) => sleep(redial.failed(Failure { error: &error, started, opened })).await,
        }
    }
}

/// Holds one stream until it fails, or until the certificate is due for renewal.
async fn report(
    link: &Link,
    failure: String,
    failures: &Failures,
    agent_id: &str,
    opened: &mut Option<Instant>,
) -> anyhow::Result<()> {
    let identity = match timeout(LOAD_TIMEOUT, Identity::load(&link.client, &link.namespace)).await {
        Ok(Ok(identity)) => identity,
        _ => link.last_identity.borrow().clone().context("cannot read the agent's identity to tell the hub")?,
    };
    let mut identity = identity.read_only();
    let Some(mut connection) = identity.connect().await? else { return Ok(()) };
    let health = |failure| Some(v1::Health { failure, warnings: Vec::new() });
    let hello = Some(v1::Hello { standby: true, ..session::hello(&connection, agent_id) });
    let (states, outgoing) = mpsc::channel(1);
    states.send(v1::AgentState { hello, health: health(failure.clone()), ..v1::AgentState::default() }).await?;
    let mut updates = session::open(&mut identity, &mut connection, outgoing).await?;
    *opened = Some(Instant::now());
    tracing::warn!(cluster = connection.cluster, failure, "told the hub why this agent cannot lead");
    link.connected.set(1);
    let _open = OnDrop(|| _ = link.connected.set(0));

    let listen = async {
        while updates.message().await.map_err(explain)?.is_some() {}
        bail!("the hub closed the stream")
    };
    let refresh = async {
        loop {
            sleep(REFRESH).await;
            let state = v1::AgentState { health: current(failures).and_then(health), ..v1::AgentState::default() };
            // The receiving side reports why the stream has ended.
            let _ = states.send(state).await;
        }
    };
    tokio::select! {
        ended = listen => ended,
        never = refresh => never,
        () = sleep(connection.renew_in) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hub_is_told_only_of_a_failure_that_lasts() {
        let cases = [
            (true, 9, None),
            (true, 10, Some("The API server refuses the agent's writes: why")),
            (false, 19, None),
            (false, 20, Some("The API server does not answer the agent: why")),
        ];
        for (refused, seconds, expected) in cases {
            let failure = LeaseFailure { since: Instant::now(), refused, message: "why".into() };
            assert_eq!(describe(&failure, failure.since + Duration::from_secs(seconds)).as_deref(), expected);
        }
    }
}
