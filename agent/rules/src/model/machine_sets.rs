//! The MachineSets that are scaled to zero. A policy that matches no node may be waiting for one of them.
//!
//! An autoscaler adds such a node only for a Pending pod, and only if it can predict the node's labels.

use std::collections::BTreeMap;

use berth_crds::kind::Kind;
use serde::Deserialize;
use serde_json::Value;

use crate::model::maps::{Labels, set_entry};
use crate::model::namespace::parse_node_selector;

pub(crate) const AUTOSCALER_LABELS: &str = "capacity.cluster-autoscaler.kubernetes.io/labels";

/// The MachineSets that have no replicas, by `namespace/name`.
#[derive(Debug, Clone, Default)]
pub struct EmptyMachineSets(pub(crate) BTreeMap<String, EmptyMachineSet>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct EmptyMachineSet {
    /// The labels that the autoscaler expects on a new node.
    pub autoscaler_labels: Labels,
    /// The same labels, plus those of the Machines, which reach a node only through a LabelPropagation.
    pub all: Labels,
}

impl EmptyMachineSets {
    pub const KIND: Kind = Kind::new("machine.openshift.io", "v1beta1", "MachineSet", "machinesets");

    /// Stores a MachineSet, or removes it if `machine_set` is `None`. Returns whether anything changed.
    pub(crate) fn set(&mut self, namespace: &str, name: &str, machine_set: Option<&Value>) -> bool {
        let pool = machine_set.filter(|set| set["spec"]["replicas"] == 0).map(|set| {
            let labels = |of: &Value| Labels::deserialize(&of["metadata"]["labels"]).unwrap_or_default();
            let template = &set["spec"]["template"];
            let annotated = set["metadata"]["annotations"][AUTOSCALER_LABELS].as_str().unwrap_or_default();
            let mut autoscaler_labels = labels(&template["spec"]);
            autoscaler_labels.extend(parse_node_selector(annotated));
            let mut all = labels(template);
            all.extend(autoscaler_labels.clone());
            EmptyMachineSet { autoscaler_labels, all }
        });
        set_entry(&mut self.0, format!("{namespace}/{name}"), pool)
    }
}
