//! Turns the bytes of one file into objects.

use std::{ops::Range, sync::Arc};

use anyhow::{anyhow, bail, ensure};
use serde_json::Value;
use serde_saphyr::{Budget, DuplicateKeyPolicy, Error, Options, UserMessageFormatter};

use super::{Document, Origin, Step, Warnings};

/// CRDs nest deepest, at about 40 levels.
const MAX_DEPTH: usize = 96;
/// How many nodes the aliases of one document may stand for.
const MAX_ALIASED: usize = 250_000;

pub fn documents(name: &str, bytes: &[u8], warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(position) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..position].matches('\n').count() + 1;
        bail!("{name}:{line}: this is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8");
    }
    // Files that were joined with `cat` have their byte order marks inside.
    let (name, text) = (Arc::<str>::from(name), Arc::<str>::from(text.replace("\n\u{feff}", "\n")));
    let origin = |range| Origin { name: name.clone(), text: text.clone(), range, path: Vec::new() };
    let mut documents = Vec::new();
    for range in split(&text) {
        match json_values(&text, range.clone()) {
            Some(values) => {
                values.into_iter().try_for_each(|(range, value)| unlist(value, origin(range), &mut documents))?
            }
            None => unlist(yaml(&origin(range.clone()), warnings)?, origin(range), &mut documents)?,
        }
    }
    Ok(documents)
}

/// The text between lines of `---`. Like kubectl, this cuts before it parses, so each document has its own indentation.
fn split(text: &str) -> Vec<Range<usize>> {
    let (mut ranges, mut start, mut position) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        let marker = line.strip_prefix("---");
        if let Some(rest) = marker.filter(|rest| rest.chars().next().is_none_or(char::is_whitespace)) {
            ranges.push(start..position);
            start = position + line.len() - rest.len();
        }
        position += line.len();
    }
    ranges.push(start..position);
    let has_content = |line: &str| line.trim_start().starts_with(|c| c != '#' && c != '%');
    ranges.retain(|range| text[range.clone()].lines().any(has_content));
    ranges
}

/// One JSON value or several in a row, as `jq` prints them. Anything else is left to the YAML parser.
fn json_values(text: &str, range: Range<usize>) -> Option<Vec<(Range<usize>, Value)>> {
    let (mut stream, mut values) = (serde_json::Deserializer::from_str(&text[range.clone()]).into_iter(), Vec::new());
    let mut start = range.start;
    while let Some(value) = stream.next() {
        let end = range.start + stream.byte_offset();
        values.push((std::mem::replace(&mut start, end)..end, value.ok()?));
    }
    Some(values)
}

fn yaml(origin: &Origin, warnings: &mut Warnings) -> anyhow::Result<Value> {
    let text = &origin.text[origin.range.clone()];
    let parse = |duplicates| serde_saphyr::from_str_with_options::<Value>(text, options(text.len(), duplicates));
    let parsed = match parse(DuplicateKeyPolicy::Error) {
        Err(error @ Error::DuplicateMappingKey { .. }) => {
            let (place, cause) = describe(origin, &error);
            warnings.add(&Origin::named(&place), &[], &format!("{cause}; the last one counts"));
            parse(DuplicateKeyPolicy::LastWins)
        }
        other => other,
    };
    parsed.map_err(|error| {
        let (place, cause) = describe(origin, &error);
        let advice = match error {
            // A limit that is reached inside an alias comes wrapped, as text.
            _ if matches!(error, Error::Budget { .. }) || cause.contains("too large") => {
                format!("a document may nest {MAX_DEPTH} deep, and its aliases may add {MAX_ALIASED} values")
            }
            _ if text.contains('\u{a0}') => "replace the non-breaking spaces in this document with plain ones".into(),
            _ if text.contains("{{") => "if this is a template, render it first".into(),
            _ => "correct the YAML there".into(),
        };
        anyhow!("{place}: {cause}; {advice}")
    })
}

fn options(bytes: usize, duplicates: DuplicateKeyPolicy) -> Options {
    let mut budget = Budget::default();
    // Without aliases a node takes at least a byte, so only their expansion can reach these.
    (budget.max_nodes, budget.max_events) = (bytes + MAX_ALIASED, 2 * (bytes + MAX_ALIASED));
    budget.max_total_scalar_bytes = bytes + 64 * MAX_ALIASED;
    (budget.max_depth, budget.enforce_alias_anchor_ratio) = (MAX_DEPTH, false);
    let mut options = Options::default();
    (options.budget, options.duplicate_keys) = (Some(budget), duplicates);
    (options.legacy_octal_numbers, options.with_snippet, options.emit_comments) = (true, false, false);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED;
    options
}

/// The place in the whole file, and the cause.
fn describe(origin: &Origin, error: &Error) -> (String, String) {
    let mut line = error.location().map_or(1, |location| location.line() as usize).max(1);
    let message = error.render_with_formatter(&UserMessageFormatter);
    if message.split_whitespace().any(|word| matches!(word, "tab" | "tabs")) {
        // The parser points at the value before the tab.
        let mut lines = origin.text[origin.range.clone()].lines().skip(line - 1);
        line += lines.position(|line| line.trim_start_matches(' ').starts_with('\t')).unwrap_or_default();
    }
    let line = origin.lines_before() + line;
    // The parser counts lines from the start of the document.
    let cause = message.split(" at line ").next().unwrap_or_default();
    (format!("{}:{line}", origin.name), cause.into())
}

fn unlist(mut value: Value, origin: Origin, documents: &mut Vec<Document>) -> anyhow::Result<()> {
    if value.is_null() {
        return Ok(());
    }
    let [api, kind] = ["apiVersion", "kind"].map(|field| value[field].as_str().unwrap_or_default().to_owned());
    ensure!(
        !api.is_empty() && !kind.is_empty(),
        "{}: this is not a Kubernetes object; it needs apiVersion and kind",
        origin.at(&[])
    );
    let Some((of, items)) = kind.strip_suffix("List").zip(value.get_mut("items")) else {
        documents.push(Document { object: value, origin });
        return Ok(());
    };
    let items = match items.take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => bail!("{}: items must be a list", origin.at(&["items".into()])),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        // The API server leaves the type out of the items of a typed list.
        if let Some(item) = item.as_object_mut().filter(|_| !of.is_empty()) {
            item.entry("apiVersion").or_insert_with(|| api.clone().into());
            item.entry("kind").or_insert_with(|| of.into());
        }
        let path = [&origin.path[..], &["items".into(), Step::Item(index)]].concat();
        unlist(item, Origin { path, ..origin.clone() }, documents)?;
    }
    Ok(())
}
