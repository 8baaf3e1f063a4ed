//! The hub's side of ClusterImport.
//!
//! | Module | Job |
//! |---|---|
//! | `guest` | Decides what a hosting cluster may do for one of its guests. The gateway carries that out |
//! | `klusterlet` | Decides which ManifestWorks bring an agent to the clusters of Open Cluster Management |
//! | `manifest_work` | Writes those |
//! | `tokens` | Makes the join tokens for both |

pub mod guest;
pub mod klusterlet;
pub mod manifest_work;
pub mod tokens;
