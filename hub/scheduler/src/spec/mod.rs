pub mod misspelt;
pub mod predicate;
pub mod rules;
