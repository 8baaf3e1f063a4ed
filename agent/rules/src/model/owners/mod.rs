//! Objects of other products that declare where their pods run, and how a pod leads to such an object.
//!
//! Each product has one module that fills in an `OwnerIntegration`. To add a product, list its integration in
//! `registry.rs` and give it a key in the API's `Target`. Watches, live reads, webhook scopes and snapshots all follow
//! from that.

pub(crate) mod declaration;
pub(crate) mod hypershift;
pub(crate) mod integration;
pub(crate) mod olm;
pub(crate) mod registry;
pub(crate) mod store;
