//! A store of objects around a scheduler, which makes each run's writes and checks their invariants.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::ClusterChanges;
use berth_crds::condition;
use berth_crds::key::ObjectKey;
use berth_crds::ocm::{
    CLUSTER_SET_LABEL, GROUP_INDEX_LABEL, GROUP_NAME_LABEL, Placement, PlacementDecision, PlacementStatus,
};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{APPROVAL_ANNOTATION, Action, REMOVALS_HELD, Run, Scheduler, approval};

pub struct World {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    /// By kind and key.
    objects: BTreeMap<(String, ObjectKey), Value>,
    /// Every write to a decision since this was last cleared, such as `list p-decision-1`.
    pub writes: Vec<String>,
    /// Likewise, the reason and note of every Event.
    pub events: Vec<String>,
    pub changes: Vec<ClusterChanges>,
    strict_ocm: bool,
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("team", name)
}

/// An object in the namespace `team`, which cluster-scoped kinds ignore.
pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"namespace": "team", "name": name}, "spec": spec})
}

/// A member of the set `fleet`.
pub fn cluster(name: &str, mut labels: Value, taints: Value) -> Value {
    labels[CLUSTER_SET_LABEL] = json!("fleet");
    let mut cluster = object("ManagedCluster", name, json!({"taints": taints}));
    cluster["metadata"]["labels"] = labels;
    cluster
}

fn read<'a, T: Deserialize<'a>>(object: &'a Value) -> T {
    T::deserialize(object).unwrap_or_else(|error| panic!("{error}: {object}"))
}

fn feed(scheduler: &mut Scheduler, kind: &str, key: &ObjectKey, object: Option<&Value>) {
    match (kind, object) {
        ("ManagedCluster", Some(object)) if object["spec"].is_string() => {
            scheduler.put_unreadable_cluster(&read(&object["metadata"]));
        }
        ("ManagedCluster", Some(object)) => scheduler.put_cluster(&read(object)),
        ("ManagedCluster", None) => scheduler.remove_cluster(&key.name),
        ("ManagedClusterSet", Some(object)) => scheduler.put_set(&read(object)),
        ("ManagedClusterSet", None) => scheduler.remove_set(&key.name),
        ("ManagedClusterSetBinding", Some(_)) => scheduler.put_binding(key),
        ("ManagedClusterSetBinding", None) => scheduler.remove_binding(key),
        ("AddOnPlacementScore", Some(object)) => scheduler.put_scores(&read(object)),
        ("AddOnPlacementScore", None) => scheduler.remove_scores(key),
        ("Placement", Some(object)) => scheduler.put_placement(&read(object)),
        ("Placement", None) => scheduler.remove_placement(key),
        ("PlacementDecision", Some(object)) => scheduler.put_decision(&read(object)),
        ("PlacementDecision", None) => scheduler.remove_decision(key),
        ("Footprint", Some(object)) => scheduler.put_footprint(key, "", 1, Ok(read(&object["spec"]))),
        ("Footprint", None) => scheduler.remove_footprint(key),
        ("ClusterReport", Some(object)) => scheduler.put_capacity(&key.name, &read::<Vec<_>>(&object["spec"])),
        ("ClusterReport", None) => scheduler.put_capacity(&key.name, &[]),
        _ => panic!("no such kind: {kind}"),
    }
}

impl World {
    pub fn empty(strict_ocm: bool) -> Self {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let (writes, events, changes) = Default::default();
        Self {
            scheduler: Scheduler::new(strict_ocm),
            now,
            objects: BTreeMap::new(),
            writes,
            events,
            changes,
            strict_ocm,
        }
    }

    /// With the set `fleet`, bound to `team`.
    pub fn bound(strict_ocm: bool) -> Self {
        let mut world = Self::empty(strict_ocm);
        world.put(object("ManagedClusterSet", "fleet", json!({})));
        world.put(object("ManagedClusterSetBinding", "fleet", json!({})));
        world
    }

    pub fn put(&mut self, object: Value) {
        let (kind, key) = (read::<String>(&object["kind"]), ObjectKey::of(&read(&object["metadata"])));
        feed(&mut self.scheduler, &kind, &key, Some(&object));
        self.objects.insert((kind, key), object);
    }

