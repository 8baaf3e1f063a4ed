//! Placement, a question about which clusters to use, and the summary of its answer.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, LabelSelectorRequirement, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{self, is_default};
use super::{PrioritizerPolicy, SpreadPolicy, TaintEffect};

/// Which clusters to select, and how to group them.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cluster.open-cluster-management.io", version = "v1beta1", kind = "Placement")]
#[kube(namespaced, status = "PlacementStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "Selects clusters from the sets that are bound to its namespace. PlacementDecisions list the result.")]
#[kube(
    printcolumn(
        name = "Succeeded",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="PlacementSatisfied")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="PlacementSatisfied")].reason"#
    ),
    printcolumn(name = "SelectedClusters", type_ = "integer", json_path = ".status.numberOfSelectedClusters"),
    printcolumn(
        name = "Misconfigured",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="PlacementMisconfigured")].status"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementSpec {
    /// The bound sets to select from. Empty means all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_sets: Vec<String>,
    /// How many of the best-ranked clusters to select. Without it, all that pass are selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_of_clusters: Option<i32>,
    /// A cluster must match one of these. Empty lets every cluster through.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub predicates: Vec<ClusterPredicate>,
    /// How clusters are ranked.
    #[serde(skip_serializing_if = "is_default")]
    pub prioritizer_policy: PrioritizerPolicy,
    /// How the selection is spread over topologies, such as regions.
    #[serde(skip_serializing_if = "is_default")]
    pub spread_policy: SpreadPolicy,
    /// The cluster taints that this Placement accepts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// How the selected clusters are divided.
    #[serde(skip_serializing_if = "is_default")]
    pub decision_strategy: DecisionStrategy,
    /// The order of the entries in a PlacementDecision.
    pub sort_by: SortBy,
    /// The least time between two writes that change only scores, such as `30s`, `5m` or `1h`.
    #[schemars(pattern("^[0-9]+[hms]$"))]
    pub score_rate_limit: String,
}

impl Default for PlacementSpec {
    fn default() -> Self {
        Self {
            cluster_sets: Vec::new(),
            number_of_clusters: None,
            predicates: Vec::new(),
            prioritizer_policy: PrioritizerPolicy::default(),
            spread_policy: SpreadPolicy::default(),
            tolerations: Vec::new(),
            decision_strategy: DecisionStrategy::default(),
            sort_by: SortBy::default(),
            score_rate_limit: "1m".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SortBy {
    #[default]
    ClusterName,
    Score,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterPredicate {
    /// A cluster must match every part that is given.
    #[serde(skip_serializing_if = "is_default")]
    pub required_cluster_selector: ClusterSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSelector {
    /// Tests the ManagedCluster's labels.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "schema::label_selector")]
    pub label_selector: LabelSelector,
    /// Tests its claims.
    #[serde(skip_serializing_if = "is_default")]
    pub claim_selector: ClaimSelector,
    /// Tests the whole object with CEL.
    #[serde(skip_serializing_if = "is_default")]
    pub cel_selector: CelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSelector {
    /// Tests that must all pass, written as for labels, with a claim's name as the key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::requirements")]
    pub match_expressions: Vec<LabelSelectorRequirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CelSelector {
    /// Expressions over the variable `managedCluster` that must all be true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cel_expressions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key. Empty, with the operator Exists, matches every key.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 316), pattern(schema::QUALIFIED_NAME))]
    pub key: String,
    /// Equal compares `value` with the taint's. Exists accepts any value.
    pub operator: String,
    /// The taint's value, for the operator Equal.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub value: String,
    /// The taint's effect. Without it, every effect matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<TaintEffect>,
    /// How long after its `timeAdded` the taint is tolerated. Without it, for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Default for Toleration {
    fn default() -> Self {
        let (key, value) = (String::new(), String::new());
        Self { key, operator: "Equal".into(), value, effect: None, toleration_seconds: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DecisionStrategy {
    /// Divides the selected clusters into numbered groups, which a rollout takes in order.
    #[serde(skip_serializing_if = "is_default")]
    pub group_strategy: GroupStrategy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStrategy {
    /// Named groups, which come first. A cluster joins the first that it matches; the rest form unnamed groups.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decision_groups: Vec<DecisionGroup>,
    /// The largest size of a group: a number, or a percentage of the selected clusters such as `25%`.
    #[schemars(extend("pattern" = "^((100|[1-9][0-9]{0,1})%|[1-9][0-9]*)$"))]
    pub clusters_per_decision_group: IntOrString,
}

impl Default for GroupStrategy {
    fn default() -> Self {
        Self { decision_groups: Vec::new(), clusters_per_decision_group: IntOrString::String("100%".into()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionGroup {
    /// The value of the label `cluster.open-cluster-management.io/decision-group-name` on the group's decisions.
    #[schemars(pattern("^[a-zA-Z0-9][-A-Za-z0-9_.]{0,61}[a-zA-Z0-9]$"))]
    pub group_name: String,
    /// The selected clusters that belong to the group. Empty matches all.
    pub group_cluster_selector: GroupClusterSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupClusterSelector {
    /// Tests the ManagedCluster's labels.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "schema::label_selector")]
    pub label_selector: LabelSelector,
    /// Tests its claims.
    #[serde(skip_serializing_if = "is_default")]
    pub claim_selector: ClaimSelector,
}

/// A summary of the scheduler's answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementStatus {
    /// How many clusters the PlacementDecisions list.
    #[schemars(skip_serializing_if = "schema::no_default")]
    pub number_of_selected_clusters: i32,
    /// The groups, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decision_groups: Vec<DecisionGroupStatus>,
    /// PlacementMisconfigured says whether the spec has a fault, and PlacementSatisfied whether it is met.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::keyed_conditions")]
    pub conditions: Vec<Condition>,
    /// When scores were last written to the PlacementDecisions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_score_update_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DecisionGroupStatus {
    /// The group's position, counted from 0.
    #[schemars(skip_serializing_if = "schema::no_default")]
    pub decision_group_index: i32,
    /// The group's name, if it has one.
    #[schemars(skip_serializing_if = "schema::no_default")]
    pub decision_group_name: String,
    /// The names of the group's PlacementDecisions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<String>,
    /// How many clusters the group has.
    pub cluster_count: i32,
}
