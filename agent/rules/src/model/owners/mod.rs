//! Objects of other products that declare where their pods run, and how a pod leads to such an object.
//!
//! Each way from a pod to its owner has one module that fills in an `OwnerIntegration`. To add one, list it in
//! `registry.rs` and give it a field in the API's `Target`. Watches, live reads, webhook scopes and snapshots all follow
//! from that.

pub(crate) mod catalog;
pub(crate) mod declaration;
pub(crate) mod hypershift;
pub(crate) mod integration;
pub(crate) mod kamaji;
pub(crate) mod klusterlet;
pub(crate) mod olm;
pub(crate) mod olm_v1;
pub(crate) mod registry;
pub(crate) mod store;
pub(crate) mod unpack;
