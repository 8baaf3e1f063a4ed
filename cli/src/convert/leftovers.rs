//! Warns of what a conversion leaves to do by hand, outside the objects that it converts.

use berth_crds::{names::clip, ocm, v1alpha1};
use serde_json::Value;

use super::rule;
use crate::input::{Document, Dotted, Origin, Step, Warnings};

/// Asks for a ManagedClusterSetBinding, which a Placement needs and a PlacementRule did not.
pub fn binding(rule: &Document, warnings: &mut Warnings) {
    let key = rule.key();
    let namespace = if key.namespace.is_empty() { "its namespace" } else { &*key.namespace };
    let message = format!(
        "unlike a PlacementRule, a Placement sees only bound sets; \
         make sure that {namespace} has a ManagedClusterSetBinding, such as one for the set global"
    );
    warnings.add(&rule.origin, &["kind".into()], &message);
}

/// Whether this is a PlacementRule, or has one inside it.
fn holds_rule(value: &Value) -> bool {
    let fields = value.as_object().into_iter().flatten().filter(|(key, _)| *key != "status").map(|(_, child)| child);
    (value["kind"] == rule::KIND && value["metadata"].is_object())
        || fields.chain(value.as_array().into_iter().flatten()).any(holds_rule)
}

/// Warns about a document that is not converted. Returns whether it leaves a PlacementRule behind, because that is
/// misspelt or inside another object.
pub fn passed_through(document: &Document, warnings: &mut Warnings) -> bool {
    let advice = match (document.kind(), document.api()) {
        (rule::KIND, _) => Some(format!("only a PlacementRule of {} is converted", rule::API_VERSION)),
        ("Placement" | "PlacementDecision", (ocm::GROUP, version)) if version != "v1beta1" => {
            Some(format!("use {}", v1alpha1::STORAGE_API_VERSION))
        }
        ("ManagedClusterSet" | "ManagedClusterSetBinding", (ocm::GROUP, "v1alpha1" | "v1beta1")) => {
            Some("the hub serves only v1beta2, where LegacyClusterSetLabel is ExclusiveClusterSetLabel".into())
        }
        (kind, (group, _)) if !kind.is_ascii() || !group.is_ascii() => {
            Some("its apiVersion or kind has a character that is not ASCII".into())
        }
        (kind, (group, _)) if group.ends_with(".open-cluster-management.io") => {
            let is_near = |meant: &&str| {
                let typed = clip(kind, 30).to_lowercase();
                let lower = meant.to_lowercase();
                kind != *meant && strsim::damerau_levenshtein(&typed, &lower) <= 2
            };
            ["Placement", rule::KIND].into_iter().find(is_near).map(|meant| format!("did you mean {meant}?"))
        }
        _ => None,
    };
    if let Some(advice) = advice {
        let message = format!("this {} is left as it is; {advice}", document.kind());
        warnings.add(&document.origin, &["apiVersion".into()], &message);
        return document.object["apiVersion"] == rule::API_VERSION || holds_rule(&document.object);
    }
    // In a Subscription, a reference without a kind means a PlacementRule.
    let reference = &document.object["spec"]["placement"]["placementRef"];
    if document.object["apiVersion"] == rule::API_VERSION
        && reference["name"].is_string()
        && reference["kind"].as_str().is_none_or(str::is_empty)
    {
        let path = ["spec", "placement", "placementRef"].map(Step::from);
        warnings.add(&document.origin, &path, &repoint(reference, &path));
    }
    search(&document.object, &mut Vec::new(), &document.origin, warnings);
    holds_rule(&document.object)
}

/// Finds references to PlacementRules, and old objects inside others, as in a policy's templates.
fn search(value: &Value, path: &mut Vec<Step>, origin: &Origin, warnings: &mut Warnings) {
    let old_placement = value["kind"] == "Placement" && value["apiVersion"] == v1alpha1::API_VERSION;
    if (value["kind"] == rule::KIND || old_placement) && value["metadata"].is_object() {
        let message = format!("{} is inside another object, and is left as it is; convert it apart", Dotted(path));
        warnings.add(origin, path, &message);
    } else if value["kind"] == rule::KIND && value["name"].is_string() {
        warnings.add(origin, path, &repoint(value, path));
    }
    let fields = value.as_object().into_iter().flatten().filter(|(key, _)| *key != "status");
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (Step::Item(index), item));
    for (step, child) in fields.map(|(key, child)| (key.as_str().into(), child)).chain(items) {
        path.push(step);
        search(child, path, origin, warnings);
        path.pop();
    }
}

/// Says how to point a reference to a PlacementRule at the Placement instead.
fn repoint(reference: &Value, path: &[Step]) -> String {
    let group = match ["apiGroup", "apiVersion"].map(|field| reference.get(field)) {
        [Some(_), _] => format!(" and apiGroup: {}", ocm::GROUP),
        [_, Some(_)] => format!(" and apiVersion: {}", v1alpha1::STORAGE_API_VERSION),
        _ => String::new(),
    };
    let field = Dotted(path);
    let name = &reference["name"];
    format!("{field} names the PlacementRule {name}; to use its Placement, set kind: Placement{group}")
}
