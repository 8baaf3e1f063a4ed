//! Decides each key that a policy asks for: the first request of a policy that may write wins.

use crate::decide::context::{Decision, TargetContext};
use crate::field::Field;
use crate::finding::{Problem, Request};
use crate::record::Origin;

impl<'c> TargetContext<'_, 'c> {
    pub fn decide(&self) -> Decision<'c> {
        let record = self.target.summary.record(self.field);
        let mut decision = Decision { record: record.clone(), ..Decision::default() };
        let requests = self.requests(&mut decision);
        for (key, requests) in &requests {
            let winner = requests.iter().find(|request| self.writes(request));
            self.report(key, requests, winner, &mut decision);
            if let Some(winner) = winner {
                self.write(key, winner, &mut decision);
            }
        }
        for (key, origin) in &record.0 {
            let requests = requests.get(key.as_str()).map_or(&[][..], Vec::as_slice);
            if let Some(origin) = origin
                && !requests.iter().any(|request| self.writes(request))
            {
                self.remove_if_unwanted(key, origin, requests, &mut decision);
            }
        }
        decision
    }

    fn writes(&self, request: &Request) -> bool {
        self.cluster.active_policies[request.rank].writes
    }

    /// Notes a problem for every request that the target does not meet.
    fn report(
        &self,
        key: &'c str,
        requests: &[Request<'c>],
        winner: Option<&Request<'c>>,
        decision: &mut Decision<'c>,
    ) {
        let current = self.current(key);
        for request in requests.iter().filter(|request| current != Some(request.offer.value)) {
            let value = request.offer.value;
            let objection = self.objection(key, Some(value), &decision.changes, self.writes(request));
            let problem = match (objection, winner) {
                (Some(objection), _) => Problem::Refused(Some(*request), objection),
                (None, Some(winner)) if winner.rank < request.rank && winner.offer.value != value => {
                    Problem::Overridden(self.cluster.active_policies[winner.rank].policy)
                }
                _ => self.other_writer(key, request).unwrap_or(Problem::Unwritten(*request, current)),
            };
            decision.problems.push((request.rank, key, problem));
        }
    }

    /// Someone else who gives the key another value than the request.
    fn other_writer(&self, key: &str, request: &Request<'c>) -> Option<Problem<'c>> {
        let is_ours = self.is_ours(key);
        // Machine API puts a missing taint back, but never changes the value of one that is there.
        let writer = self.competing_writer(key).filter(|_| self.field == Field::Labels || !is_ours);
        if let Some(writer) = writer.filter(|writer| writer.value != request.offer.value) {
            return Some(Problem::Contested(*request, writer));
        }
        let taken = self.current(key).filter(|value| !is_ours && *value != request.offer.value);
        taken.map(|value| Problem::Taken(*request, value))
    }

    fn write(&self, key: &str, winner: &Request<'c>, decision: &mut Decision<'c>) {
        let (current, value) = (self.current(key), winner.offer.value);
        let earlier = self.target.summary.record(self.field).origin(key);
        // The policy that wrote the value may still want it, so wait until that policy can be evaluated.
        let holder = earlier.and_then(|origin| self.active_policy(&origin.policy));
        if holder.is_some_and(|(_, holder)| !holder.ready || holder.policy.is_paused) {
            return;
        }
        if self.cluster.active_policies[winner.rank].policy.is_paused {
            return;
        }
        let is_anothers = current.is_some() && !self.is_ours(key);
        if self.other_writer(key, winner).is_some() || (is_anothers && !winner.source.is_adopted_from) {
            decision.record.0.remove(key);
            return;
        }
        if current != Some(value) {
            if self.objection(key, Some(value), &decision.changes, true).is_some() {
                return;
            }
            decision.changes.insert(key.into(), Some(value.into()));
        }
        let policy = self.cluster.active_policies[winner.rank].policy.id.clone();
        let stays_adopted =
            |origin: &Origin| origin.adopted && (winner.source.is_adopted_from || origin.value == value);
        let adopted = is_anothers || earlier.is_some_and(stays_adopted);
        decision.record.0.insert(key.into(), Some(Origin { policy, from: winner.from, value: value.into(), adopted }));
    }
}
