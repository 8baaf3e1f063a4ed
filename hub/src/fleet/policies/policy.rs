//! Decides whether a policy is served, and in what form. All kinds of policy are treated alike.

use std::{collections::BTreeSet, iter::once, sync::Arc};

use berth_crds::{
    berth::{
        Admitted, CLUSTER_IMPORT, ClusterImport, EvictionTerms, LabelPropagation, Mode, NodePlacement, Pace,
        PlacementName, PolicyKind, PolicyStatus, Rollout,
    },
    condition,
};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde::Deserialize;

use super::revision::{PolicyKey, Version, placement_of};

pub fn policy_resource(kind: PolicyKind) -> ApiResource {
    match kind {
        PolicyKind::NodePlacement => ApiResource::erase::<NodePlacement>(&()),
        PolicyKind::LabelPropagation => ApiResource::erase::<LabelPropagation>(&()),
        PolicyKind::ClusterImport => ApiResource::erase::<ClusterImport>(&()),
    }
}

const DEFAULT_REVISION_HISTORY_LIMIT: usize = 10;

/// All policies of one Placement are stored in one Assignment, which must fit into etcd.
pub(in crate::fleet) const MAX_PLACEMENT_BYTES: usize = 512 * 1024;

impl PolicyKey {
    pub fn resource(&self) -> Option<ApiResource> {
        PolicyKind::of(&self.kind).map(policy_resource)
    }
}

/// Why a policy has `Accepted` False.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotAccepted {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub placement: PlacementName,
    pub mode: Mode,
    pub is_import: bool,
    /// Whether it asks for ProgressivePerGroup, even if it is invalid.
    pub progressive: bool,
    pub pace: Option<Pace>,
    pub revision_history_limit: usize,
    /// Those of this generation, even if it is refused. They restrict the clusters that have an earlier one.
    pub(in crate::fleet) terms: Option<Arc<EvictionTerms>>,
    pub status: PolicyStatus,
    /// The newest of its ControllerRevisions.
    pub released: Option<Arc<Version>>,
    /// The last earlier generation that this process saw go to every cluster. It is never served from here.
    pub(in crate::fleet) former: Option<Arc<Version>>,
    pub(in crate::fleet) created: Option<Timestamp>,
    /// Whether its namespace may hold policies.
    pub trusted: bool,
    pub(in crate::fleet) version: Result<Arc<Version>, NotAccepted>,
    /// Whether older policies of its Placement already fill the Assignment.
    pub(in crate::fleet) crowded_out: bool,
    pub(in crate::fleet) has_placement: bool,
}

impl Policy {
    pub fn read(kind: &str, object: DynamicObject, trusted_namespaces: &[String]) -> Self {
        let (namespace, spec) = (object.namespace().unwrap_or_default(), &object.data["spec"]);
        let (generation, pace) = (object.metadata.generation.unwrap_or_default(), Rollout::parse(spec));
        let trusted = trusted_namespaces.contains(&namespace);
        let version = if trusted {
            let version = pace.clone().and_then(|_| Version::read(kind, generation, spec));
            version.map(Arc::new).map_err(|error| NotAccepted { reason: "Invalid", message: error.to_string() })
        } else {
            let message = format!(
                "metadata.namespace: policies are served only from {}; move this one and its Placement there, or add \
                 {namespace} to the hub's --policy-namespaces (the Helm value policyNamespaces)",
                trusted_namespaces.join(", ")
            );
            Err(NotAccepted { reason: "NamespaceNotAllowed", message })
        };
        Self {
            uid: object.uid().unwrap_or_default(),
            resource_version: object.resource_version().unwrap_or_default(),
            generation,
            placement: PlacementName { namespace, name: placement_of(spec) },
            mode: Mode::deserialize(&spec["mode"]).unwrap_or_default(),
            is_import: kind == CLUSTER_IMPORT,
            progressive: spec["rollout"]["type"] == "ProgressivePerGroup",
            pace: pace.unwrap_or_default(),
            revision_history_limit: usize::deserialize(&spec["revisionHistoryLimit"])
                .unwrap_or(DEFAULT_REVISION_HISTORY_LIMIT),
            terms: EvictionTerms::read(spec).map(Arc::new),
            status: PolicyStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            released: None,
            former: None,
            created: object.metadata.creation_timestamp.map(|time| time.0),
            trusted,
            version,
            crowded_out: false,
            has_placement: false,
        }
    }

