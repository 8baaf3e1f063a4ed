//! Berth's own kinds, in the group `berth.dev`.

mod assignment;
mod capability;
mod cluster_import;
mod footprint;
mod hosting;
mod import_status;
mod label_propagation;
mod moves;
mod node_placement;
mod node_pool;
mod policy;
mod report;
mod rollout;
pub mod validate;

pub use assignment::*;
pub use capability::*;
pub use cluster_import::*;
pub use footprint::*;
pub use hosting::*;
pub use import_status::*;
pub use label_propagation::*;
pub use moves::*;
pub use node_placement::*;
pub use node_pool::*;
pub use policy::*;
pub use report::*;
pub use rollout::*;
