//! Tells which hub replicas are alive, and so which agents' streams are really open.
//!
//! Each replica renews one Lease. Clusters need none, so an idle fleet causes no write per cluster.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use berth_crds::berth::Link;

pub const REPLICA_LABEL: &str = "berth.dev/hub-replica";
pub const HEARTBEAT: Duration = Duration::from_secs(4);
/// How long a replica's Lease may stand still before its streams count as lost.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);
/// A new stream asks the replica of the cluster's old stream whether that is still open. It does so only this long after
/// that replica's last heartbeat, or after its Lease was first listed.
const RECENT_HEARTBEAT: Duration = Duration::from_secs(8);
const RECENT_LIST: Duration = Duration::from_secs(5);
/// How long a Lease must stand still before it is deleted.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

pub struct ReplicaLiveness {
    own: String,
    /// When each replica's Lease was last seen to change.
    heard: HashMap<String, Instant>,
    /// When each Lease that has not been seen to change was first listed.
    found: HashMap<String, Instant>,
    healthy_since: Option<Instant>,
    /// The replicas that were alive at the last [`Self::refresh`].
    present: BTreeSet<String>,
}

impl ReplicaLiveness {
    pub fn new(own: String) -> Self {
        Self { own, heard: HashMap::new(), found: HashMap::new(), healthy_since: None, present: BTreeSet::new() }
    }

    pub fn record_heartbeat(&mut self, replica: String, now: Instant) {
        if replica == self.own && !self.is_alive(&replica, now) {
            self.healthy_since = Some(now);
        }
        self.found.remove(&replica);
        self.heard.insert(replica, now);
    }

    /// Notes a Lease in a list. Another replica's proves nothing, since a dead one leaves its Lease behind.
    pub fn record_listed(&mut self, replica: String, now: Instant) {
        if replica == self.own {
            self.record_heartbeat(replica, now);
        } else if !self.heard.contains_key(&replica) {
            self.found.entry(replica).or_insert(now);
        }
    }

    pub fn forget(&mut self, replica: &str) {
        self.heard.remove(replica);
        self.found.remove(replica);
    }

    /// Works out anew which replicas are alive, and returns whether that differs from the last call.
    pub fn refresh(&mut self, now: Instant) -> bool {
        let present = self.heard.keys().filter(|replica| self.is_alive(replica, now)).cloned().collect();
        std::mem::replace(&mut self.present, present) != self.present
    }

    fn is_alive(&self, replica: &str, now: Instant) -> bool {
        self.heard.get(replica).is_some_and(|heard| now.duration_since(*heard) < HEARTBEAT_TIMEOUT)
    }

    pub fn is_own(&self, replica: &str) -> bool {
        replica == self.own
    }

    /// Since when this replica has seen its own heartbeats on the watch. Without them, another's silence means nothing.
    pub fn healthy_since(&self, now: Instant) -> Option<Instant> {
        self.healthy_since.filter(|_| self.is_alive(&self.own, now))
    }

    pub fn is_open(&self, link: &Link, now: Instant) -> bool {
        link.connected && self.is_alive(&link.replica, now)
    }

    /// Whether to ask the stream's replica about it before a new stream takes over. A replica that was only just listed is
    /// asked. One that has missed a heartbeat is not, so that its agents need not wait until it counts as dead.
    pub fn may_be_open(&self, link: &Link, now: Instant) -> bool {
        let within = |seen: Option<&Instant>, limit| seen.is_some_and(|seen| now.duration_since(*seen) < limit);
        let (heard, found) = (self.heard.get(&link.replica), self.found.get(&link.replica));
        link.connected && (within(heard, RECENT_HEARTBEAT) || within(found, RECENT_LIST))
    }

    /// The Leases that can be deleted.
    pub fn abandoned(&self, now: Instant) -> impl Iterator<Item = &String> {
        let watched_long = self.healthy_since(now).is_some_and(|since| now.duration_since(since) >= HEARTBEAT_TIMEOUT);
        let silent = move |heard: Instant| watched_long && now.duration_since(heard) >= ABANDONED_AFTER;
        self.heard.iter().chain(&self.found).filter(move |(_, heard)| silent(**heard)).map(|(replica, _)| replica)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_lives_as_long_as_its_replica_and_a_gap_restarts_the_hubs_own_watch() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let link = |connected| Link { connected, replica: "other".into(), ..Link::default() };
        let mut liveness = ReplicaLiveness::new("own".into());
        assert_eq!(liveness.healthy_since(at(0)), None);

        liveness.record_heartbeat("own".into(), at(0));
        liveness.record_heartbeat("other".into(), at(0));
        liveness.record_heartbeat("own".into(), at(10));
        assert!(liveness.is_open(&link(true), at(14)) && !liveness.is_open(&link(false), at(14)));
        assert!(!liveness.is_open(&link(true), at(15)));
        assert_eq!([24, 25].map(|second| liveness.healthy_since(at(second))), [Some(at(0)), None]);

        liveness.record_heartbeat("own".into(), at(600));
        assert_eq!((liveness.healthy_since(at(600)), liveness.abandoned(at(600)).count()), (Some(at(600)), 0));
        liveness.record_heartbeat("own".into(), at(610));
        assert_eq!(liveness.abandoned(at(615)).collect::<Vec<_>>(), ["other"]);
    }

    #[test]
    fn a_lease_that_is_only_listed_vouches_for_no_stream() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let link = Link { connected: true, replica: "other".into(), ..Link::default() };
        let mut liveness = ReplicaLiveness::new("own".into());
        for second in (0..=120).step_by(10) {
            liveness.record_listed("own".into(), at(second));
            liveness.record_listed("other".into(), at(second));
            assert!(!liveness.is_open(&link, at(second)));
        }
        assert_eq!(liveness.abandoned(at(120)).collect::<Vec<_>>(), ["other"]);

        liveness.record_heartbeat("other".into(), at(121));
        assert!(liveness.is_open(&link, at(121)) && liveness.abandoned(at(121)).next().is_none());
    }

    #[test]
    fn a_replica_is_asked_about_its_stream_until_it_has_missed_a_heartbeat() {
        let start = Instant::now();
        let mut liveness = ReplicaLiveness::new("own".into());
        liveness.record_listed("listed".into(), start);
        liveness.record_heartbeat("heard".into(), start);
        let cases = [
            ("listed", true, 4, true),
            ("listed", true, 5, false),
            ("heard", true, 7, true),
            ("heard", true, 8, false),
            ("heard", false, 0, false),
            ("unknown", true, 0, false),
        ];
        for (replica, connected, second, expected) in cases {
            let link = Link { connected, replica: replica.into(), ..Link::default() };
            let now = start + Duration::from_secs(second);
            assert_eq!(liveness.may_be_open(&link, now), expected, "{replica} at {second} s");
        }
    }

    #[test]
    fn only_a_replica_that_comes_or_falls_silent_is_news() {
        let (start, mut liveness) = (Instant::now(), ReplicaLiveness::new("own".into()));
        let beats = [(0, "own", true), (1, "other", true), (4, "own", false), (15, "own", false), (16, "own", true)];
        for (second, replica, news) in beats.into_iter().chain([(20, "own", false), (21, "other", true)]) {
            let now = start + Duration::from_secs(second);
            liveness.record_heartbeat(replica.into(), now);
            assert_eq!(liveness.refresh(now), news, "{replica} at {second} s");
        }
    }
}
