//! Finds each reason why a converted Placement may select other clusters than its PlacementRule.

use std::collections::BTreeSet;

use berth_crds::{names, ocm};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{json::items, rule};
use crate::{
    input::{self, Document, Warnings},
    output::join_first,
    simulation::{Simulation, State, state},
};

/// A rule made by one of these users or groups sees every cluster. Only the part after the last colon is compared.
const ADMIN_USERS: [&str; 3] =
    ["admin", "multicluster-observability-operator", "openshift-gitops-argocd-application-controller"];
const ADMIN_GROUPS: [&str; 2] = ["masters", "cluster-admins"];

/// The path of the field that causes a difference, and a message with the cause and the fix.
pub struct Difference(pub &'static [&'static str], pub String);

/// What the other objects of the input show of the hub.
#[derive(Default)]
pub struct OtherObjects {
    has_bindings: bool,
    /// The namespaces that are bound to a set of all clusters.
    bound_to_all: BTreeSet<String>,
    placements: BTreeSet<(String, String)>,
    clusters: Vec<Document>,
}

impl OtherObjects {
    pub fn of<'a>(documents: impl Iterator<Item = &'a Document> + Clone) -> Self {
        let of_kind =
            |kind| documents.clone().filter(move |document| document.api().0 == ocm::GROUP && document.kind() == kind);
        let has_all = |set: &&Document| {
            let selector = &set.object["spec"]["clusterSelector"];
            selector["selectorType"] == "LabelSelector"
                && selector["labelSelector"].is_object()
                && rule::is_blank(&selector["labelSelector"])
        };
        let mut whole = BTreeSet::from_iter(of_kind("ManagedClusterSet").filter(has_all).map(|set| place(set).1));
        whole.insert("global".into());
        let bindings = || of_kind("ManagedClusterSetBinding");
        let to_all = bindings()
            .filter(|binding| binding.object["spec"]["clusterSet"].as_str().is_some_and(|set| whole.contains(set)));
        Self {
            has_bindings: bindings().next().is_some(),
            bound_to_all: to_all.map(|binding| place(binding).0).collect(),
            placements: of_kind("Placement").map(place).collect(),
            clusters: of_kind("ManagedCluster").cloned().collect(),
        }
    }

    /// Whether the input says which clusters a namespace sees.
    pub fn has_bindings(&self) -> bool {
        self.has_bindings
    }
}

/// The namespace and the name.
fn place(document: &Document) -> (String, String) {
    let key = document.key();
    (key.namespace.to_string(), key.name.to_string())
}

/// `rule` has been checked against its schema, and `placement` is what it became.
pub fn find(rule: &Value, placement: &Document, other_objects: &OtherObjects) -> Vec<Difference> {
    let mut found = Vec::from_iter(scheduling(rule));
    let (namespace, name) = place(placement);
    if name.len() > 63 {
        let message = "a Placement whose name is over 63 characters gets no decisions; shorten it";
        found.push(Difference(&["metadata", "name"], message.into()));
    } else if let Some(fault) = misconfiguration(placement) {
        found.push(Difference(&["spec"], format!("the hub would not accept it: {fault}")));
    }
    if other_objects.placements.contains(&(namespace.clone(), name)) {
        let message = "the input has another Placement of this name, and one would replace the other; rename one";
        found.push(Difference(&["metadata", "name"], message.into()));
    }
    if rule["spec"]["clusterReplicas"] == 0 {
        return found;
    }
    if other_objects.has_bindings && !other_objects.bound_to_all.contains(&namespace) {
        let message = "a rule sees every cluster, but no ManagedClusterSetBinding in the input gives this namespace a \
                       set of all clusters; bind the set global";
        found.push(Difference(&["kind"], message.into()));
    }
    found.extend(author(&rule["metadata"]["annotations"]));
    if rule::wants_available(&rule["spec"]) {
        let message = "the rule drops a cluster as soon as it is not Available, and ignores taints; the Placement waits \
                       for the hub's health taint, so that a short outage removes nothing, and respects every other taint \
                       too; add tolerations for those";
        found.push(Difference(&["spec", "clusterConditions"], message.into()));
    }
    found.extend(choice(rule).or_else(|| listed_clusters(rule)).or_else(|| outcome(rule, placement, other_objects)));
    found
}

fn scheduling(rule: &Value) -> Option<Difference> {
    let turned_off = "another controller decides for this rule, so the Placement has scheduling turned off and selects \
                      nothing; check that the controller supports Placements";
    let annotations = &rule["metadata"]["annotations"];
    if annotations[rule::DISABLED] == "true" {
        Some(Difference(&["metadata", "annotations", rule::DISABLED], turned_off.into()))
    } else if rule::has_other_scheduler(&rule["spec"]) {
        Some(Difference(&["spec", "schedulerName"], turned_off.into()))
    } else {
        annotations.get(ocm::SCHEDULING_DISABLED_ANNOTATION).filter(|value| **value != "false")?;
        let message = "this annotation turns off the scheduling of a Placement, but not of a rule; remove it";
        Some(Difference(&["metadata", "annotations", ocm::SCHEDULING_DISABLED_ANNOTATION], message.into()))
    }
}

