//! Renders a chart as `helm install` would, and marks the objects so that Helm can take them over.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use gotmpl::{Template, TemplateError};
use serde_json::{Value, json};

use crate::{chart::Chart, functions};

/// The Secret from which an agent that Berth has installed takes its join token.
pub const AGENT_TOKEN_SECRET: &str = "berth-agent-token";
/// On an agent's pod template: the ID of its latest token. An agent reads its token at its start, so a new ID restarts it.
pub const TOKEN_ID_ANNOTATION: &str = "berth.dev/token-id";
/// Stands in where the cluster's version is not known.
const CURRENT_KUBERNETES: &str = "v1.34.0";

/// A chart with its values, for one namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub chart: Chart,
    pub namespace: String,
    /// Those that differ from the chart's own.
    pub values: Value,
}

impl Release {
    /// The objects to apply, in order. The namespace comes first, and Helm's hooks are left out.
    ///
    /// `kubernetes` is the cluster's version, if it is known. `token_id` is that of an agent's latest token.
    pub fn render(&self, kubernetes: Option<&str>, token_id: Option<&str>) -> Result<Vec<Value>> {
        let context = gotmpl::to_value(&self.context(kubernetes.unwrap_or(CURRENT_KUBERNETES))?)?;
        let mut objects = Vec::new();
        for (path, _) in templates(self.chart).filter(|(path, _)| path.ends_with(".yaml")) {
            let text =
                compiled(self.chart).execute_template_to_string(path, &context).map_err(|error| match error {
                    TemplateError::Exec(message) => anyhow!(message),
                    other => anyhow!("{path}: {other}"),
                })?;
            // The parser's message could quote a Secret.
            let documents = serde_saphyr::from_multiple::<Value>(&text).ok();
            objects.extend(documents.with_context(|| format!("the values make {path} invalid YAML"))?);
        }
        objects.retain(|object| object.is_object() && object["metadata"]["annotations"].get("helm.sh/hook").is_none());
        for object in &mut objects {
            self.mark_for_helm(&mut object["metadata"]);
            if token_id.is_some() && object["kind"] == "Deployment" && object["metadata"]["name"] == self.chart.name() {
                object["spec"]["template"]["metadata"]["annotations"][TOKEN_ID_ANNOTATION] = json!(token_id);
            }
        }
        // A pod must not start before it has its permissions.
        objects.sort_by_key(|object| (object["kind"] != "Namespace", object["kind"] == "Deployment"));
        let metadata = json!({"name": self.namespace, "labels": {"app.kubernetes.io/part-of": "berth"}});
        objects.insert(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        Ok(objects)
    }

    /// Selects the objects of this chart's release, whoever has installed them.
    pub fn selector(chart: Chart) -> String {
        format!("app.kubernetes.io/name={},app.kubernetes.io/part-of=berth", chart.name())
    }

    fn context(&self, kubernetes: &str) -> Result<Value> {
        ensure!(self.values.is_object(), "the values must be a map");
        let metadata: Value = serde_saphyr::from_str(self.chart.file("Chart.yaml"))?;
        let mut values = self.chart.defaults()?;
        json_patch::merge(&mut values, &self.values);
        Ok(json!({
            "Chart": {"Name": metadata["name"], "AppVersion": metadata["appVersion"]},
            "Release": {"Name": self.chart.name(), "Namespace": self.namespace, "IsInstall": true},
            "Capabilities": {"KubeVersion": {"Version": kubernetes}},
            "Files": BTreeMap::from_iter(self.chart.files().iter().copied()),
            "Values": values,
        }))
    }

    /// Helm adopts an object that has these marks.
    fn mark_for_helm(&self, metadata: &mut Value) {
        metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
        metadata["annotations"]["meta.helm.sh/release-name"] = self.chart.name().into();
        metadata["annotations"]["meta.helm.sh/release-namespace"] = self.namespace.as_str().into();
    }
}

/// Lays `over` on top of `values`, as a further file of values does. A null stays, to remove the chart's default.
pub fn merge_values(values: &mut Value, over: &Value) {
    match (values, over) {
        (Value::Object(values), Value::Object(over)) => {
            over.iter().for_each(|(key, value)| merge_values(values.entry(key).or_insert(Value::Null), value));
        }
        (values, over) => values.clone_from(over),
    }
}

/// The Secret [`AGENT_TOKEN_SECRET`].
pub fn token_secret(namespace: &str, token: &str) -> Value {
    let metadata = json!({"name": AGENT_TOKEN_SECRET, "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"token": BASE64_STANDARD.encode(token)}})
}

fn templates(chart: Chart) -> impl Iterator<Item = (&'static str, &'static str)> {
    chart.files().iter().copied().filter(|(path, _)| path.starts_with("templates/"))
}

fn compiled(chart: Chart) -> &'static Template {
    static HUB: LazyLock<Template> = LazyLock::new(|| compile(Chart::Hub));
    static AGENT: LazyLock<Template> = LazyLock::new(|| compile(Chart::Agent));
    match chart {
        Chart::Hub => &HUB,
        Chart::Agent => &AGENT,
    }
}

fn compile(chart: Chart) -> Template {
    let empty = functions::template(move |name, context| compiled(chart).execute_template_to_string(name, context));
    let parsed = templates(chart).try_fold(empty, |template, (path, text)| {
        if path.ends_with(".tpl") {
            template.parse(text)
        } else {
            template.parse(&format!("{{{{define {path:?}}}}}{text}{{{{end}}}}"))
        }
    });
    parsed.expect("the charts' templates are valid")
}
