//! The input of an evaluation.

use std::collections::{BTreeMap, BTreeSet};

use crate::edit::Target;
use crate::policy::{Limits, Policy};
use crate::snapshot::Snapshot;

/// Everything that an evaluation depends on.
#[derive(Clone, Copy)]
pub struct EvalInput<'a> {
    pub snapshot: &'a Snapshot,
    pub policies: &'a [Policy],
    pub limits: &'a Limits,
    /// The ids of the policies that are gone, and whose labels are to be removed now.
    pub pruned: &'a BTreeSet<String>,
    /// Why the last write to a target failed.
    pub write_errors: &'a BTreeMap<Target, String>,
    /// The most findings to list for one policy. Counts are exact.
    pub max_findings: usize,
}
