//! Each CRD and each chart takes what it took in the release, and gives it the same meaning.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::*;

fn read(path: &Path) -> Value {
    std::fs::read_to_string(path).map_or(Value::Null, |text| documents(&text).unwrap().remove(0))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Notes where `now` refuses, prunes or defaults otherwise than `was`. An unknown keyword counts as a restriction.
fn compare(path: &str, was: &Value, now: &Value, breaks: &mut Breaks) {
    let (Some(old), Some(new)) = (was.as_object(), now.as_object()) else {
        return breaks.extend((was.is_object() || was != now).then(|| (path.into(), "is gone".into())));
    };
    for keyword in std::collections::BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let (was, now) = (&was[keyword], &now[keyword]);
        let holds = match keyword.as_str() {
            "properties" => {
                for (field, schema) in was.as_object().into_iter().flatten() {
                    compare(&format!("{path}.{field}"), schema, &now[field], breaks);
                }
                true
            }
            "items" | "additionalProperties" if was.is_object() => {
                compare(&format!("{path}[]"), was, now, breaks);
                true
            }
            _ if was == now => true,
            "description" | "title" => true,
            // Only the hub writes a status.
            "default" => path.ends_with(".status") && was.is_null(),
            "type" | "x-kubernetes-list-type" | "x-kubernetes-list-map-keys" => false,
            "nullable" | "x-kubernetes-preserve-unknown-fields" | "x-kubernetes-int-or-string" => *now == true,
            "required" | "x-kubernetes-validations" => items(now).iter().all(|item| items(was).contains(item)),
            _ if now.is_null() => true,
            _ if was.is_null() => false,
            "enum" => items(was).iter().all(|value| items(now).contains(value)),
            limit if limit.starts_with("max") => now.as_f64() >= was.as_f64(),
            limit if limit.starts_with("min") => now.as_f64() <= was.as_f64(),
            _ => false,
        };
        breaks.extend((!holds).then(|| (path.into(), format!("had the {keyword} {was}, and has {now}"))));
    }
}

/// What a client addresses a kind by.
fn addresses(crd: &Value) -> Surface {
    let (spec, kind) = (&crd["spec"], crd["spec"]["names"]["kind"].as_str().unwrap_or_default());
    let mut surface = Surface::from([(kind.to_owned(), json!([crd["metadata"]["name"], spec["scope"]]).to_string())]);
    surface.extend(items(&spec["names"]["shortNames"]).iter().map(|name| (format!("{kind} as {name}"), String::new())));
    for version in items(&spec["versions"]) {
        let shape = json!([version["served"], version["subresources"]]);
        surface.insert(format!("{kind} {}", version["name"]), shape.to_string());
    }
    surface
}

/// Compares the schema of each version that `was` serves.
pub fn compare_versions(was: &Value, now: &Value, breaks: &mut Breaks) {
    let kind = was["spec"]["names"]["kind"].as_str().unwrap();
    for old in items(&was["spec"]["versions"]) {
        let name = if old["storage"] == true { kind.to_owned() } else { format!("{kind} {}", old["name"]) };
        let new = items(&now["spec"]["versions"]).iter().find(|new| new["name"] == old["name"]).unwrap_or(&Value::Null);
        compare(&name, &old["schema"]["openAPIV3Schema"], &new["schema"]["openAPIV3Schema"], breaks);
    }
}

#[test]
fn crds_take_what_they_took() {
    let Some(release) = Release::find() else { return };
    let (mut found, mut released, mut current) = (Breaks::new(), Surface::new(), Surface::new());
    let files = release.source.join("crds").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml")) {
        let (was, now) = (read(&file), read(&Path::new(ROOT).join("crds").join(file.file_name().unwrap())));
        released.extend(addresses(&was));
        current.extend(addresses(&now));
        compare_versions(&was, &now, &mut found);
    }
    assert_upgrade_steps_cover(&[found, breaks(&released, &current)].concat());
}

