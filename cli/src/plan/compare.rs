//! Compares three states of a hub: as it is, as Berth would leave it, and as Berth would leave it with the files.
//!
//! The first step is drift, and the second is what the files cause. Both runs start from the hub's decisions and use
//! one time, so files that change nothing cause nothing.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::{
    berth::{Rollout, Rule, agent_spec},
    key::ObjectKey,
};
use berth_scheduler::GroupId;
use berth_views::placement::{Selection, Selections};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{
    pods::FleetPreview,
    unforeseen::{Unforeseen, unforeseen},
};
use crate::{
    access::Unseen,
    input::Document,
    lint::is_policy,
    simulation::{self, Reasons, Removal, Simulation, State},
};

pub struct Settings<'a> {
    pub strict_ocm: bool,
    /// The only namespace whose drift is reported.
    pub namespace: Option<&'a str>,
    pub policy_namespaces: &'a [String],
    /// Unless it is empty, the scheduler cannot be run, and the stored decisions stand.
    pub unseen: &'a Unseen,
    pub now: Timestamp,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Whether the files change anything. With no files, whether there is drift.
    pub differs: bool,
    /// How many of the hub's Placements were checked for drift.
    pub checked: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Differences>,
    pub drift: Differences,
    /// How many of the Placements that drift would not with `--strict-ocm`.
    pub avoided_by_strict_ocm: usize,
    /// The labels afterwards, of each cluster whose labels the files change.
    #[serde(skip)]
    pub new_labels: BTreeMap<String, Value>,
    /// What the agents have answered, with `--pods`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<FleetPreview>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unforeseen: Vec<Unforeseen>,
    #[serde(skip_serializing_if = "Unseen::is_empty")]
    pub unseen: Unseen,
}

#[derive(Debug, Default, Serialize)]
pub struct Differences {
    pub placements: Vec<PlacementChange>,
    pub policies: Vec<PolicyChange>,
}

#[derive(Debug, Serialize)]
pub struct PlacementChange {
    pub namespace: String,
    pub name: String,
    pub new: bool,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub before: usize,
    pub after: usize,
    pub gained: Vec<String>,
    pub lost: Vec<Removal>,
    pub regrouped: Vec<Regrouping>,
    /// The removals that the brake would hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<Removal>,
    /// The clusters whose removal is held now, and that would be selected again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<String>,
}

