//! Names a few clusters in a condition's message, and counts the rest.

use std::fmt;

/// The most clusters that a list in a status names.
pub const LISTED: usize = 20;
/// The most that a message names.
const NAMED: usize = 3;

/// Shows as `a, b, c and 7 more`.
#[derive(Default)]
pub struct Names<'a> {
    first: Vec<&'a str>,
    count: u32,
}

impl<'a> Names<'a> {
    pub fn push(&mut self, name: &'a str) {
        if self.first.len() < NAMED {
            self.first.push(name);
        }
        self.count += 1;
    }

    pub fn count(&self) -> u32 {
        self.count
    }
}

impl fmt::Display for Names<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.first.join(", "))?;
        match self.count as usize - self.first.len() {
            0 => Ok(()),
            more => write!(formatter, " and {more} more"),
        }
    }
}
