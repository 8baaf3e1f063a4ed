//! What the labeller has yet to look at.

use std::collections::BTreeSet;

use berth_crds::berth::LabelTarget;
use berth_labels::Target;

use crate::cache::Effect;

/// With more changed pods than this, the whole cluster is evaluated.
const MAX_PODS: usize = 256;

pub enum Backlog {
    /// Only these pods, if any.
    Pods(BTreeSet<Target>),
    Everything,
}

impl Backlog {
    pub const EMPTY: Self = Self::Pods(BTreeSet::new());

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Pods(pods) if pods.is_empty())
    }

    /// A target's new version matters only if a write to that target `is_awaited`.
    pub fn add(&mut self, effect: Effect, is_awaited: impl Fn(&Target) -> bool) {
        let target = match effect {
            Effect::None => return,
            Effect::NewVersion(target) if !is_awaited(&target) => return,
            Effect::NewVersion(target) | Effect::Pod(target) => Some(target),
            Effect::Changed | Effect::FellBehind => None,
        };
        match (&mut *self, target) {
            (Self::Pods(pods), Some(pod)) if pod.kind == LabelTarget::Pod && pods.len() < MAX_PODS => {
                pods.insert(pod);
            }
            _ => *self = Self::Everything,
        }
    }
}
