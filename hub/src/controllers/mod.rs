//! What only the leader runs.

pub mod orphan_reports;
pub mod placement;
pub mod policies;
pub mod previews;
pub mod registration;
pub mod v1alpha1_migration;
