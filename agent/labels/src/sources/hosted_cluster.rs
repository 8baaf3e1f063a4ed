//! HyperShift. A HostedCluster's control plane runs in a namespace that is named after it.

use std::collections::HashMap;

use berth_crds::berth::LabelSource;
use berth_crds::kind::Kind;
use berth_rules::control_plane::{self, CLUSTER_KEY, HOSTED_CLUSTERS, HOSTED_CONTROL_PLANES, MARK};

use crate::policy::Purpose;
use crate::snapshot::Snapshot;
use crate::sources::source::{ByName, Find, Source, SourceKind, label_offers};

pub static SOURCE: SourceKind = SourceKind {
    from: LabelSource::HostedCluster,
    kinds: &[HOSTED_CLUSTERS, HOSTED_CONTROL_PLANES, Kind::NAMESPACE],
    find: Find::InCluster(|snapshot| {
        Box::new(ByName { name_for: |target| target.namespace, sources: sources(snapshot) })
    }),
};

/// The HostedClusters as sources, by the namespace of their control plane.
fn sources(snapshot: &Snapshot) -> HashMap<&str, Source<'_>> {
    let clusters_in = |owner_namespace: &str| {
        snapshot.within(HOSTED_CLUSTERS, owner_namespace).map(|((_, name), cluster)| (name, (name, cluster)))
    };
    let sources = snapshot.all(Kind::NAMESPACE).filter_map(|((_, here), namespace)| {
        let planes = snapshot.within(HOSTED_CONTROL_PLANES, here);
        let named = control_plane::named(planes.filter_map(|(_, plane)| plane.annotations.get(CLUSTER_KEY)));
        let is_marked = namespace.label(MARK.0) == Some(MARK.1);
        let (name, cluster) = control_plane::owner(here, is_marked, named, clusters_in)?;
        let mut source = Source::of_object(HOSTED_CLUSTERS, name, cluster);
        let in_spec = cluster.spec.as_ref().and_then(|spec| spec.labels.as_ref());
        source.offered_labels.extend(label_offers(in_spec, Purpose::Unknown, None));
        Some((here, source))
    });
    sources.collect()
}
