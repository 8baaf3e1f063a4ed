//! End-to-end tests, one module per scenario, on real control planes.

mod harness;
mod sandbox;
