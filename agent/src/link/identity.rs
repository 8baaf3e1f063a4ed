//! The agent's key, the hub that has pinned it, and its certificate, all kept in one Secret.
//!
//! A key is saved before it is offered, and replaces the old one only once the hub has taken it. So neither a crash
//! nor a bad token can cost the agent its identity.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_proto::v1::{self, hub_client::HubClient};
use berth_runtime::{
    pki::{self, Credential, KeyPair},
    store,
    token::Token,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::PostParams};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tonic::{Code, Status, transport::Channel};

const SECRET: &str = "berth-agent-identity";
const ENTRY: &str = "identity.json";
/// Longer than the hub holds a request for a certificate.
const REQUEST: Duration = Duration::from_secs(30);
/// How often a member tries a new token that did not work.
const TOKEN_RETRY: Duration = Duration::from_secs(60);

/// Trying again will not help until someone changes the token or the hub.
#[derive(Debug, thiserror::Error)]
#[error("cannot join the hub: {0}")]
pub struct CannotJoin(String);

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    member: Option<Member>,
    candidate: Option<Candidate>,
}

/// The key on offer, in PEM.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    token_id: String,
    key: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    cluster: String,
    address: String,
    ca_fingerprint: String,
    /// A token is used once by one agent, so a cluster that was deleted does not come back by itself.
    token_id: String,
    key: String,
    certificate: Option<Certificate>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Certificate {
    /// DER in base64.
    data: String,
    /// By this cluster's clock.
    renew_at: Timestamp,
}

pub struct Identity {
    secrets: Api<Secret>,
    version: Option<String>,
    state: State,
    token_tried: Option<Instant>,
    told_to_wait: bool,
}

/// The hub's own words, without gRPC's wrapping.
pub fn explain(status: Status) -> anyhow::Error {
    match status.code() {
        Code::Unknown | Code::Internal | Code::Cancelled => {
            anyhow!("the connection to the hub broke: {}", status.message())
        }
        _ => anyhow!("the hub says: {}", status.message()),
    }
}

impl Identity {
    pub async fn load(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
        let secret = secrets.get_opt(SECRET).await.with_context(|| format!("cannot read the Secret {SECRET}"))?;
        let state = secret.as_ref().map(|secret| serde_json::from_str(store::text(secret, ENTRY).unwrap_or_default()));
        // The parser's message could quote the key.
        let damaged =
            |_| CannotJoin(format!("the Secret {namespace}/{SECRET} is damaged; delete it and use a new token"));
        let state = state.transpose().map_err(damaged)?.unwrap_or_default();
        let version = secret.and_then(|secret| secret.metadata.resource_version);
        Ok(Self { secrets, version, state, token_tried: None, told_to_wait: false })
    }

    async fn save(&mut self) -> anyhow::Result<()> {
        let mut secret =
            store::secret(SECRET, "berth.dev/agent-identity", [(ENTRY, serde_json::to_string(&self.state)?)]);
        secret.metadata.resource_version = self.version.clone();
        let (params, mut saved) = (PostParams::default(), None);
        if self.version.is_some() {
            saved = Some(self.secrets.replace(SECRET, &params, &secret).await);
        }
        let saved = match saved {
            Some(saved) if !matches!(&saved, Err(kube::Error::Api(status)) if status.is_not_found()) => saved,
            _ => self.secrets.create(&params, &Secret { metadata: store::named(SECRET), ..secret }).await,
        };
        self.version = saved.with_context(|| format!("cannot write the Secret {SECRET}"))?.metadata.resource_version;
        Ok(())
    }

    /// Joins if `token` is new. An agent that is a member already carries on if that fails.
    pub async fn enrol(&mut self, token: Option<&Token>, name: Option<&str>) -> anyhow::Result<()> {
        let member = self.state.member.as_ref();
        let new_token = token.filter(|token| member.is_none_or(|member| member.token_id != token.id));
        match (new_token, member.is_some()) {
            (Some(token), false) => self.join(token, name).await?,
            (Some(token), true) if self.token_tried.is_none_or(|tried| tried.elapsed() >= TOKEN_RETRY) => {
                self.token_tried = Some(Instant::now());
                match self.join(token, name).await {
                    Err(error) if error.is::<kube::Error>() => return Err(error),
                    Err(error) => tracing::warn!("{error:#}; going on with the old identity"),
                    Ok(()) => {}
                }
            }
            _ => {}
        }
        let no_token = || CannotJoin("there is no token; pass the output of `berth token create` as --token".into());
        let joined = &self.state.member.as_ref().ok_or_else(no_token)?.cluster;
        match name.filter(|name| name != joined) {
            None => Ok(()),
            Some(name) => bail!(CannotJoin(format!(
                "the stored identity is for the cluster {joined}, not {name}; correct --cluster-name, or use a new token"
            ))),
        }
    }

