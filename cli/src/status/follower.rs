//! Keeps the objects of `berth status --watch` up to date from the cache's changes, and knows how far to trust them.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_crds::{key::ObjectKey, kind::Kind};
use berth_runtime::cache::{Change, State};
use jiff::Timestamp;
use kube::api::DynamicObject;

use super::{
    objects::{ObjectId, Objects},
    view::{Report, View},
};
use crate::output::{join_first, print_warning};

pub struct Follower {
    pub objects: Objects,
    /// Whether the API server answered the last probe. The cache takes longer to notice a dead connection.
    pub is_api_server_up: bool,
    /// The kinds whose list has not ended.
    incomplete: BTreeSet<Kind>,
    stale: BTreeSet<Kind>,
    report: Option<Report>,
}

impl Follower {
    pub fn new(kinds: BTreeSet<Kind>) -> Self {
        Self {
            objects: Objects::default(),
            is_api_server_up: true,
            incomplete: kinds,
            stale: BTreeSet::new(),
            report: None,
        }
    }

    pub fn apply(&mut self, kind: Kind, change: Change<DynamicObject>) -> Result<()> {
        match change {
            Change::Upsert(object) => {
                let key = ObjectKey::of(&object.metadata);
                let mut object = serde_json::to_value(object)?;
                // The items of a list come without their type.
                object["apiVersion"] = kind.api_version().into();
                object["kind"] = kind.kind.into();
                if let Err(error) = self.objects.set(object_id(kind, &key), Some(object)) {
                    print_warning(&format!("{} {key} is left out: {error}", kind.kind));
                }
            }
            Change::Remove(key) => self.objects.set(object_id(kind, &key), None)?,
            Change::Unreadable(object) => {
                let key = ObjectKey::of(&object.metadata);
                print_warning(&format!("{} {key} cannot be read: {}", kind.kind, object.error));
                self.objects.mark_unreadable(object_id(kind, &key));
            }
            Change::State(State::Fresh) => {
                self.incomplete.remove(&kind);
                self.stale.remove(&kind);
            }
            // A stale kind that lists again stays stale until that list ends.
            Change::State(State::Syncing) => _ = self.incomplete.insert(kind),
            Change::State(State::Stale) => _ = self.stale.insert(kind),
        }
        Ok(())
    }

    /// Why the data may be out of date, if it may.
    pub fn stale_warning(&self) -> Option<String> {
        let cause = if !self.is_api_server_up {
            "the API server does not answer".into()
        } else if !self.stale.is_empty() {
            format!("cannot list or watch {}", join_first(self.stale.iter().map(|kind| kind.plural), 5))
        } else {
            return None;
        };
        Some(format!("{cause}, so this may be out of date; trying again"))
    }

    /// The report to show now. Half a list would show objects as missing, so during a list it is the previous one.
    pub fn report(&mut self, view: &View, now: Timestamp) -> Result<Option<&Report>> {
        if self.incomplete.is_empty() {
            self.report = Some(view.report(&self.objects, now)?);
        }
        if self.stale_warning().is_some()
            && let Some(report) = &mut self.report
        {
            report.mark_unhealthy();
        }
        Ok(self.report.as_ref())
    }
}

fn object_id(kind: Kind, key: &ObjectKey) -> ObjectId {
    ObjectId { group: kind.group.into(), kind: kind.kind.into(), key: key.clone() }
}

#[cfg(test)]
mod tests {
    use berth_crds::ocm;
    use serde_json::{Value, json};

    use super::*;
    use crate::status::{text::Limit, view::Subject};

    const CLUSTERS: Kind = Kind::new(ocm::GROUP, "v1", "ManagedCluster", "managedclusters");

    fn available(name: &str, taints: Value) -> Change<DynamicObject> {
        let spec = json!({"hubAcceptsClient": true, "taints": taints});
        let status = json!({"conditions": [{"type": ocm::AVAILABLE, "status": "True"}]});
        let cluster = json!({"metadata": {"name": name}, "spec": spec, "status": status});
        Change::Upsert(serde_json::from_value(cluster).unwrap())
    }

    /// The number of clusters that are shown, and whether the fleet counts as healthy.
    fn shown(follower: &mut Follower) -> Option<(usize, bool)> {
        let view = View { subject: Subject::Fleet, namespace: None, limit: Limit { shows_all: false } };
        let report = json!(follower.report(&view, Timestamp::UNIX_EPOCH).unwrap()?);
        Some((report["clusters"].as_array().unwrap().len(), report["healthy"] == true))
    }

    #[test]
    fn half_a_list_is_never_shown_and_stale_data_is_never_healthy() {
        let west = ObjectKey::new("", "west");
        // Each change, what is shown after it, and whether there is a warning.
        let steps = [
            ("half of the first list", available("east", json!([])), None, false),
            ("the first list fails", Change::State(State::Stale), None, true),
            ("the first list ends", Change::State(State::Fresh), Some((1, true)), false),
            ("the watch fails", Change::State(State::Stale), Some((1, false)), true),
            ("a new list begins", Change::State(State::Syncing), Some((1, false)), true),
            ("half of the new list", available("west", json!([])), Some((1, false)), true),
            ("the new list ends", Change::State(State::Fresh), Some((2, true)), false),
            ("a cluster becomes unreadable", available("west", json!(7)), Some((1, false)), false),
            ("that cluster is deleted", Change::Remove(west), Some((1, true)), false),
        ];
        let mut follower = Follower::new([CLUSTERS].into());
        for (step, change, expected, warns) in steps {
            follower.apply(CLUSTERS, change).unwrap();
            assert_eq!(shown(&mut follower), expected, "{step}");
            let warning = follower.stale_warning();
            assert_eq!(warning.is_some_and(|warning| warning.contains("managedclusters")), warns, "{step}");
        }

        follower.is_api_server_up = false;
        assert_eq!(shown(&mut follower), Some((1, false)));
        assert!(follower.stale_warning().unwrap().starts_with("the API server does not answer"));
    }
}
