//! Footprints: which ones a cluster counts slots for, and which of its counts are trusted.

use std::{sync::Arc, time::Instant};

use berth_crds::{
    berth::{FootprintReport, FootprintSpec, MAX_FOOTPRINTS},
    key::ObjectKey,
};
use berth_proto::v1;
use kube::{ResourceExt, api::DynamicObject};
use prost::Message;

use super::state::{Affected, Index, KnownFootprint, ValidFootprint};

/// The most bytes of Footprints that one cluster is sent. They travel in one message.
const MAX_BYTES: usize = 1024 * 1024;

/// The Footprints that one cluster counts slots for.
pub type FootprintSpecs = Vec<Arc<v1::Footprint>>;

impl Index {
    pub fn put_footprint(&mut self, key: ObjectKey, object: Option<DynamicObject>) -> Affected {
        let valid = self.valid_footprints.entry(key.namespace.to_string()).or_default();
        let position = valid.iter().position(|footprint| footprint.message.name == *key.name);
        let old = position.map(|position| valid.remove(position).message);
        let mut new = None;
        self.footprints.remove(&key);
        if let Some(object) = object.filter(|object| object.metadata.deletion_timestamp.is_none()) {
            let uid = object.uid().unwrap_or_default();
            let generation = object.metadata.generation.unwrap_or_default();
            let spec = FootprintSpec::parse(&object.data["spec"]).map_err(|error| error.to_string());
            if spec.is_ok() {
                let spec_json = object.data["spec"].to_string();
                let message = Arc::new(v1::Footprint {
                    namespace: key.namespace.to_string(),
                    name: key.name.to_string(),
                    uid: uid.clone(),
                    generation,
                    spec_json,
                });
                let created = object.metadata.creation_timestamp.map(|time| time.0);
                let position =
                    valid.partition_point(|other| (other.created, other.message.name.as_str()) < (created, &*key.name));
                valid.insert(position, ValidFootprint { created, message: message.clone() });
                new = Some(message);
            }
            self.footprints.insert(key.clone(), KnownFootprint { uid, generation, spec });
        }
        if valid.is_empty() {
            self.valid_footprints.remove(&*key.namespace);
        }
        if old == new || !self.bindings.contains_key(&*key.namespace) {
            Affected::CONTROLLERS_ONLY
        } else {
            Affected::All
        }
    }

    /// The valid Footprints of the namespaces that are bound to the cluster's sets. If there are too many, the
    /// namespaces take turns, each with its oldest first.
    pub fn footprints_for(&self, cluster: &str) -> FootprintSpecs {
        let bound = self.valid_footprints.iter().filter(|(namespace, _)| self.is_bound(cluster, namespace));
        // Each namespace's remaining Footprints, with the bytes that it has used.
        let mut queues: Vec<_> = bound.map(|(_, footprints)| (footprints.iter(), 0)).collect();
        let mut chosen = FootprintSpecs::new();
        let mut total_bytes = 0;
        // The namespace that has used the least goes next, so large specs take no more than their share either.
        while chosen.len() < MAX_FOOTPRINTS
            && let Some(next) = (0..queues.len()).min_by_key(|position| queues[*position].1)
        {
            let (queue, used_bytes) = &mut queues[next];
            let sized = queue.next().map(|footprint| (&footprint.message, footprint.message.encoded_len()));
            match sized {
                Some((message, bytes)) if total_bytes + bytes <= MAX_BYTES => {
                    chosen.push(message.clone());
                    total_bytes += bytes;
                    *used_bytes += bytes.max(MAX_BYTES / MAX_FOOTPRINTS);
                }
                _ => drop(queues.remove(next)),
            }
        }
        chosen
    }

    /// What the cluster's agent has counted, if its stream is open and its API server is healthy.
    ///
    /// An agent may name any Footprint. So match a report by UID and generation, and only for a bound cluster.
    pub fn footprint_reports(&self, cluster: &str, now: Instant) -> &[FootprintReport] {
        let report = self.live_report(cluster, now).filter(|report| report.link.failure.is_empty());
        report.map_or(&[], |report| &report.footprints)
    }

    /// Each cluster that has [`Self::footprint_reports`], with them.
    pub fn all_footprint_reports(&self, now: Instant) -> impl Iterator<Item = (&String, &[FootprintReport])> {
        let counted = self.reports.iter().filter(|(_, report)| !report.footprints.is_empty());
        let known = counted.map(|(cluster, _)| cluster).filter(|cluster| self.clusters.contains_key(*cluster));
        known
            .map(move |cluster| (cluster, self.footprint_reports(cluster, now)))
            .filter(|(_, reports)| !reports.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::fleet::fixtures::fleet;

    fn put(index: &mut Index, namespace: &str, name: &str, cpu: &str) -> Affected {
        let object = json!({"metadata": {"uid": name, "generation": 1}, "spec": {"requests": {"cpu": cpu}}});
        index.put_footprint(ObjectKey::new(namespace, name), from_value(object).ok())
    }

    #[test]
    fn a_cluster_is_asked_about_valid_footprints_of_bound_namespaces_in_fair_shares() {
        let mut index = fleet(Instant::now());
        assert_eq!([0; 2].map(|_| put(&mut index, "team", "good", "1")), [Affected::All, Affected::CONTROLLERS_ONLY]);
        assert_eq!(
            [put(&mut index, "team", "bad", "x"), put(&mut index, "big", "f", "1")],
            [Affected::CONTROLLERS_ONLY; 2]
        );
        assert_eq!(["a", "x"].map(|cluster| index.footprints_for(cluster).len()), [1, 0]);

        let binding = from_value(json!({"metadata": {}, "spec": {"clusterSet": "ours"}})).ok();
        let _ = index.put_binding(ObjectKey::new("big", "ours"), binding);
        (0..300).for_each(|number| drop(put(&mut index, "big", &format!("f{number}"), "1")));
        let asked = index.footprints_for("a");
        assert_eq!(
            (asked.len(), asked.iter().filter(|footprint| footprint.namespace == "team").count()),
            (MAX_FOOTPRINTS, 1)
        );
    }

    #[test]
    fn room_needs_an_open_stream_and_a_well_cluster() {
        let now = Instant::now();
        let mut index = fleet(now);
        for (replica, failure, expected) in [("own", "", 1), ("dead", "", 0), ("own", "no etcd", 0)] {
            let link = json!({"connected": true, "replica": replica, "failure": failure});
            let report = json!({"metadata": {}, "link": link, "footprints": [{"slots": 2}]});
            let _ = index.put_report("a".into(), from_value(report).ok());
            assert_eq!(
                [index.footprint_reports("a", now).len(), index.all_footprint_reports(now).count()],
                [expected; 2]
            );
        }
    }
}
