//! What a cluster's policies may not do right now: because of a Pause, a stricter edit or a closed window.

use std::{collections::BTreeMap, time::Duration};

use berth_crds::berth::{
    NODE_PLACEMENT, PauseScope, PauseStatus, PlacementName, PolicyKind, PolicyName, Restriction, TIME_ZONE_ANNOTATION,
};
use berth_proto::v1;
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;

use super::{
    entries::Entries,
    known::KnownPause,
    state::{Affected, Index},
};
use crate::fleet::policies::desired::Conditional;

/// If Pauses name more policies than this in one cluster, they apply to all there, so that the message stays small.
const MAX_PAUSED_POLICIES: usize = 1000;
/// Windows go by the wall clock, which can drift from the one that timers use.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// One generation of a Pause, by its UID.
pub type PauseId = (String, i64);

#[derive(Debug, Default, PartialEq)]
pub struct Restrictions {
    pub items: Vec<v1::Restriction>,
    /// The Pauses that an agent confirms by confirming these.
    pub pauses: Vec<PauseId>,
}

impl Restrictions {
    /// Whether these forbid something that `earlier` do not.
    pub fn add_to(&self, earlier: &Self) -> bool {
        let is_new =
            |new: &v1::Restriction| !earlier.items.iter().any(|old| old.covers(&new.kind, &new.namespace, &new.name));
        self.items.iter().any(is_new)
    }
}

/// How long from `now` until `time`, or until the clock is to be read again.
pub fn wait_for(time: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_until(time)).unwrap_or_default().min(LONGEST_WAIT)
}

/// While a policy changes its Placement, a cluster may get it from both. Its agent runs the newer generation.
fn is_superseded(served: &Conditional, placement: &PlacementName, entries: &Entries) -> bool {
    let others = entries.iter().filter(|(other, _)| other.namespace == placement.namespace && *other != placement);
    served.newest.as_ref() != Some(&served.served)
        && others.flat_map(|(_, entry)| &entry.desired.policies).any(|policy| {
            (&*policy.kind, &policy.name) == (NODE_PLACEMENT, &served.name)
                && policy.generation > served.generation
                && !policy.spec_json.is_empty()
        })
}

impl Index {
    pub fn put_pause(&mut self, name: String, object: Option<DynamicObject>) -> Affected {
        let old = self.pauses.remove(&name);
        let Some(object) = object else { return Affected::All };
        let generation = object.metadata.generation.unwrap_or_default();
        let status = PauseStatus::deserialize(&object.data["status"]).ok();
        let new = KnownPause {
            uid: object.uid().unwrap_or_default(),
            generation,
            resource_version: object.resource_version().unwrap_or_default(),
            created: object.creation_timestamp().map(|time| time.0),
            scope: PauseScope::read(&object.data["spec"]),
            status: status.filter(|status| status.observed_generation == generation).unwrap_or_default(),
        };
        let is_same = old.is_some_and(|old| {
            (old.uid, old.generation, old.scope) == (new.uid.clone(), generation, new.scope.clone())
        });
        self.pauses.insert(name, new);
        if is_same { Affected::NoChange } else { Affected::All }
    }

    pub fn pauses_in_force(&self, now: Timestamp) -> impl Iterator<Item = (&String, &KnownPause)> + Clone {
        self.pauses.iter().filter(move |(_, pause)| pause.scope.is_in_force(now))
    }

    pub fn time_zone_of(&self, cluster: &str) -> Option<&str> {
        self.clusters.get(cluster)?.annotations().get(TIME_ZONE_ANNOTATION).map(String::as_str)
    }

    /// The restrictions of a cluster that gets `entries`, and how long until time alone may change them.
    pub fn restrictions(&self, cluster: &str, entries: &Entries, now: Timestamp) -> (Restrictions, Option<Duration>) {
        let Some(labels) = self.cluster(cluster).map(ResourceExt::labels) else { return Default::default() };
        let pauses = self.pauses_in_force(now).filter(|(_, pause)| pause.scope.covers_cluster(labels));
        let mut changes = Vec::from_iter(pauses.clone().filter_map(|(_, pause)| pause.scope.until));
        let mut by_policy = BTreeMap::new();
        let mut for_all = None;
        for (name, KnownPause { scope, .. }) in pauses.clone() {
            for policy in &scope.policies {
                by_policy.entry(policy.clone()).or_insert_with(|| Restriction::paused(name, scope));
            }
            if scope.policies.is_empty() || by_policy.len() > MAX_PAUSED_POLICIES {
                for_all = Some(v1::Restriction::new(None, Restriction::paused(name, scope)));
                by_policy.clear();
                break;
            }
        }
        for (placement, entry) in entries.iter().filter(|_| for_all.is_none()) {
            for conditional in entry.desired.conditional.iter().filter(|of| !is_superseded(of, placement, entries)) {
                let newest = conditional.newest.as_deref();
                let (restriction, changes_at) = conditional.served.restriction(newest, self.time_zone_of(cluster), now);
                changes.extend(changes_at);
                if let Some(restriction) = restriction {
                    let (namespace, name) = (placement.namespace.clone(), conditional.name.clone());
                    by_policy
                        .entry(PolicyName { kind: PolicyKind::NodePlacement, namespace, name })
                        .or_insert(restriction);
                }
            }
        }
        let named = by_policy.into_iter().map(|(policy, restriction)| v1::Restriction::new(Some(&policy), restriction));
        let restrictions = Restrictions {
            items: named.chain(for_all).collect(),
            pauses: pauses.map(|(_, pause)| (pause.uid.clone(), pause.generation)).collect(),
        };
        (restrictions, changes.into_iter().min().map(|time| wait_for(time, now)))
    }
}
