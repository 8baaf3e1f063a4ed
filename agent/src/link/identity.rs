//! The agent's key, the hub that has pinned it, and its certificate, all kept in one Secret.
//!
//! A key is saved before it is offered, and replaces the old one only once the hub has taken it. So neither a crash
//! nor a bad token can cost the agent its identity.

use std::time::Duration;

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_proto::v1::{self, hub_client::HubClient};
use berth_runtime::{
    api::with_timeout,
    pki::{self, Credential, KeyPair},
    store,
    token::Token,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, Client, ResourceExt, api::PostParams};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tonic::{Code, transport::Channel};

use super::dial::{HubError, dial, explain};

const SECRET: &str = "berth-agent-identity";
const ENTRY: &str = "identity.json";
/// Longer than the hub holds a request for a certificate.
const HUB_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a member tries a new token that did not work.
const TOKEN_RETRY: Duration = Duration::from_secs(60);

const MAX_EARLIER_TOKENS: usize = 16;

/// Trying again will not help until someone changes the token or the hub.
#[derive(Debug, thiserror::Error)]
#[error("cannot join the hub: {0}")]
pub struct CannotJoin(String);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    member: Option<Member>,
    candidate: Option<Candidate>,
    /// The tokens that it joined with before its present one, the latest first. Helm or Git may put one back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_token_ids: Vec<String>,
}

/// A key, in PEM, that is being offered to a hub and that no hub has taken yet.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    token_id: String,
    key: String,
}

#[derive(Clone, Serialize, Deserialize)]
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

impl Member {
    /// Shows the certificate, if there is one.
    async fn dial(&self) -> anyhow::Result<HubClient<Channel>> {
        let key = KeyPair::from_pem(&self.key)?;
        let der = self.certificate.as_ref().map(|certificate| BASE64_STANDARD.decode(&certificate.data)).transpose()?;
        dial(&self.address, &self.ca_fingerprint, der.map(|der| Credential::new(vec![der.into()], &key))).await
    }

