//! Scores the clusters that pass the filters, and selects the best.

mod candidate;
mod prioritizers;
mod ranking;
mod select;
mod selection;
pub mod spread;
mod table;

pub use ranking::Ranking;
pub use select::{select, select_for_explanation, select_with_reserved};
pub use selection::Selection;
pub use table::{REBALANCE_AFTER, ScoreTable};