    pub fn remove(&mut self, kind: &str, key: &ObjectKey) {
        feed(&mut self.scheduler, kind, key, None);
        self.objects.remove(&(kind.into(), key.clone()));
    }

    pub fn get(&self, kind: &str, key: &ObjectKey) -> Option<Value> {
        self.objects.get(&(kind.into(), key.clone())).cloned()
    }

    /// Creates a Placement, or changes its spec and keeps its status.
    pub fn place(&mut self, name: &str, spec: Value) {
        let mut placement = self.get("Placement", &key(name)).unwrap_or_else(|| object("Placement", name, json!({})));
        placement["spec"] = spec;
        self.put(placement);
    }

    /// Sets or removes an annotation of a Placement.
    pub fn annotate(&mut self, name: &str, annotation: &str, value: Option<&str>) {
        let mut placement = self.get("Placement", &key(name)).unwrap();
        let annotations = &mut placement["metadata"]["annotations"];
        annotations[annotation] = json!(value);
        annotations.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        self.put(placement);
    }

    /// What `berth approve` would write now.
    pub fn approval(&mut self, name: &str) -> Option<String> {
        approval(
            &read(&self.get("Placement", &key(name)).unwrap()),
            &self.scheduler.held_removals(&key(name), self.now),
        )
    }

    /// Settles, and releases what is then held.
    pub fn approve(&mut self, name: &str) {
        self.settle();
        let approval = self.approval(name).expect("nothing is held");
        self.annotate(name, APPROVAL_ANNOTATION, Some(&approval));
    }

