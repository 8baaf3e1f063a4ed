//! The policies that a cluster is checked against, and the kinds that must be listed for them.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use berth_crds::berth::{LABEL_PROPAGATION, Mode, NODE_PLACEMENT, Rollout, Rule, agent_spec};
use berth_crds::kind::Kind;
use berth_rules::PolicyId;
use kube::{Client, api::DynamicObject};

use crate::{connection::list_kind, input::Document};

pub struct Policies {
    pub nodes: Vec<berth_rules::Policy>,
    pub labels: Vec<berth_labels::Policy>,
}

impl Policies {
    pub fn declared_intent() -> Self {
        Self {
            nodes: vec![berth_rules::Policy::declared_intent()],
            labels: vec![berth_labels::Policy::declared_intent()],
        }
    }

    /// The policies among `documents`, if there are any. If they include exactly one ManagedCluster, its labels count.
    ///
    /// If two policies have the same name the later one counts, as with `kubectl apply`.
    pub fn read(documents: &[Document]) -> anyhow::Result<Option<Self>> {
        let mut policies = Self { nodes: Vec::new(), labels: Vec::new() };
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
            policies.labels.iter_mut().for_each(|policy| policy.cluster_labels = Some(labels.clone()));
        }
        Ok(Some(policies).filter(|policies| !policies.nodes.is_empty() || !policies.labels.is_empty()))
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
        let of_labels = self.labels.iter().flat_map(|policy| policy.kinds());
        let of_nodes = berth_rules::snapshot_kinds().filter(|_| !self.nodes.is_empty()).copied();
        of_nodes.chain(of_labels).map(|kind| ((kind.group, kind.version, kind.kind), kind)).collect()
    }

    pub async fn fetch(&self, client: &Client) -> anyhow::Result<Vec<Document>> {
        let kinds = self.kinds();
        let lists = kinds.values().map(|kind| list_kind(client, kind));
        Ok(futures::future::try_join_all(lists).await?.into_iter().flatten().flatten().collect())
    }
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
