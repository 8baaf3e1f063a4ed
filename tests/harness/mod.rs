//! What every scenario shares: sandboxes, the command line, waiting and fixtures.
//!
//! ```ignore
//! let mut fleet = Fleet::with(2).nodes(3).hub_flags(&["--grace=2s"]).start().await;
//! fleet.hub.apply(PLACEMENT).await?;
//! wait_condition(&fleet.hub, "Placement", "default/web", "PlacementSatisfied", "True").await;
//! fleet.hub.server.kill();
//! fleet.clusters[0].agent.restart().await?;
//! eventually_eq("the pods", 2, async || Ok(fleet.clusters[0].list("Pod", "web").await?.len())).await;
//! ```
//!
//! A hub or a cluster has the methods of [`Objects`]. Its `server` or `agent` has those of
//! [`berth_sandbox::Server`] and [`berth_sandbox::Process`].

pub mod api_proxy;
mod cli;
pub mod declared;
mod fixture;
mod fleet;
pub mod policy;
pub mod proxy;
mod release;
pub mod replicas;
mod skip;
mod wait;
pub mod witness;
mod workdir;

pub use berth_sandbox::{Cluster, ControlPlane, Objects, READY_ANNOTATION, Role, condition, documents};
pub use cli::{BERTH, Output, ROOT, berth, kubectl, offline, parse, run};
pub use fixture::{INFRA, audited, install_owner_crds, load_fixture, shared_file};
pub use fleet::{Fleet, Standalone, turn};
pub use release::Release;
pub use skip::{or_skip, program};
pub use wait::{consistently, eventually, eventually_eq, wait_condition, wait_gone};
pub use workdir::Workdir;
