//! What the agent would do and why, for a caller that only reads.
//!
//! Every result comes from the same evaluation, eviction checks and fit check that the agent runs. Only the API
//! server's answers about owners and PodDisruptionBudgets are predicted. Nothing stands in for the agent's dry run.

pub(crate) mod api_answers;
pub(crate) mod explain;
pub(crate) mod origins;
pub(crate) mod simulate;
