//! The gRPC server that agents dial. Every replica runs one.

mod admit;
mod down;
mod inventory;
mod join;
pub mod pin;
mod rate;
pub mod replica;
mod session;
mod silence;
mod takeover;
mod up;

use std::{convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use anyhow::Context;
use berth_crds::names;
use berth_proto::v1::{self, hub_server};
use berth_runtime::{
    authority,
    health::{Health, Pending},
    pki, store, tls, token,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, api::Patch};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::{sync::Semaphore, time::timeout};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{
    Request, Response, Status, Streaming,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};

use self::{
    admit::{Membership, Refusal},
    join::Applicant,
    silence::{Peer, Watched},
};
use crate::{fleet::Fleet, options::Options, write};

/// Agents' writes share the API server with scheduling, which must not starve.
const CONCURRENT_WRITES: usize = 8;
const MAX_CERTIFICATE_REQUEST: usize = 4096;
/// The most characters that are read of a UID or of an agent's ID.
const MAX_ID: usize = 63;
/// How long a key that the index does not know is given to appear there. Another replica may just have pinned it.
const CACHE_LAG: Duration = Duration::from_secs(2);
const ACCEPTANCE_POLL: Duration = Duration::from_secs(20);

pub struct Gateway {
    client: Client,
    options: Options,
    fleet: Arc<Fleet>,
    authority: authority::Current,
    joins: std::sync::Mutex<rate::Rate>,
    replica: String,
    writes: Semaphore,
    streams: Gauge,
    joins_refused: Counter,
}

/// The cause is logged and not sent, since the caller may be anyone.
fn unavailable(error: impl Display) -> Status {
    tracing::warn!("cannot serve an agent: {error:#}");
    Status::unavailable("the hub cannot use its API server; if this lasts, see the hub's log")
}

/// Writes down what new join tokens must point at.
async fn publish(client: &Client, options: &Options, authority: &authority::Current) -> anyhow::Result<()> {
    let fingerprint = authority.borrow().fingerprint();
    let mut data = std::collections::BTreeMap::from([(token::FINGERPRINT_KEY.into(), fingerprint)]);
    data.extend(options.gateway_address.clone().map(|address| (token::ADDRESS_KEY.into(), address)));
    let name = token::GATEWAY_CONFIG_MAP;
    let published = ConfigMap { metadata: store::named(name), data: Some(data), ..ConfigMap::default() };
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &options.namespace);
    let written = maps.patch(name, &write::apply(), &Patch::Apply(published)).await;
    written.map(drop).with_context(|| format!("cannot write the ConfigMap {name}"))
}

/// Publishes each new CA. Tokens that name an earlier one work too, so a failure only needs to be logged.
async fn republish(client: Client, options: Options, mut authority: authority::Current) -> Infallible {
    while authority.changed().await.is_ok() {
        if let Err(error) = publish(&client, &options, &authority).await {
            tracing::warn!("{error:#}");
        }
    }
    std::future::pending().await
}

impl Gateway {
    /// Loads or makes the CA, and publishes what join tokens need.
    pub async fn new(
        client: &Client,
        options: &Options,
        fleet: Arc<Fleet>,
        replica: &str,
        health: &Health,
    ) -> anyhow::Result<Self> {
        let authority = authority::keep(client, &options.namespace, "berth-ca", options.webhook.ca_lifetime).await?;
        publish(client, options, &authority).await?;
        Ok(Self {
            joins: Default::default(),
            client: client.clone(),
            options: options.clone(),
            fleet,
            authority,
            replica: replica.into(),
            writes: Semaphore::new(CONCURRENT_WRITES),
            streams: health.metric("hub_streams", "Agents' streams that this replica serves", Gauge::default()),
            joins_refused: health.metric("hub_joins_refused", "Joins that this replica refused", Counter::default()),
        })
    }

