//! Finds what a policy's owners are concerned with, although no pod can be traced to them.
//!
//! Without these findings the policy would be compliant, because it checks only the pods that have an owner.

use std::collections::BTreeMap;

use berth_crds::berth::Finding;

use crate::findings::owner_faults::{self, OwnerFault};
use crate::model::cluster::Cluster;
use crate::model::namespace::Namespace;
use crate::model::owners::registry::DeclaringOwner;
use crate::model::owners::store::OwnerObject;
use crate::model::owners::{klusterlet, olm};
use crate::policy::policies::Policy;

/// The objects whose pods in this namespace cannot be checked, each with the reason.
pub(super) fn unchecked(
    cluster: &Cluster,
    policy: &Policy,
    namespace: &Namespace,
    has_agent: bool,
) -> Vec<(Finding, OwnerFault)> {
    let Cluster { owners, namespaces, .. } = cluster;
    let is_wanted = |integration, record| {
        let owner = DeclaringOwner::new(integration, record, namespaces, namespace);
        policy.names_owner(&owner) && policy.intent.merged_with_owner(&owner).is_some()
    };
    let mut found = Vec::new();

    // Every install begins without a CSV. That must not make a policy flap, so an agent waits until there is an operator
    // that may be the Subscription's.
    for subscription in olm::without_csv(owners, namespace) {
        if is_wanted(&olm::INTEGRATION, subscription) && (!has_agent || olm::has_unclaimed_csv(owners, namespace)) {
            found.push((object_finding(subscription), owner_faults::no_csv(subscription)));
        }
    }

    let claimants = klusterlet::claimants(owners, namespace);
    if claimants.len() > 1 && claimants.iter().any(|&claimant| is_wanted(&klusterlet::INTEGRATION, claimant)) {
        let object = Finding { kind: "Namespace".into(), name: namespace.name.clone(), ..Finding::default() };
        found.push((object, owner_faults::ambiguous_klusterlet(claimants.into_iter().map(AsRef::as_ref))));
    }
    found
}

/// The Subscriptions that the policy targets, by the namespace in which their bundles are unpacked.
pub(super) fn subscriptions_by_source<'a>(
    cluster: &'a Cluster,
    policy: &Policy,
) -> BTreeMap<&'a str, Vec<&'a OwnerObject>> {
    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    if !policy.reports_unpack_pods() {
        return by_source;
    }
    for subscription in olm::subscriptions(&cluster.owners) {
        let Some(source) = subscription.facts.source_namespace.as_deref() else { continue };
        let namespace = Namespace::named(&subscription.namespace);
        let namespace = cluster.namespaces.get(&namespace.name).unwrap_or(&namespace);
        if policy.names_owner(&DeclaringOwner::new(&olm::INTEGRATION, subscription, &cluster.namespaces, namespace)) {
            by_source.entry(source).or_default().push(subscription.as_ref());
        }
    }
    by_source
}

pub(super) fn object_finding(object: &OwnerObject) -> Finding {
    let OwnerObject { kind, namespace, name, .. } = object;
    Finding { kind: (*kind).into(), namespace: namespace.clone(), name: name.clone(), ..Finding::default() }
}
