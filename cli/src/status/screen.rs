//! Prints the updates of `berth status --watch`: in place on a terminal, and otherwise only what has changed.

use std::io::{IsTerminal, stdout};

use anyhow::Result;

use super::{
    text::{Limit, tally},
    view::Report,
};
use crate::output::{self, Format, Tone, print_warning};

pub struct Screen {
    format: Option<Format>,
    limit: Limit,
    draws_in_place: bool,
    shown: Vec<String>,
    shown_warning: Option<String>,
}

impl Screen {
    pub fn new(format: Option<Format>, limit: Limit) -> Self {
        let draws_in_place = format.is_none() && stdout().is_terminal();
        Self { format, limit, draws_in_place, shown: Vec::new(), shown_warning: None }
    }

    /// There is no report until the first lists have ended. Returns false if the reader has closed the pipe.
    pub fn show(&mut self, report: Option<&Report>, warning: Option<String>) -> Result<bool> {
        let lines = match report {
            Some(report) => self.lines(report)?,
            None => Vec::new(),
        };
        if !self.draws_in_place && warning != self.shown_warning {
            print_warning(warning.as_deref().unwrap_or("the data is up to date again"));
        }
        let text = if self.draws_in_place {
            let banner = warning.as_ref().map(|warning| Tone::Bad.paint(&format!("warning: {warning}")));
            frame(banner.iter().chain(&lines))
        } else if lines == self.shown {
            String::new()
        } else if self.format.is_some() || self.shown.is_empty() {
            lines.join("\n") + "\n"
        } else {
            difference(&self.shown, &lines)
        };
        self.shown = lines;
        self.shown_warning = warning;
        Ok(output::write(&text)?)
    }

    /// Leaves the cursor on a new line for the shell's prompt.
    pub fn close(self) -> Result<()> {
        if self.draws_in_place {
            output::write("\n")?;
        }
        Ok(())
    }

    fn lines(&self, report: &Report) -> Result<Vec<String>> {
        Ok(match self.format {
            None | Some(Format::Markdown | Format::Html | Format::Csv) => report.lines(self.limit),
            Some(Format::Json) => vec![output::escape_json(&serde_json::to_string(report)?)],
            Some(Format::Yaml) => vec![format!("---\n{}", serde_saphyr::to_string(report)?.trim_end())],
        })
    }
}

/// Draws over the whole terminal without wrapping or scrolling, so that the first lines stay visible on a small one.
fn frame<'a>(lines: impl Iterator<Item = &'a String>) -> String {
    const WRAP_OFF: &str = "\x1b[?7l";
    const WRAP_ON: &str = "\x1b[?7h";
    const HOME: &str = "\x1b[H";
    const NEXT_LINE: &str = "\x1b[E";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let lines: String = lines.map(|line| format!("{CLEAR_LINE}{line}{NEXT_LINE}")).collect();
    format!("{WRAP_OFF}{HOME}{lines}{CLEAR_BELOW}{WRAP_ON}")
}

/// The lines that were removed and added. A column that only grew wider is no change.
fn difference(old: &[String], new: &[String]) -> String {
    let changes = lines_only_in(old, new, '-') + &lines_only_in(new, old, '+');
    if changes.is_empty() { changes } else { format!("\n{changes}") }
}

fn lines_only_in(lines: &[String], other: &[String], sign: char) -> String {
    let mut unmatched = tally(other.iter().map(|line| Vec::from_iter(line.split_whitespace())));
    let mut text = String::new();
    for line in lines.iter().filter(|line| !line.is_empty()) {
        match unmatched.get_mut(&Vec::from_iter(line.split_whitespace())) {
            Some(count) if *count > 0 => *count -= 1,
            _ => text += &format!("{sign} {line}\n"),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_with_other_words_are_changes() {
        let cases = [
            ("a wider column", "a b\nc d", "a   b\n\nc   d", ""),
            ("a new value", "a 1\nb 1", "a 2\nb 1", "\n- a 1\n+ a 2\n"),
            ("one of two equal lines", "a\na", "a", "\n- a\n"),
        ];
        for (case, old, new, expected) in cases {
            let [old, new] = [old, new].map(|text| Vec::from_iter(text.lines().map(String::from)));
            assert_eq!(difference(&old, &new), expected, "{case}");
        }
    }
}
