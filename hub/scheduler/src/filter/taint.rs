//! Decides whether a Placement's tolerations let it use a cluster, and for how long.

use berth_crds::names::clip;
use berth_crds::ocm::{Taint, TaintEffect, Toleration, UNAVAILABLE_TAINT, UNREACHABLE_TAINT};
use jiff::{SignedDuration, Timestamp};

use crate::scheduler::work_queue::earlier;

#[derive(Debug, PartialEq)]
#[must_use]
pub enum TaintResult<'a> {
    /// `until` is when the first toleration that it relies on runs out.
    Tolerated {
        until: Option<Timestamp>,
        /// A taint that asks for other clusters to be preferred.
        avoided_for: Option<&'a Taint>,
    },
    Untolerated {
        by: &'a Taint,
    },
}

pub fn check_taints<'a>(
    taints: &'a [Taint],
    tolerations: &[Toleration],
    selected: bool,
    now: Timestamp,
) -> TaintResult<'a> {
    let (mut until, mut avoided_for) = (None, None);
    for taint in taints.iter().filter(|taint| !selected || taint.effect == TaintEffect::NoSelect) {
        let mut ends = tolerations.iter().filter(|toleration| covers(toleration, taint)).map(|it| end(it, taint));
        match ends.find(|end| end.is_none_or(|end| now < end)) {
            Some(end) => until = earlier(until, end),
            None if taint.effect == TaintEffect::PreferNoSelect => avoided_for = avoided_for.or(Some(taint)),
            None => return TaintResult::Untolerated { by: taint },
        }
    }
    TaintResult::Tolerated { until, avoided_for }
}

/// `tolerations`, and those that cover the hub's health taints for ever.
pub fn with_health_tolerations(tolerations: &[Toleration]) -> Vec<Toleration> {
    let of = |key: &str| Toleration { key: key.into(), operator: "Exists".into(), ..Default::default() };
    [UNREACHABLE_TAINT, UNAVAILABLE_TAINT].map(of).into_iter().chain(tolerations.iter().cloned()).collect()
}

pub fn describe(taint: &Taint) -> String {
    match taint.value.as_str() {
        "" => format!("tainted {}", taint.key),
        value => format!("tainted {}={}", taint.key, clip(value, 63)),
    }
}

/// Whether `toleration` applies to `taint`, for however long.
pub fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    let value_matches = match toleration.operator.as_str() {
        "Exists" => true,
        "Equal" | "" => toleration.value == taint.value,
        _ => false,
    };
    value_matches
        && toleration.effect.is_none_or(|effect| effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
}

/// When `toleration` stops covering `taint`, if ever.
fn end(toleration: &Toleration, taint: &Taint) -> Option<Timestamp> {
    let seconds = toleration.toleration_seconds?;
    let Some(added) = &taint.time_added else {
        return Some(Timestamp::MIN);
    };
    added.0.checked_add(SignedDuration::from_secs(seconds)).ok().or((seconds < 0).then_some(Timestamp::MIN))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_taint_repels_unless_a_toleration_covers_it_now() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let taint = |effect| json!({"key": "gpu", "value": "true", "effect": effect, "timeAdded": at(900)});
        let (hard, if_new) = (taint("NoSelect"), taint("NoSelectIfNew"));
        let undated = json!({"key": "gpu", "effect": "NoSelect"});
        let timed = |seconds: i64| json!({"operator": "Exists", "tolerationSeconds": seconds});
        let (untolerated, for_ever, until) = (None, Some(None), |second| Some(Some(at(second))));
        let cases = [
            ("no toleration", &hard, json!([]), true, untolerated),
            ("only a preference", &taint("PreferNoSelect"), json!([]), false, for_ever),
            ("new", &if_new, json!([]), false, untolerated),
            ("not new", &if_new, json!([]), true, for_ever),
            ("equal", &hard, json!([{"key": "gpu", "value": "true"}]), false, for_ever),
            ("other value", &hard, json!([{"key": "gpu"}]), false, untolerated),
            ("other key", &hard, json!([{"key": "fpga", "operator": "Exists"}]), false, untolerated),
            ("other effect", &hard, json!([{"operator": "Exists", "effect": "NoSelectIfNew"}]), false, untolerated),
            ("unknown operator", &hard, json!([{"key": "gpu", "operator": "In", "value": "true"}]), false, untolerated),
            ("one second left", &hard, json!([timed(101)]), false, until(1001)),
            ("exactly run out", &hard, json!([timed(100)]), true, untolerated),
            ("the first that holds", &hard, json!([timed(1), timed(200), timed(300)]), true, until(1100)),
            ("no timeAdded", &undated, json!([timed(100_000)]), true, untolerated),
            ("past the calendar", &hard, json!([timed(i64::MAX)]), true, for_ever),
            ("before the calendar", &hard, json!([timed(i64::MIN)]), true, untolerated),
        ];
        for (case, taint, tolerations, selected, expected) in cases {
            let taints: [Taint; 1] = [from_value(taint.clone()).unwrap()];
            let tolerations: Vec<_> = from_value(tolerations).unwrap();
            let avoided_for = taints.iter().find(|taint| taint.effect == TaintEffect::PreferNoSelect);
            let tolerated = |until| TaintResult::Tolerated { until, avoided_for };
            let expected = expected.map_or(TaintResult::Untolerated { by: &taints[0] }, tolerated);
            assert_eq!(check_taints(&taints, &tolerations, selected, at(1000)), expected, "{case}");
        }
    }
}
