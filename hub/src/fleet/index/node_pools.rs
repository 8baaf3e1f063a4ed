//! Relays each hosted cluster's NodePools from its hosting cluster's report, to that cluster and no other.
//!
//! They pass through the ClusterReport, so the two agents may be connected to different replicas.

use std::time::Instant;

use berth_crds::{
    berth::{Capability, GuestReport, HOSTED_BY, HostedBy, ImportRecord, NodePools, SourceKind, host_of},
    ocm::ManagedCluster,
};
use berth_proto::{MAX_GUESTS, v1};

use super::state::{Hosting, Index};
use crate::fleet::policies::targets::PolicyTargets;

impl Hosting {
    /// `None` for a cluster that is not accepted, or not hosted by HyperShift.
    pub(super) fn of(cluster: &ManagedCluster) -> Option<Self> {
        let record = ImportRecord::of(&cluster.metadata);
        if !cluster.spec.hub_accepts_client
            || record.as_ref().is_some_and(|record| record.source != SourceKind::HostedCluster)
        {
            return None;
        }
        Some(Self {
            host: host_of(&cluster.metadata)?.into(),
            hosted_cluster: HostedBy::of(&cluster.metadata).map(|by| by.source.to_string()).unwrap_or_default(),
            uid: record.map(|record| record.source_uid).unwrap_or_default(),
        })
    }
}

impl Index {
    /// Notes where a cluster is hosted, and returns the other clusters that this affects.
    pub(super) fn put_hosting(&mut self, guest: &str, hosting: Option<Hosting>) -> Vec<String> {
        let old = self.cluster(guest).and_then(Hosting::of);
        if old == hosting {
            return Vec::new();
        }
        let hosts = Vec::from_iter(old.iter().chain(&hosting).map(|hosting| hosting.host.clone()));
        if let Some(Hosting { host, .. }) = &old
            && let Some(guests) = self.guests.get_mut(host)
        {
            guests.remove(guest);
            if guests.is_empty() {
                self.guests.remove(host);
            }
        }
        if let Some(hosting) = hosting {
            self.guests.entry(hosting.host.clone()).or_default().insert(guest.into(), hosting);
        }
        hosts
    }

    /// The guests of every hosting cluster.
    pub fn all_guests(&self) -> Vec<String> {
        self.guests.values().flat_map(|guests| guests.keys()).cloned().collect()
    }

    /// The guests whose NodePools this cluster is to report. There are none unless some policy reads NodePools.
    pub fn guests_to_report(&self, host: &str) -> Vec<v1::GuestRequest> {
        let guests =
            self.guests.get(host).filter(|_| self.policy_targets.values().any(PolicyTargets::reads_node_pools));
        let request = |(cluster, hosting): (&String, &Hosting)| v1::GuestRequest {
            cluster: cluster.clone(),
            hosted_cluster: hosting.hosted_cluster.clone(),
        };
        guests.into_iter().flatten().take(MAX_GUESTS).map(request).collect()
    }

    /// The cluster's NodePools, or why they are not known. `None` if it is not a hosted cluster.
    pub(super) fn node_pools_for(&self, guest: &str, now: Instant) -> Option<NodePools> {
        let host = host_of(&self.clusters.get(guest)?.metadata)?;
        let hosting = self.guests.get(host)?.get(guest)?;
        Some(self.reported_for(guest, hosting, now).map_or_else(NodePools::unknown, |report| report.node_pools.clone()))
    }

