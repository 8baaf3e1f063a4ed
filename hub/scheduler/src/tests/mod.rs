//! Tests of whole runs, through the crate's public interface.

mod cases;
mod cel;
mod departures;
mod properties;
mod recorded;
mod world;
