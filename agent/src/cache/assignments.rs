//! Parses each Assignment as it arrives, once for the whole process.

use berth_crds::berth::{Assignment, Mode};
use berth_runtime::cache::{Cache, Change, Source};
use futures::StreamExt;
use tokio::sync::watch;

use super::{progress::Progress, trimmed::PAGE_SIZE};
use crate::policies::Assignments;

#[derive(Clone, Default)]
pub struct AssignmentCache {
    pub(super) assignments: Assignments,
    pub(super) progress: Progress,
}

impl AssignmentCache {
    /// The Assignments, unless they are being listed or their watch fails.
    pub fn fresh(&self) -> Option<&Assignments> {
        self.progress.is_fresh().then_some(&self.assignments)
    }
}

pub async fn follow_assignments(
    cache: Cache,
    max_mode: Mode,
    parsed: watch::Sender<AssignmentCache>,
) -> anyhow::Result<()> {
    let mut changes = cache.subscribe::<Assignment>(Source::of::<Assignment>().page_size(PAGE_SIZE));
    let mut latest = AssignmentCache::default();
    while let Some(change) = changes.next().await {
        let is_new_state = matches!(change, Change::State(_));
        match change {
            Change::Upsert(assignment) => latest.assignments.insert(&assignment, max_mode),
            Change::Remove(key) => latest.assignments.remove(&key.name),
            Change::Unreadable(_) => continue,
            Change::State(state) => latest.progress.enter(state),
        }
        // Readers get the result of a list as a whole, when it has ended.
        if is_new_state || latest.progress.is_fresh() {
            parsed.send_replace(latest.clone());
        }
    }
    Ok(())
}