    pub async fn serve(self, starting: Pending) -> anyhow::Result<()> {
        self.fleet.current().await;
        let (authority, hosts) = (self.authority.clone(), vec![tls::HUB_NAME.into()]);
        let server = tls::Server { authority, hosts, protocol: tls::Protocol::Gateway, mounted: None };
        let listener = server.listen(self.options.gateway_listen).await.context("check --gateway-listen")?;
        tracing::info!(address = %listener.address, "serving agents");
        drop(starting);
        let republish = republish(self.client.clone(), self.options.clone(), self.authority.clone());
        let service = hub_server::HubServer::new(Service(Arc::new(self)));
        let served = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(90)))
            .http2_keepalive_timeout(Some(Duration::from_secs(10)))
            .max_concurrent_streams(4)
            .serve_with_incoming(
                service.max_decoding_message_size(berth_proto::MAX_AGENT_MESSAGE),
                ReceiverStream::new(listener.connections)
                    .map(|it| Ok::<_, Infallible>(Watched::new(it, silence::LIMIT))),
            );
        tokio::select! {
            served = served => Ok(served?),
            never = republish => match never {},
        }
    }

    fn limit_joins(&self) -> Result<(), Status> {
        if self.joins.lock().is_ok_and(|mut rate| rate.allows(std::time::Instant::now())) {
            return Ok(());
        }
        Err(Status::resource_exhausted("more than 20 agents a second are trying to join; try again"))
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.options.namespace)
    }

    /// The UID of the cluster that `key` speaks for. It waits for up to `patience` for the cluster to be accepted.
    async fn authorize(&self, cluster: &str, key: &str, patience: Duration) -> Result<String, Refusal> {
        let verdict = || admit::key(&self.fleet.read(), cluster, key);
        let started = std::time::Instant::now();
        loop {
            // Only a known key gets a subscription, so that strangers leave nothing behind.
            let (limit, changes) = match verdict() {
                Ok(uid) => return Ok(uid),
                Err(Refusal::NotAccepted(_)) => (patience, Some(self.fleet.subscribe(cluster))),
                Err(_) => (CACHE_LAG, None),
            };
            let Some(left) = limit.checked_sub(started.elapsed()) else { return verdict() };
            match changes {
                Some(mut changes) if verdict().is_err() => drop(timeout(left, changes.changed()).await),
                Some(_) => {}
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

struct Service(Arc<Gateway>);

fn requested_key(request: &[u8]) -> Result<pki::PublicKey, Status> {
    let key = Some(request).filter(|request| request.len() <= MAX_CERTIFICATE_REQUEST).map(pki::requested_key);
    let problem = "the certificate request must be PKCS #10 in DER, signed by its own key, of at most 4096 bytes";
    key.and_then(Result::ok).ok_or_else(|| Status::invalid_argument(problem))
}

fn read_membership(membership: v1::Membership) -> Result<Membership, Status> {
    let v1::Membership { cluster, certificate_request, same_hub } = membership;
    names::dns_label(&cluster).map_err(Refusal::BadName)?;
    Ok(Membership { cluster, key: pki::key_fingerprint(&requested_key(&certificate_request)?), same_hub })
}

#[tonic::async_trait]
impl hub_server::Hub for Service {
    type OpenStream = ReceiverStream<Result<v1::Update, Status>>;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Result<Response<v1::JoinResponse>, Status> {
        self.0.limit_joins()?;
        let request = request.into_inner();
        let applicant = Applicant {
            name: request.cluster,
            key: pki::key_fingerprint(&requested_key(&request.certificate_request)?),
            kube_system_uid: names::clip(&request.kube_system_uid, MAX_ID),
            membership: request.membership.map(read_membership).transpose()?,
        };
        let join = self.0.register((&request.token_id, &request.token_secret), &applicant);
        let cluster = timeout(write::DEADLINE, join).await.map_err(unavailable)?;
        let cluster = cluster.inspect_err(|_| _ = self.0.joins_refused.inc())?;
        Ok(Response::new(v1::JoinResponse { cluster }))
    }

    async fn check_token(
        &self,
        request: Request<v1::CheckTokenRequest>,
    ) -> Result<Response<v1::CheckTokenResponse>, Status> {
        self.0.limit_joins()?;
        let v1::CheckTokenRequest { token_id, token_secret } = request.into_inner();
        timeout(write::DEADLINE, self.0.check_token(&token_id, &token_secret)).await.map_err(unavailable)??;
        Ok(Response::new(v1::CheckTokenResponse {}))
    }

    async fn certify(&self, request: Request<v1::CertifyRequest>) -> Result<Response<v1::CertifyResponse>, Status> {
        let (gateway, v1::CertifyRequest { cluster, certificate_request }) = (&self.0, request.into_inner());
        let key = requested_key(&certificate_request)?;
        let uid = match gateway.authorize(&cluster, &pki::key_fingerprint(&key), ACCEPTANCE_POLL).await {
            Err(Refusal::NotAccepted(_)) => return Ok(Response::new(v1::CertifyResponse::default())),
            verdict => verdict?,
        };
        let lifetime = gateway.options.certificate_lifetime;
        let authority = gateway.authority.borrow().clone();
        let issued = authority.issue_agent(&key, (&cluster, &uid), gateway.authority.now(), lifetime);
        let certificate = issued.map_err(|error| Status::internal(format!("cannot sign: {error:#}")))?.to_vec();
        Ok(Response::new(v1::CertifyResponse {
            certificate,
            lifetime_seconds: lifetime.as_secs(),
            ca_fingerprint: authority.fingerprint(),
        }))
    }

    async fn open(&self, request: Request<Streaming<v1::AgentState>>) -> Result<Response<Self::OpenStream>, Status> {
        let stranger = || Status::unauthenticated("a stream needs a client certificate; join first");
        let peer = request.extensions().get::<Peer<TlsConnectInfo<TcpConnectInfo>>>().ok_or_else(stranger)?;
        let identity = peer.info.peer_certs().and_then(|chain| pki::AgentIdentity::read(chain.first()?));
        let caller = session::Caller {
            identity: identity.ok_or_else(stranger)?,
            address: peer.info.get_ref().remote_addr().map(|address| address.ip()),
            heard: peer.heard.clone(),
        };
        Ok(Response::new(ReceiverStream::new(session::open(self.0.clone(), caller, request.into_inner()).await?)))
    }
}
