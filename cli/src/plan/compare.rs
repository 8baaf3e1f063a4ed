//! Compares three states of a hub: as it is, as Berth would leave it, and as Berth would leave it with the files.
//!
//! The first step is drift, and the second is what the files cause. Both runs start from the hub's decisions and use
//! one time, so files that change nothing cause nothing.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::{Rollout, Rule, agent_spec};
use berth_scheduler::{GroupId, Key};
use berth_views::placement::{Selection, Selections};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    input::Document,
    lint::is_policy,
    simulation::{self, Reasons, Removal, Simulation, State},
};

pub struct Settings<'a> {
    pub strict_ocm: bool,
    /// The only namespace whose drift is reported.
    pub namespace: Option<&'a str>,
    pub policy_namespaces: &'a [String],
    pub now: Timestamp,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Whether the files cause anything or, with no files, whether there is drift.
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
}

#[derive(Debug, Serialize)]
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
    let written = HubState::written(hub);
    let baseline = HubState::decided(hub.iter(), &written, strict_ocm, now)?;

    let mut drift = written.differences(&baseline, &served);
    drift.placements.retain(|change| in_scope(&change.namespace) && change.moves());
    drift.policies.retain(|change| in_scope(&change.namespace));
    let mut avoided_by_strict_ocm = 0;
    if !strict_ocm && !drift.is_empty() {
        let strict = HubState::decided(hub.iter(), &written, true, now)?;
        let keys = drift.placements.iter().map(|change| Key::new(&change.namespace, &change.name));
        avoided_by_strict_ocm = keys.filter(|key| strict.selection(key) == written.selection(key)).count();
    }
    let planned = applied.map(|files| HubState::decided(hub.iter().chain(files), &baseline, strict_ocm, now));
    let changes = planned.transpose()?.map(|planned| baseline.differences(&planned, &served));
    Ok(Report {
        differs: !changes.as_ref().unwrap_or(&drift).is_empty(),
        checked: written.states.keys().filter(|key| in_scope(&key.namespace)).count(),
        namespace: namespace.map(String::from),
        changes,
        drift,
        avoided_by_strict_ocm,
    })
}

/// A hub does not publish its `--policy-namespaces`, but the status of its policies gives some away.
fn served_namespaces(hub: &[Document], given: &[String]) -> BTreeSet<String> {
    let accepted = hub.iter().filter(|document| is_policy(document)).filter(|policy| {
        let mut conditions = policy.object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|document| document["type"] == "Accepted" && document["reason"] != "NamespaceNotAllowed")
    });
    accepted.map(|policy| policy.key().namespace.to_string()).chain(given.iter().cloned()).collect()
}

struct HubState<'a> {
    states: BTreeMap<Key, (State, Option<String>)>,
    selections: Selections,
    /// Why it lacks clusters of the world that it follows.
    reasons: Reasons,
    held: BTreeMap<Key, Vec<Removal>>,
    /// Each spec, by key and kind.
    policies: BTreeMap<(Key, &'a str), &'a Value>,
}

impl<'a> HubState<'a> {
    fn new(simulation: &Simulation, reasons: Reasons, documents: impl Iterator<Item = &'a Document>) -> Self {
        let policies = documents
            .filter(|document| is_policy(document))
            .map(|policy| ((policy.key(), policy.kind()), &policy.object["spec"]));
        Self {
            states: simulation
                .placements
                .iter()
                .map(|(key, placement)| (key.clone(), simulation::state(placement)))
                .collect(),
            selections: simulation.selected(),
            reasons,
            held: simulation.held.clone(),
            policies: policies.collect(),
        }
    }

    fn written(hub: &'a [Document]) -> Self {
        let answers = hub.iter().filter(|document| matches!(document.kind(), "Placement" | "PlacementDecision"));
        Self::new(&Simulation::of_hub(answers, false), Reasons::new(), hub.iter())
    }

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

    fn selection(&self, placement: &Key) -> &Selection {
        static NONE: Selection = Selection::new();
        self.selections.get(placement).unwrap_or(&NONE)
    }

