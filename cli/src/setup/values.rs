//! The values with which `berth install` and `berth join` render a chart.
//!
//! They are kept in the cluster, so a later run changes only what its flags name, and Helm can take over with the same.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_charts::{Chart, Release, merge_values};
use berth_crds::{berth::Mode, image, names};
use berth_runtime::{release::request, store};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::input;

const KEY: &str = "values.yaml";
const MAX_FILE_BYTES: u64 = 256 * 1024;

/// The flags that set values of the agent's chart.
#[derive(clap::Args)]
pub struct AgentValues {
    /// The most that any policy may do in the cluster: Audit, Enforce or Evict [default: Enforce]
    #[arg(long, value_name = "MODE")]
    max_mode: Option<Mode>,
    /// The namespaces in which a ClusterImport may read the kubeconfigs of hosted clusters [default: none]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = |name: &str| names::dns_label(name).map(|()| name.to_owned()))]
    import_namespaces: Option<Vec<String>>,
}

impl AgentValues {
    pub fn is_given(&self) -> bool {
        self.max_mode.is_some() || self.import_namespaces.is_some()
    }

    /// Adds them to `values`.
    pub fn over(&self, mut values: Value) -> Value {
        if let Some(mode) = self.max_mode {
            values["maxMode"] = json!(mode);
        }
        if let Some(namespaces) = &self.import_namespaces {
            values["importNamespaces"] = json!(namespaces);
        }
        values
    }
}

/// The values in the file, if there is one, with those for the image, if there is one.
pub fn given(chart: Chart, file: Option<&Path>, image: Option<&str>) -> Result<Value> {
    let mut values = match file {
        Some(file) => read(chart, file).with_context(|| format!("cannot use --values {}", file.display()))?,
        None => json!({}),
    };
    if let Some(image) = image {
        merge_values(&mut values, &of_image(image));
    }
    Ok(values)
}

pub fn of_image(image: &str) -> Value {
    let (repository, tag) = image::split(image);
    json!({"image": {"repository": repository, "tag": tag}})
}

fn read(chart: Chart, file: &Path) -> Result<Value> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it has more than {MAX_FILE_BYTES} bytes; name a file of Helm values"
    );
    let mut values = json!({});
    for document in input::values(&file.display().to_string(), bytes, &mut input::Warnings::default())? {
        ensure!(document.is_object(), "it is not a map; write it as the chart's values.yaml");
        merge_values(&mut values, &document);
    }
    validate(chart, &values)?;
    ensure!(
        values["token"].as_str().is_none_or(str::is_empty),
        "it has a token, and this command makes its own; remove it"
    );
    Ok(values)
}

fn validate(chart: Chart, values: &Value) -> Result<()> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    let url = "urn:berth:values";
    compiler.add_resource(url, serde_json::from_str(chart.schema())?).map_err(|error| anyhow!("{error}"))?;
    let schema = compiler.compile(url, &mut schemas).map_err(|error| anyhow!("{error}"))?;
    let (mut set, defaults) = (values.clone(), chart.defaults()?);
    if let Some(for_guests) = set.get_mut("importValues") {
        drop_removals(for_guests, &defaults);
    }
    drop_removals(&mut set, &defaults);
    schemas.validate(&set, schema).map_err(|error| {
        let faults = Vec::from_iter(error.causes.iter().map(ToString::to_string)).join("; ");
        anyhow!("{}; see the values.yaml of the chart {}", faults.replace('\n', " "), chart.name())
    })
}

/// A null removes a default list or map. In place of a single value it is a blank, which stays for the schema to refuse.
fn drop_removals(values: &mut Value, defaults: &Value) {
    let Some(values) = values.as_object_mut() else { return };
    values.retain(|key, value| {
        let default = &defaults[key];
        if default.is_object() {
            drop_removals(value, default);
        }
        !value.is_null() || default.is_string() || default.is_number() || default.is_boolean()
    });
}

fn secret_name(chart: Chart) -> String {
    format!("{}-install", chart.name())
}

/// The values of the last run, if there was one.
pub async fn stored(client: &Client, chart: Chart, namespace: &str) -> Result<Option<Value>> {
    let (secrets, name) = (Api::<Secret>::namespaced(client.clone(), namespace), secret_name(chart));
    let Some(secret) = request(&format!("read the Secret {name}"), secrets.get_opt(&name)).await? else {
        return Ok(None);
    };
    let values = store::text(&secret, KEY).and_then(|text| serde_saphyr::from_str(text).ok()).filter(Value::is_object);
    values
        .map(Some)
        .with_context(|| format!("the Secret {namespace}/{name} is damaged; delete it, and give all values again"))
}

/// The Secret that keeps the release's values. Its labels make it go with the release.
pub fn to_secret(release: &Release) -> Result<Value> {
    let labels = json!({"app.kubernetes.io/name": release.chart.name(), "app.kubernetes.io/part-of": "berth"});
    let metadata = json!({"name": secret_name(release.chart), "namespace": release.namespace, "labels": labels});
    let text = serde_saphyr::to_string(&release.values)?;
    Ok(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {KEY: BASE64_STANDARD.encode(text)}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_values_is_checked_against_the_charts_schema() {
        let cases = [
            ("", Ok(json!({}))),
            ("\u{feff}# none\r\nreplicas: 1\r\nresources: null\r\n", Ok(json!({"replicas": 1, "resources": null}))),
            ("replica: 1", Err("'replica'")),
            ("importValues: {maxMode: evict}", Err("/importValues/maxMode")),
            ("maxMode:", Err("/maxMode")),
            ("importValues: {image: {pullPolicy: }}", Err("/importValues/image/pullPolicy")),
            ("resources: {requests: {cpu: }}", Ok(json!({"resources": {"requests": {"cpu": null}}}))),
            ("- a", Err("not a map")),
            ("token: a", Err("makes its own")),
        ];
        for (text, expected) in cases {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            match (read(Chart::Agent, file.path()), expected) {
                (Ok(values), Ok(expected)) => assert_eq!(values, expected),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (got, _) => panic!("{text}: {got:?}"),
            }
        }
    }
}
