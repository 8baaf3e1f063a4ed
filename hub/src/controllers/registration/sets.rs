//! Plans the sets `default` and `global`, and the status of all sets and bindings.

use anyhow::Context;
use berth_crds::{
    condition::{self, Condition},
    ocm::{ManagedClusterSelector, ManagedClusterSet, ManagedClusterSetSpec, SelectorType},
};
use berth_runtime::store;
use jiff::Timestamp;
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use serde_json::json;

use crate::{
    fleet::Index,
    managed_cluster::{DEFAULT_SET, GLOBAL_SET},
    write::Write,
};

/// With the value `false` on `default` or `global`, its selector is the user's.
const AUTOUPDATE: &str = "cluster.open-cluster-management.io/autoupdate";

pub fn built_in() -> [ManagedClusterSet; 2] {
    let all =
        ManagedClusterSelector { selector_type: SelectorType::LabelSelector, label_selector: Some(<_>::default()) };
    [(DEFAULT_SET, ManagedClusterSelector::default()), (GLOBAL_SET, all)].map(|(name, cluster_selector)| {
        ManagedClusterSet::new(name, ManagedClusterSetSpec { cluster_selector, ..ManagedClusterSetSpec::default() })
    })
}

/// Creates the built-in sets that are missing.
pub async fn ensure_sets(client: &Client) -> anyhow::Result<()> {
    let sets = Api::<ManagedClusterSet>::all(client.clone());
    for set in built_in() {
        let name = set.name_any();
        if sets.get_metadata_opt(&name).await?.is_none() {
            let created = store::created(sets.create(&PostParams::default(), &set).await);
            created.with_context(|| format!("cannot create the ManagedClusterSet {name}"))?;
        }
    }
    Ok(())
}

pub fn plan(index: &Index, now: Timestamp) -> Vec<Write> {
    let resets = built_in().into_iter().filter_map(|wanted| {
        let (set, _) = index.sets.get(&wanted.name_any())?;
        let kept = set.annotations().get(AUTOUPDATE).is_some_and(|value| value == "false");
        let selector = wanted.spec.cluster_selector;
        (!kept && set.spec.cluster_selector != selector).then(|| {
            let emptied = selector.label_selector.map(|_| json!({"matchLabels": null, "matchExpressions": null}));
            let selector = json!({"selectorType": selector.selector_type, "labelSelector": emptied});
            Write::of(set, json!({"spec": {"clusterSelector": selector}}))
        })
    });
    let sets = index.sets.values().filter_map(|(set, _)| {
        let members =
            set.selector().map(|selector| index.clusters.values().filter(|one| selector.matches(one.labels())).count());
        let (empty, reason, message) = match members {
            Ok(0) => (true, "NoClusterMatched", "No ManagedCluster selected".into()),
            Ok(count) => (false, "ClustersSelected", format!("{count} ManagedClusters selected")),
            Err(error) => (true, "NoClusterMatched", format!("spec.clusterSelector.labelSelector: {error}")),
        };
        let old = set.status.as_ref().map(|status| &status.conditions);
        with_condition(set, old, condition::new("ClusterSetEmpty", empty, reason, message, now))
    });
    let bindings = index.bindings.values().flat_map(|bound| bound.values()).filter_map(|binding| {
        // The scheduler and the gateway go by a binding's name.
        let bound = index.sets.contains_key(&binding.name_any());
        let reason = if bound { "ClusterSetBound" } else { "ClusterSetNotFound" };
        let old = binding.status.as_ref().map(|status| &status.conditions);
        with_condition(binding, old, condition::new("Bound", bound, reason, "", now))
    });
    resets.chain(sets).chain(bindings).collect()
}

fn with_condition<K: Resource<DynamicType = ()>>(
    object: &K,
    old: Option<&Vec<Condition>>,
    new: Condition,
) -> Option<Write> {
    let mut conditions = old.cloned().unwrap_or_default();
    condition::set(&mut conditions, new);
    (old != Some(&conditions)).then(|| Write::of(object, json!({"status": {"conditions": conditions}})))
}
