//! `--importer`: installs an agent in each hosted cluster that a ClusterImport selects, and has it join the hub.
//!
//! It is a process of its own, and the only one that reads a guest's kubeconfig. It keeps no state: each round looks at
//! the guest and asks the hub, so it may be killed at any step.
//!
//! | Module | Job |
//! |---|---|
//! | `controller` | Follows the policies and the sources, and runs a task for each guest |
//! | `source`, `source_cache` | Reads and follows the objects that stand for guests |
//! | `jobs` | Decides which sources are imported, and under which policy |
//! | `guest` | One guest's rounds: look, ask the hub, install |
//! | `kubeconfig` | Makes a client from a tenant's kubeconfig |
//! | `upgrades` | Lets only a few agents get a new image at once |
//! | `detach` | Tells the hub of sources that have been deleted |
//! | `hub` | Calls the hub as this cluster |
//! | `reports` | Hands the results to the agent, which sends them to the hub |

mod context;
mod controller;
mod detach;
mod guest;
mod hub;
mod install;
mod jobs;
mod kubeconfig;
mod options;
pub mod reports;
mod source;
mod source_cache;
mod upgrades;

pub use controller::run;
pub use options::Options;