    /// What to tell the hub that made `token`.
    fn present_to(&self, token: &Token) -> anyhow::Result<v1::Membership> {
        Ok(v1::Membership {
            cluster: self.cluster.clone(),
            certificate_request: pki::request(&KeyPair::from_pem(&self.key)?)?,
            same_hub: token.ca_fingerprint == self.ca_fingerprint || token.address == self.address,
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Certificate {
    /// DER in base64.
    data: String,
    /// By this cluster's clock.
    renew_at: Timestamp,
}

#[derive(Clone)]
pub struct Identity {
    secrets: Api<Secret>,
    /// Read from the cluster and never stored, so that a copy of the Secret does not carry it along.
    kube_system_uid: String,
    version: Option<String>,
    state: State,
    token_tried: Option<Instant>,
    has_logged_waiting: bool,
    /// Why the agent ignores its token or its `--cluster-name`.
    wrong_token: Option<String>,
    is_read_only: bool,
}

/// What an agent has stored, with a fingerprint in place of each key.
#[derive(Clone, Debug, Default)]
pub struct StoredIdentity {
    pub member: Option<Membership>,
    /// A key that the agent is offering to a hub.
    pub offered_key: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Membership {
    pub cluster: String,
    pub key: String,
    /// The hub's.
    pub address: String,
    pub ca_fingerprint: String,
}

pub async fn stored_identity(client: &Client, namespace: &str) -> anyhow::Result<StoredIdentity> {
    let (State { member, candidate, .. }, _) = read(&Api::namespaced(client.clone(), namespace), namespace).await?;
    let fingerprint = |pem: &str| KeyPair::from_pem(pem).map(|key| pki::key_fingerprint(&key)).unwrap_or_default();
    Ok(StoredIdentity {
        member: member.map(|Member { cluster, key, address, ca_fingerprint, .. }| Membership {
            cluster,
            key: fingerprint(&key),
            address,
            ca_fingerprint,
        }),
        offered_key: candidate.map(|candidate| fingerprint(&candidate.key)),
    })
}

/// The state, and its Secret's version if there is one.
async fn read(secrets: &Api<Secret>, namespace: &str) -> anyhow::Result<(State, Option<String>)> {
    let secret = with_timeout(secrets.get_opt(SECRET)).await;
    let Some(secret) = secret.with_context(|| format!("cannot read the Secret {SECRET}"))? else {
        return Ok((State::default(), None));
    };
    // The parser's message could quote the key, so it is left out.
    let state = serde_json::from_str(store::text(&secret, ENTRY).unwrap_or_default()).map_err(|_| {
        CannotJoin(format!("the Secret {namespace}/{SECRET} is damaged; delete it and use a new token"))
    })?;
    Ok((state, secret.metadata.resource_version))
}

impl Identity {
    pub async fn load(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
        let (state, version) = read(&secrets, namespace).await?;
        let kube_system = with_timeout(Api::<Namespace>::all(client.clone()).get_metadata("kube-system")).await;
        Ok(Self {
            secrets,
            kube_system_uid: kube_system.context("cannot read the namespace kube-system")?.uid().unwrap_or_default(),
            version,
            state,
            token_tried: None,
            has_logged_waiting: false,
            wrong_token: None,
            is_read_only: false,
        })
    }

    /// For a replica that does not lead. It keeps a new certificate in memory.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    async fn save(&mut self) -> anyhow::Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        let mut secret =
            store::secret(SECRET, "berth.dev/agent-identity", [(ENTRY, serde_json::to_string(&self.state)?)]);
        secret.metadata.resource_version = self.version.clone();
        let saved = with_timeout(self.replace_or_create(secret)).await;
        self.version = saved.with_context(|| format!("cannot write the Secret {SECRET}"))?.metadata.resource_version;
        Ok(())
    }

    async fn replace_or_create(&self, secret: Secret) -> kube::Result<Secret> {
        let params = PostParams::default();
        if self.version.is_some() {
            match self.secrets.replace(SECRET, &params, &secret).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                replaced => return replaced,
            }
        }
        self.secrets.create(&params, &Secret { metadata: store::named(SECRET), ..secret }).await
    }

    /// Joins if `token` is new. An agent that is a member already carries on if that fails.
    pub async fn enrol(&mut self, token: Option<&Token>, name: Option<&str>) -> anyhow::Result<()> {
        let member = self.state.member.as_ref();
        let is_used = |id: &String| {
            member.is_some_and(|member| member.token_id == *id) || self.state.earlier_token_ids.contains(id)
        };
        let new_token = token.filter(|token| !is_used(&token.id));
        match (new_token, member.is_some()) {
            (Some(token), false) => self.join(token, name).await?,
            (Some(token), true) if self.token_tried.is_none_or(|tried| tried.elapsed() >= TOKEN_RETRY) => {
                self.token_tried = Some(Instant::now());
                match self.join(token, name).await {
                    Err(error) if error.is::<kube::Error>() => return Err(error),
                    Err(error) => self.keep_identity(token, &error),
                    Ok(()) => self.wrong_token = None,
                }
            }
            _ => {}
        }
        let no_token = || CannotJoin("there is no token; pass the output of `berth token create` as --token".into());
        let joined = &self.state.member.as_ref().ok_or_else(no_token)?.cluster;
        if let Some(name) = name
            && name != joined
            && self.wrong_token.is_none()
        {
            let message = format!(
                "--cluster-name is {name}, but this agent has joined as {joined} and keeps that name; correct the flag, \
                 or rename the cluster with `berth token create --cluster {name} --replace`"
            );
            tracing::warn!("{message}");
            self.wrong_token = Some(message);
        }
        Ok(())
    }

    /// Notes why a member's new token did not work.
    fn keep_identity(&mut self, token: &Token, error: &anyhow::Error) {
        tracing::warn!("{error:#}; going on with the old identity");
        let is_own_hub = self.state.member.as_ref().is_some_and(|member| member.address == token.address);
        match error.downcast_ref::<HubError>() {
            Some(refusal) if refusal.code == Code::FailedPrecondition => {
                self.wrong_token = Some(refusal.message.clone());
            }
            None if error.is::<CannotJoin>() => {
                self.wrong_token = Some(format!("{error}; the agent keeps its old key"))
            }
            // The hub is unreachable. Try the token again before the next stream is opened.
            None if is_own_hub => self.token_tried = None,
            _ => {}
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
            kube_system_uid: self.kube_system_uid.clone(),
            membership: self.state.member.as_ref().map(|member| member.present_to(token)).transpose()?,
        };
        let mut hub = dial(&token.address, &token.ca_fingerprint, None).await?;
        let cluster = match timeout(HUB_TIMEOUT, hub.join(request)).await.context("the hub does not answer")? {
            Ok(response) => response.into_inner().cluster,
            Err(status) if status.code() == Code::PermissionDenied => bail!(CannotJoin(status.message().into())),
            Err(status) => return Err(explain(status)),
        };
        tracing::info!(cluster, hub = token.address, "joined");
        let Token { id: token_id, address, ca_fingerprint, .. } = token.clone();
        let member = Member { cluster, address, ca_fingerprint, token_id, key, certificate: None };
        let State { member: former, earlier_token_ids, .. } = std::mem::take(&mut self.state);
        let earlier = former.map(|former| former.token_id).into_iter().chain(earlier_token_ids);
        self.state = State {
            member: Some(member),
            candidate: None,
            earlier_token_ids: earlier.take(MAX_EARLIER_TOKENS).collect(),
        };
        self.save().await
    }

    /// Dials the hub with a fresh certificate. `None` while the cluster waits to be accepted.
    pub async fn connect(&mut self) -> anyhow::Result<Option<Connection>> {
        let member = self.state.member.as_mut().context("the agent has not joined")?;
        if member.certificate.as_ref().is_none_or(|certificate| certificate.renew_at <= Timestamp::now()) {
            let certificate_request = pki::request(&KeyPair::from_pem(&member.key)?)?;
            let request = v1::CertifyRequest { cluster: member.cluster.clone(), certificate_request };
            // With the old certificate, the request does not share the limits of callers that have none.
            let mut hub = member.dial().await?;
            let answer = timeout(HUB_TIMEOUT, hub.certify(request)).await.context("the hub does not answer")?;
            let answer = answer.map_err(explain).inspect_err(|error| {
                // The hub breaks the connection if the old certificate has expired.
                if !error.is::<HubError>() {
                    member.certificate = None;
                }
            });
            let v1::CertifyResponse { certificate, lifetime_seconds, ca_fingerprint } = answer?.into_inner();
            if certificate.is_empty() {
                if !self.has_logged_waiting {
                    self.has_logged_waiting = true;
                    tracing::info!("waiting to be accepted; run `berth accept {}` on the hub", member.cluster);
                }
                return Ok(None);
            }
            if !ca_fingerprint.is_empty() {
                member.ca_fingerprint = ca_fingerprint;
            }
            let renew_at = Timestamp::now().checked_add(Duration::from_secs(lifetime_seconds) / 3 * 2)?;
            member.certificate = Some(Certificate { data: BASE64_STANDARD.encode(certificate), renew_at });
            self.has_logged_waiting = false;
            // The agent must be able to report that its own API server is down, so this may fail.
            if !matches!(timeout(Duration::from_secs(5), self.save()).await, Ok(Ok(()))) {
                tracing::warn!("cannot save the new certificate in the Secret {SECRET}; keeping it in memory");
            }
        }
        let Some(member @ Member { certificate: Some(certificate), .. }) = &self.state.member else { return Ok(None) };
        Ok(Some(Connection {
            hub: member.dial().await?,
            address: member.address.clone(),
            cluster: member.cluster.clone(),
            kube_system_uid: self.kube_system_uid.clone(),
            wrong_token: self.wrong_token.clone(),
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
    pub address: String,
    pub cluster: String,
    pub kube_system_uid: String,
    pub wrong_token: Option<String>,
    pub renew_in: Duration,
}
