//! The Namespace that a pod is in.

use berth_crds::berth::LabelSource;
use berth_crds::kind::Kind;

use crate::sources::source::{ByName, Find, SourceKind};

pub static SOURCE: SourceKind = SourceKind {
    from: LabelSource::Namespace,
    kinds: &[Kind::NAMESPACE],
    find: Find::InCluster(|snapshot| Box::new(ByName::of_kind(snapshot, Kind::NAMESPACE, |pod| pod.namespace))),
};
