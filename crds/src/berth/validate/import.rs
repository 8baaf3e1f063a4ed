//! Checks of a ClusterImport.

use super::{Faults, FieldError, at, each, first, key_pattern, optional, require, selector};
use crate::{
    berth::{ImportRule, SourceKind, cluster_import::is_reserved_label},
    image,
    key::ObjectKey,
    names,
};

const MAX_KEYS: usize = 64;

impl ImportRule {
    pub fn validate(&self) -> Result<(), FieldError> {
        first(self.faults())
    }

    pub(super) fn faults(&self) -> Faults {
        let name_template = optional("spec.nameTemplate", self.name_template.as_ref(), |field, template| {
            let is_name = names::dns_label(&self.cluster_name("a", &ObjectKey::new("a", "a"))).is_ok();
            let advice = "gives no valid name; use {host}, {namespace}, {name}, lower-case letters, digits and hyphens";
            let tells_apart = template.contains("{name}");
            [require(tells_apart, field, "gives every source one name; add {name}"), require(is_name, field, advice)]
                .concat()
        });
        let copy_labels = each("spec.copyLabels", &self.copy_labels, |field, key| {
            let problem = "is never copied, since it says who a cluster is or which set it is in; remove it";
            [at(field, key_pattern(key)), require(!is_reserved_label(key), field, problem)].concat()
        });
        let image = self.agent.as_ref().and_then(|agent| agent.image.as_ref());
        [
            selector("spec.selector", self.selector.as_ref()),
            name_template,
            optional("spec.clusterSet", self.cluster_set.as_ref(), |field, set| {
                at(field, names::dns_subdomain(set).and(names::label_value(set)))
            }),
            require(
                self.copy_labels.len() <= MAX_KEYS,
                "spec.copyLabels",
                format_args!("give at most {MAX_KEYS} keys"),
            ),
            copy_labels,
            optional("spec.agent.image", image, |field, text| at(field, image::parse(text))),
            if self.source == SourceKind::Klusterlet { self.klusterlet_faults() } else { Faults::new() },
        ]
        .concat()
    }

    fn klusterlet_faults(&self) -> Faults {
        let fields = [
            ("spec.nameTemplate", self.name_template.is_some()),
            ("spec.clusterSet", self.cluster_set.is_some()),
            ("spec.copyLabels", !self.copy_labels.is_empty()),
            ("spec.onSourceDeleted", self.on_source_deleted.is_some()),
        ];
        let problem = "has no effect with the source Klusterlet, whose ManagedClusters exist already; remove it";
        fields.into_iter().flat_map(|(field, is_set)| require(!is_set, field, problem)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::berth::{CLUSTER_IMPORT, validate::faults};

    #[test]
    fn a_mistake_is_named_with_its_field() {
        let progressive = json!({"type": "ProgressivePerGroup"});
        let cases = [
            (json!({}), ""),
            (json!({"nameTemplate": "{host}-{namespace}-{name}", "copyLabels": ["*"], "rollout": progressive}), ""),
            (json!({"source": "Klusterlet", "agent": {"image": "r.example/a:1"}}), ""),
            (json!({"source": "Cluster"}), "cannot be read"),
            (json!({"nameTemplate": "{host}"}), "spec.nameTemplate: gives every source one name"),
            (json!({"nameTemplate": "{hots}-{name}"}), "spec.nameTemplate: gives no valid name"),
            (json!({"clusterSet": "a b"}), "spec.clusterSet"),
            (json!({"copyLabels": ["a", "a=b"]}), "spec.copyLabels[1]"),
            (json!({"copyLabels": ["cluster.open-cluster-management.io/clusterset"]}), "is never copied"),
            (json!({"selector": {"matchLabels": {"a b": ""}}}), "spec.selector"),
            (json!({"agent": {"image": "a b"}}), "spec.agent.image"),
            (json!({"source": "Klusterlet", "clusterSet": "a"}), "spec.clusterSet: has no effect"),
            (json!({"source": "Klusterlet", "rollout": progressive}), "spec.rollout.type"),
        ];
        for (changes, expected) in cases {
            let mut spec = json!({"placementRef": {"name": "all"}, "source": "HostedCluster"});
            spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            let found = Vec::from_iter(faults(CLUSTER_IMPORT, &spec).iter().map(ToString::to_string));
            assert_eq!(found.len(), usize::from(!expected.is_empty()), "{changes}: {found:?}");
            assert!(found.iter().all(|fault| fault.contains(expected)), "{changes}: {found:?}");
        }
    }
}
