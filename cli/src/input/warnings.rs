//! Warnings about the input, each with its file and line.

use super::{origin::Origin, step::Step};
use crate::output::print_warning;

/// More would bury the result.
const MAX_WARNINGS: usize = 30;

/// Collects warnings up to a limit, and prints them when dropped, so that an error does not lose them.
#[derive(Default)]
pub struct Warnings {
    lines: Vec<String>,
    is_unlimited: bool,
}

impl Drop for Warnings {
    fn drop(&mut self) {
        self.lines.iter().for_each(|line| print_warning(line));
    }
}

impl Warnings {
    /// For a command whose warnings are a list of things to do.
    pub fn unlimited() -> Self {
        Self { lines: Vec::new(), is_unlimited: true }
    }

    /// Removes the warnings so far, so that they are not printed.
    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }

    /// Warns about the field at `path` in an object.
    pub fn add(&mut self, origin: &Origin, path: &[Step], message: &str) {
        if self.is_unlimited || self.lines.len() < MAX_WARNINGS {
            self.lines.push(format!("{}: {message}", origin.at(path)));
        } else if self.lines.len() == MAX_WARNINGS {
            self.lines.push("further warnings are left out".into());
        }
    }
}
