//! The text of a finding.

use berth_crds::berth::{Restriction, Risk};
use jiff::Timestamp;
use serde::Serialize;

use crate::model::disruption::OptOut;

/// The reason, the message and the remedy of a finding.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Wording {
    pub reason: &'static str,
    pub message: String,
    pub remedy: String,
}

pub(crate) fn say(reason: &'static str, message: impl ToString, remedy: impl ToString) -> Wording {
    Wording { reason, message: message.to_string(), remedy: remedy.to_string() }
}

pub(crate) fn restricted(Restriction { reason, message }: &Restriction) -> Wording {
    let known = [
        (Restriction::PAUSED, "end it with berth resume on the hub"),
        (Restriction::OUTSIDE_WINDOW, "wait, or change eviction.windows"),
        (Restriction::STRICTER_EDIT, "wait for the rollout; berth rollout status shows how far it has come"),
        (Restriction::UNKNOWN_TIME_ZONE, "correct the ManagedCluster's annotation berth.dev/time-zone"),
    ];
    let found = known.into_iter().find(|(known, _)| known == reason);
    let (reason, remedy) = found.unwrap_or(("Restricted", "see the policy's status on the hub"));
    say(reason, message, remedy)
}

pub(crate) fn not_allowed(risks: &[Risk], volume: Option<&String>, opt_out: Option<OptOut>) -> Wording {
    let describe = |risk: &Risk| match (risk, opt_out) {
        (Risk::DoNotEvict, Some(OptOut { annotation, until })) if until < Timestamp::MAX => {
            ("DoNotEvict", format!("is marked with {annotation} until {until}"))
        }
        (Risk::DoNotEvict, _) => {
            ("DoNotEvict", format!("is marked with {}", opt_out.map_or("", |opt_out| opt_out.annotation)))
        }
        (Risk::SingleReplica, _) => ("SingleReplica", "is the only replica".to_owned()),
        (Risk::StatefulSet, _) => ("StatefulSet", "is a member of a StatefulSet".to_owned()),
        (Risk::LocalData, _) => {
            ("LocalData", format!("would lose the data in volume {}", volume.map_or("", String::as_str)))
        }
    };
    let (names, dangers): (Vec<_>, Vec<_>) = risks.iter().map(describe).unzip();
    let mut remedy = format!("to accept that, add {} to eviction.allow", names.join(" and "));
    if let Some(volume) = volume.filter(|_| risks.contains(&Risk::LocalData)) {
        remedy += &format!("; for this volume alone, add {volume} to eviction.scratchVolumes");
    }
    if risks.contains(&Risk::DoNotEvict) {
        remedy += "; or take the annotation off the pod, or off its namespace if it is there";
    }
    say(names.first().unwrap_or(&"NotAllowed"), format!("the pod {}", dangers.join(" and ")), remedy)
}
