//! Evaluates a whole cluster: one report for each policy, and the pod to evict next.

pub(crate) mod describe;
pub(crate) mod evaluate;
pub(crate) mod matches;
mod pools;
pub(crate) mod untraced;
