//! One module for each page.

mod attention;
mod causes;
pub mod cluster;
pub mod fleet;
pub mod history;
pub mod notice;
pub mod placement;
pub mod policy;
mod pools;
mod tiles;
pub mod what_if;
