//! Answers for the hub's Footprints from the view that enforcement keeps.
//!
//! It depends on the watches of nodes and pods alone, and gives no answer while either is listing.

use std::time::Duration;

use berth_crds::berth::{FootprintReport, FootprintSpec};
use berth_proto::v1::Footprint;
use berth_rules::{Room, Slots};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::feed::ClusterCache;
use super::publish;

/// Counts are at least this far apart, and further if they would take more than a tenth of a core.
const MIN_REST: Duration = Duration::from_millis(500);

pub struct SlotCounter {
    asked: watch::Receiver<Vec<Footprint>>,
    answers: watch::Sender<Vec<FootprintReport>>,
    /// Each Footprint's answer without a count, and its spec or what is wrong with that.
    footprints: Vec<(FootprintReport, Result<FootprintSpec, String>)>,
    stale: bool,
    knew_room: bool,
    rest_until: Instant,
}

pub enum Due {
    Read,
    Count,
}

impl SlotCounter {
    pub fn new(mut asked: watch::Receiver<Vec<Footprint>>, answers: watch::Sender<Vec<FootprintReport>>) -> Self {
        asked.mark_changed();
        Self { asked, answers, footprints: Vec::new(), stale: false, knew_room: false, rest_until: Instant::now() }
    }

    /// Takes note that the feed has changed.
    pub fn notice(&mut self, feed: &ClusterCache) {
        self.stale = !self.footprints.is_empty();
        // Counts that can no longer be vouched for are withdrawn without a rest.
        if std::mem::replace(&mut self.knew_room, feed.knows_room()) && !self.knew_room {
            self.rest_until = Instant::now();
        }
    }

    /// Waits until there is work. Cancelling it loses nothing.
    pub async fn due(&mut self) -> Due {
        tokio::select! {
            Ok(()) = self.asked.changed() => Due::Read,
            () = sleep_until(self.rest_until), if self.stale => Due::Count,
            else => std::future::pending().await,
        }
    }

    /// Says whether that changed the feed's watches.
    pub fn work(&mut self, due: &Due, feed: &mut ClusterCache) -> bool {
        match due {
            Due::Read => {
                self.footprints = self.asked.borrow_and_update().iter().map(read).collect();
                self.stale = true;
                feed.set_counting(self.footprints.iter().any(|(_, spec)| spec.is_ok()))
            }
            Due::Count => {
                let started = Instant::now();
                publish(&self.answers, self.count(feed));
                (self.stale, self.rest_until) = (false, Instant::now() + MIN_REST.max(started.elapsed() * 9));
                false
            }
        }
    }

    fn count(&self, feed: &ClusterCache) -> Vec<FootprintReport> {
        let known = feed.view.read();
        let room = feed.knows_room().then(|| Room::of(&known.cluster));
        let answers = self.footprints.iter().filter_map(|(blank, spec)| {
            let Slots { count, reason } = match spec {
                Ok(spec) => room.as_ref()?.slots(spec),
                Err(reason) => Slots { count: 0, reason: Some(reason.clone()) },
            };
            Some(FootprintReport { slots: count, reason: reason.unwrap_or_default(), ..blank.clone() })
        });
        answers.collect()
    }
}

fn read(footprint: &Footprint) -> (FootprintReport, Result<FootprintSpec, String>) {
    let Footprint { namespace, name, uid, generation, spec_json } = footprint.clone();
    let spec = (serde_json::from_str(&spec_json).map_err(|error| error.to_string()))
        .and_then(|spec| FootprintSpec::parse(&spec).map_err(|error| error.to_string()))
        .map_err(|error| format!("the agent cannot read the Footprint: {error}; correct it, or upgrade the agent"));
    (FootprintReport { namespace, name, uid, generation, ..FootprintReport::default() }, spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_spec_is_explained() {
        let cases = [
            ("no JSON", "{", "EOF"),
            ("a field of a newer hub", r#"{"requests": {"cpu": 1}, "spread": true}"#, "spread"),
            ("a bad quantity", r#"{"requests": {"cpu": "lots"}}"#, "lots"),
        ];
        for (case, spec_json, words) in cases {
            let (_, spec) = read(&Footprint { spec_json: spec_json.into(), ..Footprint::default() });
            assert!(spec.as_ref().is_err_and(|reason| reason.contains(words)), "{case}: {spec:?}");
        }
    }
}
