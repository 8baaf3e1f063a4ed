//! A hub as its administrator sees it, for the commands that make clusters join and leave.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_agent::Membership;
use berth_charts::{Chart, Flags};
use berth_crds::{
    berth::ClusterReport,
    condition, image,
    key::ObjectKey,
    names,
    ocm::{self, AVAILABLE, ManagedCluster},
};
use berth_hub::pin::{self, Pin};
use berth_runtime::{
    release,
    token::{self, Gateway, Record, Token},
};
use jiff::Timestamp;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Namespace, Secret, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::connection::{Connection, failed};

const GATEWAY_SERVICE: &str = "berth-hub-gateway";

#[derive(clap::Args)]
#[group(id = "hub")]
pub struct HubArgs {
    /// The hub's namespace
    #[arg(long, short, default_value = "berth-system")]
    pub namespace: String,
    #[command(flatten)]
    pub connection: Connection,
}

pub struct Hub {
    pub client: Client,
    pub namespace: String,
}

/// What a hub has under one name.
pub struct Registration {
    pub cluster: ManagedCluster,
    /// Absent until an agent has joined.
    pub pin: Option<Pin>,
}

impl HubArgs {
    pub async fn connect(&self) -> Result<Hub> {
        names::dns_label(&self.namespace).context("--namespace")?;
        Ok(Hub { client: self.connection.client().await?, namespace: self.namespace.clone() })
    }
}

impl Hub {
    async fn own<K>(&self, name: &str) -> Result<Option<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
    {
        let read = Api::<K>::namespaced(self.client.clone(), &self.namespace).get_opt(name).await;
        read.map_err(|error| failed(&format!("read the {} {name}", K::kind(&())), error))
    }

    /// The fingerprint of the hub's CA, and its `--gateway-address` if it has one.
    async fn published(&self) -> Result<(String, Option<String>)> {
        let mut published =
            self.own::<ConfigMap>(token::GATEWAY_CONFIG_MAP).await?.and_then(|map| map.data).unwrap_or_default();
        let no_hub = || format!("no hub serves agents from {}; start one, or set -n", self.namespace);
        Ok((published.remove(token::FINGERPRINT_KEY).with_context(no_hub)?, published.remove(token::ADDRESS_KEY)))
    }

    /// What a token points at. Without `address`, that is the hub's `--gateway-address`, or else its load balancer's.
    pub async fn gateway(&self, address: Option<String>) -> Result<Gateway> {
        let (ca_fingerprint, published) = self.published().await?;
        let address = match address.or(published) {
            Some(address) => Some(address),
            None => self.own::<Service>(GATEWAY_SERVICE).await.ok().flatten().and_then(load_balancer_address),
        };
        let address =
            address.context("the hub does not know its address; pass --address, or set its --gateway-address")?;
        Ok(Gateway { address, ca_fingerprint })
    }

    /// Like [`Self::gateway`], for an agent in the hub's own cluster. That one can also use the Service's name.
    pub async fn local_gateway(&self) -> Result<Gateway> {
        let (ca_fingerprint, published) = self.published().await?;
        let port =
            self.own::<Service>(GATEWAY_SERVICE).await?.and_then(|service| Some(service.spec?.ports?.first()?.port));
        let address = published.or(port.map(|port| format!("{GATEWAY_SERVICE}.{}.svc:{port}", self.namespace)));
        Ok(Gateway {
            address: address.context("the hub does not know its address; set its --gateway-address")?,
            ca_fingerprint,
        })
    }

    /// Whether an agent has joined this hub, and not another, even if the hub no longer has its key.
    pub async fn is_hub_of(&self, member: &Membership) -> Result<bool> {
        let (ca_fingerprint, address) = self.published().await?;
        Ok(member.ca_fingerprint == ca_fingerprint || Some(&member.address) == address.as_ref())
    }

    /// Tells this hub's own cluster from any other.
    pub async fn kube_system_uid(&self) -> Result<Option<String>> {
        let namespace = Api::<Namespace>::all(self.client.clone()).get_metadata("kube-system").await;
        Ok(namespace.map_err(|error| failed("read the namespace kube-system", error))?.uid())
    }

    /// Returns the token, and when it expires.
    pub async fn issue(&self, record: Record, gateway: &Gateway, lifetime: Duration) -> Result<(Token, Timestamp)> {
        let (token, expires, secret) = record.issue(gateway, lifetime)?;
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        secrets.create(&PostParams::default(), &secret).await.map_err(|error| failed("store the token", error))?;
        Ok((token, expires))
    }

    pub async fn token(&self, id: &str) -> Result<Option<Record>> {
        let Some(name) = Record::secret_name(id) else { return Ok(None) };
        Ok(self.own::<Secret>(&name).await?.and_then(|secret| Record::from_secret(&secret).ok()))
    }

    pub async fn revoke(&self, token: &Token) -> Result<()> {
        let name = Record::secret_name(&token.id).context("the token's id is malformed")?;
        release::delete(&self.client, "v1", "Secret", &ObjectKey::new(&self.namespace, &name)).await
    }

    pub async fn registration(&self, name: &str) -> Result<Option<Registration>> {
        let cluster = Api::<ManagedCluster>::all(self.client.clone()).get_opt(name).await;
        let Some(cluster) = cluster.map_err(|error| failed("read ManagedClusters", error))? else { return Ok(None) };
        let pin = self.own::<Secret>(&pin::secret_name(name)).await?.as_ref().and_then(pin::read);
        Ok(Some(Registration { pin: pin.filter(|pin| Some(&pin.uid) == cluster.metadata.uid.as_ref()), cluster }))
    }

