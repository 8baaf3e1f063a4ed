//! The Previews that wait for answers, and what each cluster is asked.

use std::{collections::BTreeMap, time::Instant};

use berth_crds::{
    berth::{Capabilities, Capability, MAX_ANSWER_BYTES, PolicyKind, PreviewSpec, PreviewedCluster, PreviewedPolicy},
    key::ObjectKey,
};
use berth_proto::v1;
use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;

use super::{
    known::KnownPreview,
    state::{Affected, Index},
};
use crate::fleet::Version;

/// The most Previews that are served at once.
const MAX_SERVED: usize = 64;

fn read_policy(PreviewedPolicy { kind, name, spec }: &PreviewedPolicy) -> Result<(v1::Policy, Capabilities), String> {
    if *kind == PolicyKind::ClusterImport {
        return Err("a ClusterImport cannot be previewed".into());
    }
    let kind = kind.name();
    let version = Version::read(kind, 0, spec).map_err(|error| format!("the {kind} {name} is invalid: {error}"))?;
    let policy = v1::Policy { kind: kind.into(), name: name.clone(), spec_json: version.spec, ..v1::Policy::default() };
    Ok((policy, version.needs))
}

impl KnownPreview {
    /// What the cluster is to try out, or why it cannot be asked.
    fn policies_for(&self, cluster: &str, agent: Capabilities) -> Result<Vec<v1::Policy>, String> {
        let policies = self.policies.as_ref().map_err(String::clone)?;
        let PreviewedCluster { gets, loses, .. } = self.open.get(cluster).ok_or("it is not asked")?;
        agent.check([Capability::Previews].into_iter().collect()).map_err(|too_old| too_old.to_string())?;
        let mut asked = Vec::new();
        for ((policy, needs), index) in policies.iter().zip(0..) {
            if gets.contains(&index) {
                agent.check(*needs).map_err(|too_old| too_old.to_string())?;
                asked.push(policy.clone());
            } else if loses.contains(&index) {
                asked.push(v1::Policy { spec_json: String::new(), ..policy.clone() });
            }
        }
        Ok(asked)
    }
}

impl Index {
    pub fn put_preview(
        &mut self,
        key: ObjectKey,
        object: Option<DynamicObject>,
        policy_namespaces: &[String],
    ) -> Affected {
        let old = self.previews.remove(&key);
        self.served_previews.remove(&key);
        let mut affected = Vec::from_iter(old.into_iter().flat_map(|old| old.open.into_keys()));
        let Some(object) = object else { return Affected::Clusters(affected) };
        let spec = PreviewSpec::deserialize(&object.data["spec"]).unwrap_or_default();
        let policies = if !policy_namespaces.iter().any(|served| **served == *key.namespace) {
            Err(format!("the hub serves policies and Previews only from {}", policy_namespaces.join(", ")))
        } else if object.metadata.generation > Some(1) {
            Err("the Preview has been edited; make a new one".into())
        } else if self.served_previews.len() >= MAX_SERVED {
            Err(format!("the hub is serving {MAX_SERVED} other Previews, which is the limit; try again"))
        } else {
            spec.policies.iter().map(read_policy).collect()
        };
        let max_bytes = MAX_ANSWER_BYTES / spec.clusters.len().max(1);
        let open =
            spec.clusters.into_iter().filter(|cluster| object.data["status"]["answers"][&cluster.name].is_null());
        let open = BTreeMap::from_iter(open.map(|cluster| (cluster.name.clone(), cluster)));
        if policies.is_ok() && !open.is_empty() {
            self.served_previews.insert(key.clone());
            affected.extend(open.keys().cloned());
        }
        let created = object.creation_timestamp().map(|time| time.0).unwrap_or_default();
        self.previews
            .insert(key, KnownPreview { uid: object.uid().unwrap_or_default(), created, open, max_bytes, policies });
        Affected::Clusters(affected)
    }

    /// The Previews that wait for this cluster's answer, and may have it.
    pub fn previews_asking(&self, cluster: &str) -> impl Iterator<Item = (&ObjectKey, &KnownPreview)> {
        let served = self.served_previews.iter().map(|key| (key, &self.previews[key]));
        served
            .filter(move |(key, preview)| preview.open.contains_key(cluster) && self.is_bound(cluster, &key.namespace))
    }

    /// The oldest of those. An agent answers one at a time, and a message has room for one.
    pub fn next_preview(&self, cluster: &str, agent: Capabilities, now: Instant) -> Option<v1::PreviewRequest> {
        let asking = self.previews_asking(cluster);
        let asking =
            asking.filter_map(|(key, preview)| Some((key, preview, preview.policies_for(cluster, agent).ok()?)));
        let (key, preview, policies) = asking.min_by_key(|(_, preview, _)| preview.created)?;
        Some(v1::PreviewRequest {
            uid: preview.uid.clone(),
            namespace: key.namespace.to_string(),
            policies,
            cluster_labels: self
                .labels_to_send(cluster, preview.open[cluster].labels.as_ref())
                .map(|labels| v1::Labels { labels }),
            node_pools: self.node_pools_for(cluster, now).map(Into::into),
            max_bytes: preview.max_bytes as u32,
        })
    }

    /// Why a cluster of this Preview will give no answer, if it will not.
    pub fn why_unanswered(
        &self,
        key: &ObjectKey,
        preview: &KnownPreview,
        cluster: &str,
        now: Instant,
    ) -> Option<String> {
        if let Err(refusal) = &preview.policies {
            return Some(refusal.clone());
        }
        if !self.is_bound(cluster, &key.namespace) {
            return Some(format!("it is in no set that is bound to {}; apply the binding first", key.namespace));
        }
        match self.live_report(cluster, now) {
            None => Some("its agent is not connected".into()),
            Some(report) if !report.link.failure.is_empty() => Some("its API server is failing".into()),
            Some(report) => preview.policies_for(cluster, report.capabilities).err(),
        }
    }
}
