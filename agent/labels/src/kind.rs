//! A kind of object that labels are read from or written to.

use std::collections::BTreeSet;

use berth_crds::berth::LabelTarget;

use crate::kinds;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// Empty for the core group. A group with a dot comes from a CRD, which a cluster may lack.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const NODE: Self = Self::new("", "v1", "Node", "nodes");
    pub const NAMESPACE: Self = Self::new("", "v1", "Namespace", "namespaces");
    pub const POD: Self = Self::new("", "v1", "Pod", "pods");

    pub(crate) const fn new(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural }
    }

    fn shared(self) -> berth_crds::kind::Kind {
        berth_crds::kind::Kind::new(self.group, self.version, self.kind, self.plural)
    }

    pub fn api_version(self) -> String {
        self.shared().api_version()
    }

    /// Whether the object is of this kind, in any version.
    pub fn describes(self, object: &serde_json::Value) -> bool {
        self.shared().describes(object)
    }

    pub fn all() -> BTreeSet<Self> {
        kinds::all()
    }

    pub fn of(target: LabelTarget) -> Self {
        kinds::of(target)
    }

    pub fn to_write(target: LabelTarget) -> Vec<Self> {
        kinds::to_write(target)
    }

    pub fn selects_namespaces(self) -> bool {
        kinds::selects_namespaces(self)
    }

    pub fn is_metadata_enough(self, others: &BTreeSet<Self>) -> bool {
        kinds::is_metadata_enough(self, others)
    }
}