    async fn join(&mut self, token: &Token, name: Option<&str>) -> anyhow::Result<()> {
        let key = match self.state.candidate.as_ref().filter(|candidate| candidate.token_id == token.id) {
            Some(candidate) => candidate.key.clone(),
            None => {
                let key = pki::generate_key()?.serialize_pem();
                self.state.candidate = Some(Candidate { token_id: token.id.clone(), key: key.clone() });
                self.save().await?;
                key
            }
        };
        let request = v1::JoinRequest {
            token_id: token.id.clone(),
            token_secret: token.secret.clone(),
            cluster: name.unwrap_or_default().into(),
            certificate_request: pki::request(&KeyPair::from_pem(&key)?)?,
        };
        let mut hub = super::dial(&token.address, &token.ca_fingerprint, None).await?;
        let cluster = match timeout(REQUEST, hub.join(request)).await.context("the hub does not answer")? {
            Ok(response) => response.into_inner().cluster,
            Err(status) if status.code() == Code::PermissionDenied => bail!(CannotJoin(status.message().into())),
            Err(status) => return Err(explain(status)),
        };
        tracing::info!(cluster, hub = token.address, "joined");
        let Token { id: token_id, address, ca_fingerprint, .. } = token.clone();
        let member = Member { cluster, address, ca_fingerprint, token_id, key, certificate: None };
        self.state = State { member: Some(member), candidate: None };
        self.save().await
    }

    /// Dials the hub with a fresh certificate. `None` while the cluster waits to be accepted.
    pub async fn connect(&mut self) -> anyhow::Result<Option<Connection>> {
        let member = self.state.member.as_mut().context("the agent has not joined")?;
        let key = KeyPair::from_pem(&member.key)?;
        if member.certificate.as_ref().is_none_or(|certificate| certificate.renew_at <= Timestamp::now()) {
            let request =
                v1::CertifyRequest { cluster: member.cluster.clone(), certificate_request: pki::request(&key)? };
            let mut hub = super::dial(&member.address, &member.ca_fingerprint, None).await?;
            let answer = timeout(REQUEST, hub.certify(request)).await.context("the hub does not answer")?;
            let v1::CertifyResponse { certificate, lifetime_seconds, ca_fingerprint } =
                answer.map_err(explain)?.into_inner();
            if certificate.is_empty() {
                if !std::mem::replace(&mut self.told_to_wait, true) {
                    tracing::info!("waiting to be accepted; run `berth accept {}` on the hub", member.cluster);
                }
                return Ok(None);
            }
            if !ca_fingerprint.is_empty() {
                member.ca_fingerprint = ca_fingerprint;
            }
            let renew_at = Timestamp::now().checked_add(Duration::from_secs(lifetime_seconds) / 3 * 2)?;
            member.certificate = Some(Certificate { data: BASE64_STANDARD.encode(certificate), renew_at });
            self.told_to_wait = false;
            // The agent must be able to report that its own API server is down, so this may fail.
            if !matches!(timeout(Duration::from_secs(5), self.save()).await, Ok(Ok(()))) {
                tracing::warn!("cannot save the new certificate in the Secret {SECRET}; keeping it in memory");
            }
        }
        let Some(member @ Member { certificate: Some(certificate), .. }) = &self.state.member else { return Ok(None) };
        let credential = Credential::new(vec![BASE64_STANDARD.decode(&certificate.data)?.into()], &key);
        Ok(Some(Connection {
            hub: super::dial(&member.address, &member.ca_fingerprint, Some(credential)).await?,
            cluster: member.cluster.clone(),
            renew_in: Timestamp::now().duration_until(certificate.renew_at).try_into().unwrap_or_default(),
        }))
    }

    /// Makes the next connection start with a new certificate.
    pub fn distrust_certificate(&mut self) {
        if let Some(member) = &mut self.state.member {
            member.certificate = None;
        }
    }
}

pub struct Connection {
    pub hub: HubClient<Channel>,
    pub cluster: String,
    pub renew_in: Duration,
}
