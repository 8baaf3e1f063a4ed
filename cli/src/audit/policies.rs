//! The policies that a cluster is checked against, and the kinds that must be listed for them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, bail, ensure};
use berth_crds::berth::{
    LABEL_PROPAGATION, LabelSource, Mode, NODE_PLACEMENT, NodePool, NodePools, Rollout, Rule, agent_spec,
};
use berth_crds::kind::Kind;
use berth_labels::kinds::only_guards;
use berth_rules::{Labels, PolicyId, control_plane::NODE_POOLS};
use kube::api::DynamicObject;

use crate::{
    access::Reader,
    input::{Document, Sieve},
};

pub struct Policies {
    pub nodes: Vec<berth_rules::Policy>,
    pub labels: Vec<berth_labels::Policy>,
    has_cluster_labels: bool,
}

impl Policies {
    pub fn declared_intent() -> Self {
        Self {
            nodes: vec![berth_rules::Policy::declared_intent()],
            labels: vec![berth_labels::Policy::declared_intent()],
            has_cluster_labels: false,
        }
    }

    /// The policies among `documents`, if there are any. If they include exactly one ManagedCluster, its labels count,
    /// and so do their NodePools.
    ///
    /// If two policies have the same name the later one counts, as with `kubectl apply`.
    pub fn read(documents: &[Document]) -> anyhow::Result<Option<Self>> {
        let mut policies = Self { nodes: Vec::new(), labels: Vec::new(), has_cluster_labels: false };
        let has_wrong_group = |document: &&Document| {
            [NODE_PLACEMENT, LABEL_PROPAGATION].contains(&document.kind()) && document.api().0 != "berth.dev"
        };
        if let Some(document) = documents.iter().find(has_wrong_group) {
            let place = document.origin.at(&["apiVersion".into()]);
            bail!("{place}: this {} would not be checked; use apiVersion: berth.dev/v1alpha1", document.kind());
        }
        let is_policy = |document: &&Document| {
            document.api().0 == "berth.dev" && document.object["spec"]["placementRef"].is_object()
        };
        let given = documents.iter().filter(is_policy).enumerate();
        let latest =
            BTreeMap::from_iter(given.clone().map(|(index, document)| ((document.kind(), document.key()), index)));
        for (_, document) in given.filter(|(index, document)| latest[&(document.kind(), document.key())] == *index) {
            policies.add(document).with_context(|| document.origin.at(&["spec".into()]))?;
        }
        let mut clusters = documents.iter().filter(|document| document.kind() == "ManagedCluster");
        if let (Some(cluster), None) = (clusters.next(), clusters.next()) {
            let labels = cluster.read::<DynamicObject>()?.metadata.labels.unwrap_or_default();
            policies.set_cluster_labels(&labels);
        }
        if policies.labels.iter().any(|policy| policy.reads(LabelSource::NodePool)) {
            let node_pools = node_pools(documents)?;
            policies.labels.iter_mut().for_each(|policy| policy.node_pools.clone_from(&node_pools));
        }
        Ok(Some(policies).filter(|policies| !policies.nodes.is_empty() || !policies.labels.is_empty()))
    }

    /// Gives the policies the labels of the cluster's ManagedCluster, unless they have those already.
    pub(super) fn set_cluster_labels(&mut self, labels: &Labels) {
        if std::mem::replace(&mut self.has_cluster_labels, true) {
            return;
        }
        self.nodes = self.nodes.drain(..).map(|policy| policy.in_cluster(Some(labels))).collect();
        self.labels.iter_mut().for_each(|policy| policy.cluster_labels = Some(labels.clone()));
    }

    fn add(&mut self, document: &Document) -> anyhow::Result<()> {
        let key = document.key();
        let spec = &document.object["spec"];
        Rollout::parse(spec)?;
        let namespace = key.namespace.to_string();
        let name = key.name.to_string();
        match Rule::parse(document.kind(), &agent_spec(spec))? {
            Rule::Label(rule) => self.labels.push(berth_labels::Policy::new(&namespace, &name, &rule)?),
            // It says nothing about the pods and nodes of a cluster.
            Rule::Import(_) => {}
            Rule::Node(rule) => {
                let id = PolicyId { namespace, name, uid: key.to_string(), generation: 0 };
                self.nodes.push(berth_rules::Policy::new(id, &rule, Mode::Evict)?);
            }
        }
        Ok(())
    }

    /// Every kind that these policies require, by its group, version and name.
    pub(super) fn kinds(&self) -> BTreeMap<(&'static str, &'static str, &'static str), Kind> {
        let of_labels = self.labels.iter().flat_map(|policy| policy.kinds()).filter(|kind| !only_guards(*kind));
        let of_nodes = berth_rules::snapshot_kinds().filter(|_| !self.nodes.is_empty()).copied();
        of_nodes.chain(of_labels).map(|kind| ((kind.group, kind.version, kind.kind), kind)).collect()
    }

    pub async fn fetch(&self, reader: &Reader, sieve: Sieve<'_>) -> anyhow::Result<Vec<Document>> {
        let kinds = self.kinds();
        let lists = kinds.values().map(|kind| reader.sift(kind, sieve));
        Ok(futures::future::try_join_all(lists).await?.into_iter().flatten().flatten().collect())
    }
}

/// The NodePools among the documents, if there are any.
fn node_pools(documents: &[Document]) -> anyhow::Result<Option<NodePools>> {
    let (mut pools, mut clusters) = (BTreeMap::new(), BTreeSet::new());
    for document in documents.iter().filter(|document| NODE_POOLS.describes(&document.object)) {
        let pool = NodePool::read(&document.object).map_err(|error| anyhow!("{}: {error}", document.origin.at(&[])))?;
        pools.insert(pool.name.clone(), pool);
        clusters.insert((document.key().namespace, document.object["spec"]["clusterName"].as_str()));
    }
    ensure!(
        clusters.len() <= 1,
        "the files hold the NodePools of {} HostedClusters; keep only those of the cluster to audit",
        clusters.len()
    );
    Ok((!pools.is_empty()).then(|| NodePools { pools: pools.into_values().collect(), error: String::new() }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::policy;

    #[test]
    fn of_two_policies_with_one_name_the_later_counts() {
        let files = [policy("a", "p", "Audit"), policy("b", "p", "Enforce"), policy("a", "p", "Evict")];
        let read = Policies::read(&files).unwrap().unwrap().nodes;
        let read = Vec::from_iter(read.iter().map(|policy| (&*policy.id.name, policy.mode)));
        assert_eq!(read, [("b", Mode::Enforce), ("a", Mode::Evict)]);
    }
}
