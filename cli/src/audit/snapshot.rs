//! One cluster, live or dumped, in the forms that the agent's pure code reads.

use anyhow::{anyhow, ensure};
use berth_crds::berth::{Mode, PolicyReport};
use berth_labels::{Coverage, Limits};
use berth_rules::{Cluster, Gates, Kind, Storage};
use kube::{Client, api::ListParams};
use serde_json::Value;

use super::{Policies, installed::Installed, preview::LabelChange};
use crate::{
    connection::{self, Connection},
    input::{Document, Files, Warnings},
    output::complain,
};

pub struct ClusterSnapshot {
    pub cluster: Cluster,
    pub gates: Gates,
    pub installed: Installed,
    /// Whether an object that is not here is known not to exist.
    pub is_complete: bool,
    pub(super) is_dump: bool,
    documents: Vec<Document>,
}

impl ClusterSnapshot {
    /// The policies in the files, and the cluster: that of the files if they hold Nodes, or else the live one.
    ///
    /// With `for_pods` it reads all that bears on pods, whatever the files hold.
    pub async fn load(
        files: &Files,
        connection: &Connection,
        for_pods: bool,
    ) -> anyhow::Result<(Option<Policies>, Self)> {
        let documents = files.read_as_stored("berth-policies", &mut Warnings::default())?;
        let holds = |kind| documents.iter().any(|document| document.kind() == kind);
        let given = Policies::read(&documents)?;
        if holds("Node") {
            return Ok((given, Self { is_dump: true, ..Self::new(documents) }));
        }
        ensure!(!holds("Pod"), "the files hold Pods but no Nodes; add `kubectl get nodes -o yaml` to the dump");
        let useless = !documents.is_empty() && given.is_none();
        ensure!(!useless, "the files hold no policy and no Node; add a policy, or the cluster's Nodes");

        let mut intent = Policies::declared_intent();
        intent.labels.retain(|_| !for_pods);
        let (policies, client) = (given.as_ref().filter(|_| !for_pods).unwrap_or(&intent), connection.client().await?);
        let mut objects = policies.fetch(&client).await?;
        let of_agent = Installed::KINDS.iter().filter(|_| for_pods || given.is_some());
        let budgets = [&Gates::KIND].into_iter().filter(|_| for_pods || given.is_some());
        let of_pods = berth_rules::detail_kinds().chain(budgets).filter(|_| !policies.nodes.is_empty());
        let is_missing = |kind: &&Kind| !policies.kinds().contains_key(&(kind.group, kind.version, kind.kind));
        let further: Vec<&Kind> = of_agent.chain(of_pods).filter(is_missing).collect();
        let (mut is_complete, mut has_storage) = (true, true);
        // These only sharpen the result, so the permission to list them is not demanded.
        let lists = futures::future::join_all(further.iter().map(|kind| list(&client, kind))).await;
        for (kind, listed) in further.into_iter().zip(lists) {
            is_complete &= listed.is_ok() || !Installed::KINDS.contains(kind);
            has_storage &= listed.is_ok() || !Storage::KINDS.contains(kind);
            match listed {
                Ok(documents) => objects.extend(documents.into_iter().flatten()),
                Err(error) => complain("warning", &format!("the result may be incomplete: {error:#}")),
            }
        }
        let mut audited = Self { is_complete, ..Self::new(objects) };
        audited.cluster.storage.complete = has_storage;
        Ok((given, audited))
    }

    pub(super) fn new(documents: Vec<Document>) -> Self {
        let (mut snapshot, mut gates, mut installed) =
            (berth_rules::Snapshot::default(), Gates::default(), Installed::default());
        let mut warnings = Warnings::default();
        let left_out = |document: &Document, error| format!("this {} is left out: {error}", document.kind());
        for document in &documents {
            if let Err(error) = snapshot.add(&document.object) {
                warnings.add(&document.origin, &[], &left_out(document, error));
            }
            if let Err(error) = installed.add(document) {
                warnings.add(&document.origin, &[], &format!("{error:#}"));
            }
        }
        let mut cluster = snapshot.finish();
        cluster.steerable = installed.webhook.clone().unwrap_or_default();
        cluster.protected.extend(installed.limits.iter().flat_map(|limits| limits.protect_namespaces.clone()));
        for document in &documents {
            if let Err(error) = gates.add(&document.object, &cluster) {
                warnings.add(&document.origin, &[], &left_out(document, error));
            }
        }
        Self { cluster, gates, installed, is_complete: false, is_dump: false, documents }
    }

    /// Whether any object that was read passes this test.
    pub(super) fn holds(&self, test: impl Fn(&Value) -> bool) -> bool {
        self.documents.iter().any(|document| test(&document.object))
    }

    /// The reports of these policies, how far each got, and what they would change if all were enforced.
    pub(super) fn audit_labels(
        &self,
        policies: &[berth_labels::Policy],
    ) -> anyhow::Result<(Vec<PolicyReport>, Vec<Coverage>, Vec<LabelChange>)> {
        // The snapshot stops at the object that it cannot read.
        let mut last = None;
        let objects = self.documents.iter().inspect(|document| last = Some(*document)).map(|document| &document.object);
        let snapshot = berth_labels::Snapshot::of(objects).map_err(|error| {
            anyhow!("{}: {error}", last.map(|document| document.origin.at(&[])).unwrap_or_default())
        })?;
        let limits = Limits { max_mode: Mode::Enforce, ..self.installed.limits.clone().unwrap_or_default() };
        let mut policies = policies.to_vec();
        for policy in policies.iter_mut().filter(|policy| policy.cluster_labels.is_none()) {
            policy.cluster_labels.clone_from(&self.installed.cluster_labels);
        }
        let survey = berth_labels::audit(&snapshot, &policies, &limits);
        let changes = survey.edits.iter().flat_map(|edit| LabelChange::all_of(edit, &snapshot)).collect();
        Ok((survey.reports, survey.coverage, changes))
    }
}

pub async fn list(client: &Client, kind: &Kind) -> anyhow::Result<Option<Vec<Document>>> {
    let selectors = ListParams::default().labels(kind.labels).fields(kind.fields);
    connection::list_matching(client, &connection::resource(kind), selectors).await
}
