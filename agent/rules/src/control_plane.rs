//! Tells which HostedCluster's control plane fills a namespace, for placing pods and for writing labels alike.

use berth_crds::names::{dns_label, dns_subdomain};

use crate::Labels;

/// HyperShift's label on a control plane's namespace, and its value.
pub(crate) const MARK: (&str, &str) = ("hypershift.openshift.io/hosted-control-plane", "true");
/// A HostedControlPlane's annotation that names its HostedCluster, and the taint of that cluster's own nodes.
pub const CLUSTER_KEY: &str = "hypershift.openshift.io/cluster";

/// The namespace of the control plane of the HostedCluster `home/name`.
pub(crate) fn namespace(home: &str, name: &str) -> String {
    format!("{home}-{}", name.replace('.', "-"))
}

pub(crate) fn is_marked(labels: &Labels) -> bool {
    labels.get(MARK.0).is_some_and(|value| value == MARK.1)
}

/// The namespace and name of the HostedCluster that a namespace's HostedControlPlanes give under [`CLUSTER_KEY`].
pub fn named<'a>(annotations: impl Iterator<Item = &'a String>) -> Option<(&'a str, &'a str)> {
    // Anyone who may edit one can write any text there.
    annotations
        .filter_map(|it| it.split_once('/'))
        .find(|(home, name)| dns_label(home).and(dns_subdomain(name)).is_ok())
}

/// The HostedCluster of the namespace `here`, which has these labels, and whose HostedControlPlane has [`named`] one.
///
/// `clusters_in` lists the HostedClusters of a namespace, each with its name.
pub fn owner<'a, T, I: Iterator<Item = (&'a String, T)>>(
    here: &str,
    labels: &Labels,
    named: Option<(&str, &str)>,
    clusters_in: impl Fn(&str) -> I,
) -> Option<T> {
    if let Some((home, name)) = named {
        let found = clusters_in(home).find(|it| it.0 == name);
        return found.filter(|_| namespace(home, name) == here).map(|it| it.1);
    }
    // Without a HostedControlPlane only the name is left, and `a-b/c` and `a/b-c` give the same one.
    let homes = here.match_indices('-').map(|(at, _)| &here[..at]).filter(|_| is_marked(labels));
    let mut candidates = homes.flat_map(|home| clusters_in(home).filter(move |it| namespace(home, it.0) == here));
    candidates.next().filter(|_| candidates.next().is_none()).map(|it| it.1)
}
