//! Dials the hub's gateway from this machine as an agent would, and checks its certificate and a join token.

use berth_runtime::{
    tls::dial_hub,
    token::{ADDRESS_KEY, FINGERPRINT_KEY, GATEWAY_CONFIG_MAP, Token},
};
use k8s_openapi::api::core::v1::ConfigMap;

use super::{
    Outcome, Verdict,
    site::{Component, Site},
};

pub async fn check(site: &Site, token: Option<&Token>) -> anyhow::Result<Verdict> {
    if site.component == Component::Agent {
        let joined = berth_agent::joined_hub(&site.client, site.namespace()).await?;
        if let Some(token) = token {
            return Ok(check_token(token, joined.is_some() && site.is_installed()).await);
        }
        return Ok(match joined {
            Some((address, fingerprint)) => dial(&address, &fingerprint).await,
            None if site.deployment.is_some() => Verdict::failed(
                "the agent has not joined a hub",
                "see its log, which names the cause, or test its token with --token-file",
            ),
            None => Verdict::skipped("name a join token with --token-file to test the way to the hub"),
        });
    }
    if !site.is_installed() || !site.has_gateway() {
        return Ok(Verdict::skipped("no hub that serves agents is installed"));
    }
    let published = site.get::<ConfigMap>(GATEWAY_CONFIG_MAP).await?.and_then(|map| map.data).unwrap_or_default();
    Ok(match (published.get(ADDRESS_KEY), published.get(FINGERPRINT_KEY)) {
        (Some(address), Some(fingerprint)) => dial(address, fingerprint).await,
        (_, None) => Verdict::failed("the hub has not published its CA", "see its log for why it has not started"),
        (None, _) => Verdict::warning(
            "the hub has no address for its tokens",
            "set the Helm value gateway.address (--gateway-address), or give each token --address",
        ),
    })
}

async fn check_token(token: &Token, has_joined: bool) -> Verdict {
    let reached = dial(&token.address, &token.ca_fingerprint).await;
    if reached.result != Outcome::Passed {
        return reached;
    }
    match berth_agent::preflight::check_token(token).await {
        Ok(true) => Verdict::passed(format!("{}, and knows the token", reached.message)),
        Ok(false) => Verdict::passed(format!("{}, but is too old to check the token", reached.message)),
        // An agent that has joined needs its token no longer.
        Err(error) if has_joined => Verdict { result: Outcome::Warning, ..Verdict::of_error(&error) },
        Err(error) => Verdict::of_error(&error),
    }
}

async fn dial(address: &str, fingerprint: &str) -> Verdict {
    match dial_hub(address, fingerprint, None).await {
        Ok(_) => Verdict::passed(format!("the hub answers at {address} with its own certificate")),
        Err(error) => Verdict::failed(
            format!("{error:#}"),
            "make that address lead to the Service berth-hub-gateway with TLS passed through, or correct the hub's \
             gateway.address; if only the clusters are meant to reach it, add --skip gateway",
        ),
    }
}
