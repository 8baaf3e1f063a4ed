//! Evaluates a Placement's CEL a bounded amount at a time, so that one tenant's expressions cannot stall the hub.
//!
//! Work is counted in CEL steps of about 50 ns. Every evaluation of a Placement's expressions on the fleet goes through
//! [`Scheduler::match_clusters`], with one of the budgets below.

use berth_cel::Reads;
use berth_crds::key::ObjectKey;

use super::last_run::LastRun;
use super::state::Scheduler;
use crate::filter::ClusterMatches;

/// For one [`Scheduler::step`] or [`Scheduler::count_held`]: a few milliseconds.
pub const STEPS_PER_QUANTUM: u64 = 100_000;
/// For all the older Placements with a Footprint that one [`Scheduler::step`] reserves capacity for. It covers an
/// ordinary expression on thousands of clusters, and is less than a costly expression may spend on one.
pub const STEPS_FOR_OLDER: u64 = 1_000_000;
/// For one [`Scheduler::explain`]: about ten seconds.
pub const STEPS_PER_EXPLANATION: u64 = 200_000_000;
/// For the CLI's previews that must give the hub's final answer. Each cluster still has its own budget.
pub const UNTIL_COMPLETE: u64 = u64::MAX;

pub struct MatchProgress {
    pub spent: u64,
    /// Whether every cluster is evaluated now.
    pub is_complete: bool,
}

impl Scheduler {
    /// Matches clusters against the Placement's sets and predicates, spending about `budget` steps on CEL.
    ///
    /// Returns `None` for an unknown Placement.
    pub(super) fn match_clusters(&mut self, placement: &ObjectKey, budget: u64) -> Option<MatchProgress> {
        if std::mem::take(&mut self.cel_reads_changed) {
            let mut all_reads = Reads::default();
            for reads in self.placements.values().filter_map(|stored| stored.info.cel_reads()) {
                all_reads.merge(reads);
            }
            self.cel_inputs.set_reads(all_reads);
        }
        let stored = self.placements.get_mut(placement)?;
        let rules = stored.info.valid_rules();
        let last_run = stored.last_run.get_or_insert_with(|| {
            LastRun::before_first_run(ClusterMatches::new(&placement.namespace, rules, &self.fleet, &self.sets))
        });
        let spent =
            rules.map_or(0, |rules| last_run.matches.evaluate(rules, &self.fleet, &mut self.cel_inputs, budget));
        Some(MatchProgress { spent, is_complete: last_run.matches.is_complete() })
    }
}
