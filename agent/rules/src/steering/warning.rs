//! Tells a pod's author which keys of its node selector steering takes away. kubectl prints this.

use berth_crds::names::clip;
use json_patch::{Patch, PatchOperation};
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::model::pod::PLACED_BY;

/// The API server may cut a longer warning short.
const MAX_LENGTH: usize = 256;

/// `None` if `patch` leaves every key of the pod's selector as it is, or only undoes an earlier call's steering.
pub fn dropped_keys_warning(pod: &core::Pod, patch: &Patch) -> Option<String> {
    let written = |path: &[&str]| {
        patch
            .0
            .iter()
            .rev()
            .find(|operation| {
                operation.path().tokens().map(|token| token.decoded().into_owned()).eq(path.iter().copied())
            })
            .map(|operation| match operation {
                PatchOperation::Add(add) => &add.value,
                _ => &Value::Null,
            })
    };
    let policies = written(&["metadata", "annotations", PLACED_BY])?.as_str()?;
    let selector = written(&["spec", "nodeSelector"])?;
    let own = pod.spec.as_ref()?.node_selector.iter().flatten();
    let dropped = own.filter(|(key, value)| selector[key] != **value).map(|(key, value)| format!("{key}={value}"));
    let dropped = Vec::from_iter(dropped).join(", ");
    let warning = format!("spec.nodeSelector: NodePlacement {policies} drops {dropped}; see berth explain pod");
    (!dropped.is_empty()).then(|| clip(&warning, MAX_LENGTH))
}
