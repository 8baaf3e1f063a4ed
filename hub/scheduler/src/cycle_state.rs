//! The input of one run. Every stage from scoring on reads it, and none changes it.

use jiff::Timestamp;

use crate::capacity::{CapacityIndex, CapacityView};
use crate::filter::ClusterMatches;
use crate::index::{Fleet, PlacementSlices, Sets};
use crate::spec::{Misconfiguration, PlacementInfo, Rules};

pub struct CycleState<'a> {
    pub placement: &'a PlacementInfo,
    pub matches: &'a ClusterMatches,
    /// The Placement's existing PlacementDecisions.
    pub slices: &'a PlacementSlices,
    pub fleet: &'a Fleet,
    pub sets: &'a Sets,
    pub capacity: &'a CapacityIndex,
    pub now: Timestamp,
}

impl<'a> CycleState<'a> {
    /// The Placement's rules, or why it cannot be scheduled now. In that case its previous decisions are kept.
    pub fn rules(&self) -> Result<&'a Rules, String> {
        let rules = self.configured_rules().map_err(|error| format!("the Placement is misconfigured: {error}"))?;
        if let Some((set, error)) = &self.matches.invalid_set {
            return Err(format!("the selector of the ManagedClusterSet {set} is invalid: {error}"));
        }
        if !self.matches.is_complete() {
            return Err("its CEL expressions are still being evaluated".into());
        }
        Ok(rules)
    }

    /// What is wrong with the Placement itself or with the Footprint that it names.
    pub fn misconfiguration(&self) -> Option<Misconfiguration> {
        self.configured_rules().err()
    }

    fn configured_rules(&self) -> Result<&'a Rules, Misconfiguration> {
        let rules = self.placement.rules.as_ref().map_err(Clone::clone)?;
        if let Some(footprint) = &rules.footprint {
            self.capacity.footprint(footprint)?;
        }
        Ok(rules)
    }

    /// Whether the Placement has an approval that this run uses up. One waits while CEL is still being evaluated.
    pub fn acts_on_approval(&self) -> bool {
        self.placement.approval.is_some() && self.matches.is_complete()
    }

    /// Absent unless the Placement names a valid Footprint.
    pub fn capacity_view(&self) -> Option<CapacityView<'a>> {
        let footprint = self.capacity.footprint(self.placement.footprint()?).ok()?;
        Some(CapacityView {
            placement: &self.placement.key,
            footprint,
            index: self.capacity,
            fleet: self.fleet,
            sets: self.sets,
            now: self.now,
        })
    }
}
