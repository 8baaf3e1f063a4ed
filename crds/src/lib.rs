//! The API that Berth serves, as Rust types, and the small value types that its fields are made of.

pub mod berth;
pub mod condition;
pub mod duration;
pub mod manifest;
pub mod names;
pub mod ocm;
pub mod quantity;
pub mod selector;
