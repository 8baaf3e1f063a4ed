//! Decides when the webhook must read a new pod's owner from the API server, because the cache may be behind.

use k8s_openapi::api::core::v1 as core;

use crate::model::namespace::Namespace;
use crate::model::owners::integration::OwnerLookup;
use crate::model::owners::store::Owners;
use crate::model::pod::Summariser;
use crate::policy::policies::Policies;

impl Owners {
    /// What to read from the API server before `new` is steered, because the cached owners may be out of date.
    ///
    /// They may be out of date if they hold no owner for the pod. They may also be if the pod arrives with another node
    /// selector than its owner declares, because the pod's controller may have seen an edit first.
    pub fn stale_reads(&self, policies: &Policies, namespace: &Namespace, new: &core::Pod) -> Vec<OwnerLookup> {
        let Some(pod) = Summariser::default().summarise(new) else { return Vec::new() };
        if pod.exempt || pod.node.is_some() {
            return Vec::new();
        }
        let own = &pod.constraints.node_selector;
        let mut reads = Vec::new();
        for integration in policies.integrations() {
            let Some(owner) = (integration.owner_of)(self, &pod, namespace) else {
                reads.extend((integration.lookups)(self, new, namespace));
                continue;
            };
            let declared = owner.facts.declaration.node_selector.as_ref();
            if !own.is_empty() && declared.is_some_and(|declared| declared != own) {
                for kind in integration.kinds.iter().filter(|kind| kind.kind == owner.kind) {
                    reads.push(OwnerLookup {
                        kind,
                        namespace: Some(owner.namespace.clone()).filter(|namespace| !namespace.is_empty()),
                        name: Some(owner.name.clone()),
                    });
                }
            }
        }
        reads
    }
}
