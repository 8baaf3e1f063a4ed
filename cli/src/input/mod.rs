//! Reads manifests as kubectl does: files, folders or standard input; YAML or JSON; single objects or Lists.
//!
//! `files` finds the files, `parse` turns each into [`Document`]s, and `schema` treats those as an API server would.

mod document;
mod files;
mod insights;
mod json;
mod origin;
mod outline;
mod parse;
mod schema;
mod step;
#[cfg(test)]
mod tests;
mod walk;
mod warnings;
mod yaml;

pub use document::{Document, Sieve};
pub use files::Files;
pub use origin::Origin;
pub use outline::Outline;
pub use parse::{Source, documents, sources, values};
pub use schema::{admit, conform, definition, fill_defaults, mistyped, resolve};
pub use step::{Dotted, Step, path};
pub use warnings::Warnings;
