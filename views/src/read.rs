//! Turns JSON into typed objects that have only the fields which the views use.
//!
//! A dump may be cut down by hand, or come from another version of the hub. So a missing field gets its default, and a
//! field that no view uses cannot make its object unreadable. An error names the field.

use berth_crds::{
    berth::{Capabilities, EvictionTerms, PolicyStatus},
    condition::{self, Condition, Status},
    ocm::{ManagedCluster, Placement, PlacementStatus},
};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Error, Value};

use crate::{condition::ConditionRow, policy::Policy};

pub fn cluster(object: &Value) -> Result<ManagedCluster, Error> {
    let mut cluster = ManagedCluster::default();
    cluster.metadata.name = field(object, "/metadata/name")?;
    cluster.metadata.labels = field(object, "/metadata/labels")?;
    cluster.metadata.annotations = field(object, "/metadata/annotations")?;
    cluster.spec.hub_accepts_client = field(object, "/spec/hubAcceptsClient")?;
    cluster.spec.taints = field(object, "/spec/taints")?;
    let status = cluster.status.get_or_insert_default();
    status.conditions = conditions(object)?;
    status.version = field(object, "/status/version")?;
    Ok(cluster)
}

pub fn placement(object: &Value) -> Result<Placement, Error> {
    let name: String = field(object, "/metadata/name")?;
    let mut placement = Placement::new(&name, Default::default());
    placement.metadata.namespace = field(object, "/metadata/namespace")?;
    placement.metadata.annotations = field(object, "/metadata/annotations")?;
    placement.spec.number_of_clusters = field(object, "/spec/numberOfClusters")?;
    placement.status = Some(placement_status(object)?);
    Ok(placement)
}

pub fn placement_status(placement: &Value) -> Result<PlacementStatus, Error> {
    Ok(PlacementStatus {
        number_of_selected_clusters: field(placement, "/status/numberOfSelectedClusters")?,
        conditions: conditions(placement)?,
        ..PlacementStatus::default()
    })
}

/// Reads a policy of any kind.
pub fn policy(object: &Value) -> Result<Policy, Error> {
    let kind: String = field(object, "/kind")?;
    let status = PolicyStatus {
        observed_generation: field(object, "/status/observedGeneration")?,
        selected: field(object, "/status/selected")?,
        compliant: field(object, "/status/compliant")?,
        non_compliant: field(object, "/status/nonCompliant")?,
        unknown: field(object, "/status/unknown")?,
        clusters: field(object, "/status/clusters")?,
        rollout: field(object, "/status/rollout")?,
        conditions: conditions(object)?,
        imports: field(object, "/status")?,
        ..PolicyStatus::default()
    };
    Ok(Policy {
        is_sent_to_agents: object["spec"]["source"] != "Klusterlet",
        required_capabilities: Capabilities::needed_by(&kind, &object["spec"]),
        windows: EvictionTerms::read(&object["spec"]).map(|terms| terms.windows).unwrap_or_default(),
        kind,
        namespace: field(object, "/metadata/namespace")?,
        name: field(object, "/metadata/name")?,
        uid: field(object, "/metadata/uid")?,
        spec: object["spec"].clone(),
        generation: field(object, "/metadata/generation")?,
        placement: field(object, "/spec/placementRef/name")?,
        mode: object["spec"]["mode"].as_str().unwrap_or("Audit").into(),
        status,
    })
}

/// No view shows a condition's times, so they are not read.
fn conditions(object: &Value) -> Result<Vec<Condition>, Error> {
    let rows: Vec<ConditionRow> = field(object, "/status/conditions")?;
    let typed = |row: ConditionRow| Condition {
        status: row.status,
        ..condition::new(&row.type_, Status::Unknown, &row.reason, row.message, Timestamp::UNIX_EPOCH)
    };
    Ok(rows.into_iter().map(typed).collect())
}

/// The field at a JSON pointer, or its type's default if it is missing or null.
fn field<T: DeserializeOwned + Default>(object: &Value, pointer: &str) -> Result<T, Error> {
    match object.pointer(pointer) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => {
            T::deserialize(value).map_err(|error| Error::custom(format!("{}: {error}", pointer[1..].replace('/', "."))))
        }
    }
}