fn add_defaults(defaults: &mut Surface, path: &str, value: &Value) {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().for_each(|(key, field)| add_defaults(defaults, &format!("{path}.{key}"), field)),
        None => drop(defaults.insert(path.into(), value.to_string())),
    }
}

#[test]
fn charts_take_the_values_that_they_took() {
    let Some(release) = Release::find() else { return };
    let mut found = Breaks::new();
    for chart in ["berth-hub", "berth-agent"] {
        let [was, now] = [&*release.source, Path::new(ROOT)]
            .map(|root| read(&root.join(format!("deploy/{chart}/values.schema.json"))));
        assert!(was.is_object());
        compare(chart, &was, &now, &mut found);
        let [was, now] = [&*release.source, Path::new(ROOT)].map(|root| {
            let mut defaults = Surface::new();
            add_defaults(&mut defaults, chart, &read(&root.join(format!("deploy/{chart}/values.yaml"))));
            defaults
        });
        found.extend(breaks(&was, &now));
    }
    assert_upgrade_steps_cover(&found);
}

#[test]
fn a_schema_may_only_loosen() {
    let was = json!({"type": "object", "required": ["a"], "properties": {
        "a": {"type": "string", "enum": ["x", "y"], "default": "x", "maxLength": 5},
        "b": {"type": "array", "items": {"type": "integer", "minimum": 1}},
    }});
    let cases = [
        ("/properties/c", json!({"type": "string"}), None),
        ("/required", json!([]), None),
        ("/properties/a/enum", json!(["x", "y", "z"]), None),
        ("/properties/a/maxLength", json!(6), None),
        ("/properties/a/description", json!("A."), None),
        ("/properties/b/items/minimum", Value::Null, None),
        ("/required", json!(["a", "b"]), Some("K")),
        ("/x-kubernetes-validations", json!([{"rule": "false"}]), Some("K")),
        ("/properties/a", Value::Null, Some("K.a")),
        ("/properties/a/type", json!("integer"), Some("K.a")),
        ("/properties/a/enum", json!(["x"]), Some("K.a")),
        ("/properties/a/default", Value::Null, Some("K.a")),
        ("/properties/a/maxLength", json!(4), Some("K.a")),
        ("/properties/a/pattern", json!("^x"), Some("K.a")),
        ("/properties/b/items/minimum", json!(2), Some("K.b[]")),
    ];
    for (pointer, value, broken) in cases {
        let (mut now, mut found, (parent, key)) = (was.clone(), Breaks::new(), pointer.rsplit_once('/').unwrap());
        now.pointer_mut(parent).unwrap()[key] = value;
        compare("K", &was, &now, &mut found);
        assert_eq!(Vec::from_iter(found.iter().map(|(name, _)| name)), Vec::from_iter(broken), "{pointer}");
    }
}

/// An older replica that restarts would otherwise write its own schema back, and that prunes the new fields.
#[test]
fn no_crd_has_changed_since_the_revision_was_raised() {
    // The release is built from the history that this reads.
    let Some(_) = Release::find() else { return };
    let git = |args: &[&str]| {
        let output = Command::new("git").args(args).current_dir(ROOT).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let file = "runtime/src/install.rs";
    let revision = |text: String| -> u32 {
        text.split("const REVISION: u32 = ").nth(1).and_then(|rest| rest.split(';').next()?.parse().ok()).unwrap()
    };
    let raised = git(&["log", "-1", "--format=%H", "-G^const REVISION", "--", file]).trim().to_owned();
    let [before, committed] =
        [format!("{raised}^"), raised.clone()].map(|commit| revision(git(&["show", &format!("{commit}:{file}")])));
    let current = revision(std::fs::read_to_string(format!("{ROOT}/{file}")).unwrap());
    assert!(before < committed && committed <= current, "REVISION in {file} must only rise");
    let changed = git(&["diff", "--name-only", &raised, "--", ":(glob)crds/*.yaml"]);
    assert!(
        current > committed || changed.is_empty(),
        "raise REVISION in {file}, since these have changed:\n{changed}"
    );
}
