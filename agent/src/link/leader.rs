//! Runs the link while this replica leads: it joins, reconnects, and supervises the tasks that serve the stream.

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;
use berth_crds::{berth::Assignment, names::clip};
use berth_runtime::{api::with_timeout, cache::Cache, election::Election, tasks::Tasks};
use kube::{Api, Client, api::ListParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    assignments::AssignmentWriter,
    identity::{CannotJoin, Identity},
    redial::{Failure, Redial},
    session::{Session, SessionEnd, TermChannels},
    shared::{Link, OnDrop},
    state::{self, LinkState},
};
use crate::inventory::{follow_inventory, probe_api_server};

/// Takes part in the election. It returns only if the agent must exit.
pub async fn lead(link: Arc<Link>, election: Election, cache: Cache) -> Result<()> {
    election.lead(&link.namespace, "berth-agent", || run_term(&link, election.fenced(), &cache)).await
}

async fn run_term(link: &Link, fenced: Client, cache: &Cache) -> Result<()> {
    link.channels.leading.send_replace(true);
    link.state.send_replace(None);
    let _term = OnDrop(|| {
        link.channels.leading.send_replace(false);
        link.channels.footprints.send_replace(Vec::new());
        link.channels.guest_requests.send_replace(Default::default());
    });

    let term = TermChannels::default();
    let (version, versions) = watch::channel(String::new());
    let writer = AssignmentWriter::new(fenced.clone(), link.options.settle, term.warnings.clone());
    let mut tasks = Tasks::default();
    tasks.spawn("API server probe", probe_api_server(link.client.clone(), version, term.api_failure.clone()));
    tasks.spawn("inventory", follow_inventory(cache.clone(), versions, term.inventory.clone()));
    tasks.spawn("Assignment writer", writer.run(cache.clone(), term.desired.subscribe()));
    tasks.spawn("link state", state::write_each(fenced, link.namespace.clone(), link.state.subscribe()));
    // The session has no task of its own. So the moment that the election drops this future, the hub's confirmation
    // is withdrawn, and nothing can publish it again.
    tokio::select! {
        Err(error) = tasks.join() => Err(error),
        Err(error) = stay_connected(link, &term) => Err(error),
    }
}

async fn stay_connected(link: &Link, term: &TermChannels) -> Result<Infallible> {
    let mut redial = Redial::new(link.agent_id.clone());
    let mut identity = None;
    let mut recovered_at = None;
    loop {
        let started = Instant::now();
        let mut opened = None;
        let attempt = async {
            let identity = match &mut identity {
                Some(identity) => identity,
                None => identity.insert(Identity::load(&link.client, &link.namespace).await?),
            };
            identity.enrol(link.token.as_ref(), link.options.cluster_name.as_deref()).await?;
            link.last_identity.send_replace(Some(identity.clone()));
            Session { link, term }.run(identity, &redial.agent_id, &mut recovered_at, &mut opened).await
        };
        match attempt.await {
            Ok(SessionEnd::CertificateDue) => redial.succeeded(),
            // The hub has held the request for a while, so there is no need to pause.
            Ok(SessionEnd::NotAccepted) => {
                recovered_at = None;
                link.state.send_replace(Some(LinkState::NotAccepted));
                redial.succeeded();
            }
            Err(error) => {
                recovered_at = None;
                link.state.send_replace(Some(LinkState::Failing(clip(&format!("{error:#}"), 600))));
                // An agent that can neither join nor steer exits, where people will notice.
                if error.is::<CannotJoin>() && has_no_assignments(&link.client).await {
                    return Err(error);
                }
                // A write to the Secret may have failed, so it is read again.
                if error.is::<kube::Error>() {
                    identity = None;
                }
                sleep(redial.failed(Failure { error: &error, started, opened })).await;
            }
        }
    }
}

async fn has_no_assignments(client: &Client) -> bool {
    let assignments = Api::<Assignment>::all(client.clone());
    let listed = with_timeout(assignments.list_metadata(&ListParams::default().limit(1))).await;
    listed.is_ok_and(|list| list.items.is_empty())
}
