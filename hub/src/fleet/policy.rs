//! Decides whether a policy is served, and in what form. All kinds of policy are treated alike.

use berth_crds::berth::{LabelPropagation, NodePlacement, PlacementName, PolicyStatus, Rollout, Rule, agent_spec};
use berth_proto::v1;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde::Deserialize;

pub const POLICY_KINDS: [fn() -> ApiResource; 2] =
    [|| ApiResource::erase::<NodePlacement>(&()), || ApiResource::erase::<LabelPropagation>(&())];

/// All policies of one Placement are stored in one Assignment, which must fit into etcd.
const MAX_PLACEMENT_BYTES: usize = 512 * 1024;
/// What a policy takes in an Assignment beside its spec.
const OVERHEAD: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyKey {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

/// Why a policy has `Accepted` False.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub placement: PlacementName,
    pub status: PolicyStatus,
    created: Option<Timestamp>,
    /// Whether its namespace may hold policies.
    trusted: bool,
    spec: Result<String, Refusal>,
    reads_cluster_labels: bool,
    crowded_out: bool,
}

impl Policy {
    /// The spec is kept as the API server gave it, so nothing that this version does not know is dropped unseen.
    pub fn read(kind: &str, object: DynamicObject, trusted_namespaces: &[String]) -> Self {
        let namespace = object.namespace().unwrap_or_default();
        let whole = &object.data["spec"];
        let (spec, reference) = (agent_spec(whole), &whole["placementRef"]);
        let trusted = trusted_namespaces.contains(&namespace);
        let rule = Rollout::parse(whole).and_then(|_| Rule::parse(kind, &spec));
        let reads_cluster_labels = matches!(&rule, Ok(Rule::Label(rule)) if rule.reads_cluster_labels());
        let spec = if trusted {
            let invalid = |message| Refusal { reason: "Invalid", message };
            rule.map(|_| spec.to_string()).map_err(|error| invalid(error.to_string()))
        } else {
            let message = format!(
                "metadata.namespace: policies are served only from {}; move this one and its Placement there, or add \
                 {namespace} to the hub's --policy-namespaces",
                trusted_namespaces.join(", ")
            );
            Err(Refusal { reason: "NamespaceNotAllowed", message })
        };
        Self {
            uid: object.uid().unwrap_or_default(),
            resource_version: object.resource_version().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            placement: PlacementName { namespace, name: reference["name"].as_str().unwrap_or_default().into() },
            status: PolicyStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            created: object.metadata.creation_timestamp.map(|time| time.0),
            trusted,
            spec,
            reads_cluster_labels,
            crowded_out: false,
        }
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let crowded = || Refusal {
            reason: "TooLarge",
            message: format!(
                "spec.placementRef: the policies of this Placement exceed {MAX_PLACEMENT_BYTES} bytes; give this one \
                 a Placement of its own"
            ),
        };
        self.spec.as_ref().err().cloned().or_else(|| self.crowded_out.then(crowded))
    }
}

/// What agents get for the policies of one Placement.
#[derive(Debug, Default, PartialEq)]
pub struct Bundle {
    pub policies: Vec<v1::Policy>,
    /// Whether each cluster also needs its own labels.
    pub reads_cluster_labels: bool,
}

/// When there is no room for all, the oldest are served.
pub fn bundle<'a>(policies: impl Iterator<Item = (&'a PolicyKey, &'a mut Policy)>) -> Bundle {
    let mut policies: Vec<_> = policies.filter(|(_, policy)| policy.trusted).collect();
    policies.sort_by_key(|(_, policy)| policy.created);
    let reads_cluster_labels = policies.iter().any(|(_, policy)| policy.reads_cluster_labels);
    let mut size = 0;
    let wire = policies.into_iter().map(|(key, policy)| {
        let spec = policy.spec.as_deref().unwrap_or_default();
        size += spec.len() + OVERHEAD;
        policy.crowded_out = size > MAX_PLACEMENT_BYTES;
        v1::Policy {
            kind: key.kind.clone(),
            name: key.name.clone(),
            uid: policy.uid.clone(),
            generation: policy.generation,
            spec_json: if policy.crowded_out { String::new() } else { spec.into() },
        }
    });
    // Past this, even the names alone would be too many.
    let policies = wire.collect::<Vec<_>>().into_iter().take(2 * MAX_PLACEMENT_BYTES / OVERHEAD).collect();
    Bundle { policies, reads_cluster_labels }
}
