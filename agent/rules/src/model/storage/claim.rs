//! The summary of a PersistentVolumeClaim.

use berth_crds::selector::Selector;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};

use crate::model::storage::fields::{annotation, class_name, size};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Claim {
    pub volume: Option<Box<str>>,
    pub class: Option<Box<str>>,
    /// This is set until the claim is bound. Most claims are bound, so it is boxed to keep them small.
    pub pending: Option<Box<PendingClaim>>,
    pub lost_or_deleting: bool,
    pub for_one_node: bool,
    pub for_one_pod: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PendingClaim {
    pub uid: Option<String>,
    /// The node for which the scheduler has already asked the provisioner to make a volume.
    pub selected_node: Option<String>,
    pub request: ClaimRequest,
}

/// What a volume must offer for a claim to bind to it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClaimRequest {
    pub size: i128,
    pub access_modes: Vec<String>,
    pub is_block: bool,
    pub attributes_class: String,
    /// `None` if the claim's selector is not valid, so that it selects no volume.
    pub selector: Option<Selector>,
}

impl Claim {
    pub fn new(claim: PersistentVolumeClaim) -> Self {
        let metadata = &claim.metadata;
        let spec = claim.spec.unwrap_or_default();
        let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref());
        let volume = spec.volume_name.as_deref().filter(|name| !name.is_empty());

        // The scheduler goes by the annotation alone. A manifest lacks it, and may lack the status too.
        let is_bound = match (volume, phase) {
            (Some(_), Some("Pending")) => annotation(metadata, "pv.kubernetes.io/bind-completed").is_some(),
            (Some(_), _) | (None, Some("Bound")) => true,
            (None, _) => false,
        };
        let pending = || PendingClaim {
            uid: metadata.uid.clone(),
            selected_node: annotation(metadata, "volume.kubernetes.io/selected-node").map(str::to_owned),
            request: ClaimRequest::new(&spec),
        };
        let modes = spec.access_modes.as_deref().unwrap_or_default();
        Self {
            volume: volume.map(Box::from),
            class: class_name(metadata, &spec.storage_class_name).map(Box::from),
            pending: if is_bound { None } else { Some(Box::new(pending())) },
            lost_or_deleting: phase == Some("Lost") || metadata.deletion_timestamp.is_some(),
            for_one_node: !modes.iter().any(|mode| mode.ends_with("Many")),
            for_one_pod: modes.iter().any(|mode| mode == "ReadWriteOncePod"),
        }
    }
}

impl ClaimRequest {
    pub fn new(spec: &PersistentVolumeClaimSpec) -> Self {
        let storage = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
        Self {
            size: storage.map_or(0, size),
            access_modes: spec.access_modes.clone().unwrap_or_default(),
            is_block: spec.volume_mode.as_deref() == Some("Block"),
            attributes_class: spec.volume_attributes_class_name.clone().unwrap_or_default(),
            selector: match &spec.selector {
                Some(selector) => Selector::compile(selector).ok(),
                None => Some(Selector::default()),
            },
        }
    }
}
