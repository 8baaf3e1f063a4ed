//! Fills the view from exactly the watches that the policies and Footprints need, and knows how far to trust it.

use std::collections::BTreeMap;

use berth_crds::key::ObjectKey;
use berth_rules::{EmptyMachineSets, Pod, Storage, Summariser, Workloads, calls_for_evaluation, set_entry};
use berth_runtime::cache::{Cache, State};
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::watch;
use tokio_stream::StreamMap;

use super::{
    assignments::AssignmentCache,
    impact::Impact,
    progress::Progress,
    sources::{Demand, Event, Object, Update, Watch},
    view::{View, ViewData},
};
use crate::{channels::Channels, policies::Assignments};

pub struct ClusterCache {
    shared: Cache,
    view: View,
    assignment_updates: watch::Receiver<AssignmentCache>,
    leading: watch::Receiver<bool>,
    labeller_watches_pods: watch::Receiver<bool>,
    /// The Assignments and the demand that the watches were last adjusted to.
    assigned: AssignmentCache,
    demand: Demand,
    streams: StreamMap<Watch, BoxStream<'static, Event>>,
    progress: BTreeMap<Watch, Progress>,
}

impl ClusterCache {
    pub fn new(
        shared: Cache,
        view: View,
        mut assignment_updates: watch::Receiver<AssignmentCache>,
        channels: &Channels,
    ) -> Self {
        assignment_updates.mark_changed();
        Self {
            shared,
            view,
            assignment_updates,
            leading: channels.leading.subscribe(),
            labeller_watches_pods: channels.labeller_watches_pods.subscribe(),
            assigned: AssignmentCache::default(),
            demand: Demand::default(),
            streams: StreamMap::new(),
            progress: BTreeMap::new(),
        }
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn assignments(&self) -> &Assignments {
        &self.assigned.assignments
    }

    /// Whether it watches what a leader needs. That follows the election by a moment.
    pub fn is_leading(&self) -> bool {
        self.demand.is_leading
    }

    /// Sets whether there are Footprints to count, and returns whether that is a change.
    pub fn set_counting(&mut self, has_footprints: bool) -> bool {
        if self.demand.has_footprints == has_footprints {
            return false;
        }
        self.demand.has_footprints = has_footprints;
        self.adjust_watches();
        true
    }

    /// Whether the view has every node and every pod, as they are now.
    pub fn has_all_nodes_and_pods(&self) -> bool {
        Watch::CAPACITY.iter().all(|watch| self.progress.get(watch).is_some_and(|progress| progress.is_fresh()))
    }

    pub fn is_fresh(&self) -> bool {
        self.assigned.progress.is_fresh() && self.progress.values().all(|progress| progress.is_fresh())
    }

    /// Whether a watch has missed changes, so that what was last reported may be untrue.
    pub fn is_behind(&self) -> bool {
        let is_behind = |(watch, progress): (&Watch, &Progress)| {
            // The API server sends no bookmarks for Events, so a quiet watch of them expires every few minutes.
            let is_routine_list = *watch == Watch::Workloads(&Workloads::EVENTS) && progress.state == State::Syncing;
            progress.is_behind() && !is_routine_list
        };
        self.assigned.progress.is_behind() || self.progress.iter().any(is_behind)
    }

    /// Takes in the next change. It is safe to cancel.
    pub async fn next(&mut self) -> Impact {
        tokio::select! {
            Some((watch, event)) = self.streams.next() => return self.apply(&watch, event),
            Ok(()) = self.assignment_updates.changed() => {}
            Ok(()) = self.leading.changed() => {}
            Ok(()) = self.labeller_watches_pods.changed() => {}
            else => std::future::pending().await,
        }
        self.assigned = self.assignment_updates.borrow_and_update().clone();
        self.demand.is_leading = *self.leading.borrow_and_update();
        self.demand.labeller_watches_pods = *self.labeller_watches_pods.borrow_and_update();
        self.demand.has_moves = self.assigned.assignments.moves().next().is_some();
        self.adjust_watches();
        Impact::Urgent
    }

    fn apply(&mut self, watch: &Watch, event: Event) -> Impact {
        match event {
            Event::Object(object) => {
                let key = object.key().cloned();
                let impact = || key.as_ref().map_or(Impact::Urgent, |key| self.impact_of(watch, key));
                let before = impact();
                if !self.store(watch, *object) {
                    return Impact::None;
                }
                match (before, impact()) {
                    (Impact::Routine { workload: old }, Impact::Routine { workload }) => {
                        Impact::Routine { workload: workload.or(old) }
                    }
                    _ => Impact::Urgent,
                }
            }
            Event::State(state) => {
                let Some(progress) = self.progress.get_mut(watch).filter(|progress| progress.state != state) else {
                    return Impact::None;
                };
                progress.enter(state);
                self.publish_progress(&mut self.view.write());
                Impact::Urgent
            }
        }
    }

    /// The impact of a change to this object, judged by the version that the view has now.
    fn impact_of(&self, watch: &Watch, key @ ObjectKey { namespace, name }: &ObjectKey) -> Impact {
        let ViewData { cluster, policies, is_fresh, .. } = &*self.view.read();
        match watch {
            Watch::Pods(_) if *is_fresh && !calls_for_evaluation(cluster, policies, namespace, name) => {
                Impact::Routine { workload: cluster.pod(namespace, name).and_then(Pod::owner_key) }
            }
            Watch::Workloads(kind) if *is_fresh && !cluster.workloads.may_report_refusal(kind, namespace, name) => {
                Impact::Routine { workload: Some(key.clone()) }
            }
            _ => Impact::Urgent,
        }
    }

    fn store(&self, watch: &Watch, object: Object) -> bool {
        match object {
            Object::Namespace(update) => summarise(&mut self.view.write().cluster.namespaces, update),
            Object::Node(update) => summarise(&mut self.view.write().cluster.nodes, update),
            Object::DefaultSelector(selector) => {
                let stored = &mut self.view.write().cluster.default_node_selector;
                let changed = *stored != selector;
                *stored = selector;
                changed
            }
            Object::Json(kind, (key, object)) => {
                let object = object.map(|object| serde_json::json!(object));
                let (namespace, name, object) = (&key.namespace, &key.name, object.as_ref());
                let cluster = &mut self.view.write().cluster;
                // CatalogSources come through two watches. Each fills only the store that is cleared when it closes.
                let stored = match watch {
                    Watch::Owners(_) => Ok(cluster.owners.set(kind, namespace, name, object)),
                    Watch::Workloads(_) => Ok(cluster.set_workload(kind, namespace, name, object)),
                    _ => cluster.set(kind, namespace, name, object),
                };
                stored.unwrap_or_else(|error| {
                    tracing::warn!(kind = kind.kind, object = %key, %error, "an object cannot be read");
                    false
                })
            }
            Object::Pod((key, _)) if matches!(watch, Watch::Pods(scope) if !scope.covers(&key.namespace)) => false,
            Object::Pod((key, pod)) => {
                let pod = pod.map(Into::into);
                self.view.write().cluster.set_pod(&key.namespace, &key.name, pod.as_ref())
            }
        }
    }

    /// Opens and closes watches to suit the policies, and puts those in force.
    fn adjust_watches(&mut self) {
        let policies = self.assigned.assignments.node_policies();
        let needed = Watch::needed(&policies, self.demand);
        let unneeded = Vec::from_iter(self.progress.keys().filter(|watch| !needed.contains(watch)).cloned());
        for watch in &unneeded {
            self.close(watch);
        }
        for watch in needed {
            if !self.progress.contains_key(&watch) {
                self.streams.insert(watch.clone(), watch.open(&self.shared));
                self.progress.insert(watch, Progress::default());
            }
        }
        let mut view = self.view.write();
        view.policies = policies;
        self.publish_progress(&mut view);
    }

    fn publish_progress(&self, view: &mut ViewData) {
        let has_listed = |is_relevant: fn(&Watch) -> bool| {
            self.progress.iter().all(|(watch, progress)| !is_relevant(watch) || progress.has_listed)
        };
        view.has_pods = has_listed(|watch| matches!(watch, Watch::Pods(_)));
        view.cluster.storage.complete = has_listed(|watch| matches!(watch, Watch::Storage(_)));
        view.is_fresh = self.is_fresh();
        // Without a policy or a move, nodes are watched only to count slots, and no pod waits for that.
        let is_idle = view.policies.is_empty() && !self.demand.has_moves;
        self.view.set_ready(self.assigned.progress.has_listed && (is_idle || has_listed(Watch::is_needed_to_steer)));
    }

    fn close(&mut self, watch: &Watch) {
        self.streams.remove(watch);
        self.progress.remove(watch);
        let cluster = &mut self.view.write().cluster;
        match watch {
            Watch::DefaultSelector => cluster.default_node_selector = None,
            Watch::Namespaces => cluster.namespaces.clear(),
            Watch::Nodes => cluster.nodes.clear(),
            // The kinds of storage open and close together, and so do those of workloads.
            Watch::Storage(_) => cluster.storage = Storage::default(),
            Watch::Workloads(_) => cluster.workloads = Workloads::default(),
            Watch::EmptyMachineSets => cluster.empty_machine_sets = EmptyMachineSets::default(),
            Watch::Owners(kind) => cluster.owners.forget(kind),
            Watch::Pods(scope) => cluster.pods.retain(|namespace, _| !scope.covers(namespace)),
        }
        if cluster.pods.is_empty() {
            cluster.summariser = Summariser::default();
        }
    }
}

fn summarise<K, T: From<K> + PartialEq>(summaries: &mut BTreeMap<String, T>, (key, object): Update<K>) -> bool {
    set_entry(summaries, key.name.to_string(), object.map(T::from))
}
