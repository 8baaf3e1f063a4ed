//! The MachineSets that are scaled to zero. A policy that matches no node may be waiting for one of them.
//!
//! An autoscaler adds such a node only for a Pending pod, and only if it can predict the node's labels.

use std::collections::BTreeMap;

use berth_crds::berth::WhenUnsatisfiable;
use serde::Deserialize;
use serde_json::Value;

use crate::intent::Intent;
use crate::{Cluster, Kind, Labels, Node, parse_node_selector, set_entry};

const AUTOSCALER_LABELS: &str = "capacity.cluster-autoscaler.kubernetes.io/labels";

/// The MachineSets that have no replicas, by `namespace/name`.
#[derive(Debug, Clone, Default)]
pub struct EmptyPools(BTreeMap<String, Pool>);

#[derive(Debug, Clone, PartialEq)]
struct Pool {
    /// The labels that the autoscaler expects on a new node.
    foreseen: Labels,
    /// The same labels, plus those of the Machines, which reach a node only through a LabelPropagation.
    all: Labels,
}

impl EmptyPools {
    pub const KIND: Kind = Kind::new("machine.openshift.io", "v1beta1", "MachineSet", "machinesets");

    /// Stores a MachineSet, or removes it if `machine_set` is `None`. Returns whether anything changed.
    pub(crate) fn set(&mut self, namespace: &str, name: &str, machine_set: Option<&Value>) -> bool {
        let pool = machine_set.filter(|set| set["spec"]["replicas"] == 0).map(|set| {
            let labels = |of: &Value| Labels::deserialize(&of["metadata"]["labels"]).unwrap_or_default();
            let template = &set["spec"]["template"];
            let annotated = set["metadata"]["annotations"][AUTOSCALER_LABELS].as_str().unwrap_or_default();
            let mut foreseen = labels(&template["spec"]);
            foreseen.extend(parse_node_selector(annotated));
            let mut all = labels(template);
            all.extend(foreseen.clone());
            Pool { foreseen, all }
        });
        set_entry(&mut self.0, format!("{namespace}/{name}"), pool)
    }
}

/// The remedy for an intent that matches no node, or `None` if it matches one.
pub(crate) fn remedy(cluster: &Cluster, intent: &Intent) -> Option<String> {
    if cluster.nodes.values().any(|node| intent.constraints.selects(node)) {
        return None;
    }
    let matches = |labels: &Labels| intent.constraints.selects(&Node { labels: labels.clone(), ..Node::default() });
    let ask = match intent.when_unsatisfiable {
        WhenUnsatisfiable::Skip => "set whenUnsatisfiable: Pend, so that new pods wait for a node",
        WhenUnsatisfiable::Pend => "add or restart a pod, since Berth evicts none until a node exists",
    };
    Some(match cluster.empty_pools.0.iter().find(|(_, pool)| matches(&pool.all)) {
        Some((name, pool)) if matches(&pool.foreseen) => {
            format!("scale the MachineSet {name} up from zero; for the autoscaler to do that, {ask}")
        }
        Some((name, _)) => format!(
            "scale the MachineSet {name} up from zero; for the autoscaler to do that, {ask}, and put the labels \
             where it sees them: in spec.template.spec.metadata.labels, or the annotation {AUTOSCALER_LABELS}"
        ),
        None => format!(
            "label or add nodes that meet the policy; for a pool that scales from zero, select it by a label that \
             the autoscaler can see, and {ask}"
        ),
    })
}
