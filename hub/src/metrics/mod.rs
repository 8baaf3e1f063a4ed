//! The fleet's gauges, which every replica reads off its index at each scrape.

pub mod by_object;
mod states;
pub mod totals;
