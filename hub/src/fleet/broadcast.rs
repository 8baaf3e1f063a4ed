//! Estimates how long a change to many clusters takes to send, so that other work can stand back meanwhile.

use std::time::{Duration, Instant};

/// Fewer are sent too quickly to matter.
const MANY: usize = 200;
const EACH: Duration = Duration::from_micros(200);
const LONGEST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Broadcast(Option<(Instant, Duration)>);

impl Broadcast {
    /// However often the fleet changes, other work has at least half of the time.
    pub fn begin(&mut self, streams: usize, now: Instant) {
        if streams >= MANY && self.0.is_none_or(|(began, lasts)| now >= began + lasts * 2) {
            self.0 = Some((now, LONGEST.min(EACH * streams as u32)));
        }
    }

    pub fn left(&self, now: Instant) -> Option<Duration> {
        self.0.and_then(|(began, lasts)| (began + lasts).checked_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_changes_hold_other_work_back_and_never_for_good() {
        let (start, mut broadcast, ms) = (Instant::now(), Broadcast::default(), Duration::from_millis);
        let changes = [
            ("a few streams", 0, 199, None),
            ("many", 10, 5000, Some(1000)),
            ("again meanwhile", 510, 5000, Some(500)),
            ("again just after", 2000, 5000, None),
            ("later, and far more", 2010, 100_000, Some(2000)),
        ];
        for (case, at, streams, left) in changes {
            broadcast.begin(streams, start + ms(at));
            assert_eq!(broadcast.left(start + ms(at)), left.map(ms), "{case}");
        }
    }
}
