//! Carries out a join. The steps are ordered so that the agent can repeat it after a crash at any point.

use berth_crds::ocm::{self, ManagedCluster};
use berth_runtime::{store, token::Record};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tonic::Status;

use super::{
    Gateway,
    admit::{self, Admitted, Attempt, Refusal},
    pin, unavailable,
};
use crate::{options::Controller, registration, write};

/// A token's Secret, as last read or written.
struct Stored {
    secrets: Api<Secret>,
    name: String,
    secret: Secret,
    record: Record,
}

impl Stored {
    async fn open(secrets: Api<Secret>, id: &str, password: &str) -> Result<Self, Status> {
        let name = Record::secret_name(id).ok_or(Refusal::WrongToken)?;
        let secret = secrets.get_opt(&name).await.map_err(unavailable)?.ok_or(Refusal::WrongToken)?;
        let record = Record::from_secret(&secret).ok().filter(|record| record.matches(password));
        Ok(Self { secrets, name, secret, record: record.ok_or(Refusal::WrongToken)? })
    }

    /// Saves a change to the record. False if another join wrote first.
    async fn change(&mut self, change: impl FnOnce(&mut Record)) -> Result<bool, Status> {
        change(&mut self.record);
        self.secret.data = self.record.to_secret(&self.name).map_err(unavailable)?.data;
        match self.secrets.replace(&self.name, &PostParams::default(), &self.secret).await {
            Ok(secret) => self.secret = secret,
            Err(kube::Error::Api(status)) if status.is_conflict() => return Ok(false),
            Err(error) => return Err(unavailable(error)),
        }
        Ok(true)
    }
}

impl Gateway {
    /// Pins `key` for the cluster, and returns the cluster's name.
    pub(super) async fn register(
        &self,
        (id, password): (&str, &str),
        asked: &str,
        key: &str,
    ) -> Result<String, Status> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.options.namespace);
        let (clusters, namespaces) = (Api::<ManagedCluster>::all(self.client.clone()), Api::all(self.client.clone()));
        let registers = self.options.runs(Controller::Registration);
        loop {
            let mut token = Stored::open(secrets.clone(), id, password).await?;
            let name = admit::name(&token.record, asked)?;
            let pin_name = pin::secret_name(&name);
            let (cluster, pinned, namespace): (_, _, Option<Namespace>) =
                tokio::try_join!(clusters.get_opt(&name), secrets.get_opt(&pin_name), async {
                    if registers { namespaces.get_opt(&name).await } else { Ok(None) }
                })
                .map_err(unavailable)?;
            let admitted = admit::join(&Attempt {
                record: &token.record,
                name: &name,
                key,
                cluster: cluster.as_ref(),
                pin: pinned.as_ref().and_then(pin::read).as_ref(),
                namespace: namespace.as_ref(),
                registers,
                now: Timestamp::now(),
            })?;
            let take_use = |record: &mut Record| {
                record.used += 1;
                record.unfinished.insert(key.into(), name.clone());
            };
            if admitted == Admitted::Begin && !token.change(take_use).await? {
                continue;
            }
            if admitted != Admitted::Already {
                let cluster = self.cluster(cluster, &name, &token.record, key).await.map_err(unavailable)?;
                let pin = Patch::Apply(pin::write(&cluster, key));
                secrets.patch(&pin_name, &write::apply(), &pin).await.map_err(unavailable)?;
                tracing::info!(cluster = name, token = id, "an agent joined");
            }
            // While the mark stands, this key could pin itself again after it has been replaced.
            let unfinished = token.record.unfinished.contains_key(key);
            if !unfinished || token.change(|record| drop(record.unfinished.remove(key))).await? {
                return Ok(name);
            }
        }
    }

    async fn cluster(
        &self,
        existing: Option<ManagedCluster>,
        name: &str,
        record: &Record,
        key: &str,
    ) -> anyhow::Result<ManagedCluster> {
        let clusters = Api::<ManagedCluster>::all(self.client.clone());
        if let Some(cluster) = existing {
            if !record.auto_accept || cluster.spec.hub_accepts_client || !self.options.runs(Controller::Registration) {
                return Ok(cluster);
            }
            let accept = json!({"metadata": {"uid": cluster.metadata.uid}, "spec": {"hubAcceptsClient": true}});
            return Ok(clusters.patch(name, &PatchParams::default(), &Patch::Merge(accept)).await?);
        }
        registration::ensure_namespace(&self.client, name).await?;
        let mut cluster = ManagedCluster { metadata: store::named(name), ..ManagedCluster::default() };
        let labels = cluster.metadata.labels.insert(record.labels.clone());
        labels.entry(ocm::CLUSTER_SET_LABEL.into()).or_insert_with(|| registration::DEFAULT_SET.into());
        cluster.metadata.annotations = Some([(admit::CREATED_FOR.into(), key.into())].into());
        cluster.spec.hub_accepts_client = record.auto_accept;
        // Tainted from birth, it is not selected before its agent is there.
        cluster.spec.taints = vec![registration::health_taint(ocm::UNREACHABLE_TAINT, Timestamp::now())];
        Ok(clusters.create(&PostParams::default(), &cluster).await?)
    }
}
