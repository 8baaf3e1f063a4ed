//! The version v1alpha1 of Placement and PlacementDecision, which old manifests and controllers still use.
//!
//! It holds every field of v1beta1, so conversion loses nothing and needs no annotation. All here is pure, and works
//! on JSON of any shape: what it does not recognise, it leaves alone.

mod convert;
mod guard;
#[cfg(test)]
mod tests;

pub use convert::{down, up};
pub use guard::{GuardError, Guarded, MAX_ENTRIES, Part, guard};

pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "cluster.open-cluster-management.io/v1alpha1";
/// The version that objects are stored in.
pub const STORAGE_API_VERSION: &str = "cluster.open-cluster-management.io/v1beta1";
/// The kinds that have both versions.
pub const KINDS: [&str; 2] = ["Placement", "PlacementDecision"];
