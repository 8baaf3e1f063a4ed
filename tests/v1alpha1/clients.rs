//! Controllers built on old releases of OCM's Go API. Like those, they drop unknown fields, omit empty lists and a
//! weight of 0, and write a struct even when it is empty.

use anyhow::Result;
use berth_crds::{ocm::GROUP, v1alpha1::VERSION};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, ObjectMeta};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::harness::Objects;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    V04,
    V05,
    V07,
}

impl Client {
    pub const ALL: [Self; 3] = [Self::V04, Self::V05, Self::V07];

    /// What is left of an object once it has been in this client's structs.
    pub fn view(self, object: &Value) -> Value {
        fn through<T: Serialize + DeserializeOwned>(object: &Value) -> Value {
            json!(serde_json::from_value::<T>(object.clone()).unwrap())
        }
        match self {
            _ if object["kind"] == "PlacementDecision" => through::<Object<Decision>>(object),
            Self::V04 => through::<Object<Placement<SpecV04>>>(object),
            Self::V05 => through::<Object<Placement<SpecV05>>>(object),
            Self::V07 => through::<Object<Placement<SpecV07>>>(object),
        }
    }

    /// Reads, edits and updates an object, or its status if that is what `edit` changes.
    pub async fn update(self, hub: &Objects, kind: &str, name: &str, edit: impl FnOnce(&mut Value)) -> Result<()> {
        let read = self.view(&hub.get(kind, name).await?);
        let mut edited = read.clone();
        edit(&mut edited);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, read["kind"].as_str().unwrap()));
        let api = Api::<DynamicObject>::namespaced_with(hub.client(), "default", &resource);
        let sent: DynamicObject = serde_json::from_value(self.view(&edited))?;
        if edited["status"] == read["status"] {
            api.replace(name, &PostParams::default(), &sent).await?;
        } else {
            api.replace_status(name, &PostParams::default(), &sent).await?;
        }
        Ok(())
    }
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! go_structs {
    ($($name:ident$(<$param:ident>)? { $($fields:tt)* })*) => {$(
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct $name$(<$param: Default>)? { $($fields)* }
    )*};
}

go_structs! {
    Object<T> { api_version: String, kind: String, metadata: ObjectMeta, #[serde(flatten)] body: T }
    Placement<S> { spec: S, status: Status }
    Status { number_of_selected_clusters: i32, conditions: Option<Vec<Condition>> }
    Decision { status: DecisionStatus }
    DecisionStatus { decisions: Vec<ClusterDecision> }
    ClusterDecision { cluster_name: String, reason: String }

    SpecV04 {
        #[serde(skip_serializing_if = "Vec::is_empty")] cluster_sets: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")] number_of_clusters: Option<i32>,
        #[serde(skip_serializing_if = "Vec::is_empty")] predicates: Vec<Predicate>,
    }
    Predicate { required_cluster_selector: Selector }
    Selector { label_selector: LabelSelector, claim_selector: LabelSelector }

    SpecV05 { #[serde(flatten)] base: SpecV04, prioritizer_policy: Policy<ConfigV05> }
    Policy<C> {
        #[serde(skip_serializing_if = "is_zero")] mode: String,
        #[serde(skip_serializing_if = "Vec::is_empty")] configurations: Vec<C>,
    }
    ConfigV05 { name: String, #[serde(skip_serializing_if = "is_zero")] weight: i32 }

    SpecV07 {
        #[serde(flatten)] base: SpecV04,
        prioritizer_policy: Policy<ConfigV07>,
        #[serde(skip_serializing_if = "Vec::is_empty")] tolerations: Vec<Value>,
    }
    ConfigV07 {
        #[serde(skip_serializing_if = "is_zero")] name: String,
        #[serde(skip_serializing_if = "Option::is_none")] score_coordinate: Option<Value>,
        #[serde(skip_serializing_if = "is_zero")] weight: i32,
    }
}
