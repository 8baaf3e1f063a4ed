//! Writes YAML that differs from its source as little as it can.
//!
//! An unchanged document is copied. A changed one is edited line by line if that is possible, and is otherwise
//! serialised again with its fields in their old order.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::v1alpha1;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{DoubleQuoted, SerializerOptions};

use super::converted::Converted;
use crate::input::{self, Document, Outline, Source, Step, Warnings};

pub fn yaml(converted: &[Converted], warnings: &mut Warnings) -> anyhow::Result<String> {
    let mut documents = Vec::new();
    for Converted { source, changed, .. } in converted {
        let text = source.origin.text();
        // kubectl takes a stream that starts with a brace for JSON, and a terminal obeys control characters.
        let reusable = !text.trim_start().starts_with('{') && !text.contains(is_unprintable);
        let kept = match &source.documents[..] {
            [] if !source.is_list => Some(comments(text.lines())),
            _ if !reusable => None,
            _ if !changed => Some(text.to_owned()),
            [document] if !source.is_list => edit(document),
            _ => None,
        };
        let text = kept.map_or_else(|| rewrite(source, warnings), Ok)?;
        documents.extend((!text.is_empty()).then(|| text.trim_start_matches('\n').to_owned()));
    }
    Ok(documents.join("---\n"))
}

fn is_unprintable(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}

fn comments<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let comments = lines.map(str::trim_start).filter(|line| line.starts_with('#'));
    comments.map(|line| line.replace(is_unprintable, " ") + "\n").collect()
}

/// Changes the version and the prioritizers' names in the text. `None` unless the result parses as the new object.
fn edit(document: &Document) -> Option<String> {
    let mut lines = Vec::from_iter(document.origin.text().split_inclusive('\n').map(String::from));
    let line = lines.get_mut(document.origin.outline(&["apiVersion".into()]).line.checked_sub(1)?)?;
    *line = line.replacen(v1alpha1::API_VERSION, v1alpha1::STORAGE_API_VERSION, 1);
    let entries = document.origin.outline(&["spec", "prioritizerPolicy", "configurations"].map(Step::from));
    let entries = entries.children.iter().filter(|_| &*entries.key == "configurations");
    for name in entries.filter_map(|entry| entry.child(&"name".into())) {
        let line = lines.get_mut(name.line.checked_sub(1)?)?;
        let (before, after) = line.split_once("name:")?;
        let indent = " ".repeat(before.len() + 2);
        *line = format!("{before}scoreCoordinate:\n{indent}type: BuiltIn\n{indent}builtIn:{after}");
    }
    let text = lines.concat();
    let mut warnings = Warnings::default();
    let read = input::sources("", text.clone().into(), &mut warnings);
    warnings.take();
    (read.ok()?.first()?.documents.first()?.object == document.object).then_some(text)
}

fn rewrite(source: &Source, warnings: &mut Warnings) -> anyhow::Result<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct List<'a> {
        api_version: &'a str,
        kind: &'a str,
        items: Vec<Ordered<'a>>,
    }
    let mut options = SerializerOptions::default();
    options.folded_wrap_chars = usize::MAX / 2;
    let items = Vec::from_iter(
        source.documents.iter().map(|document| Ordered(&document.object, Some(document.origin.outline(&[])))),
    );
    let body = match &items[..] {
        [object] if !source.is_list => serde_saphyr::to_string_with_options(object, options)?,
        _ => serde_saphyr::to_string_with_options(&List { api_version: "v1", kind: "List", items }, options)?,
    };

    let old = source.origin.text();
    if let Some(line) = first_lost_comment(old, &body) {
        let place = input::Origin::named(&source.origin.at_line(line));
        warnings.add(&place, &[], "this document is rewritten, without the comments inside it");
    }
    Ok(comments(old.lines().take_while(|line| is_comment_or_blank(line))) + &body)
}

/// The line number of the first comment below the top of `old`. A `#` that `new` still has is part of a value.
fn first_lost_comment(old: &str, new: &str) -> Option<usize> {
    fn after_hash(line: &str) -> Option<&str> {
        line.split_once('#').map(|(_, rest)| rest.trim_end_matches(['"', '\'', ',']))
    }
    let in_values = BTreeSet::from_iter(new.lines().filter_map(after_hash));
    let mut body = (1..).zip(old.lines()).skip_while(|(_, line)| is_comment_or_blank(line));
    let (number, _) = body.find(|(_, line)| {
        let has_comment = line.starts_with('#') || line.contains(" #");
        has_comment && after_hash(line).is_some_and(|comment| !in_values.contains(comment))
    })?;
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(old).is_ok();
    (!is_json).then_some(number)
}

fn is_comment_or_blank(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}

/// A value with its fields in the outline's order. Fields that the outline lacks come last, sorted by name.
struct Ordered<'a>(&'a Value, Option<&'a Outline>);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let children = self.1.map_or(&[][..], |outline| &outline.children);
        match self.0 {
            Value::Array(items) => {
                serializer.collect_seq(items.iter().enumerate().map(|(index, item)| Ordered(item, children.get(index))))
            }
            Value::Object(fields) => {
                let places =
                    BTreeMap::from_iter(children.iter().enumerate().map(|(place, child)| (&*child.key, place)));
                let place = |key: &str| places.get(key).copied().unwrap_or(usize::MAX);
                let mut fields = Vec::from_iter(fields.iter().map(|(key, value)| (place(key), key, value)));
                fields.sort_by_key(|(place, ..)| *place);
                let fields = fields.into_iter();
                serializer.collect_map(fields.map(|(place, key, value)| (key, Ordered(value, children.get(place)))))
            }
            // YAML 1.1 reads more as a number or a date than the serializer knows, such as 1:30 and 2025-01-01.
            Value::String(text)
                if text.starts_with(|c: char| c.is_ascii_digit() || "+-.=".contains(c)) && !text.contains('\n') =>
            {
                DoubleQuoted(text).serialize(serializer)
            }
            other => other.serialize(serializer),
        }
    }
}
