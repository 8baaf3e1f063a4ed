//! Finds what has happened to policies, rollouts, Pauses and Placements since the leader last looked.
//!
//! An entry's ID follows from the object, so one that two leaders record counts once.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use berth_crds::{
    berth::{EntryType, HistoryEntry, Pause, PlacementName, PolicyName, RolloutPhase, RolloutStatus},
    names::clip,
};
use berth_runtime::{api::with_timeout, pki::random_hex};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};

use crate::fleet::{Index, KnownPause, Policy, policy_resource};

const RECENT: Duration = Duration::from_secs(30);

/// How far a rollout has come: its generation, step and phase.
type Progress = (i64, u32, RolloutPhase);

struct SeenPolicy {
    name: PolicyName,
    generation: i64,
    progress: Option<Progress>,
}

struct SeenPause {
    name: String,
    generation: i64,
    policies: Vec<PolicyName>,
    is_in_force: bool,
}

/// Lasts for one term of leadership. The maps are by UID.
#[derive(Default)]
pub struct Chronicle {
    policies: HashMap<String, SeenPolicy>,
    pauses: HashMap<String, SeenPause>,
    placements: HashSet<PlacementName>,
}

impl Chronicle {
    /// Call it before the statuses are written, since a new leader tells from those what the last one has seen.
    pub fn news(&mut self, index: &Index, now: Timestamp) -> Vec<HistoryEntry> {
        let mut news = Vec::new();
        let mut gone = std::mem::take(&mut self.policies);
        // Anyone may make a policy in a namespace that is not served, where it does nothing.
        for (key, policy) in index.policies.iter().filter(|(_, policy)| policy.trusted) {
            let Some(name) = PolicyName::new(&key.kind, &key.namespace, &key.name) else { continue };
            let seen = gone.remove(&policy.uid).unwrap_or_else(|| SeenPolicy {
                name,
                generation: policy.status.observed_generation,
                progress: progress(policy),
            });
            news.extend(of_policy(policy, &seen, now));
            let seen = SeenPolicy { generation: policy.generation, progress: progress(policy), ..seen };
            self.policies.insert(policy.uid.clone(), seen);
        }
        for (uid, SeenPolicy { name, .. }) in gone {
            let entry = HistoryEntry::new(EntryType::PolicyDeleted, format!("{uid}/deleted"), now);
            news.push(HistoryEntry { policy: Some(name), ..entry });
        }

        let mut gone = std::mem::take(&mut self.pauses);
        for (name, KnownPause { uid, generation, created, scope, .. }) in &index.pauses {
            let (policies, is_in_force) = (scope.policies.clone(), scope.is_in_force(now));
            let current = SeenPause { name: name.clone(), generation: *generation, policies, is_in_force };
            let seen = gone.remove(uid).filter(|seen| seen.is_in_force);
            match (seen, is_in_force) {
                (Some(_), false) => {
                    news.push(current.entry(EntryType::PauseExpired, uid, scope.until.unwrap_or(now).min(now)))
                }
                (seen, true) if seen.as_ref().is_none_or(|seen| seen.generation != *generation) => {
                    let entry =
                        current.entry(EntryType::Paused, uid, created.filter(|_| *generation == 1).unwrap_or(now));
                    news.push(HistoryEntry { detail: clip(&format!("{scope}: {}", scope.reason), 900), ..entry });
                }
                _ => {}
            }
            self.pauses.insert(uid.clone(), current);
        }
        let resumed = gone.iter().filter(|(_, seen)| seen.is_in_force);
        news.extend(resumed.map(|(uid, seen)| seen.entry(EntryType::Resumed, uid, now)));

        // The scheduler records every other change to decisions.
        for PlacementName { namespace, name } in self.placements.extract_if(|name| !index.placements.contains_key(name))
        {
            let entry = HistoryEntry::new(EntryType::PlacementDeleted, random_hex(8), now);
            news.push(HistoryEntry { placement: format!("{namespace}/{name}"), ..entry });
        }
        if self.placements.len() < index.placements.len() {
            self.placements.extend(index.placements.keys().cloned());
        }
        news
    }
}

impl SeenPause {
    fn entry(&self, type_: EntryType, uid: &str, time: Timestamp) -> HistoryEntry {
        let entry = HistoryEntry::new(type_, format!("{uid}/{}/{type_:?}", self.generation), time);
        HistoryEntry { pause: self.name.clone(), policies: self.policies.clone(), ..entry }
    }
}

fn progress(policy: &Policy) -> Option<Progress> {
    policy.status.rollout.as_ref().map(|rollout| (rollout.generation, rollout.step, rollout.phase))
}

