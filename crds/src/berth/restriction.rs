//! Restrictions: what the hub forbids a policy to do in one cluster right now, whichever generation the cluster has.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{EvictionLimits, Mode, PauseScope, UnknownZone, WindowState, Windows};

/// Why the policy evicts nothing now. A LabelPropagation under one writes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Restriction {
    /// Paused, StricterEdit, OutsideWindow or UnknownTimeZone. Any other restricts as much.
    pub reason: String,
    /// The cause, in a sentence.
    pub message: String,
}

impl Restriction {
    pub const PAUSED: &str = "Paused";
    pub const STRICTER_EDIT: &str = "StricterEdit";
    pub const OUTSIDE_WINDOW: &str = "OutsideWindow";
    pub const UNKNOWN_TIME_ZONE: &str = "UnknownTimeZone";

    pub fn paused(name: &str, pause: &PauseScope) -> Self {
        let until = pause.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
        Self { reason: Self::PAUSED.into(), message: format!("the Pause {name} applies{until}: {}", pause.reason) }
    }

    pub fn stricter_edit() -> Self {
        let message = "a newer generation of the policy is stricter, and has not reached this cluster".into();
        Self { reason: Self::STRICTER_EDIT.into(), message }
    }

    /// `None` while the window is open.
    pub fn of_window(state: &Result<WindowState, UnknownZone>) -> Option<Self> {
        let (reason, message) = match state {
            Ok(WindowState::Open(_)) => return None,
            Ok(WindowState::Closed(Some(opens))) => {
                (Self::OUTSIDE_WINDOW, format!("the next maintenance window opens at {opens:.0}"))
            }
            Ok(WindowState::Closed(None)) => (Self::OUTSIDE_WINDOW, "no maintenance window is ahead".into()),
            Err(unknown) => (Self::UNKNOWN_TIME_ZONE, format!("no maintenance window opens here: {unknown}")),
        };
        Some(Self { reason: reason.into(), message })
    }
}

/// The parts of one generation of a NodePlacement that say whether and when it may evict.
#[derive(Clone, Debug, PartialEq)]
pub struct EvictionTerms {
    restores: bool,
    limits: EvictionLimits,
    pub windows: Windows,
}

impl EvictionTerms {
    /// `None` unless the spec is in the mode Evict, and these parts of it can be read. The rest may be invalid.
    pub fn read(spec: &Value) -> Option<Self> {
        Mode::deserialize(&spec["mode"]).ok().filter(|mode| *mode == Mode::Evict)?;
        let limits = Option::<EvictionLimits>::deserialize(&spec["eviction"]).ok()?.unwrap_or_default();
        Some(Self { restores: spec["restore"] == true, windows: Windows::new(limits.windows.as_deref()), limits })
    }

    /// Whether `newer` permits every eviction that these terms do, windows aside.
    pub fn are_within(&self, newer: &Self) -> bool {
        let (old, new) = (&self.limits, &newer.limits);
        self.restores == newer.restores
            && old.max_unavailable <= new.max_unavailable
            && old.allow.iter().all(|risk| new.allow.contains(risk))
            && old.scratch_volumes.iter().all(|volume| new.scratch_volumes.contains(volume))
    }

    /// What keeps a cluster that has these terms from evicting, and when time alone may change that. `newest` are the
    /// terms of the policy's latest generation.
    pub fn restriction(
        &self,
        newest: Option<&Self>,
        cluster_zone: Option<&str>,
        now: Timestamp,
    ) -> (Option<Restriction>, Option<Timestamp>) {
        let Some(newest) = newest.filter(|newest| self.are_within(newest)) else {
            return (Some(Restriction::stricter_edit()), None);
        };
        let differing = Some(&newest.windows).filter(|windows| **windows != self.windows);
        let all = [&self.windows].into_iter().chain(differing).filter(|windows| !windows.is_always_open());
        let states = Vec::from_iter(all.map(|windows| windows.state(cluster_zone, now)));
        let next_week = now.checked_add(std::time::Duration::from_hours(7 * 24)).ok();
        let changes =
            states.iter().flatten().filter_map(|(WindowState::Open(at) | WindowState::Closed(at))| at.or(next_week));
        (states.iter().find_map(Restriction::of_window), changes.min())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stricter_edit_restricts_the_clusters_that_still_have_the_older_generation() {
        let evict = |eviction: Value| json!({"mode": "Evict", "eviction": eviction});
        let at = |start| evict(json!({"windows": [{"start": start, "duration": "2h"}]}));
        let risky = evict(json!({"allow": ["LocalData"], "scratchVolumes": ["tmp"], "maxUnavailable": 2}));
        let with = |field: &str, value: Value| {
            let mut spec = risky.clone();
            spec["eviction"][field] = value;
            spec
        };
        let (stricter, outside) = (Some(Restriction::STRICTER_EDIT), Some(Restriction::OUTSIDE_WINDOW));
        let cases = [
            ("no edit", risky.clone(), risky.clone(), None),
            ("a laxer edit", evict(Value::Null), risky.clone(), None),
            ("another timeout", risky.clone(), with("timeout", json!("1m")), None),
            ("a lower mode", risky.clone(), json!({"mode": "Enforce"}), stricter),
            ("fewer risks", risky.clone(), with("allow", json!(["StatefulSet"])), stricter),
            ("fewer scratch volumes", risky.clone(), with("scratchVolumes", json!([])), stricter),
            ("fewer at a time", risky.clone(), with("maxUnavailable", json!(1)), stricter),
            ("unreadable limits", risky.clone(), with("allow", json!("all")), stricter),
            ("restoring", evict(Value::Null), json!({"mode": "Evict", "restore": true}), stricter),
            ("a new window that is closed", evict(Value::Null), at("02:00"), outside),
            ("a new window that is mistyped", evict(Value::Null), at("noon"), outside),
            ("a window that only the edit has dropped", at("02:00"), evict(Value::Null), outside),
            ("both windows are open", at("11:00"), at("12:00"), None),
        ];
        let noon = "2027-01-06T12:00:00Z".parse().unwrap();
        for (case, served, newest, expected) in cases {
            let (served, newest) = (EvictionTerms::read(&served).unwrap(), EvictionTerms::read(&newest));
            let (restriction, _) = served.restriction(newest.as_ref(), None, noon);
            assert_eq!(restriction.as_ref().map(|restriction| &*restriction.reason), expected, "{case}");
        }
        let [served, newest] = [at("12:00"), at("11:00")].map(|spec| EvictionTerms::read(&spec).unwrap());
        assert_eq!(served.restriction(Some(&newest), None, noon).1, "2027-01-06T13:00:00Z".parse().ok());
    }
}
