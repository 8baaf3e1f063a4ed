//! The demo's output: headings, tables and checks. Colour is used only on a terminal.

use std::cell::Cell;
use std::io::{IsTerminal, Write, stdout};

use anyhow::{Result, ensure};
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Tone {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
}

pub struct Screen {
    colour: bool,
    steps: Cell<usize>,
}

impl Screen {
    pub fn new() -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { colour: stdout().is_terminal() && !declined, steps: Cell::new(0) }
    }

    pub fn step(&self, title: &str) {
        self.steps.update(|steps| steps + 1);
        say(&format!("\n{}\n", self.paint(Tone::Bold, &format!("{}. {title}", self.steps.get()))));
    }

    pub fn line(&self, tone: Tone, text: &str) {
        say(&format!("   {}", self.paint(tone, text)));
    }

    /// Shows a manifest without its comment lines.
    pub fn manifest(&self, yaml: &str) {
        for line in yaml.lines().filter(|line| !line.starts_with('#')) {
            self.line(Tone::Faint, &format!("│ {line}"));
        }
        say("");
    }

    pub fn table<const N: usize>(&self, header: [&str; N], rows: Vec<(Tone, [String; N])>) {
        let (tones, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let mut table = Table::new();
        table.load_style(NOTHING).set_header(header).add_rows(rows);
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
        for (line, tone) in table.lines().zip([Tone::Faint].into_iter().chain(tones)) {
            self.line(tone, line.trim_end());
        }
    }

    /// Prints a result that the demo has waited for and seen.
    pub fn confirmed(&self, claim: &str) {
        self.line(Tone::Plain, &format!("{} {claim}", self.paint(Tone::Good, "✓")));
    }

    /// Prints a claim if it holds, and otherwise ends the demo.
    pub fn check(&self, holds: bool, claim: &str) -> Result<()> {
        ensure!(holds, "this is not true: {claim}");
        self.confirmed(claim);
        Ok(())
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        if self.colour { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text.to_owned() }
    }
}

/// Prints a line. A closed pipe must not keep the demo from cleaning up.
pub fn say(text: &str) {
    let _ = writeln!(stdout(), "{text}");
}

/// A string field as a table cell.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").to_owned()
}
