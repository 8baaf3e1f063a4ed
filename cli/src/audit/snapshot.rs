//! One cluster, live or dumped, in the forms that the agent's pure code reads.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use anyhow::{anyhow, ensure};
use berth_crds::berth::{KeyChange, Mode, PolicyReport};
use berth_crds::kind::Kind;
use berth_labels::{Coverage, Limits, kinds::only_guards};
use berth_rules::{Cluster, PredictedApiAnswers, Storage};

use super::{
    digest::{Contents, Digest, left_out},
    installed::Installed,
    policies::Policies,
};
use crate::{
    access::{Reader, Unseen},
    input::{Document, Files, Warnings},
    output::print_warning,
};

pub struct ClusterSnapshot {
    pub cluster: Cluster,
    pub gates: PredictedApiAnswers,
    pub installed: Installed,
    /// Whether an object that is not here is known not to exist.
    pub is_complete: bool,
    pub unseen: Unseen,
    pub(super) is_dump: bool,
    /// Whether the nodes, or the pods of other namespaces, are hidden.
    is_for_a_team: bool,
    pub(super) contents: Contents,
    labels: Result<berth_labels::Snapshot, String>,
}

/// Several lists fill it at once.
#[derive(Default)]
struct SharedDigest(Mutex<Digest>);

