//! Tells whether a tool keeps a policy as its own source says, and gives the manifest to commit there.

use std::collections::BTreeMap;

use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

/// Each tool, with the start of its field managers' names, and of the labels and annotations that it tracks objects by.
const TOOLS: [(&str, &[&str], &[&str]); 4] = [
    ("Argo CD", &["argocd-"], &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"]),
    (
        "Flux",
        &["kustomize-controller", "helm-controller"],
        &["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"],
    ),
    ("An ACM Subscription", &[], &["apps.open-cluster-management.io/hosting-subscription"]),
    ("Helm", &[], &["meta.helm.sh/release-name"]),
];

/// What the cluster or a tool adds to a manifest, beside the keys above.
const NOT_IN_A_MANIFEST: [&str; 5] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "berth.dev/restored-from",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/namespace",
    "meta.helm.sh/release-namespace",
];

pub fn manager(metadata: &ObjectMeta) -> Option<&'static str> {
    let managers = || metadata.managed_fields.iter().flatten().filter_map(|entry| entry.manager.as_deref());
    let keys = || metadata.labels.iter().chain(&metadata.annotations).flat_map(BTreeMap::keys);
    let found = TOOLS.into_iter().find(|(_, prefixes, tracking)| {
        managers().any(|manager| prefixes.iter().any(|prefix| manager.starts_with(prefix)))
            || keys().any(|key| tracking.contains(&key.as_str()))
    });
    found.map(|(tool, ..)| tool)
}

pub fn manifest(policy: &DynamicObject) -> Value {
    let is_added =
        |key: &str| NOT_IN_A_MANIFEST.contains(&key) || TOOLS.iter().any(|(.., tracking)| tracking.contains(&key));
    let ObjectMeta { name, namespace, labels, annotations, .. } = policy.metadata.clone();
    let [labels, annotations] = [labels, annotations].map(|map| {
        let own = BTreeMap::from_iter(map.into_iter().flatten().filter(|(key, _)| !is_added(key)));
        (!own.is_empty()).then_some(own)
    });
    let metadata = ObjectMeta { name, namespace, labels, annotations, ..ObjectMeta::default() };
    json!(DynamicObject { types: policy.types.clone(), metadata, data: json!({"spec": policy.data["spec"]}) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_known_by_its_field_manager_or_by_its_tracking() {
        let cases = [
            (json!({"managedFields": [{"manager": "argocd-controller"}]}), Some("Argo CD")),
            (json!({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}), Some("Argo CD")),
            (
                json!({"labels": {"helm.toolkit.fluxcd.io/name": "x"}, "annotations": {"meta.helm.sh/release-name": "x"}}),
                Some("Flux"),
            ),
            (json!({"managedFields": [{"manager": "kubectl-client-side-apply"}]}), None),
        ];
        for (metadata, expected) in cases {
            assert_eq!(manager(&serde_json::from_value(metadata.clone()).unwrap()), expected, "{metadata}");
        }
    }
}
