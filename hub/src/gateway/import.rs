//! Carries out what an importer asks for. Each step can be repeated, so either side may be killed at any point.

use std::time::{Duration, Instant};

use berth_crds::{
    berth::{HostedBy, MAX_SOURCES, OnSourceDeleted, WriteMode, host_of},
    key::ObjectKey,
    names,
    ocm::ManagedCluster,
};
use berth_proto::v1::{self, import_response::Outcome};
use berth_runtime::{
    api,
    events::Severity,
    token::{self, Record},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use tonic::Status;

use super::{
    admit,
    context::{Gateway, unavailable},
};
use crate::{
    fleet::{Pin, pin},
    import::{
        guest::{Claim, Grant, ServedImport, refusal},
        tokens,
    },
    managed_cluster::{self, record_event},
    options::Controller,
};

/// A guest whose agent cannot start yet, as for want of nodes, gets a new token after this time.
const TOKEN_LIFETIME: Duration = Duration::from_hours(1);

enum ImportError {
    Refused(v1::ImportRefusal),
    Failed(Status),
}

impl From<v1::ImportRefusal> for ImportError {
    fn from(refusal: v1::ImportRefusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<anyhow::Error> for ImportError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(unavailable(error))
    }
}

impl From<kube::Error> for ImportError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => {
                Self::Failed(Status::aborted("the ManagedCluster has just changed; try again"))
            }
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) => Self::Refused(refusal(
                "HubRefused",
                format!("the hub's API server says: {}", names::clip(&status.message, 300)),
            )),
            other => Self::Failed(unavailable(other)),
        }
    }
}

fn read_source(source: Option<&v1::SourceName>) -> Result<ObjectKey, Status> {
    let v1::SourceName { namespace, name } = source.ok_or_else(|| Status::invalid_argument("the source is missing"))?;
    names::dns_label(namespace)
        .and(names::dns_subdomain(name))
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    Ok(ObjectKey::new(namespace, name))
}

impl Gateway {
    fn served_import(&self, host: &str, policy: Option<&v1::ImportPolicy>) -> Result<ServedImport, Status> {
        let index = self.fleet.read();
        if !index.is_current(Instant::now()) {
            return Err(Status::unavailable("this hub replica is listing its objects; try again"));
        }
        let served = policy.and_then(|policy| ServedImport::find(&index, host, policy));
        served.ok_or_else(|| Status::failed_precondition("no such generation of a ClusterImport selects this cluster"))
    }

    pub(super) async fn import_guest(
        &self,
        host: &str,
        request: &v1::ImportRequest,
    ) -> Result<v1::ImportResponse, Status> {
        let policy = self.served_import(host, request.policy.as_ref())?;
        let own_address = token::parse_address(&request.hub_address).map_err(Status::invalid_argument)?;
        let claim = Claim {
            policy: &policy,
            hosted_by: HostedBy { host: host.into(), source: read_source(request.source.as_ref())? },
            request,
            gateway: token::Gateway {
                address: self.options.gateway_address.clone().unwrap_or(own_address),
                ca_fingerprint: self.ca.borrow().fingerprint(),
            },
            registers: self.options.runs(Controller::Registration),
        };
        match self.grant(&claim).await {
            Ok(response) => Ok(response),
            Err(ImportError::Refused(refusal)) => {
                Ok(v1::ImportResponse { outcome: Some(Outcome::Refusal(refusal)), ..v1::ImportResponse::default() })
            }
            Err(ImportError::Failed(status)) => Err(status),
        }
    }

    async fn grant(&self, claim: &Claim<'_>) -> Result<v1::ImportResponse, ImportError> {
        let name = claim.cluster_name();
        let answer = |grant: Grant, outcome| v1::ImportResponse { outcome, withheld_labels: grant.withheld_labels };
        let joined = || {
            let connected = self.fleet.read().live_report(&name, Instant::now()).is_some();
            Some(Outcome::Joined(v1::GuestJoined { connected }))
        };
        // Most calls find everything in order, and the index answers those.
        let cached = {
            let index = self.fleet.read();
            claim.decide(&index, index.cluster(&name), index.pins.get(&name))?
        };
        if claim.request.dry_run || claim.policy.rule.mode == WriteMode::Audit {
            let has_joined = self.fleet.read().has_joined(&name);
            return Ok(answer(cached, if has_joined { joined() } else { None }));
        }
        if cached.is_joined && cached.metadata.is_none() {
            return Ok(answer(cached, joined()));
        }

        let (clusters, secrets, pin_name) = (self.clusters(), self.secrets(), pin::secret_name(&name));
        let (cluster, pinned) = tokio::try_join!(clusters.get_opt(&name), secrets.get_opt(&pin_name))?;
        let pin = pinned.as_ref().and_then(pin::read);
        let mut grant = claim.decide(&self.fleet.read(), cluster.as_ref(), pin.as_ref())?;
        let cluster = match (cluster, grant.metadata.take()) {
            (Some(cluster), Some(mut metadata)) => {
                metadata["resourceVersion"] = json!(cluster.resource_version());
                clusters.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await?
            }
            (Some(cluster), None) => cluster,
            (None, Some(metadata)) if claim.request.guest.is_some() => self.create_guest(claim, metadata).await?,
            (None, _) => return Ok(answer(grant, None)),
        };
        let outcome = match &claim.request.guest {
            None => None,
            Some(_) if grant.is_joined => joined(),
            Some(guest) if !guest.token_id.is_empty() => Some(self.judge_token(&name, guest, pin.as_ref()).await?),
            Some(_) => Some(Outcome::Token(self.issue_token(claim, &cluster, grant.may_replace).await?)),
        };
        Ok(answer(grant, outcome))
    }

