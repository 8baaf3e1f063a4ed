//! Durations as Kubernetes users write them: `30s`, `10m`, `1h30m`.

use std::time::Duration;

use jiff::SignedDuration;

/// Ten years. Adding this much to any clock reading cannot overflow.
const LONGEST: Duration = Duration::from_hours(87_600);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration from 0s to 87600h; write it like 30s, 10m or 1h30m")]
pub struct DurationError(String);

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let signed = text.parse::<SignedDuration>().ok();
    let unsigned = signed.and_then(|signed| Duration::try_from(signed).ok());
    unsigned.filter(|duration| *duration <= LONGEST).ok_or_else(|| DurationError(crate::names::clip(text, 40)))
}

/// Like [`parse`], for a flag. It also takes whole days, as in `30d`.
pub fn parse_with_days(text: &str) -> Result<Duration, DurationError> {
    match text.strip_suffix('d').and_then(|days| days.parse::<u16>().ok()) {
        Some(days) => parse(&format!("{}h", u32::from(days) * 24)),
        None => parse(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_users_write_and_refuses_the_rest() {
        let cases = [
            ("0s", Some(0)),
            ("250ms", Some(250)),
            ("10m", Some(600_000)),
            ("1h30m", Some(5_400_000)),
            ("87600h", Some(315_360_000_000)),
            ("87601h", None),
            ("-1s", None),
            ("10", None),
            ("", None),
        ];
        for (text, millis) in cases {
            assert_eq!(parse(text).ok(), millis.map(Duration::from_millis), "{text}");
        }
    }
}