    fn differences(&self, next: &Self, served: &BTreeSet<String>) -> Differences {
        Differences {
            placements: next.states.keys().filter_map(|key| self.placement_change(next, key)).collect(),
            policies: next.policies.keys().filter_map(|id| self.policy_change(next, id, served)).collect(),
        }
    }

    fn placement_change(&self, next: &Self, key: &Key) -> Option<PlacementChange> {
        let (old, new) = (self.selection(key), next.selection(key));
        let (earlier, (state, message)) = (self.states.get(key), next.states.get(key)?);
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
        // A fault keeps the decisions, so it shows in no cluster.
        let has_new_state =
            earlier.is_none_or(|(was, said)| was != state || (*state == State::Misconfigured && said != message));
        (change.moves() || has_new_state || was_braked != braked).then_some(change)
    }

    fn policy_change(&self, next: &Self, id: &(Key, &'a str), served: &BTreeSet<String>) -> Option<PolicyChange> {
        let ((key, kind), no_clusters) = (id, Selection::new());
        let (former, (placement, rule)) =
            (self.policies.get(id).map(|spec| split(spec)), split(next.policies.get(id)?));
        let is_served = served.contains(&*key.namespace);
        let old = former
            .as_ref()
            .filter(|_| is_served)
            .map_or(&no_clusters, |(placement, _)| self.selection(&key.sibling(*placement)));
        let new = if is_served { next.selection(&key.sibling(placement)) } else { &no_clusters };
        let (spec, rule_changed) = (next.policies[id], former.as_ref().is_some_and(|(_, was)| *was != rule));
        let changed = rule_changed || self.policies.get(id).is_some_and(|was| was["rollout"] != spec["rollout"]);
        let former_placement =
            former.as_ref().map(|(name, _)| *name).filter(|name| *name != placement).map(String::from);
        if former.is_some() && !changed && former_placement.is_none() && old.keys().eq(new.keys()) {
            return None;
        }
        let unserved = || {
            let remedy = "move it, or give --policy-namespaces as the hub has it";
            format!("policies are not served from the namespace {}; {remedy}", key.namespace)
        };
        let parsed_rollout = Rule::parse(kind, &rule).and_then(|_| Rollout::parse(spec));
        let rolls_out = matches!(parsed_rollout, Ok(Some(_))) && (former.is_none() || rule_changed);
        let is_placed = next.states.contains_key(&key.sibling(placement)) || !new.is_empty();
        let unplaced = || format!("this namespace has no Placement {placement}; create it, or correct the name");
        let problem = (!is_served).then(unserved).or_else(|| parsed_rollout.err().map(|error| error.to_string()));
        let problem = problem.or_else(|| (!is_placed).then(unplaced));
        // A refused edit keeps the last good generation where it is.
        let stays = problem.is_some() && former_placement.is_some();
        Some(PolicyChange {
            kind: (*kind).into(),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            new: former.is_none(),
            mode: rule["mode"].as_str().unwrap_or("Audit").into(),
            placement: placement.into(),
            former_placement,
            changed,
            problem,
            gained: only_in(new, old).collect(),
            lost: only_in(old, new).filter(|_| !stays).collect(),
            updated: new.keys().filter(|name| rule_changed && old.contains_key(*name)).cloned().collect(),
            rollout: if rolls_out { rollout_steps(new) } else { Vec::new() },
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

/// A policy's Placement, and its spec as agents get it.
fn split(spec: &Value) -> (&str, Value) {
    (spec["placementRef"]["name"].as_str().unwrap_or_default(), agent_spec(spec))
}

fn rollout_steps(selection: &Selection) -> Vec<RolloutStep> {
    let mut clusters = Vec::from_iter(selection);
    clusters.sort_by_key(|(_, group)| group.index);
    let groups = clusters.chunk_by(|a, b| a.1.index == b.1.index);
    groups
        .map(|entries| RolloutStep {
            group: entries[0].1.clone(),
            clusters: entries.iter().map(|entry| entry.0.clone()).collect(),
        })
        .collect()
}
