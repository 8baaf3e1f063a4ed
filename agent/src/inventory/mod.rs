//! Observes what the hub publishes about this cluster: its health, version, resources and claims.

mod health;
mod resources;

pub use health::{FAILURE_TOLERANCE, probe_api_server};
pub use resources::follow_inventory;
