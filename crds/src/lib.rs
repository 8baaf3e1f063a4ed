//! The API that Berth serves, as Rust types, and the small value types that every other crate shares.

#![expect(clippy::duplicated_attributes, reason = "columns of one type repeat it")]

pub mod berth;
pub mod condition;
pub mod duration;
pub mod glob;
pub mod image;
pub mod interner;
pub mod key;
pub mod kind;
pub mod manifest;
pub mod names;
pub mod ocm;
pub mod quantity;
pub mod selector;
pub mod v1alpha1;
