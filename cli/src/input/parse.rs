//! Turns the bytes of one file into objects.

use std::{ops::Range, sync::Arc};

use anyhow::{anyhow, bail, ensure};
use serde_json::Value;

use super::{document::Document, origin::Origin, warnings::Warnings, yaml};

/// The error for a document with neither `apiVersion` nor `kind`.
#[derive(Debug, thiserror::Error)]
#[error("{0}: this is not a Kubernetes object; it needs apiVersion and kind")]
pub struct NoObject(String);

/// Every object in the file, in order.
pub fn documents(name: &str, bytes: Vec<u8>, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
    let text = decode(name, bytes, warnings)?;
    let values = if is_json(&text) {
        json_values(name, &text)?
    } else {
        let values = yaml::values(name, &text, warnings)?;
        values.into_iter().map(|(start, value)| (start..text.len(), value)).collect()
    };
    let mut origin_of = Origin::within(name, text);
    let mut documents = Vec::new();
    for (range, value) in values {
        unlist(value, origin_of(range), &mut documents)?;
    }
    Ok(documents)
}

/// Each YAML document of a file that holds no Kubernetes objects.
pub fn values(name: &str, bytes: Vec<u8>, warnings: &mut Warnings) -> anyhow::Result<Vec<Value>> {
    let text = decode(name, bytes, warnings)?;
    Ok(yaml::values(name, &text, warnings)?.into_iter().map(|(_, value)| value).collect())
}

/// Every document in the file with its exact text, for a caller that rewrites the file. This scans YAML twice.
pub fn sources(name: &str, bytes: Vec<u8>, warnings: &mut Warnings) -> anyhow::Result<Vec<Source>> {
    let text = decode(name, bytes, warnings)?;
    let values = if is_json(&text) {
        json_values(name, &text)?
    } else {
        let mut values = yaml::values(name, &text, warnings)?.into_iter().peekable();
        let with_value = |range: Range<usize>| {
            let value = values.next_if(|(start, _)| *start < range.end).map(|(_, value)| value);
            (range, value.unwrap_or_default())
        };
        yaml::document_ranges(&text).into_iter().map(with_value).collect()
    };
    let mut origin_of = Origin::within(name, text);
    values.into_iter().map(|(range, value)| Source::new(value, origin_of(range))).collect()
}

/// The file's text, in which every line ends in a line feed.
fn decode(name: &str, bytes: Vec<u8>, warnings: &mut Warnings) -> anyhow::Result<Arc<String>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // A dump is large, so a file that is its own text is not copied.
    let mut text = if std::ptr::eq(text.as_bytes(), &*bytes) { String::from_utf8(bytes)? } else { text.into_owned() };
    // Files that were joined with `cat` have their byte order marks inside.
    for line_end in ["\r\n", "\r", "\n\u{feff}"] {
        if text.contains(line_end) {
            text = text.replace(line_end, "\n");
        }
    }
    let malformed_at = if is_malformed { text.find(char::REPLACEMENT_CHARACTER) } else { None };
    if let Some(position) = text.find('\0').or(malformed_at) {
        let line = text[..position].matches('\n').count() + 1;
        bail!("{name}:{line}: this is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8");
    }
    if !text.ends_with('\n') {
        text.push('\n');
    }
    if text.trim().is_empty() {
        warnings.add(&Origin::named(&format!("{name}:1")), &[], "the file is empty; check what wrote it");
    }
    Ok(Arc::new(text))
}

/// JSON gets its own parser, which is several times faster and also reads several values in a row, as `jq` prints them.
///
/// A file is JSON if it opens with a bracket and a quoted key, and has no document marker.
fn is_json(text: &str) -> bool {
    const BRACKETS: [char; 2] = ['{', '['];
    let text = text.trim_start();
    let inside = text.trim_start_matches(|character: char| BRACKETS.contains(&character) || character.is_whitespace());
    text.starts_with(BRACKETS) && inside.starts_with('"') && !text.contains("\n---")
}

fn json_values(name: &str, text: &str) -> anyhow::Result<Vec<(Range<usize>, Value)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let mut values = Vec::new();
    let mut start = 0;
    while let Some(value) = stream.next() {
        let value = value.map_err(|error| {
            let advice = "correct the JSON there, or begin the file with the line --- to read it as YAML";
            anyhow!("{name}:{}: {error}; {advice}", error.line())
        })?;
        values.push((start..stream.byte_offset(), value));
        start = stream.byte_offset();
    }
    Ok(values)
}

/// One YAML document or JSON value of a file, with the objects in it. One that holds only comments has none.
pub struct Source {
    pub origin: Origin,
    pub is_list: bool,
    pub documents: Vec<Document>,
}

impl Source {
    fn new(value: Value, origin: Origin) -> anyhow::Result<Self> {
        let is_list = is_list(&value);
        let mut documents = Vec::new();
        unlist(value, origin.clone(), &mut documents)?;
        Ok(Self { origin, is_list, documents })
    }
}

fn is_list(value: &Value) -> bool {
    value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some()
}

/// Adds the object to `documents`, or each of its items if it is a List.
fn unlist(mut value: Value, origin: Origin, documents: &mut Vec<Document>) -> anyhow::Result<()> {
    if value.is_null() {
        return Ok(());
    }
    let [api, kind] = ["apiVersion", "kind"].map(|field| value[field].as_str().unwrap_or_default().to_owned());
    ensure!(!api.is_empty() || !kind.is_empty(), NoObject(origin.at(&[])));
    ensure!(
        !api.is_empty() && !kind.is_empty(),
        "{}: this is not a Kubernetes object; it needs apiVersion and kind",
        origin.at(&[])
    );
    let Some(item_kind) = kind.strip_suffix("List").filter(|_| is_list(&value)) else {
        documents.push(Document { object: value, origin });
        return Ok(());
    };
    let items = match value["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => bail!("{}: items must be a list", origin.at(&["items".into()])),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        // The API server leaves the type out of the items of a typed list.
        if let Some(item) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            item.entry("apiVersion").or_insert_with(|| api.clone().into());
            item.entry("kind").or_insert_with(|| item_kind.into());
        }
        unlist(item, origin.item(index), documents)?;
    }
    Ok(())
}
