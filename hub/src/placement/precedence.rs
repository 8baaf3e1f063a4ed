//! Lets decisions reach the API server before the statuses and Events that only tell of them.
//!
//! The wait is bounded, so a decision that is slow to be written delays the others' reports only a little.

use std::time::Duration;

use tokio::sync::watch;

const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub struct Precedence(watch::Sender<()>);

/// Held while a Placement's decisions are being written.
pub type Editing = watch::Receiver<()>;

impl Precedence {
    pub fn begin_editing(&self) -> Editing {
        self.0.subscribe()
    }

    pub async fn give_way(&self) {
        let _ = tokio::time::timeout(LONGEST_WAIT, self.0.closed()).await;
    }
}
