//! OpenShift's MachineConfigPools select Nodes by label. A Node that changes its pool is drained and rebooted, unless
//! both pools have the same configuration.

use berth_crds::selector::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use crate::kinds::MACHINE_CONFIG_POOLS;
use crate::snapshot::Snapshot;

/// Each pool's name and selector.
pub struct MachineConfigPools<'a>(Vec<(&'a str, Selector)>);

impl<'a> MachineConfigPools<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let pools = snapshot.all(MACHINE_CONFIG_POOLS).filter_map(|((_, name), pool)| {
            let selector = LabelSelector::deserialize(&pool.spec.as_ref()?.node_selector).ok()?;
            // The operator takes an empty selector to match no Node.
            let selector = Selector::compile(&selector).ok().filter(|selector| !selector.requirements().is_empty())?;
            Some((name, selector))
        });
        Self(pools.collect())
    }

    /// The pool of a Node with these labels, as the Machine Config Operator chooses it: `master`, else a custom pool,
    /// else `worker`. A Node that several custom pools select gets no updates, and all of those are returned.
    pub fn pool_of<'l>(&self, label: impl Fn(&str) -> Option<&'l str>) -> Vec<&'a str> {
        if label("kubernetes.io/os") == Some("windows") {
            return Vec::new();
        }
        let matching = self.0.iter().filter(|(_, selector)| selector.matches_with(&label)).map(|(name, _)| *name);
        let (built_in, custom): (Vec<_>, Vec<_>) = matching.partition(|name| ["master", "worker"].contains(name));
        match custom.len() {
            0 | 1 if built_in.contains(&"master") => vec!["master"],
            0 => built_in,
            _ => custom,
        }
    }
}
