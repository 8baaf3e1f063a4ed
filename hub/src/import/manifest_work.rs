//! Writes the ManifestWork that installs the agent's chart through a cluster's klusterlet.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use berth_charts::{AGENT_TOKEN_SECRET, Chart, Release, token_secret};
use berth_crds::{
    berth::{IMPORT_RECORD, IMPORTED_BY},
    image,
    names::clip,
    ocm::ManagedCluster,
};
use berth_runtime::{
    api::{self, describe},
    ca, release,
    token::{Gateway, Record, Token},
};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{klusterlet::WorkWrite, tokens};
use crate::{
    fleet::{AgentWork, WorkRecord},
    write::{CONCURRENT, RETRY_AFTER},
};

const AGENT_NAMESPACE: &str = "berth-agent";
/// A ManifestWork is no Secret, so its token lasts only as long as an agent needs to start.
const TOKEN_LIFETIME: Duration = Duration::from_mins(15);

#[derive(Clone)]
pub struct WorkWriter {
    pub client: Client,
    /// The hub's own namespace.
    pub namespace: String,
    pub gateway_address: String,
    pub ca: ca::Current,
}

impl WorkWriter {
    /// Makes the first writes, and notes by cluster why they fail. Returns when another pass is needed.
    ///
    /// A pass makes few, so that a whole fleet's import does not delay the status of other policies.
    pub async fn write_some(
        &self,
        mut writes: Vec<WorkWrite>,
        failures: &mut HashMap<String, String>,
    ) -> Option<Duration> {
        let wanted = HashSet::<_>::from_iter(writes.iter().map(|write| &write.cluster));
        let failing = failures.len();
        failures.retain(|cluster, _| wanted.contains(cluster));
        let needs_pass = !writes.is_empty() || failing > 0;
        writes.sort_by_key(|write| failures.contains_key(&write.cluster));
        let attempts = writes.into_iter().take(CONCURRENT).map(|write| async move {
            let written = timeout(api::TIMEOUT, self.write(&write)).await.context("the API server does not answer");
            (write.cluster, written.flatten())
        });
        for (cluster, written) in join_all(attempts).await {
            match written {
                Ok(()) => drop(failures.remove(&cluster)),
                Err(error) => drop(failures.insert(cluster, clip(&error.to_string(), 300))),
            }
        }
        needs_pass.then_some(RETRY_AFTER)
    }

    /// Does nothing if the ManifestWork has changed since the plan, because its event starts another pass.
    async fn write(&self, write: &WorkWrite) -> Result<()> {
        let works = Api::<DynamicObject>::namespaced_with(self.client.clone(), &write.cluster, &AgentWork::resource());
        let stored = match works.get_metadata(AgentWork::NAME).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                if status.details.as_ref().is_none_or(|details| details.name.is_empty()) {
                    bail!("this hub has no ManifestWorks; the source Klusterlet needs ACM or Open Cluster Management");
                }
                None
            }
            stored => stored?.resource_version(),
        };
        if stored != write.resource_version {
            return Ok(());
        }
        let cluster = Api::<ManagedCluster>::all(self.client.clone()).get(&write.cluster).await?;
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let mut record = WorkRecord {
            agent: write.agent.clone(),
            token_id: write.spent_token.clone().unwrap_or_default(),
            token_expires: None,
            upgrading: write.upgrading,
        };
        let mut token = None;
        if write.spent_token.is_none() {
            let gateway =
                Gateway { address: self.gateway_address.clone(), ca_fingerprint: self.ca.borrow().fingerprint() };
            let never_had_a_key = Record { existing: Some(String::new()), ..Record::default() };
            let (issued, expires) =
                tokens::issue(&secrets, &gateway, &cluster, never_had_a_key, TOKEN_LIFETIME).await?;
            (record.token_id, record.token_expires) = (issued.id.clone(), Some(expires));
            token = Some(issued);
        }

        let mut work = manifest_work(&cluster, &record, token.as_ref())?;
        let written = if stored.is_some() {
            work["metadata"]["resourceVersion"] = json!(stored);
            works.patch(AgentWork::NAME, &PatchParams::default(), &Patch::Merge(work)).await
        } else {
            works.create(&PostParams::default(), &serde_json::from_value(work)?).await
        };
        match (written, token) {
            (Ok(_), None) => Ok(()),
            (Ok(_), Some(token)) => Ok(tokens::revoke_others(&secrets, &write.cluster, &token.id).await?),
            // Without an answer the write may have been made, so only a refusal takes the token back.
            (Err(kube::Error::Api(status)), token) => {
                if let Some(name) = token.and_then(|token| Record::secret_name(&token.id)) {
                    secrets.delete(&name, &DeleteParams::default()).await?;
                }
                ensure!(status.code == 409, "cannot write its ManifestWork: {}", status.message);
                Ok(())
            }
            (Err(error), _) => bail!("cannot write its ManifestWork: {}", describe(&error)),
        }
    }
}

fn manifest_work(cluster: &ManagedCluster, record: &WorkRecord, token: Option<&Token>) -> Result<Value> {
    let (repository, tag) = image::split(&record.agent.image);
    let values = json!({
        "existingSecret": AGENT_TOKEN_SECRET,
        "maxMode": record.agent.max_mode,
        "image": {"repository": repository, "tag": tag},
    });
    // Only the mode Evict makes the chart's objects depend on what a cluster's version can do.
    let oldest_kubernetes = Some("v1.28.0");
    let mut manifests = Release { chart: Chart::Agent, namespace: AGENT_NAMESPACE.into(), values }
        .render(oldest_kubernetes, Some(&record.token_id))?;
    // A hosting cluster's importer then leaves the agent alone.
    manifests.iter_mut().for_each(|object| object["metadata"]["annotations"][IMPORTED_BY] = "klusterlet".into());

    // The agent outlives its ManifestWork, so that a fleet can leave Open Cluster Management. Only the token does not.
    let orphaning_rules = Vec::from_iter(manifests.iter().map(resource_identifier));
    let json_paths = AgentWork::FEEDBACK.map(|(name, path)| json!({"name": name, "path": path}));
    let deployment =
        manifests.iter().find(|object| object["kind"] == "Deployment").context("the chart has no Deployment")?;
    let feedback = json!({"resourceIdentifier": resource_identifier(deployment), "feedbackRules": [{"type": "JSONPaths", "jsonPaths": json_paths}]});
    manifests.splice(1..1, token.map(|token| token_secret(AGENT_NAMESPACE, &token.reveal())));

    let resource = AgentWork::resource();
    Ok(json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": AgentWork::NAME, "namespace": cluster.name_any(), "annotations": {IMPORT_RECORD: json!(record).to_string()}},
        "spec": {
            "workload": {"manifests": manifests},
            "deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": orphaning_rules}},
            "manifestConfigs": [feedback],
        },
    }))
}

fn resource_identifier(object: &Value) -> Value {
    let (kind, key) = release::identify(object);
    let group =
        object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group);
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)).plural;
    json!({"group": group, "resource": resource, "namespace": key.namespace, "name": key.name})
}
