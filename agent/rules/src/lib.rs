//! Decides where a pod belongs, how to steer it there, and whether it may be moved.
//!
//! A snapshot of a cluster, its policies and the time go in. Patches, findings and the next move come out.
//! There is no client and no clock here, so a live cluster and a dump of it get the same verdicts.
//!
//! | Question | Entry point |
//! |---|---|
//! | How should this new pod be changed? | [`Admission::patch`] |
//! | Which namespaces must the webhook see? | [`webhook_scopes`] |
//! | What is wrong, and which pod moves next? | [`Situation::survey`] |
//! | May it really be evicted? | [`replacement_manifest`], [`Candidate::approve`] |
//! | What is wrong in a cluster that has no agent? | [`Snapshot`], [`audit`] |
//! | What would these policies do to the pods? | [`rehearse`] |
//! | Why is this pod where it is? | [`Situation::explain`] |
//! | How is this move going? | [`advance`] |
//! | How many more copies of a Footprint fit? | [`Room::slots`] |

mod admission;
mod candidate;
mod cause;
mod cluster;
mod constraints;
pub mod control_plane;
mod denial;
mod disruption;
mod empty_pool;
pub mod exclusions;
pub mod exempt;
mod fail_closed;
pub mod fit;
mod gap;
mod guard;
mod intent;
mod metadata;
mod moves;
mod namespace;
mod neighbours;
mod node;
mod owners;
mod patch;
mod platform;
mod pod;
mod policy;
mod pool;
mod preview;
mod quota;
mod replacement;
mod resources;
mod scope;
mod slots;
mod snapshot;
mod steer;
mod storage;
mod subject;
mod survey;
mod target;
#[cfg(test)]
mod tests;
mod toleration;
mod workload;

pub use admission::{Admission, claim_holders};
pub use berth_crds::kind::Kind;
pub use candidate::Candidate;
pub use cluster::{Cluster, Namespaced, set_entry, set_namespaced};
pub use constraints::Constraints;
pub use denial::Denial;
pub use empty_pool::EmptyPools;
pub use fail_closed::FailClosed;
pub use guard::Refusal;
pub use metadata::lean_metadata;
pub use moves::{Memory, advance, has_arrived, why_failed};
pub use namespace::{Namespace, parse_node_selector};
pub use node::Node;
pub use owners::{Owners, Read};
pub use pod::{PLACED_BY, Pod, Summariser, UNSTEERED};
pub use policy::{Policies, Policy, PolicyId};
pub use pool::Pool;
pub use preview::{Explanation, Fate, Forecast, Gates, Obstacle, Origin, Presence, Role, Standing, Verdict, rehearse};
pub use quota::QuotaExceeded;
pub use replacement::{REPLACES, replacement_manifest};
pub use resources::Resources;
pub use scope::{Scope, webhook_scopes};
pub use slots::{Room, Slots};
pub use snapshot::{Snapshot, detail_kinds, snapshot_kinds};
pub use storage::Storage;
pub use survey::{Situation, Survey, audit};
pub use workload::{Workload, Workloads, recreating_kind};

pub type Labels = std::collections::BTreeMap<String, String>;
