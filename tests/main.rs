//! End-to-end tests, one module per scenario, on real control planes.

mod crds;
mod demo;
mod gateway;
mod harness;
mod placement;
mod registration;
mod sandbox;