/// One step of a rollout.
#[derive(Debug, Serialize)]
pub struct RolloutStep {
    pub group: GroupId,
    pub clusters: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Regrouping {
    pub name: String,
    pub from: GroupId,
    pub to: GroupId,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyChange {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub new: bool,
    pub mode: String,
    pub placement: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_placement: Option<String>,
    /// Whether its spec changes, apart from `placementRef`.
    pub changed: bool,
    /// Why the hub would not accept it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub gained: Vec<String>,
    pub lost: Vec<String>,
    /// The clusters that keep it and get the changed spec.
    pub updated: Vec<String>,
    /// The order in which the spec reaches the clusters, if it goes out by rollout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rollout: Vec<RolloutStep>,
    /// The clusters that keep it, and whose labels change while it reads those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relabelled: Vec<String>,
    /// Its spec after the change.
    #[serde(skip)]
    pub spec: Value,
}

impl Differences {
    pub fn is_empty(&self) -> bool {
        self.placements.is_empty() && self.policies.is_empty()
    }
}

/// `applied` are the files' objects as they would be stored.
pub fn compare(hub: &[Document], applied: Option<&[Document]>, settings: &Settings) -> anyhow::Result<Report> {
    let &Settings { strict_ocm, namespace, now, .. } = settings;
    let in_scope = |of: &str| namespace.is_none_or(|only| only == of);
    let served = served_namespaces(hub, settings.policy_namespaces);
    let written = HubState::written(hub.iter());
    if !settings.unseen.is_empty() {
        let unforeseen = unforeseen(hub, applied.unwrap_or_default(), strict_ocm, now)?;
        let changes = applied.map(|files| Differences {
            placements: Vec::new(),
            ..written.differences(&HubState::written(hub.iter().chain(files)), &served)
        });
        let differs = !unforeseen.is_empty() || changes.as_ref().is_some_and(|changes| !changes.is_empty());
        let (namespace, unseen) = (namespace.map(String::from), settings.unseen.clone());
        return Ok(Report { differs, namespace, changes, unforeseen, unseen, ..Report::default() });
    }
    let baseline = HubState::decided(hub.iter(), &written, strict_ocm, now)?;

    let mut drift = written.differences(&baseline, &served);
    drift.placements.retain(|change| in_scope(&change.namespace) && change.moves());
    drift.policies.retain(|change| in_scope(&change.namespace));
    let mut avoided_by_strict_ocm = 0;
    if !strict_ocm && !drift.is_empty() {
        let strict = HubState::decided(hub.iter(), &written, true, now)?;
        let keys = drift.placements.iter().map(|change| ObjectKey::new(&change.namespace, &change.name));
        avoided_by_strict_ocm = keys.filter(|key| strict.selection(key) == written.selection(key)).count();
    }
    let planned = applied.map(|files| HubState::decided(hub.iter().chain(files), &baseline, strict_ocm, now));
    let planned = planned.transpose()?;
    let changes = planned.as_ref().map(|planned| baseline.differences(planned, &served));
    let new_labels = planned.iter().flat_map(|planned| &planned.labels);
    let new_labels = new_labels.filter(|(name, labels)| baseline.labels.get(*name) != Some(labels));
    Ok(Report {
        differs: !changes.as_ref().unwrap_or(&drift).is_empty(),
        checked: written.states.keys().filter(|key| in_scope(&key.namespace)).count(),
        namespace: namespace.map(String::from),
        changes,
        drift,
        avoided_by_strict_ocm,
        new_labels: new_labels.map(|(name, labels)| (name.to_string(), Value::clone(labels))).collect(),
        ..Report::default()
    })
}

/// A hub does not publish its `--policy-namespaces`, but the status of its policies shows some of them.
fn served_namespaces(hub: &[Document], given: &[String]) -> BTreeSet<String> {
    let accepted = hub.iter().filter(|document| is_policy(document)).filter(|policy| {
        let mut conditions = policy.object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "Accepted" && condition["reason"] != "NamespaceNotAllowed")
    });
    accepted.map(|policy| policy.key().namespace.to_string()).chain(given.iter().cloned()).collect()
}

/// The decisions and the policies of a hub, at one of the three stages that are compared.
struct HubState<'a> {
    states: BTreeMap<ObjectKey, (State, Option<String>)>,
    selections: Selections,
    /// Why each cluster that the previous stage selected is no longer selected.
    reasons: Reasons,
    held: BTreeMap<ObjectKey, Vec<Removal>>,
    /// Each spec, by key and kind.
    policies: BTreeMap<(ObjectKey, &'a str), &'a Value>,
    /// The policies whose rollout is under way or halted.
    staged: BTreeSet<(ObjectKey, &'a str)>,
    /// Each cluster's.
    labels: BTreeMap<&'a str, &'a Value>,
}

impl<'a> HubState<'a> {
    fn new(simulation: &Simulation, reasons: Reasons, documents: impl Iterator<Item = &'a Document> + Clone) -> Self {
        let policies = documents.clone().filter(|document| is_policy(document));
        let is_staged = |policy: &&Document| {
            policy.object["status"]["rollout"]["phase"].as_str().is_some_and(|phase| phase != "Complete")
        };
        let clusters = documents.filter(|document| document.kind() == "ManagedCluster");
        let metadata = clusters.map(|cluster| &cluster.object["metadata"]);
        Self {
            states: simulation
                .placements
                .iter()
                .map(|(key, placement)| (key.clone(), simulation::state(placement)))
                .collect(),
            selections: simulation.selected(),
            reasons,
            held: simulation.held.clone(),
            staged: policies.clone().filter(is_staged).map(|policy| (policy.key(), policy.kind())).collect(),
            policies: policies.map(|policy| ((policy.key(), policy.kind()), &policy.object["spec"])).collect(),
            labels: metadata.filter_map(|metadata| Some((metadata["name"].as_str()?, &metadata["labels"]))).collect(),
        }
    }

    /// The hub as it is.
    fn written(hub: impl Iterator<Item = &'a Document> + Clone) -> Self {
        let answers = hub.clone().filter(|document| matches!(document.kind(), "Placement" | "PlacementDecision"));
        Self::new(&Simulation::of_hub(answers, false), Reasons::new(), hub)
    }

    /// The hub after Berth's scheduler has run every Placement once.
    fn decided(
        documents: impl Iterator<Item = &'a Document> + Clone,
        earlier: &Self,
        strict_ocm: bool,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let mut simulation = Simulation::of_hub(documents.clone(), strict_ocm);
        let reasons = simulation.schedule_all_against(&earlier.selections, now)?;
        Ok(Self::new(&simulation, reasons, documents))
    }

    fn selection(&self, placement: &ObjectKey) -> &Selection {
        static NONE: Selection = Selection::new();
        self.selections.get(placement).unwrap_or(&NONE)
    }

    fn differences(&self, next: &Self, served: &BTreeSet<String>) -> Differences {
        Differences {
            placements: next.states.keys().filter_map(|key| self.placement_change(next, key)).collect(),
            policies: next.policies.keys().filter_map(|id| self.policy_change(next, id, served)).collect(),
        }
    }

    fn placement_change(&self, next: &Self, key: &ObjectKey) -> Option<PlacementChange> {
        let old = self.selection(key);
        let new = next.selection(key);
        let earlier = self.states.get(key);
        let (state, message) = next.states.get(key)?;
        let reason =
            |name: &String| next.reasons.get(key).and_then(|reasons| reasons.get(name)).cloned().unwrap_or_default();
        let regrouped = old.iter().filter_map(|(name, from)| {
            let to = new.get(name).filter(|to| *to != from)?;
            Some(Regrouping { name: name.clone(), from: from.clone(), to: to.clone() })
        });
        let [was_held, held] = [self, next].map(|state| state.held.get(key).map_or(&[][..], |held| held));
        let [was_braked, braked] =
            [was_held, held].map(|removals| BTreeSet::from_iter(removals.iter().map(|removal| &removal.name)));
        let spared = was_braked.difference(&braked).filter(|name| new.contains_key(**name));
        let change = PlacementChange {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            new: earlier.is_none(),
            state: *state,
            message: message.clone(),
            before: old.len(),
            after: new.len(),
            gained: only_in(new, old).collect(),
            lost: only_in(old, new).map(|name| Removal { reason: reason(&name), name }).collect(),
            regrouped: regrouped.collect(),
            held: held.into(),
            spared: spared.map(|name| name.to_string()).collect(),
        };
        // A misconfigured Placement keeps its decisions, so only its message shows a change.
        let has_new_state = match earlier {
            None => true,
            Some((old_state, old_message)) => {
                old_state != state || (*state == State::Misconfigured && old_message != message)
            }
        };
        (change.moves() || has_new_state || was_braked != braked).then_some(change)
    }

    fn policy_change(&self, next: &Self, id: &(ObjectKey, &'a str), served: &BTreeSet<String>) -> Option<PolicyChange> {
        let (key, kind) = id;
        let old_spec = self.policies.get(id);
        let spec = next.policies.get(id)?;
        let placement = placement_name(spec);
        let rule = agent_spec(spec);

        let is_served = served.contains(&*key.namespace);
        let no_clusters = Selection::new();
        let old = match old_spec {
            Some(old_spec) if is_served => self.selection(&key.sibling(placement_name(old_spec))),
            _ => &no_clusters,
        };
        let new = if is_served { next.selection(&key.sibling(placement)) } else { &no_clusters };

        let is_new = old_spec.is_none();
        let rule_changed = old_spec.is_some_and(|old_spec| agent_spec(old_spec) != rule);
        let changed = rule_changed
            || old_spec.is_some_and(|old_spec| {
                ["rollout", "revisionHistoryLimit"].iter().any(|field| old_spec[field] != spec[field])
            });
        let former_placement = old_spec.map(|old_spec| placement_name(old_spec)).filter(|name| *name != placement);
        let kept = || new.keys().filter(|name| old.contains_key(*name));
        let mut rules = spec["rules"].as_array().into_iter().flatten();
        let reads_labels =
            spec["nodeSelectorFrom"][0].is_object() || rules.any(|rule| rule["from"] == "ManagedCluster");
        let is_relabelled =
            |name: &&String| reads_labels && self.labels.get(name.as_str()) != next.labels.get(name.as_str());
        let relabelled = Vec::from_iter(kept().filter(is_relabelled).cloned());
        if !is_new && !changed && former_placement.is_none() && relabelled.is_empty() && old.keys().eq(new.keys()) {
            return None;
        }

        let rollout = Rule::parse(kind, &rule).and_then(|_| Rollout::parse(spec));
        let rolls_out = matches!(rollout, Ok(Some(_))) && (is_new || rule_changed);
        let problem = if !is_served {
            let fix = "move it, or give --policy-namespaces as the hub has it";
            Some(format!("policies are not served from the namespace {}; {fix}", key.namespace))
        } else if let Err(error) = rollout {
            Some(error.to_string())
        } else if new.is_empty() && !next.states.contains_key(&key.sibling(placement)) {
            Some(format!("this namespace has no Placement {placement}; create it, or correct the name"))
        } else {
            None
        };
        // When the hub refuses an edit, the clusters keep the last generation that it accepted.
        let keeps_clusters = problem.is_some() && former_placement.is_some();
        Some(PolicyChange {
            kind: (*kind).into(),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            new: is_new,
            mode: rule["mode"].as_str().unwrap_or("Audit").into(),
            placement: placement.into(),
            former_placement: former_placement.map(String::from),
            changed,
            problem,
            gained: only_in(new, old).collect(),
            lost: if keeps_clusters { Vec::new() } else { only_in(old, new).collect() },
            // An edit of `rollout` alone can let the spec go on to the clusters that do not have it yet.
            updated: kept().filter(|_| rule_changed || (changed && self.staged.contains(id))).cloned().collect(),
            relabelled,
            rollout: if rolls_out { rollout_steps(new) } else { Vec::new() },
            spec: Value::clone(spec),
        })
    }
}

impl PlacementChange {
    fn moves(&self) -> bool {
        !(self.gained.is_empty() && self.lost.is_empty() && self.regrouped.is_empty())
    }
}

fn only_in(one: &Selection, other: &Selection) -> impl Iterator<Item = String> {
    one.keys().filter(|name| !other.contains_key(*name)).cloned()
}

fn placement_name(policy_spec: &Value) -> &str {
    policy_spec["placementRef"]["name"].as_str().unwrap_or_default()
}

/// One step for each decision group, in the order of their indexes.
fn rollout_steps(selection: &Selection) -> Vec<RolloutStep> {
    let mut steps = BTreeMap::new();
    for (cluster, group) in selection {
        let step =
            steps.entry(group.index).or_insert_with(|| RolloutStep { group: group.clone(), clusters: Vec::new() });
        step.clusters.push(cluster.clone());
    }
    steps.into_values().collect()
}
