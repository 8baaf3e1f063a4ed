//! Decides whether a Placement's tolerations let it use a cluster, and for how long.

use std::collections::HashMap;

use berth_crds::names::clip;
use berth_crds::ocm::{Taint, TaintEffect, Toleration, UNAVAILABLE_TAINT, UNREACHABLE_TAINT};
use jiff::{SignedDuration, Timestamp};

use crate::index::{Cluster, ClusterId, ClusterIds, Fleet};
use crate::spec::Rules;
use crate::util::earlier;

/// The taints that the hub puts on a cluster whose agent is lost or unhealthy.
pub const HEALTH_TAINTS: [&str; 2] = [UNREACHABLE_TAINT, UNAVAILABLE_TAINT];

/// The clusters that pass the taint filter, and why the others do not.
#[derive(Default)]
pub struct TaintFilter<'a> {
    pub candidates: ClusterIds,
    /// The clusters that are excluded, each with the taint that excludes it.
    pub untolerated: HashMap<ClusterId, &'a Taint>,
    /// The candidates that rank last, each with its `PreferNoSelect` taint.
    pub avoided: HashMap<ClusterId, &'a Taint>,
    /// The candidates that are already selected and whose object cannot be read.
    pub unreadable: Vec<ClusterId>,
    /// When the first toleration that a candidate relies on expires.
    pub recheck_at: Option<Timestamp>,
}

pub fn filter<'a>(
    matched: &ClusterIds,
    already_selected: &ClusterIds,
    rules: &Rules,
    fleet: &'a Fleet,
    now: Timestamp,
) -> TaintFilter<'a> {
    let mut result = TaintFilter { candidates: matched.clone(), ..Default::default() };
    let tolerations = Tolerations::of(rules);
    for id in matched.also_in(fleet.tainted()) {
        let Some(cluster) = fleet.cluster(id) else { continue };
        let is_selected = already_selected.contains(id);
        if cluster.is_unreadable && is_selected {
            result.unreadable.push(id);
        }
        match tolerations.check(cluster, is_selected, now) {
            TaintResult::Tolerated { until, avoided_for } => {
                result.recheck_at = earlier(result.recheck_at, until);
                if let Some(taint) = avoided_for
                    && rules.honors_prefer_no_select
                {
                    result.avoided.insert(id, taint);
                }
            }
            TaintResult::Untolerated { by } => {
                result.candidates.set(id, false);
                result.untolerated.insert(id, by);
            }
        }
    }
    result
}

/// What one Placement tolerates.
pub struct Tolerations<'a> {
    given: &'a [Toleration],
    /// A workload with a Footprint is costly to move, so its cluster stays selected while it is unhealthy.
    once_selected: Option<Vec<Toleration>>,
}

impl<'a> Tolerations<'a> {
    pub fn of(rules: &'a Rules) -> Self {
        let once_selected = rules.footprint.as_ref().map(|_| with_health_tolerations(&rules.tolerations));
        Self { given: &rules.tolerations, once_selected }
    }

    pub fn check<'c>(&self, cluster: &'c Cluster, is_selected: bool, now: Timestamp) -> TaintResult<'c> {
        let tolerations = self.once_selected.as_deref().filter(|_| is_selected).unwrap_or(self.given);
        check_cluster(cluster, tolerations, is_selected, now)
    }
}

#[derive(Debug, PartialEq)]
#[must_use]
pub enum TaintResult<'a> {
    Tolerated {
        /// When the first toleration that this relies on expires.
        until: Option<Timestamp>,
        /// A `PreferNoSelect` taint that is not tolerated.
        avoided_for: Option<&'a Taint>,
    },
    Untolerated {
        by: &'a Taint,
    },
}

/// Checks one cluster's taints. The taint of an unreadable cluster cannot be tolerated.
pub fn check_cluster<'a>(
    cluster: &'a Cluster,
    tolerations: &[Toleration],
    is_selected: bool,
    now: Timestamp,
) -> TaintResult<'a> {
    let tolerations = if cluster.is_unreadable { &[] } else { tolerations };
    check_taints(&cluster.taints, tolerations, is_selected, now)
}

fn check_taints<'a>(
    taints: &'a [Taint],
    tolerations: &[Toleration],
    is_selected: bool,
    now: Timestamp,
) -> TaintResult<'a> {
    let mut until = None;
    let mut avoided_for = None;
    for taint in taints {
        // Only `NoSelect` affects a cluster that is already selected.
        if is_selected && taint.effect != TaintEffect::NoSelect {
            continue;
        }
        let matching = tolerations.iter().filter(|toleration| tolerates(toleration, taint));
        let mut expiries = matching.map(|toleration| expiry(toleration, taint));
        match expiries.find(|expiry| expiry.is_none_or(|expiry| now < expiry)) {
            Some(expiry) => until = earlier(until, expiry),
            None if taint.effect == TaintEffect::PreferNoSelect => avoided_for = avoided_for.or(Some(taint)),
            None => return TaintResult::Untolerated { by: taint },
        }
    }
    TaintResult::Tolerated { until, avoided_for }
}

/// `tolerations`, plus unlimited ones for the [`HEALTH_TAINTS`].
pub fn with_health_tolerations(tolerations: &[Toleration]) -> Vec<Toleration> {
    let tolerate = |key: &str| Toleration { key: key.into(), operator: "Exists".into(), ..Default::default() };
    HEALTH_TAINTS.map(tolerate).into_iter().chain(tolerations.iter().cloned()).collect()
}

pub fn describe(taint: &Taint) -> String {
    match taint.value.as_str() {
        "" => format!("tainted {}", taint.key),
        value => format!("tainted {}={}", taint.key, clip(value, 63)),
    }
}

/// Whether `toleration` matches `taint`, ignoring `tolerationSeconds`.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let value_matches = match toleration.operator.as_str() {
        "Exists" => true,
        "Equal" | "" => toleration.value == taint.value,
        _ => false,
    };
    value_matches
        && toleration.effect.is_none_or(|effect| effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
}

/// When `toleration` stops covering `taint`, or `None` for never. Without `timeAdded`, it has already stopped.
fn expiry(toleration: &Toleration, taint: &Taint) -> Option<Timestamp> {
    let seconds = toleration.toleration_seconds?;
    let Some(added) = &taint.time_added else {
        return Some(Timestamp::MIN);
    };
    match added.0.checked_add(SignedDuration::from_secs(seconds)) {
        Ok(expiry) => Some(expiry),
        Err(_) if seconds < 0 => Some(Timestamp::MIN),
        Err(_) => None,
    }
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
