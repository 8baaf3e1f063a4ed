//! The Node that a pod runs on. A pod that waits for a node has no source yet.

use berth_crds::berth::LabelSource;
use berth_crds::kind::Kind;

use crate::sources::source::{ByName, Find, SourceKind};

pub static SOURCE: SourceKind = SourceKind {
    from: LabelSource::Node,
    kinds: &[Kind::NODE],
    find: Find::InCluster(|snapshot| Box::new(ByName::of_kind(snapshot, Kind::NODE, |pod| pod.node))),
};