    fn reported_for(&self, guest: &str, hosting: &Hosting, now: Instant) -> Result<&GuestReport, String> {
        let Hosting { host, hosted_cluster, uid } = hosting;
        let report = self.live_report(host, now).filter(|report| report.link.failure.is_empty());
        let report = report.ok_or_else(|| format!("the hosting cluster {host} is out of reach"))?;
        if !report.capabilities.contains(Capability::NodePools) {
            return Err(format!("the agent of the hosting cluster {host} is too old to report them"));
        }
        // The host may still be answering for an earlier value of the annotation.
        let is_answer = |answer: &&GuestReport| {
            answer.cluster == guest && (hosted_cluster.is_empty() || answer.hosted_cluster == *hosted_cluster)
        };
        let answer = report.guests.iter().find(is_answer).ok_or_else(|| {
            format!("the hosting cluster {host} has not reported them; its agent must list NodePools, for at most {MAX_GUESTS} guests")
        })?;
        if !answer.node_pools.error.is_empty() {
            return Ok(answer);
        }
        if !uid.is_empty() && *uid != answer.hosted_cluster_uid {
            return Err(format!(
                "the HostedCluster {hosted_cluster} has been made anew since this cluster was imported"
            ));
        }
        // A cluster whose name merely fits takes nothing from one that names the HostedCluster.
        let is_rival = |other: &str| {
            let names_it = self
                .guests
                .get(host)
                .and_then(|guests| guests.get(other))
                .is_some_and(|other| !other.hosted_cluster.is_empty());
            other != guest && (names_it || hosted_cluster.is_empty())
        };
        let mut others = report.guests.iter().filter(|other| is_rival(&other.cluster));
        if others.any(|other| other.hosted_cluster == answer.hosted_cluster) {
            return Err(format!("another ManagedCluster claims the same HostedCluster, by {HOSTED_BY} or by its name"));
        }
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use berth_crds::berth::{Capabilities, IMPORT_RECORD};
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::fleet::{Affected, fixtures::fleet};

    fn annotate(index: &mut Index, name: &str, annotations: Value) -> Affected {
        let cluster =
            json!({"metadata": {"name": name, "annotations": annotations}, "spec": {"hubAcceptsClient": true}});
        index.put_cluster(name.into(), Some(from_value(cluster).unwrap()))
    }

    fn report(index: &mut Index, host: &str, changes: Value) -> Affected {
        let link = json!({"connected": true, "replica": "own", "capabilities": Capabilities::all().names()});
        let mut report =
            json!({"metadata": {}, "link": link, "guests": [answer("a", "clusters/a"), answer("b", "clusters/b")]});
        json_patch::merge(&mut report, &changes);
        index.put_report(host.into(), Some(from_value(report).unwrap()))
    }

    fn answer(cluster: &str, hosted_cluster: &str) -> Value {
        let pools = json!({"pools": [{"name": format!("of {hosted_cluster}")}]});
        json!({"cluster": cluster, "hostedCluster": hosted_cluster, "hostedClusterUID": "1", "nodePools": pools})
    }

    #[test]
    fn a_guest_gets_only_what_its_own_host_reports_for_it_now() {
        let own = || json!({HOSTED_BY: "east/clusters/a"});
        let imported = |source, uid| {
            let record = json!({"policy": "n/p", "source": source, "sourceUID": uid}).to_string();
            json!({HOSTED_BY: "east/clusters/a", IMPORT_RECORD: record})
        };
        let acm = json!({"import.open-cluster-management.io/hosting-cluster-name": "east"});
        let twice = json!({"guests": [answer("a", "clusters/b"), answer("b", "clusters/b")]});
        let cases = [
            ("annotated", own(), json!({}), Some("of clusters/a")),
            ("imported", imported("HostedCluster", "1"), json!({}), Some("of clusters/a")),
            ("by ACM's annotation", acm.clone(), json!({}), Some("of clusters/a")),
            ("not hosted, whatever a host says", json!({}), json!({}), None),
            ("hosted by Kamaji", imported("TenantControlPlane", "1"), json!({}), None),
            ("hosted elsewhere", json!({HOSTED_BY: "west/clusters/a"}), json!({}), Some("west is out of reach")),
            ("an outdated answer", json!({HOSTED_BY: "east/clusters/c"}), json!({}), Some("has not reported")),
            ("a successor of its source", imported("HostedCluster", "0"), json!({}), Some("made anew")),
            ("another's HostedCluster", json!({HOSTED_BY: "east/clusters/b"}), twice.clone(), Some("claims the same")),
            (
                "a rival that is only named alike",
                own(),
                json!({"guests": [answer("a", "clusters/a"), answer("c", "clusters/a")]}),
                Some("of clusters/a"),
            ),
            ("the same by name", acm, twice, Some("claims the same")),
            ("a closed stream", own(), json!({"link": {"connected": false}}), Some("out of reach")),
            ("a dead replica", own(), json!({"link": {"replica": "dead"}}), Some("out of reach")),
            ("a failing API server", own(), json!({"link": {"failure": "no etcd"}}), Some("out of reach")),
            ("an old agent", own(), json!({"link": {"capabilities": []}}), Some("too old")),
        ];
        for (case, annotations, changes, expected) in cases {
            let now = Instant::now();
            let mut index = fleet(now);
            let _ = annotate(&mut index, "b", json!({HOSTED_BY: "east/clusters/b"}));
            let _ = (annotate(&mut index, "a", annotations), report(&mut index, "east", changes));
            let got = index.node_pools_for("a", now).map(|got| {
                assert_eq!(got.pools.len(), usize::from(got.error.is_empty()), "{case}");
                got.pools.first().map_or(got.error.clone(), |pool| pool.name.clone())
            });
            assert_eq!(got.is_some(), expected.is_some(), "{case}: {got:?}");
            assert!(got.iter().zip(expected).all(|(got, expected)| got.contains(expected)), "{case}: {got:?}");
        }
    }

    #[test]
    fn a_change_wakes_the_streams_of_the_host_or_its_guests() {
        let mut index = fleet(Instant::now());
        let woken = |names: &[&str]| Affected::Clusters(names.iter().map(ToString::to_string).collect());
        assert_eq!(annotate(&mut index, "a", json!({HOSTED_BY: "east/clusters/a"})), woken(&["east", "a"]));
        assert_eq!(annotate(&mut index, "a", json!({HOSTED_BY: "east/clusters/a", "x": "y"})), woken(&["a"]));
        assert_eq!(report(&mut index, "east", json!({})), woken(&["a", "east"]));
        assert_eq!(report(&mut index, "east", json!({"summary": {"findings": 1}})), woken(&["east"]));
        assert_eq!(report(&mut index, "east", json!({"link": {"connected": false}})), woken(&["a", "east"]));
        assert_eq!(annotate(&mut index, "a", json!({HOSTED_BY: "west/clusters/a"})), woken(&["east", "west", "a"]));
        assert_eq!((index.all_guests(), index.guests_to_report("west")), (vec!["a".to_owned()], vec![]));
    }
}
