//! Chooses the policies that steer a new pod when not all of them can, so that one which cannot apply cancels no other.

use std::sync::Arc;

use berth_crds::berth::WhenUnsatisfiable;

use crate::findings::cause::Cause;
use crate::fit::eventual::eventual_fit;
use crate::model::constraints::Constraints;
use crate::policy::combination::{Combination, Member};
use crate::policy::intent::Intent;
use crate::steering::steer::NewPod;

/// The outcome of steering.
pub(super) struct Steered<'a> {
    pub members: Vec<&'a Member<'a>>,
    pub intent: Arc<Intent>,
    pub constraints: Constraints,
}

impl NewPod<'_> {
    /// Steers by as many of these `members` of the combination as possible, to constraints that are `acceptable`.
    ///
    /// Those with `whenUnsatisfiable: Skip` give way first, and among equals the one with the lowest precedence.
    pub(super) fn steer_by_most<'a>(
        &self,
        combination: &Combination,
        members: &[&'a Member<'a>],
        own: &Constraints,
        acceptable: impl Fn(&Constraints) -> bool,
    ) -> Option<Steered<'a>> {
        let attempt = |left_out: &[usize]| {
            let chosen = members.iter().enumerate().filter(|(index, _)| !left_out.contains(index));
            self.steer_by_all(combination, chosen.map(|(_, member)| *member).collect(), own)
                .filter(|steered| acceptable(&steered.constraints))
        };
        let mut giving_way = Vec::from_iter((0..members.len()).rev());
        giving_way.sort_by_key(|index| pends(members[*index]));

        let found = (0..members.len()).find_map(|count| Some((count, attempt(&giving_way[..count])?)));
        let (count, mut steered) = found.map_or((members.len(), None), |(count, steered)| (count, Some(steered)));
        // Only the last one to give way is known to be in the way. The others get another chance, the last first.
        let mut left_out = giving_way[..count].to_vec();
        for position in (0..count.saturating_sub(1)).rev() {
            let fewer = [&left_out[..position], &left_out[position + 1..]].concat();
            if let Some(better) = attempt(&fewer) {
                (steered, left_out) = (Some(better), fewer);
            }
        }
        steered
    }

    fn steer_by_all<'a>(
        &self,
        combination: &Combination,
        members: Vec<&'a Member<'a>>,
        own: &Constraints,
    ) -> Option<Steered<'a>> {
        let intent = combination.intent_of(&members);
        let constraints = match self.under(&intent).steer(own) {
            Err(Cause::Unsatisfiable(_)) if self.would_wait_anyway(combination, &members, own) => {
                let pending = Intent { when_unsatisfiable: WhenUnsatisfiable::Pend, ..Intent::clone(&intent) };
                self.under(&pending).steer(own).ok()?
            }
            outcome => outcome.ok()?,
        };
        Some(Steered { members, intent, constraints })
    }

    /// Whether the members with `whenUnsatisfiable: Pend` leave the pod no node by themselves. Skipping the others
    /// would then gain nothing.
    fn would_wait_anyway(&self, combination: &Combination, members: &[&Member], own: &Constraints) -> bool {
        let pending = Vec::from_iter(members.iter().copied().filter(|member| pends(member)));
        !pending.is_empty()
            && eventual_fit(self.cluster, self.pod, &self.under(&combination.intent_of(&pending)).merged(own)).is_err()
    }

    fn under<'a>(&'a self, intent: &'a Intent) -> NewPod<'a> {
        NewPod { intent, forced: self.forced.clone(), ..*self }
    }
}

fn pends(member: &Member) -> bool {
    member.intent.when_unsatisfiable == WhenUnsatisfiable::Pend
}
