//! The path of a field inside an object.

use std::fmt;

/// One step of a path into an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Item(usize),
}

impl From<&str> for Step {
    fn from(field: &str) -> Self {
        Self::Field(field.into())
    }
}

/// Reads a path such as `spec.predicates[0]` or `spec.predicates.0`.
pub fn path(dotted: &str) -> Vec<Step> {
    let steps = dotted.split(['.', '[', ']']).filter(|step| !step.is_empty());
    steps.map(|step| step.parse().map_or_else(|_| step.into(), Step::Item)).collect()
}

/// Shows a path as `spec.predicates[0]`.
pub struct Dotted<'a>(pub &'a [Step]);

impl fmt::Display for Dotted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Field(name) if position == 0 => formatter.write_str(name),
            Step::Field(name) => write!(formatter, ".{name}"),
            Step::Item(index) => write!(formatter, "[{index}]"),
        })
    }
}
