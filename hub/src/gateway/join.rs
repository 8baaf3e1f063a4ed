//! Carries out a join. The steps are ordered so that the agent can repeat it after a crash at any point.

use berth_crds::{names::clip, ocm::ManagedCluster};
use berth_runtime::{events::Severity, token::Record};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tonic::Status;

use super::{
    admit::{self, AccessError, Attempt, JoinProgress, Membership, Succession},
    context::{Gateway, unavailable},
};
use crate::{
    fleet::pin,
    managed_cluster::{self, record_event},
    options::Controller,
};

/// What a joining agent says of itself.
pub(super) struct Applicant {
    /// The name that it asks for, if any.
    pub name: String,
    pub key: String,
    pub kube_system_uid: String,
    pub membership: Option<Membership>,
}

/// A token's Secret, as last read or written.
struct Stored {
    secrets: Api<Secret>,
    name: String,
    secret: Secret,
    record: Record,
}

impl Stored {
    async fn open(secrets: Api<Secret>, id: &str, password: &str) -> Result<Self, Status> {
        let name = Record::secret_name(id).ok_or(AccessError::WrongToken)?;
        let secret = secrets.get_opt(&name).await.map_err(unavailable)?.ok_or(AccessError::WrongToken)?;
        let record = Record::from_secret(&secret).ok().filter(|record| record.matches(password));
        Ok(Self { secrets, name, secret, record: record.ok_or(AccessError::WrongToken)? })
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
    pub(super) async fn check_token(&self, id: &str, password: &str) -> Result<(), Status> {
        let token = Stored::open(self.secrets(), id, password).await?;
        Ok(admit::usable(&token.record, false, Timestamp::now())?)
    }

    /// Pins the applicant's key for the cluster, and returns the cluster's name.
    pub(super) async fn register(&self, (id, password): (&str, &str), applicant: &Applicant) -> Result<String, Status> {
        let Applicant { name: asked, key, kube_system_uid, membership } = applicant;
        let secrets = self.secrets();
        let (clusters, namespaces) = (Api::<ManagedCluster>::all(self.client.clone()), Api::all(self.client.clone()));
        let registers = self.options.runs(Controller::Registration);
        loop {
            let mut token = Stored::open(secrets.clone(), id, password).await?;
            self.keep_name(&token.record, applicant).await?;
            let name = admit::name(&token.record, asked)?;
            let pin_name = pin::secret_name(&name);
            let (cluster, pinned, namespace): (_, _, Option<Namespace>) =
                tokio::try_join!(clusters.get_opt(&name), secrets.get_opt(&pin_name), async {
                    if registers { namespaces.get_opt(&name).await } else { Ok(None) }
                })
                .map_err(unavailable)?;
            let pin = pinned.as_ref().and_then(pin::read);
            let is_selected = match &token.record.existing {
                Some(selector) => {
                    let selected = ListParams::default().labels(selector).fields(&format!("metadata.name={name}"));
                    !clusters.list_metadata(&selected).await.map_err(unavailable)?.items.is_empty()
                }
                None => true,
            };
            let attempt = Attempt {
                record: &token.record,
                name: &name,
                key,
                kube_system_uid,
                former_key: membership.as_ref().map(|membership| &*membership.key),
                cluster: cluster.as_ref(),
                pin: pin.as_ref(),
                namespace: namespace.as_ref(),
                is_selected,
                registers,
                now: Timestamp::now(),
            };
            let succession = attempt.succession();
            let admitted = admit::join(&attempt).inspect_err(|refusal| {
                tracing::warn!(cluster = name, token = id, "refused a join: {refusal}");
            })?;
            let take_use = |record: &mut Record| {
                record.used += 1;
                record.unfinished.insert(key.into(), name.clone());
            };
            if admitted == JoinProgress::Begin && !token.change(take_use).await? {
                continue;
            }
            if admitted != JoinProgress::Already {
                let cluster = self.cluster(cluster, &name, &token.record, key).await.map_err(unavailable)?;
                // Of two clusters that join under one name at once, the second must be judged against the first.
                let secret = pin::write(&cluster, key, kube_system_uid);
                if !pin::save(&secrets, secret, pinned.as_ref()).await.map_err(unavailable)? {
                    continue;
                }
                self.announce(&cluster, succession, id, kube_system_uid);
            }
            // While the join is recorded as unfinished, this key could pin itself again after it has been replaced.
            let unfinished = token.record.unfinished.contains_key(key);
            if !unfinished || token.change(|record| drop(record.unfinished.remove(key))).await? {
                return Ok(name);
            }
        }
    }

    /// Refuses a token that would turn an agent into another cluster.
    async fn keep_name(&self, record: &Record, applicant: &Applicant) -> Result<(), Status> {
        let Some(member) = &applicant.membership else { return Ok(()) };
        let Some(offered) = member.renamed_to(record, &applicant.name) else { return Ok(()) };
        let (clusters, secrets) = (Api::<ManagedCluster>::all(self.client.clone()), self.secrets());
        let pin_name = pin::secret_name(&member.cluster);
        let (cluster, pinned) =
            tokio::try_join!(clusters.get_opt(&member.cluster), secrets.get_opt(&pin_name)).map_err(unavailable)?;
        let pin = pinned.as_ref().and_then(pin::read);
        if member.stands(cluster.as_ref(), pin.as_ref(), &applicant.kube_system_uid) {
            return Err(AccessError::Joined { joined: member.cluster.clone(), offered: clip(offered, 63) }.into());
        }
        Ok(())
    }

    fn announce(&self, cluster: &ManagedCluster, succession: Succession, token: &str, kube_system_uid: &str) {
        let (severity, reason, what) = match succession {
            Succession::First => (Severity::Normal, "ClusterJoined", "an agent joined"),
            Succession::SameCluster => (Severity::Normal, "AgentKeyReplaced", "the cluster's agent got a new key"),
            Succession::OtherCluster | Succession::Unproven => {
                (Severity::Warning, "ClusterReplaced", "the cluster was replaced, and its former agent is cut off")
            }
        };
        let uid = if kube_system_uid.is_empty() { "unknown" } else { kube_system_uid };
        let note = format!("{what} (token {token}, kube-system UID {uid})");
        record_event(&self.recorder, cluster, severity, "Join", reason, &note);

        let (index, name) = (self.fleet.read(), cluster.name_any());
        let twins = index.pins.iter().filter(|(other, pin)| pin.kube_system_uid == uid && **other != name);
        if let Some(twin) = twins.map(|(other, _)| other).filter(|other| index.clusters.contains_key(*other)).min() {
            let note =
                format!("it has the same kube-system UID as {twin}, so the two are one cluster or copies of one");
            record_event(&self.recorder, cluster, Severity::Warning, "Join", "SharedUID", &note);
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
        managed_cluster::ensure_namespace(&self.client, name).await?;
        let mut cluster = managed_cluster::new(name, record.labels.clone(), record.auto_accept);
        cluster.metadata.annotations = Some([(admit::CREATED_FOR.into(), key.into())].into());
        Ok(clusters.create(&PostParams::default(), &cluster).await?)
    }
}
