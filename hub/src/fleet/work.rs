//! The ManifestWorks that bring an agent to a cluster of Open Cluster Management. No token is kept here.

use berth_crds::{
    berth::{IMPORT_RECORD, Mode},
    names::clip,
};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The agent that a ManifestWork installs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentSpec {
    pub image: String,
    pub max_mode: Mode,
    /// The digest of the chart that it was rendered from.
    pub chart: String,
}

/// What the hub remembers in the ManifestWork's annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkRecord {
    pub agent: AgentSpec,
    /// The ID of the agent's latest token. It stays when the token goes, or the agent would restart.
    #[serde(rename = "tokenID")]
    pub token_id: String,
    /// Absent once the manifests hold no token.
    pub token_expires: Option<Timestamp>,
    /// Whether the agent has a new image, and has not been seen to run it.
    pub upgrading: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentWork {
    pub resource_version: String,
    /// Absent if Berth has not written this ManifestWork.
    pub record: Option<WorkRecord>,
    /// Why the klusterlet cannot apply it.
    pub failure: Option<String>,
    /// The image that every replica runs, once they are all available.
    pub rolled_out: Option<String>,
}

impl AgentWork {
    pub const NAME: &str = "berth-agent";
    /// The fields of the Deployment that the klusterlet reports back, each with its name.
    pub const FEEDBACK: [(&str, &str); 6] = [
        ("image", ".spec.template.spec.containers[0].image"),
        ("generation", ".metadata.generation"),
        ("observedGeneration", ".status.observedGeneration"),
        ("replicas", ".status.replicas"),
        ("updatedReplicas", ".status.updatedReplicas"),
        ("availableReplicas", ".status.availableReplicas"),
    ];

    pub fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("work.open-cluster-management.io", "v1", "ManifestWork"))
    }

    pub fn read(work: &DynamicObject) -> Self {
        fn items(list: &Value) -> impl Iterator<Item = &Value> {
            list.as_array().into_iter().flatten()
        }
        let manifests = || items(&work.data["status"]["resourceStatus"]["manifests"]);
        let mut conditions = manifests().flat_map(|manifest| items(&manifest["conditions"]));
        let refused = conditions.find(|condition| condition["type"] == "Applied" && condition["status"] == "False");

        let feedback = |name: &str| {
            let mut values = manifests().flat_map(|manifest| items(&manifest["statusFeedback"]["values"]));
            values.find(|value| value["name"] == name).map_or(&Value::Null, |value| &value["fieldValue"])
        };
        let number = |name| feedback(name)["integer"].as_i64();
        let is_rolled_out = number("generation") == number("observedGeneration")
            && number("replicas").is_some_and(|replicas| {
                [number("updatedReplicas"), number("availableReplicas")] == [Some(replicas); 2]
            });
        Self {
            resource_version: work.resource_version().unwrap_or_default(),
            record: work.annotations().get(IMPORT_RECORD).and_then(|text| serde_json::from_str(text).ok()),
            failure: refused.map(|condition| clip(condition["message"].as_str().unwrap_or_default(), 300)),
            rolled_out: feedback("image")["string"].as_str().filter(|_| is_rolled_out).map(String::from),
        }
    }
}
