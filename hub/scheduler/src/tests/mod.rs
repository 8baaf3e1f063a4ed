//! Tests of whole runs, through the crate's public interface.

mod cases;
mod properties;
mod recorded;
mod world;
