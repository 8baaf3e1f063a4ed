//! Applies the cache's changes to the fleet's index.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use berth_crds::{
    berth::{ClusterReport, Footprint, Pause, PolicyKind, Preview},
    key::ObjectKey,
    ocm::{ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding, Placement, PlacementDecision},
};
use berth_runtime::cache::{Cache, Change, Source, State};
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use k8s_openapi::api::{apps::v1::ControllerRevision, coordination::v1::Lease, core::v1::Secret};
use kube::{
    Resource,
    api::{DynamicObject, PartialObjectMeta},
};
use serde::de::DeserializeOwned;

use super::{
    ARRIVALS_ANNOTATION, Affected, AgentWork, Fleet, Index, Policy, PolicyKey, REPLICA_LABEL, REVISION_LABEL, pin,
    policy_resource,
    receipts::{RECEIPTS_ANNOTATION, Receipts},
};
use crate::options::{Controller, Options};

const REPLICA_LEASES: &str = "replica leases";

type Update = Box<dyn FnOnce(&mut Index) -> Affected + Send>;

/// Marks the index as Syncing, and returns the task that completes it and keeps it current.
pub async fn follow(
    fleet: Arc<Fleet>,
    cache: &Cache,
    options: &Options,
) -> impl Future<Output = anyhow::Result<()>> + use<> {
    let Subscriptions { names, mut updates, .. } = subscribe(cache, options);
    for name in &names {
        fleet.update(|index| index.set_state(name, State::Syncing, Instant::now())).await;
    }
    async move {
        while let Some(update) = updates.next().await {
            fleet.update(update).await;
        }
        Ok(())
    }
}

fn subscribe<'a>(cache: &'a Cache, options: &Options) -> Subscriptions<'a> {
    let mut all = Subscriptions { cache, names: Vec::new(), updates: stream::select_all([]) };
    all.add("clusters", Source::of::<ManagedCluster>(), |index, key, cluster| {
        index.put_cluster(key.name.to_string(), cluster)
    });
    all.add("sets", Source::of::<ManagedClusterSet>(), |index, key, set| index.put_set(key.name.to_string(), set));
    all.add("bindings", Source::of::<ManagedClusterSetBinding>(), Index::put_binding);
    all.add("reports", Source::of::<ClusterReport>(), |index, key, report| {
        index.put_report(key.name.to_string(), report)
    });
    all.add("footprints", Source::of::<Footprint>(), Index::put_footprint);

    let decisions = Source::of::<PlacementDecision>();
    if options.runs(Controller::Placement) {
        all.add("decisions", decisions, Index::put_decision);
    } else {
        all.add("decisions", decisions, |index, key, decision| {
            index.put_foreign_decision(key, decision, Instant::now())
        });
    }

    let pins = Source::of::<Secret>().in_namespace(&options.namespace).fields(&format!("type={}", pin::SECRET_TYPE));
    all.add("pins", pins, put_pin);
    all.add(REPLICA_LEASES, Source::of::<Lease>().in_namespace(&options.namespace).labels(REPLICA_LABEL), put_replica);

    if options.runs(Controller::Policies) || options.warns() {
        all.add("placements", Source::of::<Placement>(), Index::put_placement);
    }
    if options.runs(Controller::Registration) || options.import_klusterlets {
        let leases = Source::of::<Lease>().named(Index::KLUSTERLET_LEASE).if_allowed();
        all.add("klusterlet leases", leases, Index::put_klusterlet);
    }
    if options.runs(Controller::Policies) {
        subscribe_to_policies(&mut all, &options.policy_namespaces);
    }
    if options.runs(Controller::Policies) && options.import_klusterlets {
        let works = Source::dynamic(&AgentWork::resource()).named(AgentWork::NAME).if_served();
        all.add("manifestworks", works, |index, key, work: Option<DynamicObject>| {
            index.put_work(key.namespace.to_string(), work.as_ref().map(AgentWork::read))
        });
    }
    all
}

