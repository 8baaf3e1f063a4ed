//! One valid generation of a policy, and the ControllerRevision that keeps it once every cluster may have it.

use std::sync::Arc;

use berth_crds::berth::{
    Capabilities, EvictionTerms, ImportRule, LABEL_PROPAGATION, LabelSource, NODE_PLACEMENT, Rule, RuleError,
    SourceKind, agent_spec,
};
use berth_runtime::pki::sha256_hex;
use k8s_openapi::{
    api::apps::v1::ControllerRevision,
    apimachinery::pkg::{apis::meta::v1::OwnerReference, runtime::RawExtension},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

/// Marks the hub's ControllerRevisions. Its value is the policy's kind.
pub const REVISION_LABEL: &str = "berth.dev/released";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyKey {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub generation: i64,
    /// The Placement's name.
    pub placement: String,
    /// What agents get.
    pub spec: String,
    /// Covers the Placement and the spec. Generations that differ only in their `rollout` share it.
    pub digest: String,
    pub reads: Reads,
    /// What an agent must announce to be sent the spec.
    pub needs: Capabilities,
    /// Present if it is a NodePlacement in the mode Evict.
    pub terms: Option<Arc<EvictionTerms>>,
    /// Its rule, if it is a ClusterImport of klusterlets. The hub carries that out itself, and sends it to no agent.
    pub klusterlets: Option<ImportRule>,
}

/// What a cluster needs from the hub beside a policy's spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    pub cluster_labels: bool,
    pub node_pools: bool,
}

impl Reads {
    fn of(rule: &Rule) -> Self {
        match rule {
            Rule::Node(rule) => Self { cluster_labels: !rule.node_selector_from.is_empty(), node_pools: false },
            Rule::Label(rule) => Self {
                cluster_labels: rule.reads(LabelSource::ManagedCluster),
                node_pools: rule.reads(LabelSource::NodePool),
            },
            Rule::Import(_) => Self::default(),
        }
    }

    /// For a policy that is sent without a spec. The last good one, which the agent keeps, may need anything.
    pub fn at_most(kind: &str) -> Self {
        Self {
            cluster_labels: [NODE_PLACEMENT, LABEL_PROPAGATION].contains(&kind),
            node_pools: kind == LABEL_PROPAGATION,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.cluster_labels |= other.cluster_labels;
        self.node_pools |= other.node_pools;
    }
}

impl Version {
    /// The spec is kept as the API server gave it, so nothing that this version does not know is dropped unseen.
    pub fn read(kind: &str, generation: i64, whole: &Value) -> Result<Self, RuleError> {
        let mut spec = agent_spec(whole);
        let rule = Rule::parse(kind, &spec)?;
        let reads = Reads::of(&rule);
        let terms = EvictionTerms::read(&spec).map(Arc::new);
        let klusterlets = match rule {
            Rule::Import(rule) if rule.source == SourceKind::Klusterlet => Some(rule),
            _ => None,
        };
        let needs = Capabilities::needed_by(kind, &spec);
        spec.sort_all_objects();
        let (placement, spec) = (placement_of(whole), spec.to_string());
        let digest = sha256_hex(format!("{placement} {spec}").as_bytes());
        Ok(Self { generation, placement, spec, digest, reads, needs, terms, klusterlets })
    }

    /// The policy's spec, without `rollout` and `revisionHistoryLimit`.
    pub fn whole_spec(&self) -> Value {
        let mut spec: Value = serde_json::from_str(&self.spec).unwrap_or_default();
        spec["placementRef"] = json!({"name": self.placement});
        spec
    }

    pub fn to_revision(&self, policy: &PolicyKey, uid: &str) -> ControllerRevision {
        let mut data = json!({"spec": self.whole_spec()});
        // A restore numbers the earlier specs from -1 down, and a ControllerRevision's own number cannot be negative.
        if self.generation < 0 {
            data["generation"] = self.generation.into();
        }
        let owner = OwnerReference {
            api_version: "berth.dev/v1alpha1".into(),
            kind: policy.kind.clone(),
            name: policy.name.clone(),
            uid: uid.into(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        let metadata = ObjectMeta {
            namespace: Some(policy.namespace.clone()),
            name: Some(format!("{}-{uid}-{}", policy.kind.to_lowercase(), self.generation)),
            labels: Some([(REVISION_LABEL.into(), policy.kind.clone())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        };
        ControllerRevision { metadata, revision: self.generation.max(0), data: Some(RawExtension(data)) }
    }
}

pub(in crate::fleet) fn placement_of(whole: &Value) -> String {
    whole["placementRef"]["name"].as_str().unwrap_or_default().into()
}

pub struct Revision {
    pub policy: PolicyKey,
    /// The policy's UID. A policy that is made anew under the same name inherits nothing.
    pub uid: String,
    pub version: Arc<Version>,
}

impl Revision {
    pub fn read(stored: &ControllerRevision) -> Option<Self> {
        let owner = stored.owner_references().iter().find(|owner| owner.controller == Some(true))?;
        let data = &stored.data.as_ref()?.0;
        let version =
            Version::read(&owner.kind, data["generation"].as_i64().unwrap_or(stored.revision), &data["spec"]).ok()?;
        let policy = PolicyKey { namespace: stored.namespace()?, kind: owner.kind.clone(), name: owner.name.clone() };
        Some(Self { policy, uid: owner.uid.clone(), version: version.into() })
    }
}
