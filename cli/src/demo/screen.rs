//! The demo's output: headings, tables and checks.

use std::cell::Cell;
use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::output::{self, Tone};

pub struct Screen {
    steps: Cell<usize>,
}

impl Screen {
    pub fn new() -> Self {
        Self { steps: Cell::new(0) }
    }

    pub fn step(&self, title: &str) {
        self.steps.update(|steps| steps + 1);
        print_line(&format!("\n{}\n", Tone::Bold.paint(&format!("{}. {title}", self.steps.get()))));
    }

    pub fn line(&self, tone: Tone, text: &str) {
        print_line(&format!("   {}", tone.paint(text)));
    }

    /// Shows a manifest without its comment lines.
    pub fn manifest(&self, yaml: &str) {
        for line in yaml.lines().filter(|line| !line.starts_with('#')) {
            self.line(Tone::Faint, &format!("│ {line}"));
        }
        print_line("");
    }

    pub fn table<const N: usize>(&self, header: [&str; N], rows: Vec<(Tone, [String; N])>) {
        output::table(&header, rows).iter().for_each(|line| print_line(&format!("   {line}")));
    }

    /// Prints a result that the demo has waited for and seen.
    pub fn confirmed(&self, claim: &str) {
        print_line(&format!("   {} {}", Tone::Good.paint("✓"), Tone::Plain.paint(claim)));
    }

    /// Prints a claim if it holds, and otherwise ends the demo.
    pub fn check(&self, holds: bool, claim: &str) -> Result<()> {
        ensure!(holds, "this is not true: {claim}");
        self.confirmed(claim);
        Ok(())
    }
}

/// Prints a line. A closed pipe must not keep the demo from cleaning up.
pub fn print_line(text: &str) {
    let _ = writeln!(stdout(), "{text}");
}

/// A string field as a table cell.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").to_owned()
}
