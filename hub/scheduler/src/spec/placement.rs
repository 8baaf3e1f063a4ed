//! The parts of a Placement that a run reads.

use std::sync::Arc;

use berth_cel::Reads;
use berth_crds::berth::FOOTPRINT_ANNOTATION;
use berth_crds::key::ObjectKey;
use berth_crds::ocm::{PlacementStatus, SCHEDULING_DISABLED_ANNOTATION};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::annotations::{APPROVAL_ANNOTATION, Brake};
use super::misconfiguration::Misconfiguration;
use super::rules::Rules;
use crate::util::annotation;

pub struct PlacementInfo {
    pub key: ObjectKey,
    pub uid: Arc<str>,
    /// The object's `resourceVersion`.
    pub version: Arc<str>,
    pub generation: Option<i64>,
    pub rules: Result<Rules, Misconfiguration>,
    pub status: Arc<PlacementStatus>,
    /// The creation time. A Placement that is not stored yet, as in a preview, counts as the youngest.
    pub created: Timestamp,
    pub brake: Brake,
    /// The value of [`APPROVAL_ANNOTATION`].
    pub approval: Option<Arc<str>>,
}

impl PlacementInfo {
    /// Combines the compiled spec with what the annotations say.
    pub fn new(
        key: ObjectKey,
        metadata: &ObjectMeta,
        rules: Result<Rules, Misconfiguration>,
        status: Arc<PlacementStatus>,
        strict_ocm: bool,
    ) -> Self {
        let brake = Brake::of(metadata, strict_ocm);
        let footprint = annotation(metadata, FOOTPRINT_ANNOTATION).map(|name| key.sibling(name));
        let rules = match (rules, &brake) {
            (Err(error), _) => Err(error),
            (Ok(_), Err(error)) => Err(error.clone()),
            (Ok(rules), Ok(_)) => Ok(Rules { footprint, ..rules }),
        };
        Self {
            key,
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            generation: metadata.generation,
            rules,
            status,
            created: metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0),
            brake: brake.unwrap_or(Brake::HOLD_ALL),
            approval: annotation(metadata, APPROVAL_ANNOTATION).map(Into::into),
        }
    }

    pub fn valid_rules(&self) -> Option<&Rules> {
        self.rules.as_ref().ok()
    }

    pub fn footprint(&self) -> Option<&ObjectKey> {
        self.valid_rules()?.footprint.as_ref()
    }

    /// What its CEL expressions read, if it has any.
    pub fn cel_reads(&self) -> Option<&Reads> {
        self.valid_rules()?.predicates.reads.as_ref()
    }
}

/// False for a Placement that is being deleted, or that is left to another controller.
pub fn is_scheduled(placement: &ObjectMeta) -> bool {
    placement.deletion_timestamp.is_none() && annotation(placement, SCHEDULING_DISABLED_ANNOTATION) != Some("true")
}
