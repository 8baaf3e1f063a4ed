//! The view of one managed cluster: `map` works out which pods run on which nodes, and `draw` prints that.

mod draw;
mod map;

pub use map::Map;