    fn clusters(&self) -> Api<ManagedCluster> {
        Api::all(self.client.clone())
    }

    /// Creating the ManagedCluster takes the name, so of two sources that ask at once only one gets it.
    async fn create_guest(&self, claim: &Claim<'_>, metadata: Value) -> Result<ManagedCluster, ImportError> {
        let (name, host) = (claim.cluster_name(), &claim.hosted_by.host);
        let is_guest = |cluster: &&ManagedCluster| host_of(&cluster.metadata) == Some(host);
        if self.fleet.scan(|index| index.all_clusters().filter(is_guest).count()).await >= MAX_SOURCES {
            let message = format!(
                "{host} hosts {MAX_SOURCES} clusters, which is the limit; delete the ManagedClusters of former guests"
            );
            return Err(refusal("TooManySources", message).into());
        }
        let namespace = Api::<Namespace>::all(self.client.clone()).get_opt(&name).await?;
        if namespace.is_some_and(|namespace| managed_cluster::is_unrelated(&namespace, &name)) {
            return Err(refusal(
                "NameTaken",
                format!("the hub has an unrelated namespace {name}; change nameTemplate"),
            )
            .into());
        }
        let metadata: kube::api::ObjectMeta = serde_json::from_value(metadata).map_err(anyhow::Error::from)?;
        let mut cluster = managed_cluster::new(&name, metadata.labels.unwrap_or_default(), true);
        cluster.metadata.annotations = metadata.annotations;
        managed_cluster::ensure_namespace(&self.client, &name).await?;
        let cluster = self.clusters().create(&PostParams::default(), &cluster).await?;
        let note = format!("the ClusterImport {} imports it from {}", claim.policy.key, claim.hosted_by);
        record_event(&self.recorder, &cluster, Severity::Normal, "Import", "ClusterImported", &note);
        Ok(cluster)
    }

    async fn judge_token(&self, name: &str, guest: &v1::Guest, pin: Option<&Pin>) -> Result<Outcome, ImportError> {
        let Some(secret_name) = Record::secret_name(&guest.token_id) else { return Ok(Outcome::TokenSpent(true)) };
        let record = self.secrets().get_opt(&secret_name).await?.and_then(|secret| Record::from_secret(&secret).ok());
        let Some(record) = record else { return Ok(Outcome::TokenSpent(true)) };
        let is_under_way = !record.unfinished.is_empty() || pin.is_some_and(|pin| pin.key == guest.offered_key);
        match (admit::usable(&record, is_under_way, Timestamp::now()), record.cluster) {
            (Err(_), _) => Ok(Outcome::TokenSpent(true)),
            (Ok(()), Some(other)) if other != name => {
                let message = format!("its agent is joining as {other}; let only one source stand for this cluster");
                Err(refusal("AlreadyJoined", message).into())
            }
            (Ok(()), Some(_)) => Ok(Outcome::TokenValid(true)),
            // A token for any name cannot take one that exists.
            (Ok(()), None) => Ok(Outcome::TokenSpent(true)),
        }
    }

    async fn issue_token(
        &self,
        claim: &Claim<'_>,
        cluster: &ManagedCluster,
        replace: bool,
    ) -> Result<String, ImportError> {
        if claim.gateway.address.contains(".svc:") {
            let message = "a guest cannot reach the hub at the address of its Service; set the hub's --gateway-address (the Helm value gateway.address)";
            return Err(refusal("NoGatewayAddress", message.into()).into());
        }
        let (secrets, record) = (self.secrets(), Record { replace, ..Record::default() });
        let (token, _) = tokens::issue(&secrets, &claim.gateway, cluster, record, TOKEN_LIFETIME).await?;
        tokens::revoke_others(&secrets, &cluster.name_any(), &token.id).await?;
        Ok(token.reveal())
    }

    pub(super) async fn guests(
        &self,
        host: &str,
        request: &v1::ListGuestsRequest,
    ) -> Result<Vec<v1::SourceName>, Status> {
        let policy = self.served_import(host, request.policy.as_ref())?;
        let name = |source: ObjectKey| v1::SourceName {
            namespace: source.namespace.to_string(),
            name: source.name.to_string(),
        };
        Ok(self
            .fleet
            .scan(|index| {
                index.clusters.values().filter_map(|cluster| policy.source_of(host, cluster)).map(name).collect()
            })
            .await)
    }

    pub(super) async fn detach(&self, host: &str, request: &v1::DetachGuestRequest) -> Result<(), Status> {
        let (policy, source) =
            (self.served_import(host, request.policy.as_ref())?, read_source(request.source.as_ref())?);
        if policy.rule.mode != WriteMode::Enforce || policy.rule.on_source_deleted != Some(OnSourceDeleted::Detach) {
            return Err(Status::permission_denied("the ClusterImport does not detach clusters"));
        }
        let is_of_source = |cluster: &&ManagedCluster| policy.source_of(host, cluster).as_ref() == Some(&source);
        for cluster in self.fleet.scan(|index| Vec::from_iter(index.all_clusters().filter(is_of_source).cloned())).await
        {
            let preconditions = Preconditions { uid: cluster.uid(), resource_version: cluster.resource_version() };
            let deleted = self
                .clusters()
                .delete(&cluster.name_any(), &DeleteParams::default().preconditions(preconditions))
                .await;
            api::ignore_not_found(deleted).map_err(unavailable)?;
            let note =
                format!("its source {host}/{source} was deleted, and the ClusterImport {} detaches it", policy.key);
            record_event(&self.recorder, &cluster, Severity::Normal, "Import", "ClusterDetached", &note);
        }
        Ok(())
    }
}
