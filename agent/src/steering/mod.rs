//! Steers new pods. Every replica serves the `webhook`, and the leader keeps its `webhook_config` current.

mod webhook;
mod webhook_config;

pub use webhook::routes;
pub use webhook_config::{
    WebhookChannels, WebhookConfig, WebhookProbe, WebhookProbeResult, WebhookRegistrar, policy_digest,
};
