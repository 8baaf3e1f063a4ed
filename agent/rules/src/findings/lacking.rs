//! Says which of the constraints and labels that a policy wants a pod lacks.

use berth_crds::names;

use crate::model::constraints::Constraints;
use crate::model::pod::Pod;
use crate::policy::intent::Intent;

/// The parts of the intent that the pod lacks, in words, or `None` if it lacks nothing.
pub(crate) fn lacking(pod: &Pod, intent: &Intent) -> Option<String> {
    let own = &pod.constraints;
    let wanted = &intent.constraints;
    let mut parts = Vec::new();
    for (key, value) in &wanted.node_selector {
        if own.node_selector.get(key) != Some(value) {
            parts.push(format!("nodeSelector {key}={value}"));
        }
    }
    if !own.include(&Constraints { required: wanted.required.clone(), ..Constraints::default() }) {
        let purpose = if intent.avoids_nodes { " that avoidNodes gives" } else { "" };
        parts.push(format!("the required node affinity{purpose}"));
    }
    for toleration in own.missing_tolerations(wanted) {
        parts.push(format!("toleration {}", toleration.key.as_deref().unwrap_or("of every taint")));
    }
    for (key, value) in intent.missing_labels(pod) {
        parts.push(format!("label {key}={value}"));
    }
    (!parts.is_empty()).then(|| names::clip(&parts.join(", "), 300))
}
