//! HyperShift: a HostedCluster declares for every pod in its control plane's namespace, whichever controller made it.
//!
//! HyperShift's pod labels play no part, because the pods that miss the declaration miss those too.

use std::sync::Arc;

use berth_crds::names::{dns_label, dns_subdomain};
use k8s_openapi::api::core::v1::{self as core, Toleration};
use serde_json::Value;

use super::{Declared, Facts, Owners, Product, Reach, Read, Record, text};
use crate::{Kind, Labels, Namespace, Pod};

const CLUSTERS: Kind = Kind::new("hypershift.openshift.io", "v1beta1", "HostedCluster", "hostedclusters");
const CONTROL_PLANES: Kind = Kind { kind: "HostedControlPlane", plural: "hostedcontrolplanes", ..CLUSTERS };
const NAMESPACE_LABEL: &str = "hypershift.openshift.io/hosted-control-plane";
/// A HostedControlPlane's annotation that names its HostedCluster, and the taint of that cluster's own nodes.
const CLUSTER_KEY: &str = "hypershift.openshift.io/cluster";

pub(super) static PRODUCT: Product = Product {
    key: "hostedClusters",
    kinds: &[CLUSTERS, CONTROL_PLANES],
    reach: Reach::Apart { label: NAMESPACE_LABEL, value: "true" },
    read,
    present,
    owner_of,
    trail,
};

/// A HostedCluster links to its control plane's namespace, and a HostedControlPlane to its HostedCluster.
fn read(kind: &Kind, object: &Value) -> Facts {
    let metadata = &object["metadata"];
    if *kind == CONTROL_PLANES {
        return Facts { links: text(&metadata["annotations"][CLUSTER_KEY]).into_iter().collect(), ..Facts::default() };
    }
    let [home, name] = ["namespace", "name"].map(|field| text(&metadata[field]).unwrap_or_default());
    let namespace = format!("{home}-{}", name.replace('.', "-"));
    let mut declared = Declared::read(&object["spec"], "spec", |spec| {
        Ok(Declared {
            node_selector: spec.get::<Labels>("nodeSelector")?.filter(|selector| !selector.is_empty()),
            tolerations: spec.get("tolerations")?.unwrap_or_default(),
            labels: spec.get("labels")?.unwrap_or_default(),
            ..Declared::default()
        })
    });
    // Nodes that are set aside for control planes have these taints.
    let taints = [("hypershift.openshift.io/control-plane", "true"), (CLUSTER_KEY, &namespace)];
    declared.default_tolerations.extend(taints.map(|(key, value)| Toleration {
        key: Some(key.into()),
        value: Some(value.into()),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    }));
    Facts { declared, links: vec![namespace] }
}

fn present(owners: &Owners, namespace: &Namespace) -> bool {
    namespace.labels.get(NAMESPACE_LABEL).is_some_and(|value| value == "true") || named(owners, namespace).is_some()
}

/// The namespace and name of the HostedCluster that the namespace's HostedControlPlane points to.
fn named<'a>(owners: &'a Owners, namespace: &Namespace) -> Option<(&'a str, &'a str)> {
    let mut names =
        owners.within(&CONTROL_PLANES, &namespace.name).filter_map(|it| it.facts.links.first()?.split_once('/'));
    // Anyone who may edit it can write any text there.
    names.find(|(home, name)| dns_label(home).and(dns_subdomain(name)).is_ok())
}

fn owner_of<'a>(owners: &'a Owners, pod: &Pod, namespace: &Namespace) -> Option<&'a Arc<Record>> {
    let follows_a_machine = pod.labels.get("app").is_some_and(|app| app == "vmi-console-debug");
    if follows_a_machine || !present(owners, namespace) {
        return None;
    }
    let runs_here = |cluster: &&Arc<Record>| cluster.facts.links.contains(&namespace.name);
    if let Some((home, name)) = named(owners, namespace) {
        return owners.get(&CLUSTERS, home, name).filter(runs_here);
    }
    // Without a HostedControlPlane only the name is left, and `a-b/c` and `a/b-c` give the same one.
    let homes = namespace.name.match_indices('-').map(|(at, _)| &namespace.name[..at]);
    let mut candidates = homes.flat_map(|home| owners.within(&CLUSTERS, home)).filter(runs_here);
    candidates.next().filter(|_| candidates.next().is_none())
}

fn trail(owners: &Owners, _: &core::Pod, namespace: &Namespace) -> Vec<Read> {
    match named(owners, namespace) {
        Some((home, name)) => vec![Read { kind: &CLUSTERS, namespace: Some(home.into()), name: Some(name.into()) }],
        None if present(owners, namespace) => vec![
            Read { kind: &CONTROL_PLANES, namespace: Some(namespace.name.clone()), name: None },
            Read { kind: &CLUSTERS, namespace: None, name: None },
        ],
        None => Vec::new(),
    }
}
