//! What every part of the demo works with.

use std::time::Duration;

use berth_sandbox::Objects;

use super::screen::Screen;

/// How long the demo waits for any one result.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Connections to the sandbox, and the output.
pub struct Demo {
    pub hub: Objects,
    pub clusters: Vec<(String, Objects)>,
    pub screen: Screen,
}
