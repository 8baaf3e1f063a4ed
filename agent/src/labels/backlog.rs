//! What the labeller has yet to look at.

use std::collections::BTreeSet;

use berth_crds::berth::LabelTarget;
use berth_labels::Target;

use crate::cache::Effect;

/// With more changed pods than this, the whole cluster is evaluated.
const MAX_PODS: usize = 256;

#[derive(Default, PartialEq)]
pub enum Backlog {
    #[default]
    Nothing,
    /// These pods now, if any, and everything later.
    Pods(BTreeSet<Target>),
    Everything,
}

impl Backlog {
    /// A target's new version matters only if a write to that target `is_awaited`.
    pub fn add(&mut self, effect: Effect, is_awaited: impl Fn(&Target) -> bool) {
        let pod = match effect {
            Effect::None => return,
            Effect::NewVersion(target) if !is_awaited(&target) => return,
            Effect::NewVersion(target) | Effect::Pod(target) if target.kind == LabelTarget::Pod => Some(target),
            Effect::Controller => None,
            _ => return *self = Self::Everything,
        };
        match self {
            Self::Nothing => *self = Self::Pods(pod.into_iter().collect()),
            Self::Pods(pods) if pods.len() < MAX_PODS => pods.extend(pod),
            _ => *self = Self::Everything,
        }
    }
}
