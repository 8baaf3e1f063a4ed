//! Makes edits, each at most once for one version of its target.
//!
//! An edit that is refused, or that somebody keeps undoing, is repeated ever more slowly. That holds too for policies
//! that select by each other's labels, and so undo each other in a circle.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
    time::Duration,
};

use berth_labels::{Edit, Snapshot, Target, kinds};
use berth_runtime::{
    api::{describe, is_outdated, with_timeout},
    pace::Backoff,
};
use futures::{StreamExt, stream};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use tokio::time::Instant;

use crate::reads::resource;

const IN_FLIGHT: usize = 8;
/// The most edits between two evaluations.
const BATCH: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The backoff stretches it to a minute at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A write that changed nothing, because a webhook undid it, never comes back through the watch.
const ECHO_DEADLINE: Duration = Duration::from_secs(10);
/// The longest circle of edits that is noticed.
const REMEMBERED: usize = 8;

/// A hash of an edit's changes. Thousands of pods may be labelled within the time for which those are remembered.
type EditHash = u64;

fn hash_of(edit: &Edit) -> EditHash {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one((&edit.labels, &edit.taints))
}

/// The last different edits of one target.
#[derive(Default)]
struct History(Vec<EditHash>);

impl History {
    /// Returns whether it was there already.
    fn note(&mut self, changes: EditHash) -> bool {
        let is_known = self.0.contains(&changes);
        if !is_known {
            self.0.insert(0, changes);
            self.0.truncate(REMEMBERED);
        }
        is_known
    }
}

/// The last write to one target.
struct Attempt {
    history: History,
    /// The `resourceVersion` that the write has outdated, for as long as the snapshot still shows it.
    replaced: Option<String>,
    at: Instant,
    /// How long until an edit of the history may be made again.
    pause: Duration,
    backoff: Backoff,
    refusal: Option<String>,
}

impl Attempt {
    fn new() -> Self {
        Self {
            history: History::default(),
            replaced: None,
            at: Instant::now(),
            pause: Duration::ZERO,
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
            refusal: None,
        }
    }
}

/// The edits of one evaluation that are made before the next.
pub struct Batch {
    edits: Vec<Edit>,
    /// When the others can be made.
    due: Vec<Instant>,
    now: Instant,
    /// Whether no edit was offered at all.
    pub idle: bool,
}

pub struct Writer {
    client: Client,
    /// They are boxed, since half of a B-tree is empty.
    attempts: BTreeMap<Target, Box<Attempt>>,
    due: Option<Instant>,
}

impl Writer {
    pub fn new(client: Client) -> Self {
        Self { client, attempts: BTreeMap::new(), due: None }
    }

    /// Whether the snapshot is behind a write.
    pub fn is_waiting(&self) -> bool {
        self.attempts.values().any(|attempt| attempt.replaced.is_some())
    }

    /// Whether the snapshot is behind a write to this target.
    pub fn awaits(&self, target: &Target) -> bool {
        self.attempts.get(target).is_some_and(|attempt| attempt.replaced.is_some())
    }

    /// When an edit that was put off can be made.
    pub fn due(&self) -> Option<Instant> {
        let echoes = self.attempts.values().filter(|attempt| attempt.replaced.is_some());
        echoes.map(|attempt| attempt.at + ECHO_DEADLINE).chain(self.due).min()
    }

    pub fn refusals(&self) -> BTreeMap<Target, String> {
        self.attempts.iter().filter_map(|(target, attempt)| Some((target.clone(), attempt.refusal.clone()?))).collect()
    }

    /// Catches up with the snapshot, before the edits of an evaluation of it are offered.
    pub fn begin(&mut self, snapshot: &Snapshot) -> Batch {
        let now = Instant::now();
        self.attempts.retain(|target, attempt| {
            attempt.replaced.take_if(|old| snapshot.version(target) != Some(old) || now >= attempt.at + ECHO_DEADLINE);
            now < attempt.at + 2 * attempt.pause + ECHO_DEADLINE
        });
        Batch { edits: Vec::new(), due: Vec::new(), now, idle: true }
    }

    /// Keeps the edit if it can be made now. One that cannot comes up again in a later evaluation.
    pub fn offer(&self, batch: &mut Batch, edit: Edit) {
        batch.idle = false;
        match self.attempts.get(&edit.target) {
            Some(last) if last.replaced.is_some() => {}
            Some(last) if last.history.0.contains(&hash_of(&edit)) && batch.now < last.at + last.pause => {
                batch.due.push(last.at + last.pause);
            }
            _ if batch.edits.len() == BATCH => batch.due.push(batch.now),
            _ => batch.edits.push(edit),
        }
    }

    /// Starts no further edit once `is_cancelled` says that the evaluation is out of date.
    pub async fn write(&mut self, Batch { edits, mut due, now, .. }: Batch, is_cancelled: impl Fn() -> bool) {
        let client = self.client.clone();
        let edits = stream::iter(edits).take_while(|_| std::future::ready(!is_cancelled()));
        let mut outcomes = edits.map(|edit| patch(client.clone(), edit)).buffer_unordered(IN_FLIGHT);
        while let Some((edit, outcome)) = outcomes.next().await {
            let (changes, Edit { target, labels, taints, version, .. }) = (hash_of(&edit), edit);
            let attempt = self.attempts.entry(target.clone()).or_insert_with(|| Attempt::new().into());
            let is_repeat = attempt.history.note(changes);
            if !is_repeat {
                attempt.backoff.reset();
                attempt.pause = Duration::ZERO;
            }
            attempt.at = Instant::now();
            attempt.replaced = Some(version);
            attempt.refusal = None;
            match outcome {
                Ok(()) => {
                    tracing::info!(object = %target, ?labels, ?taints, "labelled");
                    attempt.pause = attempt.backoff.pause();
                }
                // Another writer came first. The watch brings its version, and the edit is decided anew.
                Err(error) if is_outdated(&error) => {}
                Err(error) => {
                    let error = describe(&error);
                    tracing::warn!(object = %target, "cannot write labels or taints: {error}");
                    attempt.pause = attempt.backoff.pause();
                    attempt.replaced = None;
                    attempt.refusal = Some(error);
                    // Another evaluation follows at once, so that the refusal is reported.
                    due.push(now);
                }
            }
        }
        self.due = due.into_iter().min();
    }
}

async fn patch(client: Client, edit: Edit) -> (Edit, kube::Result<()>) {
    let resource = resource(&kinds::of(edit.target.kind));
    let api: Api<DynamicObject> = match &*edit.target.namespace {
        "" => Api::all_with(client, &resource),
        namespace => Api::namespaced_with(client, namespace, &resource),
    };
    let params = PatchParams { field_manager: Some("berth-agent".into()), ..PatchParams::default() };
    let outcome = with_timeout(api.patch_metadata(&edit.target.name, &params, &Patch::Merge(edit.patch()))).await;
    (edit, outcome.map(drop))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_comes_round_again_is_a_repeat() {
        let cases = [("aaa", "-rr"), ("abab", "--rr"), ("abcdabcd", "----rrrr"), ("abcdefghia", "----------")];
        for (edits, expected) in cases {
            let mut history = History::default();
            let repeats = edits.chars().map(|key| if history.note(key.into()) { 'r' } else { '-' });
            assert_eq!(String::from_iter(repeats), expected, "{edits}");
        }
    }
}
