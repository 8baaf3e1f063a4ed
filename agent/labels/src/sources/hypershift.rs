//! HyperShift. A HostedCluster's control plane fills a namespace that is named after it.

use std::collections::HashMap;

use super::{Source, offers};
use crate::{Kind, Snapshot};

pub const CLUSTERS: Kind =
    Kind { group: "hypershift.openshift.io", version: "v1beta1", kind: "HostedCluster", plural: "hostedclusters" };
pub const CONTROL_PLANES: Kind = Kind { kind: "HostedControlPlane", plural: "hostedcontrolplanes", ..CLUSTERS };
/// On a HostedControlPlane: its HostedCluster, as `namespace/name`.
pub const CLUSTER_ANNOTATION: &str = "hypershift.openshift.io/cluster";
const NAMESPACE_LABEL: &str = "hypershift.openshift.io/hosted-control-plane";

/// By the control plane's namespace. Where two HostedClusters spell the same one, its HostedControlPlane decides.
pub fn sources(snapshot: &Snapshot) -> HashMap<String, Source<'_>> {
    let planes = snapshot.all(CONTROL_PLANES);
    let owners: HashMap<_, _> =
        planes.filter_map(|((home, _), plane)| Some((home, plane.annotations.get(CLUSTER_ANNOTATION)?))).collect();
    let mut claims = HashMap::<_, Vec<_>>::new();
    for ((namespace, name), cluster) in snapshot.all(CLUSTERS) {
        let home = format!("{namespace}-{}", name.replace('.', "-"));
        let marked =
            snapshot.get(Kind::NAMESPACE, "", &home).is_some_and(|it| it.label(NAMESPACE_LABEL) == Some("true"));
        if marked && owners.get(&home).is_none_or(|owner| **owner == format!("{namespace}/{name}")) {
            let mut source = Source::plain(format!("HostedCluster/{name}"), &cluster.labels);
            source.offers.extend(offers(cluster.spec.as_ref().and_then(|spec| spec.labels.as_ref()), None));
            claims.entry(home).or_default().push(source);
        }
    }
    claims
        .into_iter()
        .filter(|(_, all)| all.len() == 1)
        .filter_map(|(home, mut all)| Some((home, all.pop()?)))
        .collect()
}
