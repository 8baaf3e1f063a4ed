//! Finds each guest's HostedCluster and its NodePools.

use std::collections::BTreeMap;

use berth_crds::{
    berth::{GuestReport, HOSTED_BY, NodePool, NodePools},
    key::ObjectKey,
};
use berth_proto::v1;
use berth_rules::control_plane::MANAGED_CLUSTER_NAME;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

#[derive(PartialEq)]
pub struct HostedCluster {
    uid: String,
    /// The name that ACM gives its ManagedCluster, unless ACM discovered it.
    managed_cluster: String,
}

impl HostedCluster {
    pub fn read(object: &DynamicObject) -> Self {
        let managed_cluster =
            object.annotations().get(MANAGED_CLUSTER_NAME).cloned().unwrap_or_else(|| object.name_any());
        Self { uid: object.uid().unwrap_or_default(), managed_cluster }
    }
}

#[derive(PartialEq)]
pub struct Pool {
    /// The name of its HostedCluster, which is in the same namespace.
    cluster: String,
    /// What it declares, or why that cannot be read.
    declared: Result<NodePool, String>,
}

impl Pool {
    pub fn read(object: &DynamicObject) -> Self {
        let cluster = object.data["spec"]["clusterName"].as_str().unwrap_or_default().into();
        Self { cluster, declared: NodePool::read(&json!(object)) }
    }
}

pub fn answers(
    requests: &v1::GuestRequests,
    clusters: &BTreeMap<ObjectKey, HostedCluster>,
    pools: &BTreeMap<ObjectKey, Pool>,
) -> Vec<GuestReport> {
    let mut pools_by_cluster = BTreeMap::<_, Vec<_>>::new();
    for (key, pool) in pools {
        pools_by_cluster.entry(ObjectKey::new(&key.namespace, &pool.cluster)).or_default().push(pool.declared.clone());
    }
    let answer = |request: &v1::GuestRequest| {
        let v1::GuestRequest { cluster, hosted_cluster } = request.clone();
        match find(request, &requests.host, clusters) {
            Err(error) => {
                GuestReport { cluster, hosted_cluster, node_pools: NodePools::unknown(error), ..GuestReport::default() }
            }
            Ok((key, found)) => {
                let pools: Result<_, _> = pools_by_cluster.get(key).into_iter().flatten().cloned().collect();
                let node_pools =
                    pools.map_or_else(NodePools::unknown, |pools| NodePools { pools, error: String::new() });
                GuestReport {
                    cluster,
                    hosted_cluster: key.to_string(),
                    hosted_cluster_uid: found.uid.clone(),
                    node_pools,
                }
            }
        }
    };
    requests.guests.iter().map(answer).collect()
}

/// A request without a HostedCluster comes from ACM's annotation, which names only the hosting cluster. The guest's name
/// must then fit exactly one, or a tenant could take a neighbour's Nodes over with an annotation.
fn find<'a>(
    v1::GuestRequest { cluster, hosted_cluster }: &v1::GuestRequest,
    host: &str,
    clusters: &'a BTreeMap<ObjectKey, HostedCluster>,
) -> Result<(&'a ObjectKey, &'a HostedCluster), String> {
    if let Some((namespace, name)) = hosted_cluster.split_once('/') {
        let found = clusters.get_key_value(&ObjectKey::new(namespace, name));
        return found.ok_or_else(|| format!("the hosting cluster {host} has no HostedCluster {hosted_cluster}"));
    }
    let discovered = cluster.strip_prefix(host).and_then(|rest| rest.strip_prefix('-'));
    let mut fitting =
        clusters.iter().filter(|(key, found)| found.managed_cluster == *cluster || discovered == Some(&key.name));
    match (fitting.next(), fitting.next()) {
        (Some(only), None) => Ok(only),
        (first, _) => {
            let count = if first.is_some() { "several HostedClusters" } else { "no HostedCluster" };
            Err(format!("the name {cluster} fits {count} in {host}, and the ManagedCluster has no {HOSTED_BY}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn objects<T>(read: fn(&DynamicObject) -> T, objects: &[(&str, Value)]) -> BTreeMap<ObjectKey, T> {
        let object = |(path, object): &(&str, Value)| {
            let ((namespace, name), mut object) = (path.split_once('/').unwrap(), object.clone());
            (object["metadata"]["namespace"], object["metadata"]["name"]) = (json!(namespace), json!(name));
            (ObjectKey::new(namespace, name), read(&serde_json::from_value(object).unwrap()))
        };
        objects.iter().map(object).collect()
    }

    #[test]
    fn a_guest_is_answered_with_the_node_pools_of_exactly_one_hosted_cluster() {
        let renamed = |name| json!({"metadata": {"annotations": {MANAGED_CLUSTER_NAME: name}}});
        let plain = ["a/shop", "b/shop", "a/bank", "a/odd", "a/victim"].map(|path| (path, json!({})));
        let clusters = objects(
            HostedCluster::read,
            &[&plain[..], &[("a/x", renamed("mill")), ("b/y", renamed("victim"))]].concat(),
        );
        let of = |cluster| json!({"spec": {"clusterName": cluster}});
        let unreadable = json!({"spec": {"clusterName": "odd", "taints": "none"}});
        let pools = [
            ("a/one", of("shop")),
            ("a/two", of("shop")),
            ("b/three", of("shop")),
            ("a/four", of("bank")),
            ("a/five", unreadable),
        ];
        let pools = objects(Pool::read, &pools);
        let cases = [
            ("any", "a/shop", Ok("one two")),
            ("any", "b/shop", Ok("three")),
            ("any", "c/shop", Err("has no HostedCluster c/shop")),
            ("any", "a/odd", Err("the NodePool five cannot be read")),
            ("bank", "", Ok("four")),
            ("east-bank", "", Ok("four")),
            ("mill", "", Ok("")),
            ("x", "", Err("fits no HostedCluster")),
            ("shop", "", Err("fits several")),
            ("victim", "", Err("fits several")),
        ];
        for (cluster, hosted_cluster, expected) in cases {
            let guests = vec![v1::GuestRequest { cluster: cluster.into(), hosted_cluster: hosted_cluster.into() }];
            let NodePools { pools, error } =
                answers(&v1::GuestRequests { host: "east".into(), guests }, &clusters, &pools).remove(0).node_pools;
            let names = Vec::from_iter(pools.into_iter().map(|pool| pool.name)).join(" ");
            match expected {
                Ok(expected) => assert_eq!((&*names, &*error), (expected, ""), "{cluster} {hosted_cluster}"),
                Err(words) => assert!(names.is_empty() && error.contains(words), "{cluster} {hosted_cluster}: {error}"),
            }
        }
    }
}
