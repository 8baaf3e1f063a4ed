//! What one check finds.

use berth_runtime::webhook::redact;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Outcome {
    Passed,
    Skipped,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct CheckResult {
    pub result: Outcome,
    pub message: String,
    /// Empty unless the result is a warning or a failure.
    pub fix: String,
}

impl CheckResult {
    pub fn passed(message: impl Into<String>) -> Self {
        Self { result: Outcome::Passed, message: message.into(), fix: String::new() }
    }

    pub fn skipped(message: impl Into<String>) -> Self {
        Self { result: Outcome::Skipped, ..Self::passed(message) }
    }

    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { result: Outcome::Warning, message: message.into(), fix: fix.into() }
    }

    pub fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { result: Outcome::Failed, ..Self::warning(message, fix) }
    }

    /// Berth's errors end in their fix, after a semicolon.
    pub fn of_error(error: &anyhow::Error) -> Self {
        let text = redact(&format!("{error:#}"));
        let (message, fix) = text.split_once("; ").unwrap_or((&text, "check the API server, and run this again"));
        Self::failed(message, fix)
    }
}
