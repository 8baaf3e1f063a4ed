//! The gRPC server that agents dial. Every replica runs one.
//!
//! | Module | Job |
//! |---|---|
//! | `server`, `service` | Listens, and answers each call within its limits |
//! | `admit`, `join` | Decides who may join, and carries that out |
//! | `stream` | Runs one agent's stream, with the parts below |
//! | `takeover` | Decides which of two agents with one key keeps the cluster |
//! | `down` | Sends the cluster its entries and Footprints |
//! | `up`, `inventory` | Stores what the agent reports |

mod admit;
mod context;
mod down;
mod inventory;
mod join;
mod limits;
mod report_api;
mod server;
mod service;
mod session;
mod silence;
mod stream;
mod takeover;
mod up;

pub use context::Gateway;
pub use server::{publish, serve};
