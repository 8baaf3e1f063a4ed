//! Real Kubernetes control planes on loopback, for Berth's demo and tests.
//!
//! etcd, the API server, the scheduler, the controller manager, the hub and the agents are real processes. Only
//! kubelets are simulated. Dropping a value ends its processes, and so does the death of the process that holds it.

mod background;
mod binaries;
mod browser;
mod console;
mod credentials;
mod download;
mod fleet;
mod guest;
mod kubelet;
mod objects;
mod owners;
mod plane;
mod port;
mod process;
mod rbac;
mod server;
mod wait;

pub use background::{Background, down, supervise};
pub use binaries::Binaries;
pub use browser::Browser;
pub use console::Console;
pub use fleet::{Cluster, Hub, Options, Sandbox};
pub use guest::Guest;
pub use kubelet::{READY_ANNOTATION, TERMINATION_ANNOTATION};
pub use objects::{Objects, condition, documents, identify};
pub use owners::{owner_crds, stand_in};
pub use plane::{ControlPlane, Layout, Role};
pub use port::Port;
pub use process::{Process, on_path};
pub use server::Server;
pub use wait::{STEP_TIMEOUT, wait_for};
