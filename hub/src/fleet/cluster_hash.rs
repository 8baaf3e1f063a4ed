//! A set of clusters in a form small enough for a policy's status: under 11 bytes each.

use std::{collections::BTreeSet, hash::Hasher};

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_crds::ocm::ManagedCluster;
use fnv::FnvHasher;

/// Stands for one ManagedCluster. One that is made anew under the same name has another hash.
pub type ClusterHash = u64;
pub type ClusterHashSet = BTreeSet<ClusterHash>;

pub fn of(cluster: &ManagedCluster) -> ClusterHash {
    let [name, uid] = [&cluster.metadata.name, &cluster.metadata.uid].map(|text| text.as_deref().unwrap_or_default());
    of_name(name, uid)
}

/// FNV-1a. The hashes are stored, so this must never change.
pub fn of_name(name: &str, uid: &str) -> ClusterHash {
    let mut hasher = FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher.write(uid.as_bytes());
    hasher.finish()
}

/// A damaged list names no cluster.
pub fn read(text: &str) -> ClusterHashSet {
    let bytes = STANDARD.decode(text).unwrap_or_default();
    bytes.as_chunks().0.iter().copied().map(ClusterHash::from_be_bytes).collect()
}

pub fn write(hashes: &ClusterHashSet) -> String {
    STANDARD.encode(Vec::from_iter(hashes.iter().flat_map(|hash| hash.to_be_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_clusters_fit_in_a_status_and_marks_are_stable() {
        let named = |name: &str| of(&ManagedCluster::new(name, <_>::default()));
        let cluster_hash = ClusterHashSet::from_iter((0..10_000).map(|number| named(&format!("cluster-{number}"))));
        let text = write(&cluster_hash);
        assert_eq!((cluster_hash.len(), text.len(), named("a")), (10_000, 106_668, 0xaf63_dc4c_8601_ec8c));
        assert_eq!((read(&text), read("not base64")), (cluster_hash, ClusterHashSet::new()));
    }
}
