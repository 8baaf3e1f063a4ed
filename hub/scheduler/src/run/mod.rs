pub mod full;
pub mod incremental;
