//! Withholds what a cluster may not have: whatever is past a limit, and the specs that an older agent cannot read.
//!
//! A NodePlacement without a usable spec could outrank a cluster's others, so nothing may be evicted there. An agent
//! that announces `SuspendEvictions` sees to that itself. Any other is stopped by withholding every spec in the mode
//! Evict too, since no agent evicts under a policy whose spec the hub does not send. An agent that is too old for
//! restrictions is stopped in the same way while one applies.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::{Duration, Instant},
};

use berth_crds::berth::{Capabilities, Capability, NODE_PLACEMENT, PolicyReport, Warning};
use berth_proto::{MAX_POLICIES, v1};
use jiff::Timestamp;

use super::{entries::Entries, limits, state::Index};
use crate::fleet::policies::{desired::Recipient, policy::Policy, targets::PolicyTargets};

/// The hub has stopped an agent's evictions, because the agent has no usable spec for this NodePlacement, or is too old for its
/// restriction.
#[derive(Debug, PartialEq, Eq)]
pub struct Suspension {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The reason of that restriction.
    pub restriction: Option<String>,
}

impl fmt::Display for Suspension {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, name, restriction, .. } = self;
        if let Some(reason) = restriction {
            return write!(
                formatter,
                "this spec is withheld to stop evictions, since {namespace}/{name} is under the restriction {reason} and \
                 the agent is too old to stop only that policy; upgrade the agent"
            );
        }
        write!(
            formatter,
            "this spec is withheld to stop evictions, since the agent has no usable spec for {namespace}/{name}; \
             see that policy's status"
        )
    }
}

/// What the hub withholds from connected clusters.
#[derive(Default)]
pub struct Withheld<'a> {
    /// By cluster, the UIDs of the policies that are past its limit.
    pub past_limit: HashMap<&'a str, HashSet<String>>,
    /// The clusters whose evictions the hub has stopped.
    pub by_cluster: HashMap<&'a str, Suspension>,
    /// How long until time alone may end one, as a lingering entry goes.
    pub due: Option<Duration>,
}

impl Index {
    /// Names the namespaces whose Placements are too many for this cluster.
    pub fn omission_warnings(&self, cluster: &str) -> Vec<Warning> {
        if self.placements_of(cluster).nth(limits::MAX_BARE_PER_NAMESPACE).is_none() {
            return Vec::new();
        }
        limits::enforce(&mut self.entries(cluster)).warnings().collect()
    }

    /// Like [`Self::entries_with_lingering`], within the limits, and without the specs that an agent with these capabilities may not have.
    pub fn entries_for_agent(
        &self,
        cluster: &str,
        agent: Capabilities,
        now: Instant,
        date: Timestamp,
    ) -> (Entries, Option<Duration>) {
        let (mut entries, due) = self.entries_with_lingering(cluster, now);
        limits::enforce(&mut entries);
        if agent != Capabilities::all() {
            let reports = self.reports.get(cluster).map_or(&[][..], |report| &report.policies);
            let suspension = self.suspension(cluster, &entries, agent, reports, date);
            let recipient = Recipient { capabilities: agent, may_evict: suspension.is_none() };
            let is_restricted = suspension.is_some_and(|suspension| suspension.restriction.is_some());
            for entry in entries.values_mut() {
                let lowered = is_restricted.then(|| entry.desired.lowered_for(recipient, reports)).flatten();
                if let Some(reduced) = lowered.or_else(|| entry.desired.reduced_for(recipient)) {
                    entry.desired = reduced;
                }
            }
        }
        self.add_inputs(cluster, &mut entries, now);
        (entries, due)
    }

    /// This follows from the stored ClusterReports, so the leader knows it whichever replica serves a stream.
    pub fn withheld(&self, now: Instant, date: Timestamp) -> Withheld<'_> {
        let mut withheld = Withheld::default();
        // Working out every cluster's entries is costly, and usually no Placement has anything to withhold.
        let may_exceed_limit = self.policies.len() > MAX_POLICIES;
        let any_target_is_unusable = self.policy_targets.values().any(PolicyTargets::may_be_unusable);
        let may_restrict = !self.pauses.is_empty() || self.policies.values().any(Policy::is_staged);
        for (cluster, report) in self.reports.iter().filter(|(_, report)| self.liveness.is_open(&report.link, now)) {
            let may_be_suspended = !report.capabilities.contains(Capability::SuspendEvictions)
                && (any_target_is_unusable || report.policies.iter().any(|policy| !policy.error.is_empty()));
            let may_be_restricted = may_restrict && !report.capabilities.contains(Capability::Restrictions);
            if !may_exceed_limit && !may_be_suspended && !may_be_restricted {
                continue;
            }
            let (mut entries, due) = self.entries_with_lingering(cluster, now);
            let past_limit = limits::enforce(&mut entries).policies;
            let suspension = self.suspension(cluster, &entries, report.capabilities, &report.policies, date);
            if suspension.is_some() || !past_limit.is_empty() {
                withheld.due = withheld.due.into_iter().chain(due).min();
                withheld.past_limit.insert(cluster, past_limit);
                withheld.by_cluster.extend(suspension.map(|suspension| (cluster.as_str(), suspension)));
            }
        }
        withheld
    }

    /// Why the hub must stop the evictions of an agent that gets `entries` and last sent `reports`, if it must.
    fn suspension(
        &self,
        cluster: &str,
        entries: &Entries,
        agent: Capabilities,
        reports: &[PolicyReport],
        date: Timestamp,
    ) -> Option<Suspension> {
        let mut restrictions = Vec::new();
        if !agent.contains(Capability::Restrictions) {
            restrictions = self.restrictions(cluster, entries, date).0.items;
        }
        entries.iter().find_map(|(placement, entry)| {
            let unusable = entry.desired.unusable_node_placement(agent, reports);
            let unusable =
                unusable.filter(|_| !agent.contains(Capability::SuspendEvictions)).map(|policy| (policy, None));
            let (policy, restriction) = unusable.or_else(|| {
                entry.desired.evicting().find_map(|policy| {
                    let found =
                        v1::Restriction::find(&restrictions, NODE_PLACEMENT, &placement.namespace, &policy.name)?;
                    Some((policy, Some(found.reason)))
                })
            })?;
            let (namespace, name, uid) = (placement.namespace.clone(), policy.name.clone(), policy.uid.clone());
            Some(Suspension { namespace, name, uid, restriction })
        })
    }
}

#[cfg(test)]
mod tests;
