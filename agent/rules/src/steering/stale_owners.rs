//! Decides when the webhook must read a new pod's owner from the API server, because the cache may be behind.

use k8s_openapi::api::core::v1 as core;

use crate::model::namespace::Namespace;
use crate::model::owners::integration::{OwnerIntegration, Read};
use crate::model::owners::store::{OwnerObject, Owners};
use crate::model::pod::Summariser;
use crate::policy::policies::Policies;

impl Owners {
    /// What to read from the API server before `new` is steered, because the cached owners may be out of date.
    ///
    /// They may be out of date if they hold no owner for the pod. They may also be if the pod arrives with another node
    /// selector than its owner declares, because the pod's controller may have seen an edit first.
    pub fn doubts(&self, policies: &Policies, namespace: &Namespace, new: &core::Pod) -> Vec<Read> {
        let pod = Summariser::default().summarise(new).filter(|pod| !pod.exempt && pod.node.is_none());
        let Some(pod) = pod else { return Vec::new() };
        let own = &pod.constraints.node_selector;
        let differs = |owner: &OwnerObject| {
            !own.is_empty()
                && owner.facts.declaration.node_selector.as_ref().is_some_and(|declaration| declaration != own)
        };
        let reads = |integration: &OwnerIntegration| match (integration.owner_of)(self, &pod, namespace) {
            None => (integration.lookups)(self, new, namespace),
            Some(owner) => (integration.kinds.iter().filter(|kind| kind.kind == owner.kind && differs(owner)))
                .map(|kind| Read { kind, namespace: Some(owner.namespace.clone()), name: Some(owner.name.clone()) })
                .collect(),
        };
        policies.integrations().flat_map(reads).collect()
    }
}
