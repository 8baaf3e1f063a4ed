//! Answers the gRPC calls: checks each request and its rate, and hands it on.

use std::{sync::Arc, time::Duration};

use berth_crds::names;
use berth_proto::v1::{self, hub_server};
use berth_runtime::{api, pki};
use tokio::time::timeout;
use tonic::{
    Request, Response, Status, Streaming,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};

use super::{
    admit::{self, AccessError, Membership},
    context::{Gateway, MAX_ID, unavailable},
    idle_timeout::Peer,
    join::Applicant,
    outbox::Updates,
    stream::{self, Caller},
};

const MAX_CERTIFICATE_REQUEST: usize = 4096;
/// How long a request for a certificate waits for its cluster to be accepted.
const ACCEPTANCE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Service(pub Arc<Gateway>);

fn requested_key(request: &[u8]) -> Result<pki::PublicKey, Status> {
    let key = (request.len() <= MAX_CERTIFICATE_REQUEST).then(|| pki::requested_key(request));
    let problem = "the certificate request must be PKCS #10 in DER, signed by its own key, of at most 4096 bytes";
    key.and_then(Result::ok).ok_or_else(|| Status::invalid_argument(problem))
}

fn read_membership(membership: v1::Membership) -> Result<Membership, Status> {
    let v1::Membership { cluster, certificate_request, same_hub } = membership;
    names::dns_label(&cluster).map_err(AccessError::BadName)?;
    Ok(Membership { cluster, key: pki::key_fingerprint(&requested_key(&certificate_request)?), same_hub })
}

/// `None` without a client certificate.
fn caller<T>(request: &Request<T>) -> Option<Caller> {
    let peer = request.extensions().get::<Peer<TlsConnectInfo<TcpConnectInfo>>>()?;
    Some(Caller {
        identity: pki::AgentIdentity::read(peer.info.peer_certs()?.first()?)?,
        address: peer.info.get_ref().remote_addr().map(|address| address.ip()),
        heard: peer.heard.clone(),
    })
}

impl Service {
    /// The cluster whose importer makes this call.
    fn host<T>(&self, request: &Request<T>) -> Result<String, Status> {
        let caller = caller(request).ok_or_else(|| Status::unauthenticated("an import needs a client certificate"))?;
        let pki::AgentIdentity { cluster, key, .. } = caller.identity;
        admit::key(&self.0.fleet.read(), &cluster, &key)?;
        self.0.limits.import(&cluster)?;
        Ok(cluster)
    }
}

#[tonic::async_trait]
impl hub_server::Hub for Service {
    type OpenStream = Updates;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Result<Response<v1::JoinResponse>, Status> {
        let gateway = &self.0;
        gateway.limits.join()?;
        let request = request.into_inner();
        let applicant = Applicant {
            name: request.cluster,
            key: pki::key_fingerprint(&requested_key(&request.certificate_request)?),
            kube_system_uid: names::clip(&request.kube_system_uid, MAX_ID),
            membership: request.membership.map(read_membership).transpose()?,
        };
        let join = gateway.register((&request.token_id, &request.token_secret), &applicant);
        let joined = timeout(api::TIMEOUT, join).await.map_err(unavailable)?;
        if joined.is_err() {
            gateway.joins_refused.inc();
        }
        Ok(Response::new(v1::JoinResponse { cluster: joined? }))
    }

    async fn check_token(
        &self,
        request: Request<v1::CheckTokenRequest>,
    ) -> Result<Response<v1::CheckTokenResponse>, Status> {
        self.0.limits.join()?;
        let v1::CheckTokenRequest { token_id, token_secret } = request.into_inner();
        timeout(api::TIMEOUT, self.0.check_token(&token_id, &token_secret)).await.map_err(unavailable)??;
        Ok(Response::new(v1::CheckTokenResponse {}))
    }

    async fn certify(&self, request: Request<v1::CertifyRequest>) -> Result<Response<v1::CertifyResponse>, Status> {
        let gateway = &self.0;
        let proven_key = caller(&request).map(|caller| caller.identity.key);
        let v1::CertifyRequest { cluster, certificate_request } = request.into_inner();
        // Checking a signature is the costly part, so a key that is not pinned is limited before that.
        let claimed_key = pki::unverified_key_fingerprint(&certificate_request);
        let is_pinned =
            gateway.fleet.read().pins.get(&cluster).is_some_and(|pin| Some(&pin.key) == claimed_key.as_ref());
        let key = if is_pinned && proven_key == claimed_key {
            gateway.limits.cluster(&cluster)?;
            requested_key(&certificate_request)?
        } else if is_pinned {
            gateway.limits.verify_pinned(&cluster, || requested_key(&certificate_request))?
        } else {
            gateway.limits.stranger()?;
            requested_key(&certificate_request)?
        };
        gateway.ensure_observing()?;
        let uid = match gateway.authorize(&cluster, &pki::key_fingerprint(&key), ACCEPTANCE_TIMEOUT).await {
            Ok(uid) => uid,
            Err(AccessError::NotAccepted(_)) => return Ok(Response::new(v1::CertifyResponse::default())),
            // Anyone can ask, and must not learn which clusters there are.
            Err(_) => return Err(AccessError::UnknownKey(names::clip(&cluster, 63)).into()),
        };
        let lifetime = gateway.options.certificate_lifetime;
        let ca = gateway.ca.borrow().clone();
        let issued = ca.issue_agent(&key, (&cluster, &uid), gateway.ca.now(), lifetime);
        let certificate = issued.map_err(|error| Status::internal(format!("cannot sign: {error:#}")))?.to_vec();
        Ok(Response::new(v1::CertifyResponse {
            certificate,
            lifetime_seconds: lifetime.as_secs(),
            ca_fingerprint: ca.fingerprint(),
        }))
    }

    async fn open(&self, request: Request<Streaming<v1::AgentState>>) -> Result<Response<Self::OpenStream>, Status> {
        let caller = caller(&request);
        let caller =
            caller.ok_or_else(|| Status::unauthenticated("a stream needs a client certificate; join first"))?;
        let identity = &caller.identity;
        // A replaced key has a valid certificate for some hours, and must not use up its successor's allowance.
        let is_pinned = self.0.fleet.read().pins.get(&identity.cluster).is_some_and(|pin| pin.key == identity.key);
        if is_pinned { self.0.limits.cluster(&identity.cluster) } else { self.0.limits.stranger() }?;
        Ok(Response::new(stream::open(self.0.clone(), caller, request.into_inner()).await?))
    }

    async fn import(&self, request: Request<v1::ImportRequest>) -> Result<Response<v1::ImportResponse>, Status> {
        let host = self.host(&request)?;
        let answer = timeout(api::TIMEOUT, self.0.import_guest(&host, request.get_ref())).await;
        answer.map_err(unavailable)?.map(Response::new)
    }

    async fn list_guests(
        &self,
        request: Request<v1::ListGuestsRequest>,
    ) -> Result<Response<v1::ListGuestsResponse>, Status> {
        let sources = self.0.guests(&self.host(&request)?, request.get_ref()).await?;
        Ok(Response::new(v1::ListGuestsResponse { sources }))
    }

    async fn detach_guest(
        &self,
        request: Request<v1::DetachGuestRequest>,
    ) -> Result<Response<v1::DetachGuestResponse>, Status> {
        let host = self.host(&request)?;
        timeout(api::TIMEOUT, self.0.detach(&host, request.get_ref())).await.map_err(unavailable)??;
        Ok(Response::new(v1::DetachGuestResponse {}))
    }
}
