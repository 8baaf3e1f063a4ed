//! The condition `Paused`.

use berth_crds::{
    berth::PAUSED,
    condition::{self, Condition},
};
use jiff::Timestamp;
use kube::ResourceExt;

use super::status::SelectedClusters;
use crate::fleet::{Index, Policy, PolicyKey};

/// The condition, if a Pause applies to the policy in any of its clusters. One for all clusters applies even to none.
pub fn condition(
    index: &Index,
    key: &PolicyKey,
    policy: &Policy,
    selected: &SelectedClusters,
    now: Timestamp,
) -> Option<Condition> {
    let clusters = || selected.served.iter().filter_map(|(name, _)| index.clusters.get(*name));
    let mut pauses = index.pauses_in_force(now).filter(|(_, pause)| {
        let scope = &pause.scope;
        scope.covers_policy(&key.kind, &key.namespace, &key.name)
            && (scope.clusters.requirements().is_empty()
                || clusters().any(|cluster| scope.covers_cluster(cluster.labels())))
    });
    let (name, first) = pauses.next()?;
    let others = match pauses.count() {
        0 => String::new(),
        count => format!(" (and {count} more; see berth status)"),
    };
    let message = format!("The Pause {name} applies to {}: {}{others}", first.scope, first.scope.reason);
    let paused = condition::new(PAUSED, true, PAUSED, message, now);
    Some(Condition { observed_generation: Some(policy.generation), ..paused })
}

/// Gives `conditions` this one, or takes theirs away.
pub fn set(conditions: &mut Vec<Condition>, paused: Option<Condition>) {
    match paused {
        Some(paused) => condition::set(conditions, paused),
        None => conditions.retain(|condition| condition.type_ != PAUSED),
    }
}
