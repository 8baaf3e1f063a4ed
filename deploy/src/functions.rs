//! The functions that Helm adds to Go's templates, as far as Berth's charts use them. A test compares what the charts
//! render here with what Helm renders.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use gotmpl::{Template, TemplateError, Value};
use regex_automata::meta::Regex;
use serde_json::json;

type Function = fn(&[Value]) -> Result<Value>;

const FUNCTIONS: &[(&str, Function)] = &[
    ("append", |args| Ok(list([items(arg(args, 0)), &args[1..]].concat()))),
    ("b64enc", |args| Ok(string(BASE64_STANDARD.encode(text(args, 0))))),
    ("concat", |args| Ok(list(args.iter().flat_map(items).cloned()))),
    ("default", |args| Ok(arg(args, usize::from(arg(args, 1).is_truthy())).clone())),
    ("dict", |args| Ok(map(args.chunks(2).map(|pair| (text(pair, 0).into(), arg(pair, 1).clone()))))),
    ("dig", dig),
    ("fail", |args| bail!(text(args, 0))),
    ("fromYaml", |args| Ok(gotmpl::to_value(&serde_saphyr::from_str::<serde_json::Value>(&text(args, 0))?)?)),
    ("get", |args| Ok(arg(args, 0).field(&text(args, 1)).cloned().unwrap_or(string("")))),
    ("has", |args| Ok(Value::Bool(items(arg(args, 1)).contains(arg(args, 0))))),
    ("indent", |args| Ok(string(indent(args)?))),
    ("int", |args| Ok(Value::Int(arg(args, 0).as_int().context("it is no integer")?))),
    ("join", |args| Ok(string(Vec::from_iter(items(arg(args, 1)).iter().map(Value::to_string)).join(&text(args, 0))))),
    ("list", |args| Ok(list(args.to_vec()))),
    // As with `helm template`, no object is found.
    ("lookup", |_| Ok(map([]))),
    // The charts merge only flat maps, in which the first value of a key wins.
    ("merge", |args| Ok(map(args.iter().rev().flat_map(entries)))),
    ("nindent", |args| Ok(string(format!("\n{}", indent(args)?)))),
    ("pick", |args| Ok(map(entries(arg(args, 0)).filter(|(key, _)| args[1..].contains(&string(key.clone())))))),
    ("quote", |args| Ok(string(json!(text(args, 0)).to_string()))),
    ("regexMatch", |args| Ok(Value::Bool(Regex::new(&text(args, 0))?.is_match(&text(args, 1))))),
    ("regexReplaceAll", |args| {
        let (regex, whole) = (Regex::new(&text(args, 0))?, text(args, 1));
        Ok(string(Vec::from_iter(regex.split(&whole).map(|span| &whole[span.range()])).join(&text(args, 2))))
    }),
    ("replace", |args| Ok(string(text(args, 2).replace(&text(args, 0), &text(args, 1))))),
    ("required", |args| Some(arg(args, 1).clone()).filter(Value::is_truthy).with_context(|| text(args, 0))),
    ("semverCompare", |args| {
        let constraint = text(args, 0);
        let least = constraint.strip_prefix(">=").context("only >= is known")?;
        Ok(Value::Bool(minor_version(&text(args, 1))? >= minor_version(least)?))
    }),
    ("sha256sum", |args| Ok(string(hex::encode(digest(&SHA256, text(args, 0).as_bytes()))))),
    ("ternary", |args| Ok(arg(args, usize::from(!arg(args, 2).is_truthy())).clone())),
    ("toJson", to_json),
    ("toString", |args| Ok(string(text(args, 0)))),
    // JSON is YAML too.
    ("toYaml", to_json),
    ("trim", |args| Ok(string(text(args, 0).trim()))),
    ("uniq", |args| {
        let all = items(arg(args, 0));
        Ok(list(
            all.iter().enumerate().filter(|(index, item)| !all[..*index].contains(item)).map(|(_, item)| item.clone()),
        ))
    }),
];

/// A template that knows these functions. `include` renders a named template.
pub fn template(include: impl Fn(&str, &Value) -> gotmpl::Result<String> + Send + Sync + 'static) -> Template {
    let template =
        Template::new("chart").func("include", move |args| include(&text(args, 0), arg(args, 1)).map(string));
    FUNCTIONS.iter().fold(template, |template, (name, function)| {
        template.func(name, |args| function(args).map_err(|error| TemplateError::Exec(error.to_string())))
    })
}

fn arg(args: &[Value], index: usize) -> &Value {
    args.get(index).unwrap_or(&Value::Nil)
}

fn text(args: &[Value], index: usize) -> String {
    match arg(args, index) {
        Value::Nil => String::new(),
        value => value.to_string(),
    }
}

fn items(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { &[] }
}

fn entries(value: &Value) -> impl Iterator<Item = (Arc<str>, Value)> {
    let map = if let Value::Map(map) = value { Some(&**map) } else { None };
    map.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()))
}

fn string(text: impl Into<Arc<str>>) -> Value {
    Value::String(text.into())
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

fn map(entries: impl IntoIterator<Item = (Arc<str>, Value)>) -> Value {
    Value::Map(Arc::new(entries.into_iter().collect()))
}

fn dig(args: &[Value]) -> Result<Value> {
    let [path @ .., fallback, root] = args else { bail!("dig needs a default and a map") };
    Ok(path.iter().try_fold(root, |value, key| value.field(key.as_str()?)).unwrap_or(fallback).clone())
}

fn indent(args: &[Value]) -> Result<String> {
    let padding = " ".repeat(arg(args, 0).as_int().context("it is no integer")?.try_into()?);
    Ok(format!("{padding}{}", text(args, 1).replace('\n', &format!("\n{padding}"))))
}

fn to_json(args: &[Value]) -> Result<Value> {
    fn convert(value: &Value) -> serde_json::Value {
        match value {
            Value::Bool(flag) => json!(flag),
            Value::Int(number) => json!(number),
            Value::Uint(number) => json!(number),
            Value::Float(number) => json!(number),
            Value::String(text) => json!(text),
            Value::List(items) => items.iter().map(convert).collect(),
            Value::Map(map) => map.iter().map(|(key, value)| (key.to_string(), convert(value))).collect(),
            _ => serde_json::Value::Null,
        }
    }
    Ok(string(convert(arg(args, 0)).to_string()))
}

/// The first two numbers of a version such as `v1.30.2-gke.1`.
fn minor_version(version: &str) -> Result<Vec<u32>> {
    let numbers =
        Vec::from_iter(version.trim_start_matches('v').split('.').take(2).map_while(|part| part.parse().ok()));
    ensure!(numbers.len() == 2, "the version of Kubernetes cannot be read");
    Ok(numbers)
}