    /// After settling, how many clusters the only Placement lists, and how many of them are held.
    pub fn listed_and_held(&mut self, name: &str) -> (i32, usize) {
        self.settle();
        let (held, status) = (self.scheduler.held_removals(&key(name), self.now).len(), self.status(name));
        assert_eq!(self.scheduler.removals_held(), held);
        assert_eq!(condition::is_true(&status.conditions, REMOVALS_HELD), held > 0);
        (status.number_of_selected_clusters, held)
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    /// A scheduler that has seen only the present objects, and those in reverse order.
    pub fn fresh_scheduler(&self) -> Scheduler {
        let mut scheduler = Scheduler::new(self.strict_ocm);
        self.objects.iter().rev().for_each(|((kind, key), object)| feed(&mut scheduler, kind, key, Some(object)));
        scheduler
    }

    pub fn next_due(&self) -> Option<ObjectKey> {
        self.scheduler.queued().next().filter(|(time, _)| *time <= self.now).map(|(_, key)| key.clone())
    }

    /// Runs until nothing is due.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            let Some(key) = self.next_due() else { return };
            let run = self.scheduler.run(&key, self.now).unwrap();
            self.write(&run, usize::MAX);
        }
        panic!("the runs never end");
    }

    /// Makes the first `budget` writes of a run and fails the rest. No cluster that the run retains may go missing.
    pub fn write(&mut self, run: &Run, budget: usize) {
        let placement = &run.placement;
        let edits = run.waves.iter().flat_map(|wave| wave.iter().rev());
        let actions: Vec<_> = edits.flat_map(|edit| edit.actions.iter().map(|action| (&edit.name, action))).collect();

        let mut slices: BTreeMap<String, Vec<String>> = self.slices(placement).into_iter().collect();
        let listed = |slices: &BTreeMap<_, Vec<_>>| slices.values().flatten().cloned().collect::<BTreeSet<String>>();
        let mut states = vec![listed(&slices)];
        for &(name, action) in &actions {
            match action {
                Action::List(clusters) => slices
                    .insert(name.to_string(), clusters.iter().map(|entry| entry.cluster_name.to_string()).collect()),
                Action::Delete => slices.remove(&**name),
                _ => None,
            };
            states.push(listed(&slices));
        }
        let retained = &states[0] & &states[actions.len()];
        assert!(states.iter().all(|state| retained.is_subset(state)), "a cluster flickers in {run:#?}");

        actions.iter().take(budget).for_each(|(name, action)| self.act(run, name, action));
        self.changes.extend(run.changes.clone());
        self.events.extend(run.events.iter().map(|event| format!("{}: {}", event.reason, event.note)));
        if budget <= actions.len() {
            return self.scheduler.retry(placement);
        }
        if let Some(status) = &run.status {
            let mut object = self.get("Placement", placement).unwrap();
            object["status"] = json!(status);
            self.put(object);
        }
        if run.consumes_approval {
            self.annotate(&placement.name, APPROVAL_ANNOTATION, None);
        }
    }

    fn act(&mut self, run: &Run, name: &str, action: &Action) {
        let key = run.placement.sibling(name);
        let existing = self.get("PlacementDecision", &key);
        assert_eq!(existing.is_none(), matches!(action, Action::Create(_)), "{action:?} on {name}");
        let verb = match action {
            Action::Create(_) => "create",
            Action::Label(_) => "label",
            Action::List(_) => "list",
            Action::Delete => "delete",
            Action::Reserve(_) => "hold",
        };
        self.writes.push(format!("{verb} {name}"));
        match run.apply_action(name, action, existing.as_ref().map(read)) {
            Some(decision) => self.put(json!(decision)),
            None => self.remove("PlacementDecision", &key),
        }
    }

    fn decisions(&self, placement: &ObjectKey) -> Vec<PlacementDecision> {
        let all = self
            .objects
            .iter()
            .filter(|((kind, key), _)| kind == "PlacementDecision" && key.namespace == placement.namespace);
        all.map(|(_, object)| read::<PlacementDecision>(object))
            .filter(|decision| decision.placement() == Some(&placement.name))
            .collect()
    }

    /// The name and the clusters of each of a Placement's decisions.
    pub fn slices(&self, placement: &ObjectKey) -> Vec<(String, Vec<String>)> {
        let slice = |decision: &PlacementDecision| {
            (decision.metadata.name.clone().unwrap(), decision.clusters().map(Into::into).collect())
        };
        self.decisions(placement).iter().map(slice).collect()
    }

    pub fn status(&self, name: &str) -> PlacementStatus {
        read::<Placement>(&self.get("Placement", &key(name)).unwrap()).status.unwrap()
    }

    /// The status, reason and message of a condition.
    pub fn condition(&self, name: &str, kind: &str) -> [String; 3] {
        let found = condition::find(&self.status(name).conditions, kind).unwrap().clone();
        [found.status, found.reason, found.message]
    }

    /// The name and the sorted clusters of each group. The status and the decisions must agree on them.
    pub fn groups(&self, name: &str) -> Vec<(String, Vec<String>)> {
        let (status, mut decisions) = (self.status(name), self.decisions(&key(name)));
        let mut groups = Vec::new();
        for group in status.decision_groups {
            let mut clusters = Vec::<String>::new();
            for slice in &group.decisions {
                let decision =
                    decisions.extract_if(.., |decision| decision.metadata.name.as_ref() == Some(slice)).next().unwrap();
                let labels = decision.metadata.labels.as_ref().unwrap();
                assert_eq!(labels[GROUP_INDEX_LABEL], group.decision_group_index.to_string());
                assert_eq!(labels[GROUP_NAME_LABEL], group.decision_group_name);
                let entries = decision.status.iter().flat_map(|status| &status.decisions);
                let is_sorted = entries.is_sorted_by_key(|entry| (-entry.score.unwrap_or(0), &entry.cluster_name));
                assert!(is_sorted && decision.clusters().count() <= 100, "{decision:?}");
                clusters.extend(decision.clusters().map(Into::into));
            }
            assert_eq!(group.cluster_count as usize, clusters.len());
            assert_eq!(group.decisions.len(), clusters.len().div_ceil(100).max(1), "the slices of {group:?}");
            clusters.sort();
            groups.push((group.decision_group_name, clusters));
        }
        assert_eq!(decisions, [], "left over");
        let distinct: BTreeSet<_> = groups.iter().flat_map(|(_, clusters)| clusters).collect();
        assert_eq!(status.number_of_selected_clusters as usize, distinct.len());
        groups
    }

    /// The selected clusters after settling, group by group, as in `a b | c`.
    pub fn selected(&mut self, name: &str) -> String {
        self.settle();
        self.groups(name).iter().map(|(_, clusters)| clusters.join(" ")).collect::<Vec<_>>().join(" | ")
    }
}