fn of_policy(policy: &Policy, seen: &SeenPolicy, now: Timestamp) -> Vec<HistoryEntry> {
    let entry = |type_: EntryType, generation: i64, step: u32| HistoryEntry {
        policy: Some(seen.name.clone()),
        generation: Some(generation),
        ..HistoryEntry::new(type_, format!("{}/{generation}/{type_:?}/{step}", policy.uid), now)
    };
    let mut news = Vec::new();
    if let Ok(missed @ 1..) = u32::try_from(policy.generation - seen.generation - 1) {
        let detail = format!("{} was edited again before the hub saw those edits", seen.name);
        news.push(HistoryEntry {
            count: Some(missed),
            detail,
            ..entry(EntryType::EntriesDropped, policy.generation, 0)
        });
    }
    if policy.generation > seen.generation {
        let type_ = if policy.generation == 1 { EntryType::PolicyCreated } else { EntryType::PolicyEdited };
        news.push(HistoryEntry { detail: policy.mode.to_string(), ..entry(type_, policy.generation, 0) });
    }
    let rollout =
        policy.status.rollout.as_ref().filter(|rollout| rollout.step > 0 && progress(policy) != seen.progress);
    if let Some(RolloutStatus { phase, generation, step, group, updated, failures, .. }) = rollout {
        let failures = failures.iter().take(3).map(|failure| format!("{} ({})", failure.name, failure.message));
        let (type_, detail) = match phase {
            RolloutPhase::Progressing => (EntryType::RolloutStep, String::new()),
            RolloutPhase::Halted => (EntryType::RolloutHalted, clip(&Vec::from_iter(failures).join(", "), 900)),
            RolloutPhase::Complete => (EntryType::RolloutComplete, String::new()),
        };
        news.push(HistoryEntry { group: *group, count: Some(*updated), detail, ..entry(type_, *generation, *step) });
    }
    news
}

/// Names who has written the spec that the entry is about. The cache drops `managedFields`, so this asks for them.
pub async fn add_manager(client: &Client, entry: &mut HistoryEntry) {
    let (api, name): (Api<DynamicObject>, _) = match (entry.type_, &entry.policy) {
        (EntryType::Paused, _) => (Api::all_with(client.clone(), &ApiResource::erase::<Pause>(&())), &entry.pause),
        (EntryType::PolicyCreated | EntryType::PolicyEdited, Some(policy)) => {
            (Api::namespaced_with(client.clone(), &policy.namespace, &policy_resource(policy.kind)), &policy.name)
        }
        _ => return,
    };
    let listed = with_timeout(api.list_metadata(&ListParams::default().fields(&format!("metadata.name={name}")))).await;
    // If there has been another edit since, the last writer is that one's.
    let is_same = |generation| entry.generation.is_none() || entry.generation == generation;
    let object = listed.ok().and_then(|listed| listed.into_iter().find(|object| is_same(object.metadata.generation)));
    let mut managers = object.and_then(|object| object.metadata.managed_fields).unwrap_or_default();
    // An edit that only removes a field leaves no trace of its manager, and must not be put down to an earlier one.
    let is_recent =
        |manager: &ManagedFieldsEntry| manager.time.as_ref().is_some_and(|time| time.0 + RECENT >= entry.time.0);
    managers.retain(|manager| entry.type_ != EntryType::PolicyEdited || is_recent(manager));
    entry.manager = last_writer_of_spec(&managers);
}

/// Times are whole seconds, so several managers may be the last.
fn last_writer_of_spec(managers: &[ManagedFieldsEntry]) -> String {
    let writers = managers
        .iter()
        .filter(|manager| manager.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"].is_object()));
    let latest = writers.clone().map(|writer| &writer.time).max();
    let names = writers.filter(|writer| Some(&writer.time) == latest).filter_map(|writer| writer.manager.as_deref());
    clip(&Vec::from_iter(names).join(" or "), 128)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_writer_of_the_spec_is_not_whoever_last_wrote_something_else() {
        let manager = |name, second, field: &str| json!({"manager": name, "time": format!("2027-01-09T06:00:0{second}Z"), "fieldsV1": {field: {}}});
        let mut managers = vec![
            manager("argocd", 1, "f:spec"),
            manager("kubectl-edit", 2, "f:spec"),
            manager("berth-hub", 3, "f:status"),
        ];
        let last = |managers: &[_]| last_writer_of_spec(&serde_json::from_value::<Vec<_>>(json!(managers)).unwrap());
        assert_eq!(last(&managers), "kubectl-edit");
        managers.push(manager("helm", 2, "f:spec"));
        assert_eq!(last(&managers), "kubectl-edit or helm");
    }
}
