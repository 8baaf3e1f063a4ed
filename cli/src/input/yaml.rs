//! Parses a YAML stream within limits, and turns the parser's errors into advice.

use std::ops::Range;

use anyhow::anyhow;
use serde_json::Value;
use serde_saphyr::{
    Budget, DuplicateKeyPolicy, Error, MessageFormatter, Options, Spanned, UserMessageFormatter,
    granit_parser::{ErrorKind, Event, Parser},
    localizer::ExternalMessageSource,
};

use super::{origin::Origin, outline::Outline, warnings::Warnings};

/// CRDs nest deepest, at about 40 levels.
const MAX_DEPTH: usize = 96;
/// How many values the aliases of one document may expand to.
const MAX_ALIASED: usize = 250_000;
/// The same for a whole file, since many small documents add up.
const MAX_ALIASED_IN_FILE: usize = 1_000_000;
/// This much aliased text counts as one value.
const BYTES_PER_VALUE: usize = 64;
const DOCUMENT_MARKER: &str = "---";

/// The value of each document that has one, with the offset of the line on which the value begins.
pub fn values(name: &str, text: &str, warnings: &mut Warnings) -> anyhow::Result<Vec<(usize, Value)>> {
    let parse = |duplicates| -> Result<Vec<Spanned<Value>>, Error> {
        serde_saphyr::from_multiple_with_options(text, options(text.len(), duplicates))
    };
    let mut parsed = parse(DuplicateKeyPolicy::Error);
    // kubectl accepts a repeated key, but the parser can only fail on one or pass over it in silence.
    let has_repeated_keys = matches!(parsed, Err(Error::DuplicateMappingKey { .. }));
    if has_repeated_keys {
        parsed = parse(DuplicateKeyPolicy::LastWins);
    }
    let documents = parsed.map_err(|error| explain(name, text, &error))?;
    if has_repeated_keys {
        warn_of_repeated_keys(name, text, warnings);
    }
    let located = |document: Spanned<Value>| {
        let offset = document.referenced.span().byte_offset().unwrap_or_default();
        (start_of_line(text, offset as usize), document.value)
    };
    Ok(documents.into_iter().map(located).collect())
}

/// The text of each document, with its comments and without its `---`. `text` has been parsed without an error.
pub fn document_ranges(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    let mut is_first = true;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let Event::DocumentStart(has_marker, _) = event else { continue };
        // The comments above a first document without a marker belong to it.
        if has_marker || !is_first {
            let line = start_of_line(text, span.start.byte_offset().unwrap_or_default());
            ranges.push(start..line);
            start = if has_marker { line + DOCUMENT_MARKER.len() } else { line };
        }
        is_first = false;
    }
    ranges.push(start..text.len());
    ranges.retain(|range| !text[range.clone()].trim().is_empty());
    ranges
}

fn start_of_line(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |line_end| line_end + 1)
}

fn warn_of_repeated_keys(name: &str, text: &str, warnings: &mut Warnings) {
    for document in Outline::of_each(text) {
        for field in document.repeated_keys() {
            let message = format!("the key {:?} is repeated; the last one counts", field.key);
            warnings.add(&Origin::named(&format!("{name}:{}", field.line)), &[], &message);
        }
    }
}

/// Without aliases, nothing that is counted takes less than a byte. So only nesting and aliases can reach these limits.
fn options(bytes: usize, duplicates: DuplicateKeyPolicy) -> Options {
    let values = bytes + MAX_ALIASED_IN_FILE;
    let text_bytes = bytes + BYTES_PER_VALUE * MAX_ALIASED_IN_FILE;
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_documents = values;
    budget.max_nodes = values;
    budget.max_events = 2 * values;
    budget.max_anchors = values;
    budget.max_aliases = values;
    budget.max_merge_keys = values;
    budget.max_recorded_anchor_events = values;
    budget.max_recorded_anchor_bytes = text_bytes;
    budget.max_total_scalar_bytes = text_bytes;
    budget.enforce_alias_anchor_ratio = false;

    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED;
    options.duplicate_keys = duplicates;
    options.legacy_octal_numbers = true;
    options.with_snippet = false;
    options.emit_comments = false;
    options
}

/// `file:line: cause; fix`.
fn explain(name: &str, text: &str, error: &Error) -> anyhow::Error {
    let mut line = error.location().map_or(1, |location| location.line() as usize).max(1);
    let mut cause = error;
    while let Error::AliasError { error, .. } = cause {
        cause = error;
    }
    let message = match (cause, syntax_error(cause)) {
        (Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. }, _)
        | (_, Some(ErrorKind::RecursionLimitExceeded)) => format!(
            "this YAML is too complex; a document may nest {MAX_DEPTH} deep, its aliases may add {MAX_ALIASED} values, \
             and all the aliases of this file {MAX_ALIASED_IN_FILE}"
        ),
        (Error::UnknownAnchor { .. }, _) => {
            "this alias has no anchor; define the anchor above it, or put the text in quotes".into()
        }
        (_, syntax) => {
            if matches!(syntax, Some(ErrorKind::TabInPlainScalar)) {
                // The parser points at the value before the tab.
                let mut rest = text.lines().skip(line - 1);
                line += rest.position(|line| line.trim_start_matches(' ').starts_with('\t')).unwrap_or_default();
            }
            format!("{}; {}", UserMessageFormatter.format_message(cause), advice(text, line))
        }
    };
    anyhow!("{name}:{line}: {message}")
}

fn syntax_error(error: &Error) -> Option<&ErrorKind> {
    let Error::ExternalMessage { source, .. } = error else { return None };
    let ExternalMessageSource::Parser(error) = &**source else { return None };
    Some(error.kind())
}

/// Looks for the usual causes of a syntax error. The parser may notice one a few lines late.
fn advice(text: &str, line: usize) -> &'static str {
    const LINES_AROUND: usize = 5;
    let nearby = || text.lines().take(line + LINES_AROUND).skip(line.saturating_sub(LINES_AROUND + 1));
    if nearby().any(|line| line.contains('\u{a0}')) {
        "replace the non-breaking spaces in this document with plain ones"
    } else if nearby().any(|line| line.starts_with("```")) {
        "remove the Markdown code fence"
    } else if nearby().any(|line| line.trim_start().starts_with("//")) {
        "remove the // comment, which neither YAML nor JSON allows"
    } else if nearby().any(|line| line.contains("{{")) {
        "if this is a template, render it first"
    } else {
        "correct the YAML there"
    }
}
