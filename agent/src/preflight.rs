//! What `berth check` asks about an agent. It only reads.

use std::time::Duration;

use anyhow::Context;
use berth_crds::berth::Assignment;
use berth_proto::v1::CheckTokenRequest;
use berth_rules::webhook_scopes;
use berth_runtime::token::Token;
use kube::{Api, Client, api::ListParams};
use tokio::time::timeout;
use tonic::Code;

use crate::{
    link::{dial, explain},
    options::Options,
    policies::Assignments,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Whether the cluster's Assignments have a policy that would make an agent with these flags register its webhook.
pub async fn needs_webhook(client: &Client, options: &Options) -> anyhow::Result<bool> {
    let assignments = match Api::<Assignment>::all(client.clone()).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(false),
        listed => listed.context("cannot list Assignments")?,
    };
    let policies = Assignments::parse(assignments, options.max_mode).node_policies();
    Ok(!webhook_scopes(&options.empty_cluster(), &policies).is_empty())
}

/// Fails if the token's hub would refuse it. False if that hub is too old to say.
pub async fn check_token(token: &Token) -> anyhow::Result<bool> {
    let mut hub = dial(&token.address, &token.ca_fingerprint, None).await?;
    let request = CheckTokenRequest { token_id: token.id.clone(), token_secret: token.secret.clone() };
    match timeout(REQUEST_TIMEOUT, hub.check_token(request)).await.context("the hub does not answer")? {
        Ok(_) => Ok(true),
        Err(status) if status.code() == Code::Unimplemented => Ok(false),
        Err(status) => Err(explain(status)),
    }
}
