pub mod select;
pub mod spread;
pub mod table;
