//! Narrows the fleet to the clusters that a Placement may use: by its sets, its predicates and its tolerations.

mod eligibility;
mod matches;
pub mod taint;

pub use eligibility::{Eligibility, UnhealthyCluster};
pub use matches::ClusterMatches;
pub use taint::tolerates;
