//! How the agent subscribes to a shared watch, and what it remembers of that watch's state.

use berth_runtime::cache::{Cache, Changes, Source, State};
use kube::Resource;
use serde::de::DeserializeOwned;

/// A Stale watch fails `/readyz`, but does not take the replica out of the webhook's Service.
///
/// What breaks a watch, such as a missing permission or a restart of the API server, breaks it on every replica. With
/// none of them in the Service, new pods would be unsteered or refused, which is worse than steering by old data.
pub fn subscribe<K: Resource + DeserializeOwned + Send + 'static>(cache: &Cache, source: Source) -> Changes<K> {
    cache.subscribe(source.apart_from_readiness())
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub state: State,
    /// Whether a first list has ended. From then on the copy is good enough to steer by, in any state.
    pub has_listed: bool,
}

impl Progress {
    pub fn enter(&mut self, state: State) {
        self.state = state;
        self.has_listed |= state == State::Fresh;
    }

    pub fn is_fresh(self) -> bool {
        self.state == State::Fresh
    }

    /// Whether changes have been missed, so that what was last reported may be untrue. A first list misses none.
    pub fn is_behind(self) -> bool {
        match self.state {
            State::Fresh => false,
            State::Syncing => self.has_listed,
            State::Stale => true,
        }
    }
}
