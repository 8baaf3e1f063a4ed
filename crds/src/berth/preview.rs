//! Preview: asks some clusters' agents what a change to policies would do, without making it.

use std::{collections::BTreeMap, time::Duration};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LabelTarget, PolicyKind, assignment::any_object};

/// How long after its creation a Preview is served, and then deleted.
pub const PREVIEW_LIFETIME: Duration = Duration::from_mins(5);
pub const MAX_PREVIEW_CLUSTERS: usize = 25;
/// What all the answers of one Preview may take as JSON. Each cluster gets an equal share.
pub const MAX_ANSWER_BYTES: usize = 768 * 1024;

/// The change, and the clusters to ask.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "Preview", namespaced)]
#[kube(status = "PreviewStatus", derive = "PartialEq", derive = "Default")]
#[kube(
    doc = "A Preview asks agents what policies would do. It changes nothing, and is deleted after five minutes. `berth plan --live --pods` makes it."
)]
pub struct PreviewSpec {
    /// The policies of this namespace that the change concerns.
    #[schemars(length(min = 1, max = 500))]
    pub policies: Vec<PreviewedPolicy>,
    /// The clusters. Each must be in a set that is bound to this namespace.
    #[schemars(length(min = 1, max = 25))]
    pub clusters: Vec<PreviewedCluster>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreviewedPolicy {
    /// The policy's kind.
    pub kind: PolicyKind,
    /// The policy's name.
    #[schemars(length(max = 253))]
    pub name: String,
    /// Its spec after the change.
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PreviewedCluster {
    /// The cluster.
    #[schemars(length(max = 63))]
    pub name: String,
    /// Its labels after the change. The default is those that its ManagedCluster has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// The indexes of the policies that would come to it or change there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub gets: Vec<u32>,
    /// The indexes of the policies that would leave it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub loses: Vec<u32>,
}

/// The answers so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreviewStatus {
    /// By cluster.
    #[serde(default)]
    pub answers: BTreeMap<String, PreviewAnswer>,
}

/// What the change would do in one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PreviewAnswer {
    /// Why there is no answer, if there is none. The cluster may be affected all the same.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub unanswered: String,
    /// The exact numbers, whatever is listed.
    pub counts: PreviewCounts,
    /// The pods, the worst first, as far as they fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodOutcome>,
    /// The labels and taints, removals first, as far as they fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<KeyChange>,
    /// Where a policy does less than it says, or could not be checked whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PreviewCounts {
    /// The pods whose successors would find no node.
    pub pending: u32,
    /// The pods that would stay on a node that does not satisfy a policy.
    pub blocked: u32,
    /// The pods that would be moved.
    pub moved: u32,
    /// The taints that would be added, updated or removed.
    pub taints: u32,
    /// The same for labels.
    pub labels: u32,
}

// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum MoveOutcome {
    // The pod is not evicted, and its owner's next pod would be steered and find no node.
    Pending,
    // The pod stays on a node that does not satisfy the policy.
    Blocked,
    Move,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodOutcome {
    /// Pending, Blocked or Move.
    pub outcome: MoveOutcome,
    /// The policy, as namespace/name.
    pub policy: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// Its node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// A node with room for its replacement. The scheduler may choose another.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub room_on: String,
    /// What stands in the way, in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The same in a sentence.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What would fix it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
}

/// One label or taint that a LabelPropagation would add, update or remove.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyChange {
    /// Remove, Update or Add.
    pub change: Change,
    /// The object's kind.
    pub kind: LabelTarget,
    /// The object's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The key of the label or the taint.
    pub key: String,
    /// Only a taint has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<String>,
    /// The value now.
    #[serde(default)]
    pub old: Option<String>,
    /// The value afterwards.
    #[serde(default)]
    pub new: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Change {
    Remove,
    Update,
    Add,
}

impl PreviewAnswer {
    pub fn unanswered(why: impl ToString) -> Self {
        Self { unanswered: crate::names::clip(&why.to_string(), 500), ..Self::default() }
    }

    /// Counts all of `pods` and `keys`, and lists as many as fit into `max_bytes` of JSON.
    pub fn new(mut pods: Vec<PodOutcome>, mut keys: Vec<KeyChange>, mut notes: Vec<String>, max_bytes: usize) -> Self {
        /// Returns the bytes that are left.
        fn keep_within<T: Serialize>(items: &mut Vec<T>, bytes: usize) -> usize {
            let mut left = bytes;
            let take =
                |item: &T| left.checked_sub(serde_json::json!(item).to_string().len() + 1).map(|rest| left = rest);
            let fitting = items.iter().map_while(take).count();
            items.truncate(fitting);
            left
        }
        let pods_with = |outcome| pods.iter().filter(|pod| pod.outcome == outcome).count() as u32;
        let taints = keys.iter().filter(|change| change.effect.is_some()).count() as u32;
        let counts = PreviewCounts {
            pending: pods_with(MoveOutcome::Pending),
            blocked: pods_with(MoveOutcome::Blocked),
            moved: pods_with(MoveOutcome::Move),
            taints,
            labels: keys.len() as u32 - taints,
        };
        pods.sort_by_key(|pod| pod.outcome);
        keys.sort_by_key(|change| (change.change, change.effect.is_none()));
        // The counts and the names of the fields take less than 256 bytes.
        let (room, quarter) = (max_bytes.saturating_sub(256), max_bytes.saturating_sub(256) / 4);
        let for_keys = if keys.is_empty() { 0 } else { quarter };
        let left = room - quarter + keep_within(&mut notes, quarter);
        let left = keep_within(&mut pods, left - for_keys) + for_keys;
        keep_within(&mut keys, left);
        Self { unanswered: String::new(), counts, pods, keys, notes }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_stays_within_its_share_and_counts_what_it_leaves_out() {
        let pod = |outcome| json!({"outcome": outcome, "policy": "a/infra", "namespace": "shop", "name": "web"});
        let pods = json!([vec![pod("Move"); 1000], vec![pod("Pending"); 2]].concat());
        let keys = json!(vec![json!({"change": "Add", "kind": "Node", "name": "a", "key": "pool"}); 1000]);
        let (pods, keys) = (serde_json::from_value(pods).unwrap(), serde_json::from_value(keys).unwrap());
        let answer = PreviewAnswer::new(pods, keys, vec!["capped".into()], 4096);
        assert!((3600..=4096).contains(&json!(answer).to_string().len()));
        assert_eq!(answer.counts, PreviewCounts { pending: 2, moved: 1000, labels: 1000, ..PreviewCounts::default() });
        assert_eq!(
            (answer.pods[1].outcome, answer.keys.is_empty(), answer.notes.len()),
            (MoveOutcome::Pending, false, 1)
        );
    }
}
