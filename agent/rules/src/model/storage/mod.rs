//! Summaries of a cluster's storage objects, and of the volumes that a pod asks for.
//!
//! | Module | Holds |
//! |---|---|
//! | `claim`, `volume`, `class`, `csi` | Summaries of the API objects |
//! | `pod_volumes` | The summary of a pod's `spec.volumes` |
//! | `migration` | The in-tree plugins whose volumes CSI drivers now serve |
//! | `store` | All of a cluster's summaries |
//! | `attach` | Which volumes count towards a node's attach limit |

pub(crate) mod attach;
pub(crate) mod claim;
pub(crate) mod class;
pub(crate) mod csi;
pub(crate) mod fields;
pub(crate) mod migration;
pub(crate) mod pod_volumes;
pub(crate) mod store;
pub(crate) mod volume;
