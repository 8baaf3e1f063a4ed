//! The kinds that the commands read from a hub.

use berth_crds::{kind::Kind, ocm};

pub const CLUSTER: Kind = Kind::new(ocm::GROUP, "v1", "ManagedCluster", "managedclusters");
pub const SET: Kind = Kind::new(ocm::GROUP, "v1beta2", "ManagedClusterSet", "managedclustersets");
pub const BINDING: Kind = Kind::new(ocm::GROUP, "v1beta2", "ManagedClusterSetBinding", "managedclustersetbindings");
pub const PLACEMENT: Kind = Kind::new(ocm::GROUP, "v1beta1", "Placement", "placements");
pub const DECISION: Kind = Kind::new(ocm::GROUP, "v1beta1", "PlacementDecision", "placementdecisions");
pub const SCORE: Kind = Kind::new(ocm::GROUP, "v1alpha1", "AddOnPlacementScore", "addonplacementscores");
pub const NODE_PLACEMENT: Kind = own("NodePlacement", "nodeplacements");
pub const LABEL_PROPAGATION: Kind = own("LabelPropagation", "labelpropagations");
pub const IMPORT: Kind = own("ClusterImport", "clusterimports");
pub const REPORT: Kind = own("ClusterReport", "clusterreports");
pub const FOOTPRINT: Kind = own("Footprint", "footprints");
pub const PAUSE: Kind = own("Pause", "pauses");
pub const HISTORY: Kind = own("HistoryPage", "historypages");

/// What every view of a fleet needs.
pub const FLEET: [Kind; 5] = [CLUSTER, PLACEMENT, NODE_PLACEMENT, LABEL_PROPAGATION, REPORT];
/// What the scheduler reads, unless a Placement names a Footprint.
pub const SCHEDULING: [Kind; 6] = [PLACEMENT, DECISION, CLUSTER, SET, BINDING, SCORE];

const fn own(kind: &'static str, plural: &'static str) -> Kind {
    Kind::new("berth.dev", "v1alpha1", kind, plural)
}