/// What the hub's own scheduler makes of the Placement and these other objects.
fn simulate(placement: &Document, others: Vec<Document>) -> anyhow::Result<Simulation> {
    let mut stored = placement.clone();
    let mut warnings = Warnings::default();
    let admitted = input::admit(&mut stored, "default", &mut warnings);
    // The conversion has reported these warnings already.
    warnings.take();
    admitted?;
    let mut simulation = Simulation::new(others.into_iter().chain([stored]), false)?;
    simulation.schedule_all(Timestamp::now())?;
    Ok(simulation)
}

fn misconfiguration(placement: &Document) -> Option<String> {
    let simulation = match simulate(placement, Vec::new()) {
        Ok(simulation) => simulation,
        Err(error) => return Some(format!("{error:#}")),
    };
    let (_, message) = simulation.placements.values().map(state).find(|(state, _)| *state == State::Misconfigured)?;
    message
}

/// Where the input has both clusters and the rule's decisions, the two selections can be compared outright.
fn outcome(rule: &Value, placement: &Document, other_objects: &OtherObjects) -> Option<Difference> {
    if other_objects.clusters.is_empty() || !rule["status"].is_object() {
        return None;
    }
    let of_all = |kind: &str, mut metadata: Value, spec: Value| {
        let mut document = placement.clone();
        metadata["name"] = "global".into();
        document.object =
            json!({"apiVersion": format!("{}/v1beta2", ocm::GROUP), "kind": kind, "metadata": metadata, "spec": spec});
        document
    };
    let everything = json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}});
    let namespace = placement.object["metadata"]["namespace"].as_str().unwrap_or("default");
    let set = of_all("ManagedClusterSet", json!({}), everything);
    let binding = of_all("ManagedClusterSetBinding", json!({"namespace": namespace}), json!({"clusterSet": "global"}));
    let message = match simulate(placement, [&other_objects.clusters[..], &[set, binding]].concat()) {
        Err(error) => format!("it cannot be tried on the clusters of the input: {error:#}"),
        Ok(simulation) => {
            let selections = simulation.selected();
            let selected =
                BTreeSet::from_iter(selections.values().flat_map(|selection| selection.keys()).map(String::as_str));
            let decided = decided(rule);
            if selected == decided {
                return None;
            }
            format!(
                "on the clusters of the input, it and status.decisions disagree about {}; check their labels",
                join_first(selected.symmetric_difference(&decided), 10)
            )
        }
    };
    Some(Difference(&["status"], message))
}

/// A rule sees only the clusters that its author has the permission to get.
fn author(annotations: &Value) -> Option<Difference> {
    annotations.get(rule::USER)?;
    let decoded = |key: &str| {
        let bytes = ByteString::deserialize(&annotations[key]).map(|bytes| bytes.0).unwrap_or_default();
        String::from_utf8(bytes).unwrap_or_default()
    };
    let is_among = |name: &str, admins: &[&str]| name.rsplit(':').next().is_some_and(|name| admins.contains(&name));
    let is_admin = is_among(&decoded(rule::USER), &ADMIN_USERS)
        || decoded(rule::USER_GROUP).split(',').any(|group| is_among(group, &ADMIN_GROUPS));
    let message = "the rule is limited to the clusters that its author may get, and a Placement is not; bind only \
                   those clusters, or remove this annotation if the author may get all";
    (!is_admin).then(|| Difference(&["metadata", "annotations", rule::USER], message.into()))
}

/// With `clusterReplicas` the two may choose different clusters, unless the rule lists no more than that number.
fn choice(rule: &Value) -> Option<Difference> {
    let replicas = usize::try_from(rule["spec"]["clusterReplicas"].as_u64()?).ok()?;
    if (1..=replicas).contains(&rule::listed_names(&rule["spec"]).len()) {
        return None;
    }
    let cause = match rule["spec"]["resourceHint"]["type"].as_str() {
        Some("cpu" | "memory") => "the rule ranks by exact amounts, and a Placement by rounded scores and then by name",
        _ => "the rule keeps the clusters that it happened to pick, and a Placement chooses afresh",
    };
    let decided = decided(rule);
    let has = if decided.is_empty() { "its clusters".into() } else { join_first(decided, 10) };
    let message = format!("{cause}; to keep {has}, list them in spec.clusters, or compare with berth plan");
    Some(Difference(&["spec", "clusterReplicas"], message))
}

/// A rule finds listed clusters by their label `name`. Its decisions show if that is not the same as their names.
fn listed_clusters(rule: &Value) -> Option<Difference> {
    let listed = rule::listed_names(&rule["spec"]);
    let decided = decided(rule);
    let message = if let Some(error) = listed.iter().find_map(|name| names::label_value(name).err()) {
        format!("the rule's controller cannot use this list: {error}")
    } else if listed.is_empty() || listed == decided || !rule["status"].is_object() {
        return None;
    } else {
        format!(
            "spec.clusters and status.decisions disagree about {}, which may be absent or lack the right label name; \
             list only the clusters that the rule has",
            join_first(listed.symmetric_difference(&decided), 10)
        )
    };
    Some(Difference(&["spec", "clusters"], message))
}

fn decided(rule: &Value) -> BTreeSet<&str> {
    items(&rule["status"]["decisions"]).iter().filter_map(|decision| decision["clusterName"].as_str()).collect()
}