    pub fn not_accepted(&self) -> Option<NotAccepted> {
        let crowded = || NotAccepted {
            reason: "TooLarge",
            message: format!(
                "spec.placementRef: the policies of this Placement exceed {MAX_PLACEMENT_BYTES} bytes; give this one \
                 a Placement of its own"
            ),
        };
        let unplaced = || NotAccepted {
            reason: "PlacementNotFound",
            message: format!(
                "spec.placementRef.name: this namespace has no Placement {:?}; create it, or correct the name",
                self.placement.name
            ),
        };
        let invalid = self.version.as_ref().err().cloned();
        invalid.or_else(|| self.crowded_out.then(crowded)).or_else(|| (!self.has_placement).then(unplaced))
    }

    /// This generation, unless it is refused.
    pub fn accepted(&self) -> Option<&Arc<Version>> {
        self.version.as_ref().ok().filter(|_| !self.crowded_out && self.has_placement)
    }

    /// The released generation according to the status, which may be ahead of the ControllerRevisions.
    pub(in crate::fleet) fn recorded_release(&self) -> Option<i64> {
        if let Some(rollout) = &self.status.rollout {
            return rollout.released_generation;
        }
        // An earlier generation that was accepted without a rollout went to all.
        let observed = self.status.observed_generation;
        (observed < self.generation && condition::is_true(&self.status.conditions, "Accepted")).then_some(observed)
    }

    /// Whether this generation goes to clusters group by group, rather than to all at once.
    pub fn is_staged(&self) -> bool {
        let reverted = self.version.iter().zip(&self.released).any(|(new, old)| {
            new.digest == old.digest && self.recorded_release() <= Some(old.generation) && !self.may_have_skipped()
        });
        self.progressive && !reverted && self.recorded_release() != Some(self.generation)
    }

    /// Whether a generation that no leader has seen lies between the released one and this one. That generation
    /// may have reached every cluster.
    pub(in crate::fleet) fn may_have_skipped(&self) -> bool {
        let known =
            self.released.as_ref().map_or(0, |released| released.generation).max(self.status.observed_generation);
        known < self.generation - 1
    }

    /// The newest generation that has gone to every cluster, if this process knows its spec.
    pub(in crate::fleet) fn last_for_all(&self) -> Option<&Arc<Version>> {
        self.accepted().filter(|_| !self.is_staged()).or(self.former.as_ref())
    }

    /// The generation that has gone to every cluster, if it has no ControllerRevision yet.
    pub fn needing_revision(&self) -> Option<&Arc<Version>> {
        self.last_for_all()
            .filter(|version| self.released.as_ref().is_none_or(|kept| kept.generation < version.generation))
    }

    /// The newest generation that is known to have gone to every cluster.
    pub fn released_generation(&self) -> Option<i64> {
        self.needing_revision()
            .or(self.released.as_ref())
            .map(|version| version.generation)
            .max(self.recorded_release())
    }

    /// The clusters that a rollout has admitted, and to what.
    pub(in crate::fleet) fn admitted(&self) -> Option<&Admitted> {
        self.status.rollout.as_ref()?.admitted.as_ref()
    }

    /// Its own Placement, and then those of the earlier generations that clusters still have. So a change of Placement
    /// that is refused, or not yet released, withdraws nothing.
    pub(in crate::fleet) fn placements(&self) -> impl Iterator<Item = PlacementName> {
        let unreleased = self.former.as_ref().filter(|_| !self.is_staged());
        let last_good = self.released.iter().chain(unreleased).max_by_key(|version| version.generation);
        // Without a ControllerRevision, as when the hub lacks its Role, only the status knows.
        let last_good = last_good.map_or(&self.status.placement, |version| &version.placement);
        let on_trial = self.admitted().map(|admitted| &admitted.placement);
        let former = BTreeSet::from_iter(once(last_good).chain(on_trial).filter(|name| !name.is_empty()));
        let names = once(&self.placement.name).chain(former.into_iter().filter(|name| **name != self.placement.name));
        names.map(|name| PlacementName { name: name.clone(), ..self.placement.clone() })
    }
}