fn subscribe_to_policies(all: &mut Subscriptions, policy_namespaces: &[String]) {
    // Deleting a policy namespace takes the hub's Role with it, which must not stall the other namespaces.
    for namespace in BTreeSet::from_iter(policy_namespaces) {
        let revisions = Source::of::<ControllerRevision>().in_namespace(namespace).labels(REVISION_LABEL).if_allowed();
        all.add(&format!("revisions in {namespace}"), revisions, Index::put_revision);
    }
    all.add("pauses", Source::of::<Pause>(), |index, key, pause| index.put_pause(key.name.to_string(), pause));
    let namespaces = policy_namespaces.to_vec();
    all.add("previews", Source::of::<Preview>(), move |index, key, preview| {
        index.put_preview(key, preview, &namespaces)
    });
    for resource in PolicyKind::ALL.map(policy_resource) {
        let (kind, policy_namespaces) = (resource.kind.clone(), policy_namespaces.to_vec());
        all.add(&resource.plural, Source::dynamic(&resource), move |index, key, object: Option<DynamicObject>| {
            let object = object.filter(|object| object.metadata.deletion_timestamp.is_none());
            let policy = object.map(|object| Policy::read(&kind, object, &policy_namespaces));
            index.put_policy(
                PolicyKey { namespace: key.namespace.to_string(), kind: kind.clone(), name: key.name.to_string() },
                policy,
            )
        });
    }
}

struct Subscriptions<'a> {
    cache: &'a Cache,
    names: Vec<Arc<str>>,
    updates: SelectAll<BoxStream<'static, Update>>,
}

impl Subscriptions<'_> {
    /// `put` gets each object, or `None` for one that was deleted.
    fn add<K>(
        &mut self,
        name: &str,
        source: Source,
        put: impl Fn(&mut Index, ObjectKey, Option<K>) -> Affected + Send + Sync + 'static,
    ) where
        K: Resource + DeserializeOwned + Send + 'static,
    {
        let name = Arc::<str>::from(name);
        self.names.push(name.clone());
        let apply = Arc::new(move |index: &mut Index, change: Change<K>| match change {
            Change::Upsert(object) => put(index, ObjectKey::of(object.meta()), Some(object)),
            Change::Remove(key) => put(index, key, None),
            Change::Unreadable(_) => Affected::NoChange,
            Change::State(state) => index.set_state(&name, state, Instant::now()),
        });
        let to_update = move |change| -> Update {
            let apply = apply.clone();
            Box::new(move |index| apply(index, change))
        };
        self.updates.push(self.cache.subscribe(source).map(to_update).boxed());
    }
}

fn put_pin(index: &mut Index, key: ObjectKey, secret: Option<Secret>) -> Affected {
    match pin::cluster_of(&key.name) {
        Some(cluster) => index.put_pin(cluster.into(), secret.as_ref().and_then(pin::read)),
        None => Affected::CONTROLLERS_ONLY,
    }
}

fn put_replica(index: &mut Index, key: ObjectKey, lease: Option<PartialObjectMeta<Lease>>) -> Affected {
    let now = Instant::now();
    let was_current = index.is_current(now);
    // A replica may have been silent for long enough to count as dead, and be back with this very heartbeat.
    let one_had_lapsed = index.liveness.refresh(now);
    let annotation = |key| lease.as_ref()?.metadata.annotations.as_ref()?.get(key).map(String::as_str);
    let by_receipts = index.put_receipts(key.name.to_string(), annotation(RECEIPTS_ANNOTATION).map(Receipts::read));
    let by_arrivals = index.put_arrivals(&key.name, annotation(ARRIVALS_ANNOTATION), now);
    match lease {
        Some(_) if index.freshness.is_source_fresh(REPLICA_LEASES) => {
            index.liveness.record_heartbeat(key.name.to_string(), now)
        }
        Some(_) => index.liveness.record_listed(key.name.to_string(), now),
        None => index.liveness.forget(&key.name),
    }
    let have_replicas_changed = index.liveness.refresh(now) || one_had_lapsed;
    if was_current != index.is_current(now) {
        Affected::All
    } else if have_replicas_changed {
        // A hosting cluster's stream may have ended with its replica.
        Affected::Clusters(index.all_guests())
    } else if by_receipts == Affected::NoChange {
        by_arrivals
    } else {
        by_receipts
    }
}
