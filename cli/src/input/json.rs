//! Parses JSON, which is several times faster than YAML and may have several values in a row, as `jq` prints them.

use std::ops::Range;

use anyhow::anyhow;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::origin::Origin;

const ADVICE: &str = "correct the JSON there, or begin the file with the line --- to read it as YAML";

/// A List whose items are still text, so that they can be parsed one at a time.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct List<'a> {
    pub api_version: String,
    pub kind: String,
    #[serde(borrow)]
    pub items: Vec<&'a RawValue>,
}

impl<'a> List<'a> {
    /// `None` for anything but a well-formed List.
    pub fn of(text: &'a str) -> Option<Self> {
        let list = serde_json::from_str::<Self>(text).ok()?;
        (text.trim_start().starts_with('{') && !list.api_version.is_empty() && list.kind.ends_with("List"))
            .then_some(list)
    }
}

/// A file is JSON if it opens with a bracket and a quoted key, and has no document marker.
pub fn is_json(text: &str) -> bool {
    const BRACKETS: [char; 2] = ['{', '['];
    let text = text.trim_start();
    let inside = text.trim_start_matches(|character: char| BRACKETS.contains(&character) || character.is_whitespace());
    text.starts_with(BRACKETS) && inside.starts_with('"') && !text.contains("\n---")
}

/// The text of each value in the file. This checks the syntax and builds nothing.
pub fn value_ranges(name: &str, text: &str) -> anyhow::Result<Vec<Range<usize>>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut ranges = Vec::new();
    let mut start = 0;
    while let Some(value) = stream.next() {
        value.map_err(|error| anyhow!("{name}:{}: {error}; {ADVICE}", error.line()))?;
        ranges.push(start..stream.byte_offset());
        start = stream.byte_offset();
    }
    Ok(ranges)
}

/// Where in `text` an item is, which must be one of a List in it.
pub fn item_range(text: &str, item: &RawValue) -> Range<usize> {
    let start = item.get().as_ptr().addr() - text.as_ptr().addr();
    start..start + item.get().len()
}

pub fn value(origin: &Origin) -> anyhow::Result<Value> {
    serde_json::from_str(origin.text()).map_err(|error| {
        // The parser counts its lines from the start of the excerpt.
        let message = error.to_string();
        anyhow!("{}: {}; {ADVICE}", origin.at_line(error.line()), message.split(" at line ").next().unwrap_or_default())
    })
}
