//! Tests of whole runs, through the crate's public interface.

mod any_text;
mod balance;
mod beyond_ocm;
mod brake;
mod capacity;
mod cases;
mod cel;
mod floor;
mod incremental;
mod properties;
mod recorded;
mod slices;
mod world;
