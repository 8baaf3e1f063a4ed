pub mod event;
pub mod explanation;
pub mod status;
