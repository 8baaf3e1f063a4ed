//! Decides the labels, or the taints, of one object.
//!
//! A value is changed or removed only while it is still the one that Berth recorded. Deciding again after the edit has
//! been applied gives no further edit.
//!
//! | Step | Module |
//! |---|---|
//! | What does each policy ask for? | `requests` |
//! | Does anything in the cluster speak against a change? | `objections` |
//! | What is written? | `write` |
//! | What is removed? | `remove` |

pub(crate) mod context;
mod objections;
mod remove;
mod requests;
mod write;
