//! Dials the hub's gateway from this machine as an agent would, and checks its certificate and a join token.

use berth_runtime::{
    tls::dial_hub,
    token::{ADDRESS_KEY, FINGERPRINT_KEY, GATEWAY_CONFIG_MAP, Token},
};
use k8s_openapi::api::core::v1::ConfigMap;

use super::{
    installation::{Component, Installation},
    result::{CheckResult, Outcome},
};

pub async fn check(installation: &Installation, token: Option<&Token>) -> anyhow::Result<CheckResult> {
    if installation.component == Component::Agent {
        let joined = berth_agent::stored_identity(&installation.client, installation.namespace()).await?.member;
        let joined = joined.map(|member| (member.address, member.ca_fingerprint));
        if let Some(token) = token {
            return Ok(check_token(token, joined.is_some() && installation.is_installed()).await);
        }
        return Ok(match joined {
            Some((address, fingerprint)) => dial(&address, &fingerprint).await,
            None if installation.deployment.is_some() => CheckResult::failed(
                "the agent has not joined a hub",
                "see its log, which names the cause, or test its token with --token-file",
            ),
            None => CheckResult::skipped("name a join token with --token-file to test the way to the hub"),
        });
    }
    if !installation.is_installed() || !installation.has_gateway() {
        return Ok(CheckResult::skipped("no hub that serves agents is installed"));
    }
    let published =
        installation.get::<ConfigMap>(GATEWAY_CONFIG_MAP).await?.and_then(|map| map.data).unwrap_or_default();
    Ok(match (published.get(ADDRESS_KEY), published.get(FINGERPRINT_KEY)) {
        (Some(address), Some(fingerprint)) => dial(address, fingerprint).await,
        (_, None) => CheckResult::failed("the hub has not published its CA", "see its log for why it has not started"),
        (None, _) => CheckResult::warning(
            "the hub has no address for its tokens",
            "set the Helm value gateway.address (--gateway-address), or give each token --address",
        ),
    })
}

async fn check_token(token: &Token, has_joined: bool) -> CheckResult {
    let reached = dial(&token.address, &token.ca_fingerprint).await;
    if reached.result != Outcome::Passed {
        return reached;
    }
    match berth_agent::preflight::check_token(token).await {
        Ok(true) => CheckResult::passed(format!("{}, and knows the token", reached.message)),
        Ok(false) => CheckResult::passed(format!("{}, but is too old to check the token", reached.message)),
        // An agent that has joined needs its token no longer.
        Err(error) if has_joined => CheckResult { result: Outcome::Warning, ..CheckResult::of_error(&error) },
        Err(error) => CheckResult::of_error(&error),
    }
}

async fn dial(address: &str, fingerprint: &str) -> CheckResult {
    match dial_hub(address, fingerprint, None).await {
        Ok(_) => CheckResult::passed(format!("the hub answers at {address} with its own certificate")),
        Err(error) => CheckResult::failed(
            format!("{error:#}"),
            "make that address lead to the Service berth-hub-gateway with TLS passed through, or correct the hub's \
             gateway.address; if only the clusters are meant to reach it, add --skip gateway",
        ),
    }
}
