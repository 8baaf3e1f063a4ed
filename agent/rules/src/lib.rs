//! Decides where a pod belongs, how to steer it there, and whether it may be moved.
//!
//! A snapshot of a cluster, its policies and the time go in. Patches, findings and the next move come out.
//! There is no client and no clock here, so a live cluster and a dump of it get the same results.
//!
//! | Question | Entry point |
//! |---|---|
//! | How should this new pod be changed? | [`Admission::patch`] |
//! | Which namespaces must the webhook see? | [`webhook_scopes`] |
//! | What is wrong, and which pod moves next? | [`EvalInput::evaluate`] |
//! | Does this one pod call for that at once? | [`calls_for_evaluation`] |
//! | May it really be evicted? | [`replacement_manifest`], [`Candidate::approve`] |
//! | What is wrong in a cluster that has no agent? | [`Snapshot`], [`audit`] |
//! | What would these policies do to the pods? | [`simulate`] |
//! | Why is this pod where it is? | [`EvalInput::explain`] |
//! | How is this move going? | [`advance`] |
//! | How many more copies of a Footprint fit? | [`FreeCapacity::slots`] |
//!
//! The folders are listed here in the order that data flows. Each one imports only from those above it.
//!
//! | Folder | Job |
//! |---|---|
//! | `model` | Summarises the cluster's nodes, pods, workloads, owners and storage |
//! | `policy` | Matches policies against pods, and combines those that match one pod |
//! | `fit` | Predicts kube-scheduler, and counts the slots of Footprints |
//! | `findings` | Words each reason and its remedy |
//! | `steering` | Patches new pods, and chooses which of them the webhook sees |
//! | `eviction` | Checks one eviction, and follows the move |
//! | `evaluation` | Reports on every pod, and picks the next one to evict |
//! | `preview` | Explains and simulates for the CLI |

mod evaluation;
mod eviction;
mod findings;
pub mod fit;
mod model;
mod policy;
mod preview;
mod steering;
#[cfg(test)]
mod tests;

pub use evaluation::evaluate::{Evaluation, audit, calls_for_evaluation, stuck_after_steering};
pub use eviction::backoff::EvictionBackoff;
pub use eviction::candidate::Candidate;
pub use eviction::input::EvalInput;
pub use eviction::moves::{RememberedMoves, advance, awaits_eviction, has_arrived, node_of_replacement};
pub use eviction::quota::QuotaExceeded;
pub use eviction::replacement::{REPLACES, replacement_manifest};
pub use findings::denial::Denial;
pub use findings::failed_move::why_failed;
pub use findings::wording::Wording;
pub use fit::slots::{FreeCapacity, Slots};
pub use model::cluster::Cluster;
pub use model::constraints::Constraints;
pub use model::machine_sets::EmptyMachineSets;
pub use model::maps::{Labels, Namespaced, set_entry, set_namespaced};
pub use model::metadata::trimmed_metadata;
pub use model::namespace::{Namespace, parse_node_selector};
pub use model::node::{Node, is_temporary_taint};
pub use model::owners::integration::OwnerLookup;
pub use model::owners::store::Owners;
pub use model::packed_labels::PackedLabels;
pub use model::pod::{PLACED_BY, Pod, Summariser, UNPACK_LABEL, UNSTEERED};
pub use model::resources::Resources;
pub use model::snapshot::{Snapshot, detail_kinds, owner_kinds, snapshot_kinds};
pub use model::storage::store::Storage;
pub use model::workload::{Workload, Workloads, recreating_kind};
pub use model::{control_plane, exempt};
pub use policy::policies::{Policies, Policy, PolicyId};
pub use preview::api_answers::PredictedApiAnswers;
pub use preview::explain::{Explanation, PodVerdict, Role, TargetingPolicy};
pub use preview::origins::{ConstraintOrigin, ConstraintState, recorded_origins};
pub use preview::simulate::{SimulatedMove, simulate};
pub use steering::admission::{Admission, claim_holders};
pub use steering::exclusions;
pub use steering::scope::Scope;
pub use steering::warning::dropped_keys_warning;
pub use steering::webhooks::webhook_scopes;
