//! The cluster's ManagedCluster, whose labels the hub sends with the policy.

use berth_crds::berth::LabelSource;

use crate::sources::source::{Find, Source, SourceKind};

pub static SOURCE: SourceKind = SourceKind {
    from: LabelSource::ManagedCluster,
    kinds: &[],
    find: Find::ForRule(|policy, _| {
        Box::new(policy.cluster_labels.as_ref().map(|labels| Source::plain("the ManagedCluster".into(), labels)))
    }),
};
