//! Status conditions whose `lastTransitionTime` moves only when their status does.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    True,
    False,
    Unknown,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl From<bool> for Status {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// A condition that came to be at `now`, to the second, as the API server stores it.
pub fn new(
    kind: &str,
    status: impl Into<Status>,
    reason: &str,
    message: impl Into<String>,
    now: Timestamp,
) -> Condition {
    Condition {
        type_: kind.into(),
        status: status.into().as_str().into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
        observed_generation: None,
    }
}

/// Adds `condition` or replaces the one of its type. The old transition time stays if the status is the same.
pub fn set(conditions: &mut Vec<Condition>, mut condition: Condition) {
    match conditions.iter_mut().find(|old| old.type_ == condition.type_) {
        Some(old) => {
            if old.status == condition.status {
                condition.last_transition_time = old.last_transition_time.clone();
            }
            *old = condition;
        }
        None => conditions.push(condition),
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_follows_the_status_alone() {
        let mut conditions = Vec::new();
        for (second, holds, reason, expected) in [(1, true, "A", 1), (2, true, "B", 1), (3, false, "B", 3)] {
            set(&mut conditions, new("Ready", holds, reason, "", Timestamp::from_second(second).unwrap()));
            let [only] = &conditions[..] else { panic!("{conditions:?}") };
            assert_eq!((only.last_transition_time.0.as_second(), &*only.reason), (expected, reason));
            assert_eq!(is_true(&conditions, "Ready"), holds);
        }
    }
}