    /// An empty one if the cluster has none.
    pub async fn report(&self, name: &str) -> Result<ClusterReport> {
        let report = Api::<ClusterReport>::all(self.client.clone()).get_opt(name).await;
        Ok(report.map_err(|error| failed("read ClusterReports", error))?.unwrap_or_default())
    }

    /// Why the agent of the cluster with this `kube-system` does not count as connected yet, if it does not.
    pub async fn why_not_connected(&self, name: &str, kube_system_uid: &str) -> Result<Option<&'static str>> {
        let Some(Registration { cluster, pin: Some(_) }) = self.registration(name).await? else {
            return Ok(Some("it has not joined"));
        };
        let link = self.report(name).await?.spec.link;
        // An agent of the first release sends no UID.
        let is_connected = link.connected && [kube_system_uid, ""].contains(&&*link.kube_system_uid);
        let is_available = cluster.status.is_some_and(|status| condition::is_true(&status.conditions, AVAILABLE));
        Ok(if !cluster.spec.hub_accepts_client {
            Some("it is not accepted; run `berth accept`")
        } else if !is_connected {
            Some("its agent is not connected")
        } else {
            (!is_available).then_some("it is not Available")
        })
    }

    /// Sends a merge patch for a ManagedCluster's metadata.
    pub async fn edit(&self, name: &str, metadata: Value) -> Result<()> {
        self.patch(name, json!({"metadata": metadata})).await
    }

    pub async fn patch(&self, name: &str, patch: Value) -> Result<()> {
        let (clusters, patch) = (Api::<ManagedCluster>::all(self.client.clone()), Patch::Merge(patch));
        clusters
            .patch(name, &PatchParams::default(), &patch)
            .await
            .map(drop)
            .map_err(|error| failed(&format!("edit {name}"), error))
    }

    /// The hub's `--agent-image`, or else the image beside its own. `None` if no chart has installed the hub.
    pub async fn agent_image(&self) -> Result<Option<String>> {
        let deployment = self.own::<Deployment>(Chart::Hub.name()).await?;
        let container = deployment.and_then(|deployment| deployment.spec?.template.spec?.containers.into_iter().next());
        let Some(container) = container else { return Ok(None) };
        let named = Flags(container.args.as_deref().unwrap_or_default()).value("--agent-image").map(String::from);
        Ok(named.or_else(|| agent_image_beside(container.image.as_deref()?)))
    }

    /// Whether a klusterlet renews a Lease for the cluster, so that its ManagedCluster is Open Cluster Management's.
    pub async fn has_klusterlet(&self, name: &str) -> Result<bool> {
        let lease = Api::<Lease>::namespaced(self.client.clone(), name).get_metadata_opt("managed-cluster-lease").await;
        Ok(lease.map_err(|error| failed("look for a klusterlet's Lease", error))?.is_some())
    }

    /// Removes what Berth has for a cluster. A ManagedCluster that has a klusterlet stays, and only loses its agent's key.
    pub async fn forget(&self, registration: &Registration) -> Result<()> {
        let name = registration.cluster.name_any();
        let key = ObjectKey::new("", &name);
        if !self.has_klusterlet(&name).await? {
            release::delete(&self.client, &format!("{}/v1", ocm::GROUP), "ManagedCluster", &key).await?;
        }
        release::delete(&self.client, "v1", "Secret", &ObjectKey::new(&self.namespace, &pin::secret_name(&name)))
            .await?;
        release::delete(&self.client, "berth.dev/v1alpha1", "ClusterReport", &key).await
    }

    /// Deletes the ManifestWork with which a klusterlet would put the agent back. The agent itself outlives it.
    pub async fn delete_manifest_work(&self, name: &str) -> Result<()> {
        let work = ObjectKey::new(name, Chart::Agent.name());
        release::delete(&self.client, "work.open-cluster-management.io/v1", "ManifestWork", &work).await
    }
}

fn load_balancer_address(service: Service) -> Option<String> {
    let port = service.spec?.ports?.first()?.port;
    let ingress = service.status?.load_balancer?.ingress?.into_iter().next()?;
    let ip =
        ingress.ip.and_then(|ip| Some(std::net::SocketAddr::new(ip.parse().ok()?, port.try_into().ok()?).to_string()));
    token::parse_address(&ingress.hostname.map(|host| format!("{host}:{port}")).or(ip)?).ok()
}

/// `REGISTRY/berth-agent:TAG` for `REGISTRY/berth-hub:TAG`. A digest says nothing about another image.
pub fn agent_image_beside(hub_image: &str) -> Option<String> {
    let (repository, tag) = image::split(hub_image);
    Some(format!("{}{}:{tag}", repository.strip_suffix(Chart::Hub.name())?, Chart::Agent.name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_balancer_gives_an_address_once_it_has_one() {
        let cases = [
            (json!([{"hostname": "lb.example", "ip": "192.0.2.1"}]), Some("lb.example:443")),
            (json!([{"ip": "2001:db8::1"}]), Some("[2001:db8::1]:443")),
            (json!([]), None),
        ];
        for (ingress, expected) in cases {
            let service = json!({"spec": {"ports": [{"port": 443}]}, "status": {"loadBalancer": {"ingress": ingress}}});
            assert_eq!(load_balancer_address(serde_json::from_value(service).unwrap()).as_deref(), expected);
        }
    }

    #[test]
    fn only_a_tag_leads_from_the_hubs_image_to_the_agents() {
        let images =
            ["r.example/berth-hub:1", "r.example/berth-hub@sha256:ab", "r.example/hub:1"].map(agent_image_beside);
        assert_eq!(images, [Some("r.example/berth-agent:1".into()), None, None]);
    }
}
