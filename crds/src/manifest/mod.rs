//! The CustomResourceDefinitions that the hub and the agent install, generated from the Rust types.
//!
//! Each is written as the API server stores it, so an installer can compare the two and find no difference.
//! The YAML files beside this crate's manifest hold the same definitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
    JSONSchemaPropsOrBool, WebhookClientConfig, WebhookConversion,
};
use kube::{CustomResourceExt, ResourceExt};

use crate::{berth, ocm, v1alpha1};

mod descriptions;
#[cfg(test)]
mod editor_schemas;
#[cfg(test)]
mod tests;

/// Marks, with the value `"true"`, a definition that Berth may upgrade.
pub const OWNED_LABEL: &str = "berth.dev/owned";

pub fn is_owned(crd: &CustomResourceDefinition) -> bool {
    crd.labels().get(OWNED_LABEL).is_some_and(|value| value == "true")
}

/// Everything that a hub serves.
pub fn hub() -> Vec<CustomResourceDefinition> {
    [hub_ocm(), hub_berth()].concat()
}

/// Open Cluster Management's kinds on the hub, which scheduling and registration use.
pub fn hub_ocm() -> Vec<CustomResourceDefinition> {
    vec![
        of_ocm::<ocm::ManagedCluster>(),
        of_ocm::<ocm::ManagedClusterSet>(),
        of_ocm::<ocm::ManagedClusterSetBinding>(),
        of_ocm::<ocm::Placement>(),
        of_ocm::<ocm::PlacementDecision>(),
        of_ocm::<ocm::AddOnPlacementScore>(),
    ]
}

/// Berth's own kinds on the hub.
pub fn hub_berth() -> Vec<CustomResourceDefinition> {
    vec![
        of_policy::<berth::NodePlacement>(),
        of_policy::<berth::LabelPropagation>(),
        of_policy::<berth::ClusterImport>(),
        of::<berth::ClusterReport>(),
        of::<berth::Footprint>(),
        of::<berth::Pause>(),
        of::<berth::Preview>(),
        of::<berth::HistoryPage>(),
    ]
}

/// The kinds on a managed cluster.
pub fn agent() -> Vec<CustomResourceDefinition> {
    vec![of_ocm::<ocm::ClusterClaim>(), of::<berth::Assignment>()]
}

/// Whether this is one of the kinds that [`with_v1alpha1`] changes.
pub fn has_v1alpha1(crd: &CustomResourceDefinition) -> bool {
    v1alpha1::KINDS.contains(&crd.spec.names.kind.as_str())
}

/// Adds the version v1alpha1 to Placement and PlacementDecision, converted by the webhook at `conversion`.
pub fn with_v1alpha1(mut crd: CustomResourceDefinition, conversion: &WebhookClientConfig) -> CustomResourceDefinition {
    if !has_v1alpha1(&crd) {
        return crd;
    }
    let mut old = crd.spec.versions[0].clone();
    (old.name, old.storage) = (v1alpha1::VERSION.into(), false);
    for root in old.schema.iter_mut().flat_map(|schema| &mut schema.open_api_v3_schema) {
        visit("", root, &|field, schema| match (field, &mut schema.properties) {
            // A default would hide from the guard that a client left the field out.
            ("sortBy" | "scoreRateLimit", _) => schema.default = None,
            ("configurations", Some(fields)) => {
                let description = Some("Short for `scoreCoordinate.builtIn`, which wins if both are given.".into());
                fields.insert("name".into(), JSONSchemaProps { description, ..typed("string") });
                schema.required = None;
            }
            _ => {}
        });
    }
    crd.spec.versions.push(old);
    let webhook =
        WebhookConversion { client_config: Some(conversion.clone()), conversion_review_versions: vec!["v1".into()] };
    crd.spec.conversion = Some(CustomResourceConversion { strategy: "Webhook".into(), webhook: Some(webhook) });
    crd
}

fn typed(name: &str) -> JSONSchemaProps {
    JSONSchemaProps { type_: Some(name.into()), ..Default::default() }
}

/// kstatus, and so Flux, takes an object without a status for ready. With this one it waits for the hub.
fn of_policy<K: CustomResourceExt>() -> CustomResourceDefinition {
    let mut crd = of::<K>();
    let roots = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for status in roots.filter_map(|root| root.properties.as_mut()?.get_mut("status")) {
        status.default = Some(JSON(serde_json::json!({"observedGeneration": 0})));
    }
    crd
}

fn of<K: CustomResourceExt>() -> CustomResourceDefinition {
    fn drop_empty<T>(list: &mut Option<Vec<T>>) {
        list.take_if(|list| list.is_empty());
    }
    let mut crd = K::crd();
    crd.labels_mut().insert(OWNED_LABEL.into(), "true".into());
    let spec = &mut crd.spec;
    spec.conversion = Some(CustomResourceConversion { strategy: "None".into(), webhook: None });
    spec.names.list_kind = Some(format!("{}List", spec.names.kind));
    drop_empty(&mut spec.names.categories);
    drop_empty(&mut spec.names.short_names);
    for version in &mut spec.versions {
        drop_empty(&mut version.additional_printer_columns);
        drop_empty(&mut version.selectable_fields);
        version.subresources.take_if(|subresources| *subresources == Default::default());
    }
    for root in schemas(&mut crd) {
        root.title = None;
        visit("", root, &descriptions::describe);
    }
    crd
}

/// Brings kube's derived schema to the form that OCM's Go tooling gives the same types.
fn of_ocm<K: CustomResourceExt>() -> CustomResourceDefinition {
    let mut crd = of::<K>();
    let needs_spec = crd.spec.names.kind == "Placement";
    for root in schemas(&mut crd) {
        root.required.take_if(|_| !needs_spec);
        let envelope = [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")];
        root.properties.get_or_insert_default().extend(envelope.map(|(field, kind)| (field.into(), typed(kind))));
        visit("", root, &|field, schema| {
            schema.nullable.take_if(|_| field != "timeAdded");
            schema.enum_.iter_mut().for_each(|values| values.retain(|value| !value.0.is_null()));
            schema.required.iter_mut().for_each(|fields| fields.sort());
            if schema.x_kubernetes_int_or_string == Some(true) {
                schema.any_of = Some(vec![typed("integer"), typed("string")]);
            }
        });
    }
    crd
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// Calls `edit` on `schema` and on every schema inside it, each with the name of the field that it describes.
fn visit(field: &str, schema: &mut JSONSchemaProps, edit: &impl Fn(&str, &mut JSONSchemaProps)) {
    edit(field, schema);
    for (field, schema) in schema.properties.iter_mut().flatten() {
        visit(field, schema, edit);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        visit(field, item, edit);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        visit(field, value, edit);
    }
}
