//! Notices an operator that keeps replacing a steered pod, as one does that compares a pod's spec with its own.
//!
//! The webhook then leaves that pod's next successor unchanged, which ends the loop. Only pods that keep their name are
//! followed. The record is in memory, so after a restart of the agent a loop has to be seen again.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;

use crate::model::operators::Operator;
use crate::model::pod::Pod;

/// This many steered pods of one name, all created within [`WINDOW_SECONDS`], are a loop.
pub(crate) const LOOP_LENGTH: usize = 5;
const WINDOW_SECONDS: i64 = 3 * 60 * 60;
/// The API groups of the controllers that are known to accept whatever admission does to their pods.
const BUILT_IN_GROUPS: [&str; 3] = ["", "apps", "batch"];

/// The pods that have had one name.
#[derive(Debug, Clone, Default)]
struct Succession {
    latest_uid: Box<str>,
    /// When the last few were created, as far back as all of them were changed by steering.
    steered_at: Vec<i64>,
    /// Whether the latest came after a loop, and is not steered.
    has_ended_a_loop: bool,
}

impl Succession {
    fn is_loop(&self, now: i64) -> bool {
        self.steered_at.len() == LOOP_LENGTH && now - self.steered_at[0] <= WINDOW_SECONDS
    }
}

/// By the pod's namespace and name.
#[derive(Debug, Clone, Default)]
pub struct RestartLoops(BTreeMap<(String, String), Succession>);

impl RestartLoops {
    /// Takes note of a pod that exists.
    pub(crate) fn observe(&mut self, whole: &core::Pod, pod: &Pod) {
        let is_unknown_operators = (pod.owner.as_deref())
            .is_some_and(|owner| !BUILT_IN_GROUPS.contains(&owner.group()) && Operator::of(owner).is_none());
        // A pod that may end by itself, as a job's does, is replaced for reasons of its own.
        let may_end = whole
            .spec
            .as_ref()
            .and_then(|spec| spec.restart_policy.as_deref())
            .is_some_and(|policy| policy != "Always");
        if !is_unknown_operators || may_end || whole.metadata.generate_name.is_some() {
            return;
        }
        let (key, is_changed) = (key(pod), pod.is_steered() && pod.unsteered != pod.constraints);
        if !self.0.contains_key(&key) {
            if !is_changed {
                return;
            }
            if self.0.len().is_multiple_of(64) {
                self.forget_before(pod.created - WINDOW_SECONDS);
            }
        }
        let succession = self.0.entry(key).or_default();
        if succession.latest_uid == pod.uid {
            return;
        }
        succession.latest_uid.clone_from(&pod.uid);
        succession.has_ended_a_loop = !is_changed && succession.is_loop(pod.created);
        if is_changed {
            succession.steered_at.push(pod.created);
            succession.steered_at.drain(..succession.steered_at.len().saturating_sub(LOOP_LENGTH));
        } else {
            succession.steered_at.clear();
        }
    }

    /// Takes note of a pod that is gone.
    pub(crate) fn observe_deletion(&mut self, pod: &Pod) {
        if self.was_left_unsteered(pod) {
            self.0.remove(&key(pod));
        }
    }

    fn forget_before(&mut self, time: i64) {
        self.0.retain(|_, succession| succession.has_ended_a_loop || succession.steered_at.last() >= Some(&time));
    }

    /// Whether steering this new pod would keep a loop going. `now` is in seconds since 1970.
    pub(crate) fn would_continue(&self, new: &Pod, now: i64) -> bool {
        self.succession(new).is_some_and(|succession| succession.is_loop(now))
    }

    /// Whether this pod was left unchanged to end a loop.
    pub(crate) fn was_left_unsteered(&self, pod: &Pod) -> bool {
        self.succession(pod).is_some_and(|succession| succession.has_ended_a_loop && succession.latest_uid == pod.uid)
    }

    fn succession(&self, pod: &Pod) -> Option<&Succession> {
        if self.0.is_empty() { None } else { self.0.get(&key(pod)) }
    }
}

fn key(pod: &Pod) -> (String, String) {
    (pod.namespace.to_string(), pod.name.to_string())
}
