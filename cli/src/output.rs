//! How commands print. Results go to standard output and everything else to standard error.
//!
//! Text from a cluster or a file passes through here, so none of it can send control characters to a terminal.

use std::{
    io::{self, ErrorKind, Write, stderr, stdout},
    sync::LazyLock,
};

use anstream::{AutoStream, ColorChoice};
use berth_crds::names::clip;
use clap::builder::{
    PossibleValuesParser, TypedValueParser,
    styling::{AnsiColor, Style},
};
use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;

pub use crate::progress::progress;
use crate::progress::without_spinners;

const LONGEST_LINE: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    /// Only a command that names one of these in its own flag gets it.
    #[value(skip)]
    Markdown,
    #[value(skip)]
    Html,
    #[value(skip)]
    Csv,
}

impl Format {
    /// Parses a flag that takes these formats.
    pub fn parser(formats: &'static [(&'static str, Self)]) -> impl TypedValueParser<Value = Self> {
        let find = |given: String| formats.iter().find(|(name, _)| *name == given).map(|(_, format)| *format);
        PossibleValuesParser::new(formats.iter().map(|(name, _)| name))
            .try_map(move |given| find(given).ok_or("unknown"))
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// Print for programs instead of people
    #[arg(long = "output", short = 'o', value_name = "FORMAT")]
    pub format: Option<Format>,
}

impl Output {
    /// Prints `value` in the chosen format, or else what `for_people` makes.
    pub fn print(self, value: &impl Serialize, for_people: impl FnOnce() -> Vec<String>) -> anyhow::Result<()> {
        let text = match self.format {
            None | Some(Format::Markdown | Format::Html | Format::Csv) => for_people().join("\n"),
            Some(Format::Json) => escape_json(&serde_json::to_string_pretty(value)?),
            Some(Format::Yaml) => serde_saphyr::to_string(value)?,
        };
        write(&format!("{}\n", text.trim_end_matches('\n')))?;
        Ok(())
    }
}

/// The same JSON without DEL and the C1 controls, which JSON allows in strings and terminals obey.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => escaped.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Writes `text` to standard output as it is. Returns `false` if the reader has closed the pipe, which is no error.
pub fn write(text: &str) -> io::Result<bool> {
    match without_spinners(|| stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush())) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Bold,
    Faint,
    Bad,
    Good,
}

impl Tone {
    /// One line for standard output, in colour if anstream finds that the output takes it.
    pub fn paint(self, text: &str) -> String {
        static HAS_COLOUR: LazyLock<bool> = LazyLock::new(|| AutoStream::choice(&stdout()) != ColorChoice::Never);
        let style = if *HAS_COLOUR { self.style() } else { Style::new() };
        format!("{style}{}{style:#}", clip(text, LONGEST_LINE))
    }

    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Bold => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Bad => AnsiColor::Red.on_default(),
            Self::Good => AnsiColor::Green.on_default(),
        }
    }
}

/// The lines of a table in kubectl's style.
pub fn table<Row: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = (Tone, Row)>,
) -> Vec<String> {
    let mut table = Table::new();
    let mut tones = vec![Tone::Faint];
    table.load_style(NOTHING).set_header(header.iter().map(|cell| clip(cell, LONGEST_LINE)));
    for (tone, row) in rows {
        table.add_row(row.into_iter().map(|cell| clip(&cell, LONGEST_LINE)));
        tones.push(tone);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.lines().zip(tones).map(|(line, tone)| tone.paint(line.trim_end())).collect()
}

/// `a, b, c and 7 more`, or `-` for none.
pub fn join_first<T: AsRef<str>>(names: impl IntoIterator<Item = T>, shown: usize) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(shown).map(|name| name.as_ref().to_owned()).collect();
    match (first.is_empty(), names.count()) {
        (true, _) => "-".into(),
        (_, 0) => first.join(", "),
        (_, more) => format!("{} and {more} more", first.join(", ")),
    }
}

/// `1 policy`, `2 policies`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn print_warning(message: &str) {
    print_to_stderr("warning", message);
}

pub fn print_error(message: &str) {
    print_to_stderr("error", message);
}

fn print_to_stderr(level: &str, message: &str) {
    let _ = without_spinners(|| writeln!(stderr(), "{level}: {}", clip(message, LONGEST_LINE)));
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn output_for_programs_has_no_control_characters_and_loses_none() {
        for control in ('\0'..='\u{9f}').filter(|c| c.is_control()) {
            let short = format!("a{control}b");
            let long = format!("{}\n{control}b", "word ".repeat(40));
            let value = json!({&short: [&short, long]});
            let json = escape_json(&value.to_string());
            let yaml = serde_saphyr::to_string(&value).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
            for text in [json, yaml] {
                assert!(!text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')), "{text:?}");
            }
        }
    }
}
