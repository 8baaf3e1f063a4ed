pub mod edit;
pub mod entry_scores;
pub mod group;
pub mod layout;
