//! HyperShift. A HostedCluster's control plane runs in a namespace that is named after it.

use std::collections::HashMap;

use berth_crds::kind::Kind;
use berth_rules::control_plane::{self, CLUSTER_KEY, HOSTED_CLUSTERS, HOSTED_CONTROL_PLANES};

use crate::snapshot::Snapshot;
use crate::sources::source::{Source, offered_labels};

/// The HostedClusters as sources, by the namespace of their control plane.
pub fn sources(snapshot: &Snapshot) -> HashMap<&String, Source<'_>> {
    let clusters_in = |owner_namespace: &str| {
        snapshot.within(HOSTED_CLUSTERS, owner_namespace).map(|(name, cluster)| (name, (name, cluster)))
    };
    let sources = snapshot.all(Kind::NAMESPACE).filter_map(|((_, here), namespace)| {
        let planes = snapshot.within(HOSTED_CONTROL_PLANES, here);
        let named = control_plane::named(planes.filter_map(|(_, plane)| plane.annotations.get(CLUSTER_KEY)));
        let (name, cluster) = control_plane::owner(here, &namespace.labels, named, clusters_in)?;
        let mut source = Source::plain(format!("HostedCluster/{name}"), &cluster.labels);
        source.offered_labels.extend(offered_labels(cluster.spec.as_ref().and_then(|spec| spec.labels.as_ref()), None));
        Some((here, source))
    });
    sources.collect()
}