impl SharedDigest {
    fn take_bulky(&self, document: Document) -> Option<Document> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take_bulky(document)
    }

    fn into_inner(self) -> Digest {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClusterSnapshot {
    /// Returns the policies in the files, if any, and the cluster. That is the dump in the files if they hold Nodes, and
    /// otherwise the live cluster.
    ///
    /// With `for_pods`, it reads everything that affects pods, whichever policies the files hold.
    pub async fn load(
        files: &Files,
        connect: impl AsyncFnOnce() -> anyhow::Result<Reader>,
        for_pods: bool,
    ) -> anyhow::Result<(Option<Policies>, Self)> {
        let (mut given, snapshot) = Self::read(files, connect, for_pods).await?;
        if let Some((given, labels)) = given.as_mut().zip(snapshot.installed.cluster_labels.as_ref()) {
            given.set_cluster_labels(labels);
        }
        Ok((given, snapshot))
    }

    async fn read(
        files: &Files,
        connect: impl AsyncFnOnce() -> anyhow::Result<Reader>,
        for_pods: bool,
    ) -> anyhow::Result<(Option<Policies>, Self)> {
        let digest = SharedDigest::default();
        let sieve = |document| digest.take_bulky(document);
        let documents = files.sift_as_stored("berth-policies", &mut Warnings::default(), &sieve)?;
        let digest = digest.into_inner();
        let holds = |kind: &str| digest.contents.has(kind);
        let given = Policies::read(&documents)?;
        if holds("Node") {
            return Ok((given, Self { is_dump: true, ..Self::complete(digest, &documents) }));
        }
        ensure!(!holds("Pod"), "the files hold Pods but no Nodes; add `kubectl get nodes -o yaml` to the dump");
        ensure!(
            files.is_empty() || given.is_some(),
            "the files hold no policy and no Node; add a policy, or the cluster's Nodes"
        );

        let mut declared = Policies::declared_intent();
        if for_pods {
            declared.labels.clear();
        }
        let policies = match &given {
            Some(given) if !for_pods => given,
            _ => &declared,
        };
        let predicts_moves = for_pods || given.is_some();
        let snapshot = Self::fetch(&connect().await?, policies, predicts_moves).await?;
        Ok((given, snapshot))
    }

    async fn fetch(reader: &Reader, policies: &Policies, predicts_moves: bool) -> anyhow::Result<Self> {
        let digest = SharedDigest::default();
        let sieve = |document| digest.take_bulky(document);
        let mut objects = policies.fetch(reader, &sieve).await?;
        reader.require(&Kind::POD)?;
        let is_for_a_team = [Kind::NODE, Kind::POD].iter().any(|kind| reader.has_narrowed(kind));
        if !is_for_a_team {
            reader.require_all()?;
        }

        // The other findings hold without these kinds, so a missing permission to list one is just a warning.
        let guards = policies.labels.iter().flat_map(|policy| policy.kinds()).filter(|kind| only_guards(*kind));
        let mut optional = BTreeSet::<Kind>::new();
        if predicts_moves {
            optional.extend(guards);
            optional.extend(&Installed::KINDS);
        }
        if !policies.nodes.is_empty() {
            optional.extend(berth_rules::detail_kinds().copied());
            if predicts_moves {
                optional.insert(PredictedApiAnswers::KIND);
            }
        }
        let required = policies.kinds();
        optional.retain(|kind| !required.contains_key(&(kind.group, kind.version, kind.kind)));

        let mut unlisted = Vec::new();
        let lists = futures::future::join_all(optional.iter().map(|kind| reader.sift(kind, &sieve))).await;
        for (kind, listed) in optional.into_iter().zip(lists) {
            match listed {
                Ok(documents) => objects.extend(documents.into_iter().flatten()),
                Err(error) => {
                    print_warning(&format!("the result may be incomplete: {error:#}"));
                    unlisted.push(kind);
                }
            }
        }
        let unseen = reader.unseen();
        let has_all = |kinds: &[Kind]| kinds.iter().all(|kind| !unlisted.contains(kind) && !unseen.hides(kind));
        let mut snapshot = Self::complete(digest.into_inner(), &objects);
        snapshot.is_complete = has_all(&Installed::KINDS);
        snapshot.cluster.storage.complete = has_all(Storage::KINDS);
        snapshot.cluster.hides_nodes = unseen.hides(&Kind::NODE);
        Ok(Self { unseen, is_for_a_team, ..snapshot })
    }

    pub fn new(documents: &[Document]) -> Self {
        Self::complete(Digest::default(), documents)
    }

    /// `documents` are the objects that the digest does not have yet.
    fn complete(mut digest: Digest, documents: &[Document]) -> Self {
        documents.iter().for_each(|document| digest.add(document));
        let Digest { pods, labels, label_errors, installed, contents, mut warnings, .. } = digest;
        let mut gates = PredictedApiAnswers::default();
        let mut cluster = pods.finish();
        cluster.steerable = installed.webhook.clone().unwrap_or_default();
        cluster.protected.extend(installed.limits.iter().flat_map(|limits| limits.protect_namespaces.clone()));
        for document in documents {
            if let Err(error) = gates.add(&document.object, &cluster) {
                warnings.add(&document.origin, &[], &left_out(document, &error));
            }
        }
        Self {
            cluster,
            gates,
            installed,
            is_complete: false,
            unseen: Unseen::default(),
            is_dump: false,
            is_for_a_team: false,
            contents,
            labels: label_errors.into_values().next().map_or(Ok(labels), Err),
        }
    }

    /// The reports of the NodePlacements, and then those of the LabelPropagations.
    pub fn audit(&self, policies: &Policies) -> anyhow::Result<Vec<PolicyReport>> {
        let (label_reports, ..) = self.audit_labels(&policies.labels)?;
        Ok([self.audit_pods(policies), label_reports].concat())
    }

    pub(super) fn audit_pods(&self, policies: &Policies) -> Vec<PolicyReport> {
        berth_rules::audit(&self.cluster, &policies.nodes.iter().cloned().collect())
    }

    /// Whether all that decides if a pod has room elsewhere could be read.
    pub fn can_predict_moves(&self) -> bool {
        !self.is_for_a_team
    }

    /// The reports of these policies, how much each found to compare, and what they would change in the mode Enforce.
    pub(super) fn audit_labels(
        &self,
        policies: &[berth_labels::Policy],
    ) -> anyhow::Result<(Vec<PolicyReport>, Vec<Coverage>, Vec<KeyChange>)> {
        let snapshot = self.labels.clone().map_err(|error| anyhow!(error))?;
        let limits = Limits { max_mode: Mode::Enforce, ..self.installed.limits.clone().unwrap_or_default() };
        let mut policies = policies.to_vec();
        for policy in policies.iter_mut().filter(|policy| policy.node_pools.is_none()) {
            policy.node_pools.clone_from(&self.installed.node_pools);
        }
        let (evaluation, changes) =
            berth_labels::foresee(snapshot, |snapshot| berth_labels::audit(snapshot, &policies, &limits));
        Ok((evaluation.reports, evaluation.coverage, changes))
    }
}
