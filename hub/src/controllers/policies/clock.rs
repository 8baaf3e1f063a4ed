//! The clock of one step of a rollout. It stands still during a Pause, and for a deadline also outside the windows.

use std::{ops::Range, time::Duration};

use berth_crds::berth::{PausedPeriod, Windows};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

/// Past this many in one step, the first two periods become one. That can only give the step more time.
const MAX_PERIODS: usize = 8;

/// Begins or ends a period.
pub fn note_pause(pauses: &mut Vec<PausedPeriod>, is_paused: bool, now: Timestamp) {
    match pauses.last_mut().filter(|last| last.to.is_none()) {
        Some(last) if !is_paused => last.to = Some(MicroTime(now)),
        None if is_paused => pauses.push(PausedPeriod { from: MicroTime(now), to: None }),
        _ => {}
    }
    if pauses.len() > MAX_PERIODS {
        pauses[0].to = pauses.remove(1).to;
    }
}

/// How much of `period` lies inside the windows and outside the pauses.
///
/// No window ever opens in an unknown zone. Its clock runs all the same, or the rollout would wait for good.
pub fn elapsed(period: Range<Timestamp>, pauses: &[PausedPeriod], windows: &Windows, zone: Option<&str>) -> Duration {
    let length = |from: Timestamp, to: Timestamp| Duration::try_from(to.duration_since(from)).unwrap_or_default();
    let unpaused = |open: Range<Timestamp>| {
        let overlap = |PausedPeriod { from, to }: &PausedPeriod| {
            length(from.0.max(open.start), to.as_ref().map_or(open.end, |to| to.0.min(open.end)))
        };
        length(open.start, open.end).saturating_sub(pauses.iter().map(overlap).sum())
    };
    windows.open_periods(zone, period.clone()).unwrap_or_else(|_| Vec::from([period])).into_iter().map(unpaused).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hour(hours: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_hours(hours)
    }

    fn paused(hours: &[u64]) -> Vec<PausedPeriod> {
        let mut pauses = Vec::new();
        for (at, is_paused) in hours.iter().zip([true, false].into_iter().cycle()) {
            note_pause(&mut pauses, is_paused, hour(*at));
            note_pause(&mut pauses, is_paused, hour(*at + 1));
        }
        pauses
    }

    #[test]
    fn only_time_inside_a_window_and_outside_a_pause_counts() {
        let nightly = serde_json::from_value::<Vec<_>>(json!([{"start": "02:00", "duration": "4h"}])).unwrap();
        let (nightly, always) = (Windows::new(Some(&nightly)), Windows::default());
        let cases: [(_, _, _, &[u64], _); 7] = [
            ("nothing holds it", &always, None, &[], 48),
            ("two Pauses, of which one lasts", &always, None, &[1, 3, 40], 38),
            ("two nights", &nightly, None, &[], 8),
            ("a Pause over the first night", &nightly, None, &[1, 10], 4),
            ("a Pause by day", &nightly, None, &[10, 20], 8),
            ("a Pause that misses the night in Tokyo", &nightly, Some("Asia/Tokyo"), &[1, 10], 8),
            ("an unknown zone", &nightly, Some("Mars"), &[], 48),
        ];
        for (case, windows, zone, pauses, hours) in cases {
            assert_eq!(
                elapsed(hour(0)..hour(48), &paused(pauses), windows, zone),
                Duration::from_hours(hours),
                "{case}"
            );
        }
    }

    #[test]
    fn many_pauses_take_bounded_room_and_never_shorten_the_step() {
        let pauses = paused(&Vec::from_iter(0..40));
        assert_eq!(pauses.len(), MAX_PERIODS);
        assert_eq!(elapsed(hour(0)..hour(40), &pauses, &Windows::default(), None), Duration::from_hours(8));
    }
}
