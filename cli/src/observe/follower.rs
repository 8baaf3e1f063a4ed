//! Keeps objects up to date from the news, and knows how far to trust them.

use std::{collections::BTreeSet, mem::replace};

use berth_crds::kind::Kind;
use berth_runtime::cache::State;

use super::{news::News, objects::Objects};
use crate::output::{join_first, print_warning};

pub struct Follower {
    pub objects: Objects,
    is_api_server_up: bool,
    /// The kinds whose list has not ended.
    incomplete: BTreeSet<Kind>,
    stale: BTreeSet<Kind>,
}

impl Follower {
    pub fn new(objects: Objects, kinds: impl IntoIterator<Item = Kind>) -> Self {
        Self { objects, is_api_server_up: true, incomplete: kinds.into_iter().collect(), stale: BTreeSet::new() }
    }

    /// Returns whether a view may have changed.
    pub fn apply(&mut self, news: News) -> bool {
        match news {
            News::Object(id, object) => {
                if let Err(error) = self.objects.set(id.clone(), object) {
                    print_warning(&format!("{} {} is left out: {error}", id.kind, id.key));
                }
            }
            News::Unreadable(id, error) => {
                print_warning(&format!("{} {} cannot be read: {error}", id.kind, id.key));
                self.objects.mark_unreadable(id);
            }
            News::State(kind, State::Fresh) => {
                self.incomplete.remove(&kind);
                self.stale.remove(&kind);
            }
            // A stale kind that lists again stays stale until that list ends.
            News::State(kind, State::Syncing) => _ = self.incomplete.insert(kind),
            News::State(kind, State::Stale) => _ = self.stale.insert(kind),
            News::ApiServer { is_up } => return replace(&mut self.is_api_server_up, is_up) != is_up,
            News::HubSilence(silence) => return replace(&mut self.objects.hub_silence, silence.clone()) != silence,
            News::Clock => {}
        }
        true
    }

    /// Half a list would show objects as missing.
    pub fn is_complete(&self) -> bool {
        self.incomplete.is_empty()
    }

    /// Why the data may be out of date, if it may.
    pub fn stale_cause(&self) -> Option<String> {
        if !self.is_api_server_up {
            return Some("the API server does not answer".into());
        }
        let resources = join_first(self.stale.iter().map(|kind| kind.plural), 5);
        (!self.stale.is_empty()).then(|| format!("cannot list or watch {resources}"))
    }
}
