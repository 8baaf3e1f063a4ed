use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::Value;

use super::*;

const REGENERATE: &str = "BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest";

/// Asserts that a generated file holds `text`, after writing it if that is asked for.
pub fn keep_current(path: &Path, text: &str) {
    if std::env::var_os("BERTH_WRITE_CRDS").is_some() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let stored = fs::read_to_string(path).unwrap_or_default().replace("\r\n", "\n");
    assert!(stored == text, "{} is stale; run `{REGENERATE}`", path.display());
}

#[test]
fn every_field_is_described() {
    for mut crd in [hub(), agent()].concat() {
        let kind = crd.spec.names.kind.clone();
        for root in schemas(&mut crd) {
            visit("", root, &|parent, schema| {
                for (field, property) in schema.properties.iter().flatten() {
                    // The API server describes these itself.
                    let is_envelope = parent.is_empty() && ["apiVersion", "kind", "metadata"].contains(&field.as_str());
                    assert!(is_envelope || property.description.is_some(), "{kind}: {parent}.{field}");
                }
            });
        }
    }
}

#[test]
fn the_yaml_files_are_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut expected = BTreeSet::new();
    for crd in [hub(), agent()].concat() {
        let path = folder.join(format!("{}.yaml", crd.spec.names.plural));
        let yaml = serde_saphyr::to_string(&crd).unwrap();
        assert_eq!(serde_saphyr::from_str::<CustomResourceDefinition>(&yaml).unwrap(), crd);
        keep_current(&path, &format!("# Generated from the Rust types by: {REGENERATE}\n{yaml}"));
        expected.insert(path);
    }
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let is_yaml = path.extension().is_some_and(|extension| extension == "yaml");
        assert!(!is_yaml || expected.contains(&path), "no type generates {}; delete it", path.display());
    }
}

/// Every leaf of a definition by its path, without those that only people read.
fn leaves(crd: &CustomResourceDefinition) -> BTreeMap<String, Value> {
    fn walk(path: String, value: &Value, leaves: &mut BTreeMap<String, Value>) {
        let ignored = ["description", "additionalPrinterColumns", "conversion", "preserveUnknownFields"];
        match value {
            Value::Object(fields) if !fields.is_empty() => fields
                .iter()
                .filter(|(key, _)| !ignored.contains(&key.as_str()))
                .for_each(|(key, value)| walk(format!("{path}.{key}"), value, leaves)),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| walk(format!("{path}[{index}]"), item, leaves));
            }
            leaf => drop(leaves.insert(path, leaf.clone())),
        }
    }
    let mut leaves = BTreeMap::new();
    walk(crd.name_any(), &serde_json::to_value(&crd.spec).unwrap(), &mut leaves);
    leaves
}

#[test]
fn ocm_kinds_have_the_upstream_schemas() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/upstream/ocm");
    if !folder.is_dir() {
        // Unlike `eprintln!`, this is not hidden when the test passes.
        writeln!(std::io::stderr(), "SKIPPED the comparison with OCM's CRDs: no {}", folder.display()).unwrap();
        return;
    }
    let ours: BTreeMap<_, _> =
        [hub(), agent()].concat().iter().filter(|crd| crd.spec.group == ocm::GROUP).flat_map(leaves).collect();
    let upstream: BTreeMap<_, _> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
        .flat_map(|text| leaves(&serde_saphyr::from_str(&text).unwrap()))
        .collect();
    let differences: Vec<_> = (ours.keys().chain(upstream.keys()).collect::<BTreeSet<_>>().into_iter())
        .filter(|&path| ours.get(path) != upstream.get(path))
        .map(|path| format!("{path}: ours {:?}, upstream {:?}", ours.get(path), upstream.get(path)))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn an_optional_spec_reads_as_its_default() {
    let bare = serde_json::json!({"metadata": {"name": "a"}});
    let cluster: ocm::ManagedCluster = serde_json::from_value(bare.clone()).unwrap();
    assert_eq!(cluster.spec.lease_duration_seconds, 60);
    let set: ocm::ManagedClusterSet = serde_json::from_value(bare.clone()).unwrap();
    assert_eq!(set.spec.cluster_selector.selector_type, ocm::SelectorType::ExclusiveClusterSetLabel);
    serde_json::from_value::<ocm::ManagedClusterSetBinding>(bare.clone()).unwrap();
    serde_json::from_value::<ocm::ClusterClaim>(bare).unwrap();
}
