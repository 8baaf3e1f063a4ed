//! The gRPC server that agents dial. Every replica runs one.
//!
//! | Module | Job |
//! |---|---|
//! | `server`, `service` | Listens, and answers each call within its limits |
//! | `admit`, `join` | Decides who may join, and carries that out |
//! | `import` | Carries out what a hosting cluster's importer asks for |
//! | `stream` | Runs one agent's stream, with the parts below |
//! | `takeover` | Decides which of two agents with one key keeps the cluster |
//! | `config_sender` | Sends the cluster its entries, Footprints, restrictions and Previews |
//! | `pause_barrier` | Holds a new stream back until this replica knows every Pause |
//! | `confirmations` | Notes in each Pause which clusters have stopped |
//! | `answers` | Stores the agent's moves, and its answers to Previews |
//! | `report_writer`, `inventory_writer` | Stores what the agent reports |

mod admit;
mod agent_state;
mod answers;
mod config_sender;
mod confirmations;
mod context;
mod idle_timeout;
mod import;
mod inventory;
mod inventory_writer;
mod join;
mod limits;
mod outbox;
mod pause_barrier;
mod report_api;
mod report_content;
mod report_writer;
mod server;
mod service;
mod session;
mod stream;
mod takeover;

pub use context::Gateway;
pub use server::{publish, serve};
