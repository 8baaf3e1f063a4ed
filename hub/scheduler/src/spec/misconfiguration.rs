//! The error that the condition `PlacementMisconfigured` reports.

/// A mistake in a Placement: the field, what is wrong with it and the fix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Misconfiguration {
    field: String,
    problem: String,
}

impl Misconfiguration {
    pub fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }

    pub fn in_annotation(annotation: &str, problem: String) -> Self {
        Self::new(format!("metadata.annotations[{annotation}]"), problem)
    }

    /// For a Placement that could not be deserialized.
    pub fn unreadable(error: &str) -> Self {
        // The position refers to the API server's JSON, which the user has not seen, and it shifts with every write.
        let cause = error.rsplit_once(" at line ").map_or(error, |(cause, _)| cause);
        Self::new("spec", format!("it cannot be read ({cause}); correct that value"))
    }
}
