//! Reports what the agent itself says of its link, which also covers the cluster's own route to the hub.

use berth_agent::LinkState;

use super::{
    installation::{Component, Installation},
    result::CheckResult,
};

/// `None` for a hub.
pub async fn check(installation: &Installation) -> anyhow::Result<Option<CheckResult>> {
    if installation.component != Component::Agent {
        return Ok(None);
    }
    // An agent that is uninstalled or down leaves its last state behind.
    if installation.has_no_ready_replica() {
        return Ok(Some(CheckResult::skipped("no replica of the agent is ready")));
    }
    let state = if installation.is_installed() {
        LinkState::read(&installation.client, installation.namespace()).await?
    } else {
        None
    };
    Ok(Some(match state {
        None => CheckResult::skipped("no agent has reported on its link"),
        Some(LinkState::Connected) => CheckResult::passed("the agent reports a stream to its hub"),
        Some(LinkState::NotAccepted) => CheckResult::warning(
            "the hub has not accepted this cluster yet",
            "run `berth accept` with its name on the hub",
        ),
        Some(LinkState::Failing(error)) => {
            let route = "check the route from this cluster to the hub's gateway, and the Helm value httpsProxy";
            let (cause, fix) = error.split_once("; ").unwrap_or((&error, route));
            CheckResult::failed(format!("the agent has no stream to its hub: {cause}"), fix)
        }
    }))
}
