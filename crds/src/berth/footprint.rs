//! Footprint: the room that one workload needs, and an agent's answer to how many more fit.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::util::intstr::IntOrString};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{RuleError, policy::read_strictly};
use crate::{duration, quantity};

/// On a Placement: the name of a Footprint in its namespace.
pub const FOOTPRINT_ANNOTATION: &str = "berth.dev/footprint";
/// The type of a Placement's condition that is True while it has too few clusters because they lack capacity for its
/// Footprint. Every other Placement has no condition of this type.
pub const WAITING_FOR_CAPACITY: &str = "WaitingForCapacity";
/// The most Footprints that one cluster answers for.
pub const MAX_FOOTPRINTS: usize = 200;
/// The longest that a pick reserves its slot, so that one tenant's Footprint cannot keep capacity from others for good.
pub const MAX_HOLD_FOR: Duration = Duration::from_hours(24);

/// The capacity that one workload needs, such as one hosted control plane.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "Footprint", namespaced, category = "berth")]
#[kube(derive = "PartialEq")]
#[kube(
    doc = "A Footprint is the capacity that one workload needs. A Placement that names it selects only clusters that have it."
)]
#[kube(shortname = "fprint")]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".spec.replicas"))]
#[kube(printcolumn(name = "CPU", type_ = "string", json_path = ".spec.requests.cpu"))]
#[kube(printcolumn(name = "Memory", type_ = "string", json_path = ".spec.requests.memory"))]
#[kube(printcolumn(name = "Hold", type_ = "string", json_path = ".spec.holdFor"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct FootprintSpec {
    /// How many replicas the workload has. Each needs a node with another value of topologyKey.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 100))]
    pub replicas: u32,
    /// The node label whose values keep the replicas apart.
    #[serde(default = "host_name")]
    #[schemars(length(max = 317))]
    pub topology_key: String,
    /// What each replica requests of one node, by resource. `pods` defaults to 1.
    #[schemars(extend("maxProperties" = 16))]
    pub requests: BTreeMap<String, IntOrString>,
    /// Labels that a node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub node_selector: BTreeMap<String, String>,
    /// The taints that the workload tolerates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub tolerations: Vec<Toleration>,
    /// How long a newly selected cluster reserves a slot, at most 24h. Make it longer than the workload takes to have all its pods scheduled.
    #[serde(default = "ten_minutes")]
    #[schemars(length(max = 32))]
    pub hold_for: String,
}

fn one() -> u32 {
    1
}

fn host_name() -> String {
    "kubernetes.io/hostname".into()
}

fn ten_minutes() -> String {
    "10m".into()
}

impl FootprintSpec {
    /// Reads and checks a spec. An unknown field is an error, since ignoring it could count room that is not there.
    ///
    /// A `holdFor` past the maximum passes, because an earlier release may have stored it. [`Self::hold_for`] caps it.
    pub fn parse(spec: &Value) -> Result<Self, RuleError> {
        let spec: Self = read_strictly(spec)?;
        super::validate::first(spec.fatal_faults())?;
        Ok(spec)
    }

    /// What each replica of a valid spec requests, in thousandths. It always has `pods`, and no amount is 0.
    pub fn amounts(&self) -> BTreeMap<&str, i128> {
        let read = self.requests.iter().filter_map(|(name, amount)| Some((name.as_str(), milli(amount).ok()?)));
        [("pods", 1000)].into_iter().chain(read.filter(|(_, amount)| *amount > 0)).collect()
    }

    /// `holdFor`, capped at [`MAX_HOLD_FOR`].
    pub fn hold_for(&self) -> Result<Duration, duration::DurationError> {
        Ok(duration::parse(&self.hold_for)?.min(MAX_HOLD_FOR))
    }
}

pub(super) fn milli(amount: &IntOrString) -> Result<i128, quantity::QuantityError> {
    match amount {
        IntOrString::Int(whole) => Ok(i128::from(*whole) * 1000),
        IntOrString::String(text) => quantity::parse_milli(text),
    }
}

/// How many more copies of one generation of a Footprint fit in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FootprintReport {
    /// The Footprint's namespace on the hub.
    pub namespace: String,
    /// The Footprint's name.
    pub name: String,
    /// The Footprint's UID.
    pub uid: String,
    /// The generation that the agent counted.
    pub generation: i64,
    /// The copies that fit beside the pods that are there. The hub's holds are not yet taken off.
    pub slots: u32,
    /// Why there is no slot, if there is none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}
