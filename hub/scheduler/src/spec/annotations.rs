//! The annotations that configure a Placement's removal brake.

use berth_crds::names::clip;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::misconfiguration::Misconfiguration;
use crate::util::annotation;

/// On a Placement: how many clusters one run may remove, as a number or a percentage. It replaces the default brake.
pub const MAX_REMOVALS_ANNOTATION: &str = "berth.dev/max-removals";
/// On a Placement: the result of [`crate::approval`]. The hub removes the annotation once it has acted on it.
pub const APPROVAL_ANNOTATION: &str = "berth.dev/approved-removals";

#[derive(Clone, Copy, PartialEq)]
pub enum Brake {
    Off,
    /// The default: enough clusters must be left.
    Floor,
    /// Only so many clusters may be removed at once.
    Limit(Limit),
}

impl Brake {
    /// Applies while the annotation is invalid: no cluster is removed without approval.
    pub const HOLD_ALL: Self = Self::Limit(Limit::Clusters(0));

    pub fn of(placement: &ObjectMeta, strict_ocm: bool) -> Result<Self, Misconfiguration> {
        let Some(text) = annotation(placement, MAX_REMOVALS_ANNOTATION) else {
            return Ok(if strict_ocm { Self::Off } else { Self::Floor });
        };
        Ok(match Limit::parse(text)? {
            Limit::Percent(100) => Self::Off,
            limit => Self::Limit(limit),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    Clusters(usize),
    Percent(usize),
}

impl Limit {
    fn parse(text: &str) -> Result<Self, Misconfiguration> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Clusters),
        };
        limit.ok_or_else(|| {
            let fix = r#"use a whole number such as "2", or a percentage from "0%" to "100%""#;
            let problem = format!("{:?} is not a limit; {fix}", clip(text, 40));
            Misconfiguration::in_annotation(MAX_REMOVALS_ANNOTATION, problem)
        })
    }

    /// How many clusters may be removed from a Placement that has `size`.
    pub fn max_removals(self, size: usize) -> usize {
        match self {
            Self::Clusters(clusters) => clusters,
            Self::Percent(percent) => (size * percent).div_ceil(100),
        }
    }
}
