//! Timestamps and durations. Nothing here reads a clock or a time zone database.

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

use crate::EvalError::{Invalid, Other, OutOfRange};
use crate::digits::digits;
use crate::value::Outcome;
use crate::value::Value::{self, *};

pub const EARLIEST: DateTime = datetime(1, 1, 1, 0, 0, 0, 0);
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const SECOND: i64 = 1_000_000_000;

functions! { budget =>
    "timestamp timestamp timestamp", [at @ Timestamp(_)] => at.clone();
    "timestamp string timestamp", [Str(text)] => parse_timestamp(text).ok_or(Invalid("timestamp"))?;
    "timestamp int timestamp", [Int(seconds)] => shift(EPOCH, i128::from(*seconds) * i128::from(SECOND))?;
    "duration duration duration", [span @ Duration(_)] => span.clone();
    "duration string duration", [Str(text)] => {
        budget.charge(text.len() as u64 / 2)?;
        Duration(parse_duration(text).ok_or(Invalid("duration"))?)
    };
    "int timestamp int", [Timestamp(at)] => Int(at.duration_since(EPOCH).as_nanos().div_euclid(SECOND.into()) as i64);
    "int duration int", [Duration(nanos)] => Int(*nanos);
    "string timestamp string", [Timestamp(at)] => Value::text(format!("{at}Z"));
    "string duration string", [Duration(nanos)] => Value::text(show_duration(*nanos));

    ".getHours duration int", [Duration(nanos)] => Int(nanos / (3600 * SECOND));
    ".getMinutes duration int", [Duration(nanos)] => Int(nanos / (60 * SECOND));
    ".getSeconds duration int", [Duration(nanos)] => Int(nanos / SECOND);
    ".getMilliseconds duration int", [Duration(nanos)] => Int(nanos / 1_000_000);

    ".getFullYear timestamp int | .getFullYear timestamp string int", [Timestamp(at), zone @ ..]
        => Int(local(*at, zone)?.year().into());
    ".getMonth timestamp int | .getMonth timestamp string int", [Timestamp(at), zone @ ..]
        => Int(i64::from(local(*at, zone)?.month()) - 1);
    ".getDayOfYear timestamp int | .getDayOfYear timestamp string int", [Timestamp(at), zone @ ..]
        => Int(i64::from(local(*at, zone)?.day_of_year()) - 1);
    ".getDayOfMonth timestamp int | .getDayOfMonth timestamp string int", [Timestamp(at), zone @ ..]
        => Int(i64::from(local(*at, zone)?.day()) - 1);
    ".getDate timestamp int | .getDate timestamp string int", [Timestamp(at), zone @ ..]
        => Int(local(*at, zone)?.day().into());
    ".getDayOfWeek timestamp int | .getDayOfWeek timestamp string int", [Timestamp(at), zone @ ..]
        => Int(local(*at, zone)?.weekday().to_sunday_zero_offset().into());
    ".getHours timestamp int | .getHours timestamp string int", [Timestamp(at), zone @ ..]
        => Int(local(*at, zone)?.hour().into());
    ".getMinutes timestamp int | .getMinutes timestamp string int", [Timestamp(at), zone @ ..]
        => Int(local(*at, zone)?.minute().into());
    ".getSeconds timestamp int | .getSeconds timestamp string int", [Timestamp(at), zone @ ..]
        => Int(local(*at, zone)?.second().into());
    ".getMilliseconds timestamp int | .getMilliseconds timestamp string int", [Timestamp(at), zone @ ..]
        => Int(local(*at, zone)?.millisecond().into());
}

pub fn shift(at: DateTime, nanos: i128) -> Outcome {
    let shifted = SignedDuration::try_from_nanos_i128(nanos).and_then(|by| at.checked_add(by).ok());
    shifted.filter(|at| *at >= EARLIEST).map(Timestamp).ok_or(OutOfRange("timestamp"))
}

pub fn show_duration(nanos: i64) -> String {
    format!("{}s", (nanos / SECOND) as f64 + (nanos % SECOND) as f64 / 1e9)
}

fn local(at: DateTime, zone: &[Value]) -> Outcome<DateTime> {
    let offset = match zone {
        [] => 0,
        [Str(name)] if matches!(&**name, "" | "UTC") => 0,
        [Str(name)] => parse_offset(name).ok_or(Other("a time zone must be UTC or an offset such as +02:00"))?,
        _ => return Err(Invalid("time zone")),
    };
    at.checked_add(SignedDuration::from_secs(offset)).or(Err(OutOfRange("timestamp")))
}

/// The seconds in an offset such as `+02:00`.
fn parse_offset(text: &str) -> Option<i64> {
    let (hours, minutes) = text.strip_prefix(['+', '-']).unwrap_or(text).split_once(':')?;
    let (hours, minutes): (i64, i64) = (digits(hours)?, digits(minutes)?);
    (hours < 24 && minutes < 60).then(|| (hours * 60 + minutes) * if text.starts_with('-') { -60 } else { 60 })
}

/// Whether `text` is `shape` with any digit for each `0`.
fn has_shape(text: &str, shape: &str) -> bool {
    text.len() == shape.len()
        && text.bytes().zip(shape.bytes()).all(|(c, want)| if want == b'0' { c.is_ascii_digit() } else { c == want })
}

pub fn is_date(text: &str) -> bool {
    has_shape(text, "0000-00-00") && text.parse::<jiff::civil::Date>().is_ok()
}

/// Reads RFC 3339 and none of the other forms of ISO 8601.
pub fn parse_timestamp(text: &str) -> Option<Value> {
    let (clock, rest) = text.split_at_checked(19)?;
    let (fraction, zone) = rest.split_at(rest.find(['Z', '+', '-'])?);
    if !has_shape(clock, "0000-00-00T00:00:00") || clock.ends_with("60") || (zone != "Z" && zone.len() != 6) {
        return None;
    }
    let nanos = match fraction {
        "" => 0,
        "." => return None,
        _ => scaled(fraction.strip_prefix('.')?, SECOND)?,
    };
    let offset = if zone == "Z" { 0 } else { parse_offset(zone)? };
    shift(clock.parse().ok()?, nanos - i128::from(offset * SECOND)).ok()
}

/// The nanoseconds in a fraction of `unit`. `fraction` is the digits after a decimal point.
fn scaled(fraction: &str, unit: i64) -> Option<i128> {
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let kept = &fraction[..fraction.len().min(18)];
    Some(kept.parse::<i128>().unwrap_or_default() * i128::from(unit) / 10i128.pow(kept.len() as u32))
}

/// Reads Go's notation, such as `-1h2.5m`.
fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let numeric = |c: char| c == '.' || c.is_ascii_digit();
    let mut total = 0i128;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !numeric(c))?);
        let unit;
        (unit, rest) = after.split_at(after.find(numeric).unwrap_or(after.len()));
        let unit = match unit {
            _ if matches!(number, "" | ".") => return None,
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole: u64 = if whole.is_empty() { 0 } else { digits(whole)? };
        total = total.checked_add(i128::from(whole) * i128::from(unit) + scaled(fraction, unit)?)?;
        if rest.is_empty() {
            return (if text.starts_with('-') { -total } else { total }).try_into().ok();
        }
    }
}
