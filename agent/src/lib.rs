//! Berth's agent. It stores the hub's policies as Assignments, and everything else in it acts on those alone.
//!
//! | Module | Job | Runs on |
//! |---|---|---|
//! | `link` | Holds the stream to the hub, writes the Assignments and sends the reports | the leader |
//! | `policies` | Parses Assignments into policies, and says which the hub confirms | every replica |
//! | `cache` | Keeps compact copies of the objects that the policies need | every replica |
//! | `steering` | Patches new pods in a webhook, which the leader registers | every replica |
//! | `eviction` | Reports on NodePlacements, and moves misplaced pods | the leader |
//! | `labels` | Carries out LabelPropagations | the leader |
//! | `node_pools` | In a hosting cluster, reports its guests' NodePools | the leader |
//! | `preview` | Says what a change to the policies would do | the leader |
//! | `capacity` | Counts the free slots for each Footprint | the leader |
//! | `inventory` | Observes the cluster's health, version, resources and claims | the leader |
//!
//! `server` starts them as supervised tasks, which talk through `channels`. With `--importer` it starts `importer`
//! instead, which shares `installed` with `berth join`.

mod cache;
mod capacity;
mod channels;
mod enforcement;
mod eviction;
#[cfg(test)]
mod fake_cluster;
mod importer;
mod installed;
mod inventory;
mod labels;
mod link;
mod node_pools;
mod options;
mod policies;
pub mod preflight;
mod preview;
mod reads;
mod server;
mod steering;
mod uninstall;

pub use installed::InstalledAgent;
pub use labels::LabelOwnership;
pub use link::{LinkState, Membership, StoredIdentity, dial, stored_identity};
pub use options::Options;
pub use server::run;
