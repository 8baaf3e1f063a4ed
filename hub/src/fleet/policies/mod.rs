//! Policies as every replica reads them, in the order in which they are worked out.
//!
//! | Module | Answers |
//! |---|---|
//! | `revision` | What is one valid generation of a policy, and how is it stored? |
//! | `policy` | Is this generation accepted, and is it released to all clusters or still in a rollout? |
//! | `targets` | Which generation of each of a Placement's policies does a cluster get? |
//! | `desired` | What exactly is sent to that cluster? |

pub mod desired;
pub mod policy;
pub mod revision;
pub mod targets;
