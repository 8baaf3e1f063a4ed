//! Makes cases. Each is a small cluster, and a pod on a worker that is to be replaced on one of up to four infra nodes.
//!
//! The generator knows nothing of Berth's rules or of the right answer. It draws a plain cluster, and then applies
//! themes to it: one in turn, so that all are covered evenly, and others by chance, so that they meet.
//!
//! Cases share a control plane without affecting each other. Every pod selects the nodes of its own case, and every
//! namespace, topology key, StorageClass and invented driver has the case's name in it.

mod claims;
mod draft;
mod neighbours;
mod nodes;
mod policies;
mod room;
mod volumes;

use serde_json::{Value, json};

use self::draft::Draft;
pub use self::draft::{bound_to, priority};
use self::policies::Policies;
use crate::random::Random;

/// The name of the pod that the scheduler is asked about.
pub const REPLACEMENT: &str = "replacement";
/// The name of the pod that Berth would evict.
pub const EVICTED: &str = "evicted";

type Theme = (&'static str, fn(&mut Draft));

const THEMES: [Theme; 20] = [
    ("node affinity", nodes::affinity),
    ("taints", nodes::taints),
    ("node conditions", nodes::conditions),
    ("requests", room::requests),
    ("other resources", room::other_resources),
    ("resize", room::resize),
    ("nominated pods", room::nominated),
    ("Pending pods", room::pending),
    ("host ports", neighbours::host_ports),
    ("anti-affinity", neighbours::anti_affinity),
    ("affinity", neighbours::affinity),
    ("spread", neighbours::spread),
    ("bound volumes", volumes::bound),
    ("migrated volumes", volumes::migrated),
    ("attach limits", volumes::attach_limits),
    ("inline disks", volumes::inline_disks),
    ("provisioned claims", claims::provisioned),
    ("storage capacity", claims::capacity),
    ("static volumes", claims::static_volumes),
    ("unusable claims", claims::unusable),
];

/// One case in this many has NodePlacements, and no other theme, so that the nodes which they allow are known.
const POLICIES_EVERY: u64 = 9;

/// The chance of each theme in a case whose turn it is not.
const FURTHER_THEME_PERCENT: usize = 5;

pub struct Case {
    pub number: u64,
    pub themes: Vec<&'static str>,
    /// In the order in which to create them. One that has a `deletionTimestamp` is to be deleted afterwards.
    pub objects: Vec<Value>,
    /// The replacement as an owner's template gives it, before the API server has completed it.
    pub template: Value,
    /// The pod that is replaced. Only Berth sees it: the scheduler answers for the time when it is gone.
    pub evicted: Value,
    /// Volumes that a provisioner makes for the replacement's ephemeral claims at once. Berth cannot know of them yet.
    pub provisioned: Vec<Value>,
    /// The NodePlacements that steer the replacement.
    pub policies: Option<Policies>,
}

impl Case {
    pub fn generate(seed: u64, number: u64) -> Self {
        let mut draft = Draft::new(number, Random::new(seed, number));
        if number % POLICIES_EVERY == POLICIES_EVERY - 1 {
            policies::combined(&mut draft);
            return draft.finish(number, vec!["policies"]);
        }
        let mut themes = Vec::new();
        for (index, (name, apply)) in THEMES.iter().enumerate() {
            if number % THEMES.len() as u64 == index as u64 || draft.random.percent(FURTHER_THEME_PERCENT) {
                apply(&mut draft);
                themes.push(*name);
            }
        }
        draft.finish(number, themes)
    }

    pub fn to_json(&self) -> Value {
        let Self { number, themes, objects, template, evicted, provisioned, .. } = self;
        json!({
            "case": number, "themes": themes, "objects": objects,
            "template": template, "evicted": evicted, "provisioned": provisioned,
            "policies": self.policies.as_ref().map(|policies| &policies.specs),
        })
    }
}

/// The objects that all cases have in common.
pub fn shared_objects() -> Vec<Value> {
    let mut objects = vec![
        json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
            "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            "provisioner": "example.com/standard", "volumeBindingMode": "WaitForFirstConsumer",
            "allowedTopologies": [{"matchLabelExpressions": [{"key": "disks", "values": ["standard"]}]}],
        }),
        json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandboxed"},
            "handler": "sandboxed", "overhead": {"podFixed": {"cpu": "1500m"}},
        }),
        json!({"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {}}),
    ];
    // No pod preempts, because a move never relies on that.
    objects.extend([0, 1, 2].map(|priority| {
        json!({
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
            "metadata": {"name": format!("priority-{priority}")}, "value": priority, "preemptionPolicy": "Never",
        })
    }));
    objects
}

/// Applies a JSON merge patch.
pub fn merge(object: &mut Value, patch: Value) {
    json_patch::merge(object, &patch);
}

/// Appends to a list that may not exist yet.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
