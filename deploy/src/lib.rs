//! Berth's Helm charts, built into the programs that install them. The charts' own files are the only source.

mod chart;
mod functions;
mod permissions;
mod release;

pub use chart::Chart;
pub use permissions::{Flags, Permissions, Role};
pub use release::{AGENT_TOKEN_SECRET, Release, TOKEN_ID_ANNOTATION, merge_values, token_secret};
