//! Reads manifests as kubectl does: files, folders or standard input; YAML or JSON; single objects or Lists.

mod files;
mod insights;
mod origin;
mod outline;
mod parse;
mod schema;
#[cfg(test)]
mod tests;
mod walk;

use anyhow::Context;
use berth_scheduler::Key;
pub use files::Files;
pub use origin::{Dotted, Origin, Step, path};
pub use outline::Outline;
pub use parse::{Source, sources};
pub use schema::{admit, conform, definition, fill_defaults, mistyped, resolve};
use serde::Deserialize;
use serde_json::Value;

use crate::output::complain;

/// More would bury the result.
const MAX_WARNINGS: usize = 30;

/// One object, and where it came from.
#[derive(Clone, Debug)]
pub struct Document {
    pub object: Value,
    pub origin: Origin,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    /// The API group and version.
    pub fn api(&self) -> (&str, &str) {
        let api = self.object["apiVersion"].as_str().unwrap_or_default();
        api.split_once('/').unwrap_or(("", api))
    }

    pub fn key(&self) -> Key {
        let [namespace, name] =
            ["namespace", "name"].map(|field| self.object["metadata"][field].as_str().unwrap_or_default());
        Key::new(namespace, name)
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> anyhow::Result<T> {
        T::deserialize(&self.object)
            .with_context(|| format!("{}: this {} cannot be read", self.origin.at(&[]), self.kind()))
    }
}

/// Collects warnings up to a limit, and prints them when dropped, so that an error does not lose them.
#[derive(Default)]
pub struct Warnings {
    lines: Vec<String>,
    unlimited: bool,
}

impl Drop for Warnings {
    fn drop(&mut self) {
        self.lines.iter().for_each(|line| complain("warning", line));
    }
}

impl Warnings {
    /// For a command whose warnings are a list of things to do.
    pub fn unlimited() -> Self {
        Self { lines: Vec::new(), unlimited: true }
    }

    /// Removes the warnings so far, so that they are not printed.
    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }

    /// Warns about the field at `path` in an object.
    pub fn add(&mut self, origin: &Origin, path: &[Step], message: &str) {
        let line = match self.lines.len().cmp(if self.unlimited { &usize::MAX } else { &MAX_WARNINGS }) {
            std::cmp::Ordering::Less => format!("{}: {message}", origin.at(path)),
            std::cmp::Ordering::Equal => "further warnings are left out".into(),
            std::cmp::Ordering::Greater => return,
        };
        self.lines.push(line);
    }
}
