//! Turns the bytes of one file into objects.

use std::{ops::Range, sync::Arc};

use anyhow::{bail, ensure};
use serde_json::Value;

use super::{document::Document, json, origin::Origin, warnings::Warnings, yaml};

/// The error for a document with neither `apiVersion` nor `kind`.
#[derive(Debug, thiserror::Error)]
#[error("{0}: this is not a Kubernetes object; it needs apiVersion and kind")]
pub struct NoObject(String);

/// Is given each object as soon as it is parsed.
pub type Take<'a> = &'a mut dyn FnMut(Document);

/// Every object in the file, in order.
pub fn documents(name: &str, bytes: Vec<u8>, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
    let mut documents = Vec::new();
    each_document(name, bytes, warnings, &mut |document| documents.push(document))?;
    Ok(documents)
}

/// Gives `take` every object in the file, in order. Of a JSON file, only one object at a time is in its parsed form.
pub fn each_document(name: &str, bytes: Vec<u8>, warnings: &mut Warnings, take: Take) -> anyhow::Result<()> {
    let text = decode(name, bytes, warnings)?;
    let mut origin_of = Origin::within(name, text.clone());
    if !json::is_json(&text) {
        let mut values = yaml::values(name, &text, warnings)?.into_iter();
        return values.try_for_each(|(start, value)| unlist(value, origin_of(start..text.len()), take));
    }
    for range in json::value_ranges(name, &text)? {
        let Some(list) = json::List::of(&text[range.clone()]) else {
            let origin = origin_of(range);
            unlist(json::value(&origin)?, origin, take)?;
            continue;
        };
        for item in list.items {
            let origin = origin_of(json::item_range(&text, item));
            unlist(typed(json::value(&origin)?, &list.api_version, &list.kind), origin, take)?;
        }
    }
    Ok(())
}

/// Each YAML document of a file that holds no Kubernetes objects.
pub fn values(name: &str, bytes: Vec<u8>, warnings: &mut Warnings) -> anyhow::Result<Vec<Value>> {
    let text = decode(name, bytes, warnings)?;
    Ok(yaml::values(name, &text, warnings)?.into_iter().map(|(_, value)| value).collect())
}

/// Every document in the file with its exact text, for a caller that rewrites the file. This scans YAML twice.
pub fn sources(name: &str, bytes: Vec<u8>, warnings: &mut Warnings) -> anyhow::Result<Vec<Source>> {
    let text = decode(name, bytes, warnings)?;
    let mut origin_of = Origin::within(name, text.clone());
    if json::is_json(&text) {
        let origins = json::value_ranges(name, &text)?.into_iter().map(origin_of);
        return origins.map(|origin| Source::new(json::value(&origin)?, origin)).collect();
    }
    let mut values = yaml::values(name, &text, warnings)?.into_iter().peekable();
    let source = |range: Range<usize>| {
        let value = values.next_if(|(start, _)| *start < range.end).map(|(_, value)| value);
        Source::new(value.unwrap_or_default(), origin_of(range))
    };
    yaml::document_ranges(&text).into_iter().map(source).collect()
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
        unlist(value, origin.clone(), &mut |document| documents.push(document))?;
        Ok(Self { origin, is_list, documents })
    }
}

fn is_list(value: &Value) -> bool {
    value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some()
}

/// Gives `take` the object, or each of its items if it is a List.
fn unlist(mut value: Value, origin: Origin, take: Take) -> anyhow::Result<()> {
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
    if !is_list(&value) {
        take(Document::new(value, origin));
        return Ok(());
    }
    let items = match value["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => bail!("{}: items must be a list", origin.at(&["items".into()])),
    };
    items
        .into_iter()
        .enumerate()
        .try_for_each(|(index, item)| unlist(typed(item, &api, &kind), origin.item(index), take))
}

/// The API server leaves the type out of the items of a typed list.
fn typed(mut item: Value, api: &str, list_kind: &str) -> Value {
    let kind = list_kind.strip_suffix("List").filter(|kind| !kind.is_empty());
    if let Some((fields, kind)) = item.as_object_mut().zip(kind) {
        fields.entry("apiVersion").or_insert_with(|| api.into());
        fields.entry("kind").or_insert_with(|| kind.into());
    }
    item
}
