//! Turns Placements into PlacementDecisions.

use berth_runtime::health::Health;
use kube::Client;

/// What the controller runs with. It is made once, and lent to each term of leadership.
pub struct Context {
    pub client: Client,
    pub health: Health,
}

impl Context {
    pub fn new(client: Client, health: Health) -> Self {
        Self { client, health }
    }
}

/// Runs while this replica leads, and is dropped when it stops. So nothing that writes may be detached from it.
pub async fn run(context: &Context) -> anyhow::Result<()> {
    drop(context.health.pending("placements"));
    std::future::pending().await
}
