//! End-to-end tests, one module per scenario, on real control planes.

mod demo;
mod gateway;
mod harness;
mod registration;
mod sandbox;
