//! What the agent remembers of the state of a shared watch.

use berth_runtime::cache::State;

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
