//! Describes the fields of the Kubernetes types that Berth's kinds embed. Their own descriptions speak of pods' fields.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{NodeAffinity, Toleration};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};

/// Rewrites the description of the field `name`, and gives one to each field in it that has none.
pub fn describe(name: &str, schema: &mut JSONSchemaProps) {
    schema.description.take_if(|text| is_borrowed(text));
    // Doc comments are wrapped for the source, and `kubectl explain` wraps them again.
    schema.description = schema.description.take().map(|text| text.replace('\n', " "));
    for (field, property) in schema.properties.iter_mut().flatten() {
        if property.description.as_deref().is_none_or(is_borrowed) {
            property.description = embedded(name, field).map(String::from);
        }
    }
}

fn is_borrowed(description: &str) -> bool {
    static SCHEMAS: LazyLock<String> = LazyLock::new(|| {
        schemars::schema_for!((NodeAffinity, Toleration, LabelSelector, Condition)).to_value().to_string()
    });
    SCHEMAS.contains(&serde_json::Value::from(description).to_string())
}

fn embedded(parent: &str, field: &str) -> Option<&'static str> {
    Some(match (parent, field) {
        ("tolerations", "key") => "The key of the taints to tolerate. Empty, with `Exists`, means every taint.",
        ("tolerations", "operator") => "`Equal`, the default, compares the taint's value. `Exists` takes any value.",
        ("tolerations", "value") => "The value that the taint must have. Leave it out with `Exists`.",
        ("tolerations", "effect") => "`NoSchedule`, `PreferNoSchedule` or `NoExecute`. Empty means all three.",
        ("tolerations", "tolerationSeconds") => {
            "How long a pod stays under a `NoExecute` taint. The default is for ever."
        }
        ("conditions", "type") => "What the condition is about.",
        ("conditions", "status") => "`True`, `False` or `Unknown`.",
        ("conditions", "reason") => "The cause in one word, for programs.",
        ("conditions", "message") => "The cause in a sentence, for people.",
        ("conditions", "lastTransitionTime") => "When `status` last changed.",
        ("conditions", "observedGeneration") => "The `metadata.generation` that the condition describes.",
        ("matchFields", "key") => "The node's field, which must be `metadata.name`.",
        ("matchFields", "operator") => "`In` or `NotIn`.",
        ("matchFields", "values") => "One node's name.",
        ("matchExpressions", "key") => "The label's key.",
        ("matchExpressions", "operator") => {
            "`In`, `NotIn`, `Exists` or `DoesNotExist`. In node affinity also `Gt` or `Lt`."
        }
        ("matchExpressions", "values") => "The values to compare with. Leave them out for `Exists` and `DoesNotExist`.",
        (_, "matchLabels") => "Labels that must all be there, with these values.",
        (_, "matchExpressions") => "Requirements on labels, which must all hold.",
        (_, "matchFields") => "Requirements on the node's name, which must all hold.",
        (_, "requiredDuringSchedulingIgnoredDuringExecution") => "The nodes that a pod may run on.",
        (_, "preferredDuringSchedulingIgnoredDuringExecution") => {
            "The nodes that the scheduler favours. They move no pod."
        }
        (_, "nodeSelectorTerms") => "Alternatives, of which a node must meet one.",
        (_, "preference") => "What a node must meet to be favoured.",
        (_, "weight") => "How much such a node is favoured, from 1 to 100.",
        _ => return None,
    })
}
