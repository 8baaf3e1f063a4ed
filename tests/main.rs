//! End-to-end tests, one module per scenario, on real control planes.

mod acm;
mod admission;
mod audit;
mod availability;
mod certificates;
mod charts;
mod command_line;
mod crds;
mod demo;
mod eviction;
mod faults;
mod gateway;
mod harness;
mod hosted;
mod infra;
mod labels;
mod lifecycle;
mod manual;
mod observability;
mod olm;
mod outage;
mod placement;
mod plan;
mod registration;
mod sandbox;
mod v1alpha1;
