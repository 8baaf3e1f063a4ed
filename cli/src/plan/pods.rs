//! `--pods`: asks the agents, through Previews, what the changed policies would do in their clusters.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use anyhow::Result;
use berth_crds::berth::{
    MAX_PREVIEW_CLUSTERS, PolicyKind, Preview, PreviewAnswer, PreviewCounts, PreviewSpec, PreviewedCluster,
    PreviewedPolicy,
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::compare::PolicyChange;
use crate::{connection::failed, output::progress};

const AT_ONCE: usize = 8;
const POLL: Duration = Duration::from_millis(250);

#[derive(Debug, Default, Serialize)]
pub struct FleetPreview {
    /// The sums over the clusters that have answered.
    pub counts: PreviewCounts,
    pub unanswered: usize,
    /// The worst first, which are those without an answer.
    pub clusters: Vec<ClusterPreview>,
}

/// A cluster comes once for each namespace whose policies change there.
#[derive(Debug, Serialize)]
pub struct ClusterPreview {
    pub name: String,
    pub namespace: String,
    #[serde(flatten)]
    pub answer: PreviewAnswer,
}

impl FleetPreview {
    pub fn new(mut clusters: Vec<ClusterPreview>) -> Self {
        clusters.sort_by_cached_key(|cluster| {
            (cluster.answer.unanswered.is_empty(), Reverse(cluster.answer.counts), cluster.name.clone())
        });
        let sum = |count: fn(&PreviewCounts) -> u32| {
            clusters.iter().fold(0u32, |sum, cluster| sum.saturating_add(count(&cluster.answer.counts)))
        };
        let counts = PreviewCounts {
            pending: sum(|counts| counts.pending),
            blocked: sum(|counts| counts.blocked),
            moved: sum(|counts| counts.moved),
            taints: sum(|counts| counts.taints),
            labels: sum(|counts| counts.labels),
        };
        Self {
            counts,
            unanswered: clusters.iter().filter(|cluster| !cluster.answer.unanswered.is_empty()).count(),
            clusters,
        }
    }
}

/// `timeout` is how long the clusters of one Preview are waited for.
pub async fn ask(
    client: &Client,
    changes: &[PolicyChange],
    new_labels: &BTreeMap<String, Value>,
    timeout: Duration,
) -> Result<FleetPreview> {
    let _progress = progress("Asking the agents");
    let answers = stream::iter(questions(changes, new_labels))
        .map(|(namespace, spec)| ask_some(client, namespace, spec, timeout));
    Ok(FleetPreview::new(answers.buffer_unordered(AT_ONCE).try_concat().await?))
}

/// The Previews to make, each with its namespace. A policy that the hub would refuse changes nothing.
fn questions(changes: &[PolicyChange], new_labels: &BTreeMap<String, Value>) -> Vec<(String, PreviewSpec)> {
    let mut by_namespace = BTreeMap::<&str, (Vec<PreviewedPolicy>, BTreeMap<&String, PreviewedCluster>)>::new();
    for change in changes.iter().filter(|change| change.problem.is_none()) {
        let Some(kind) = PolicyKind::of(&change.kind).filter(|kind| *kind != PolicyKind::ClusterImport) else {
            continue;
        };
        let (policies, clusters) = by_namespace.entry(&change.namespace).or_default();
        let index = policies.len() as u32;
        policies.push(PreviewedPolicy { kind, name: change.name.clone(), spec: change.spec.clone() });
        change
            .gained
            .iter()
            .chain(&change.updated)
            .chain(&change.relabelled)
            .for_each(|name| clusters.entry(name).or_default().gets.push(index));
        change.lost.iter().for_each(|name| clusters.entry(name).or_default().loses.push(index));
    }
    let mut questions = Vec::new();
    for (namespace, (policies, clusters)) in by_namespace {
        let clusters = Vec::from_iter(clusters.into_iter().map(|(name, asked)| PreviewedCluster {
            name: name.clone(),
            labels: new_labels.get(name).map(|labels| Deserialize::deserialize(labels).unwrap_or_default()),
            ..asked
        }));
        let specs = clusters
            .chunks(MAX_PREVIEW_CLUSTERS)
            .map(|some| PreviewSpec { policies: policies.clone(), clusters: some.to_vec() });
        questions.extend(specs.map(|spec| (namespace.to_owned(), spec)));
    }
    questions
}

async fn ask_some(
    client: &Client,
    namespace: String,
    spec: PreviewSpec,
    timeout: Duration,
) -> Result<Vec<ClusterPreview>> {
    let previews = Api::<Preview>::namespaced(client.clone(), &namespace);
    let mut preview = Preview { spec, ..Preview::default() };
    preview.metadata.generate_name = Some("plan-".into());
    let created = previews.create(&PostParams::default(), &preview).await;
    let name = created.map_err(|error| failed(&format!("create a Preview in {namespace}"), error))?.name_any();
    let (clusters, deadline) = (preview.spec.clusters, Instant::now() + timeout);
    let mut answers = BTreeMap::new();
    while Instant::now() < deadline && clusters.iter().any(|cluster| !answers.contains_key(&cluster.name)) {
        sleep(POLL).await;
        let Some(stored) = previews.get_opt(&name).await.map_err(|error| failed("read the Preview", error))? else {
            break;
        };
        answers = stored.status.unwrap_or_default().answers;
    }
    // If this fails, the hub deletes it when it expires.
    let _ = previews.delete(&name, &DeleteParams::default()).await;
    let late = || PreviewAnswer::unanswered("no answer came in time; check the hub and the agent, or raise --timeout");
    let answer = |PreviewedCluster { name, .. }| ClusterPreview {
        answer: answers.remove(&name).unwrap_or_else(late),
        name,
        namespace: namespace.clone(),
    };
    Ok(clusters.into_iter().map(answer).collect())
}
