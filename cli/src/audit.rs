//! `berth audit`: the agent's own checks, on a cluster or a dump that has no agent.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Context;
use berth_crds::berth::{Finding, Mode, PolicyReport, Rule};
use berth_rules::PolicyId;
use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
};
use serde_json::{Value, json};

use crate::{
    connection::{self, Connection},
    input::{Document, Files, Warnings},
    output::{Output, Tone, complain, table},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth audit --context prod-east
  berth audit -f policy.yaml
  berth audit -f dump.yaml -o json

Policies in the files replace declared intent, and files that hold Nodes replace the cluster.
The exit code is 1 if a finding breaks compliance.")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Show only findings in this namespace
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show findings in all namespaces, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub struct Policies {
    nodes: Vec<berth_rules::Policy>,
    labels: Vec<berth_labels::Policy>,
}

impl Policies {
    pub fn declared_intent() -> Self {
        Self {
            nodes: vec![berth_rules::Policy::declared_intent()],
            labels: vec![berth_labels::Policy::declared_intent()],
        }
    }

    fn read(documents: &[Document]) -> anyhow::Result<Option<Self>> {
        let mut policies = Self { nodes: Vec::new(), labels: Vec::new() };
        let is_policy = |it: &&Document| it.api().0 == "berth.dev" && it.object["spec"]["placementRef"].is_object();
        for document in documents.iter().filter(is_policy) {
            policies.add(document).with_context(|| document.origin.at(&["spec".into()]))?;
        }
        Ok(Some(policies).filter(|policies| !policies.nodes.is_empty() || !policies.labels.is_empty()))
    }

    fn add(&mut self, document: &Document) -> anyhow::Result<()> {
        let (key, mut spec) = (document.key(), document.object["spec"].clone());
        spec.as_object_mut().map(|spec| spec.remove("placementRef"));
        let (namespace, name) = (key.namespace.to_string(), key.name.to_string());
        match Rule::parse(document.kind(), &spec)? {
            Rule::Label(rule) => self.labels.push(berth_labels::Policy::new(&namespace, &name, &rule)?),
            Rule::Node(rule) => {
                let id = PolicyId { namespace, name, uid: key.to_string(), generation: 0 };
                self.nodes.push(berth_rules::Policy::new(id, &rule, Mode::Evict)?);
            }
        }
        Ok(())
    }

    /// Every kind that these policies read, with a selector for the objects that matter.
    fn kinds(&self) -> BTreeMap<[&'static str; 4], &'static str> {
        let of_labels = self.labels.iter().flat_map(|policy| policy.kinds());
        let of_labels = of_labels.map(|it| ([it.group, it.version, it.kind, it.plural], ""));
        let of_nodes = berth_rules::snapshot_kinds().filter(|_| !self.nodes.is_empty());
        of_nodes.map(|it| ([it.group, it.version, it.kind, it.plural], it.labels)).chain(of_labels).collect()
    }

    pub async fn fetch(&self, client: &Client) -> anyhow::Result<Vec<Document>> {
        let lists = self.kinds().into_iter().map(async |([group, version, kind, plural], labels)| {
            let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
            connection::list_if_served(client, &resource, labels).await
        });
        Ok(futures::future::try_join_all(lists).await?.into_iter().flatten().flatten().collect())
    }

    pub fn check(self, cluster: Vec<Document>) -> anyhow::Result<Vec<PolicyReport>> {
        let mut snapshot = berth_rules::Snapshot::default();
        for document in &cluster {
            if let Err(error) = snapshot.add(&document.object) {
                complain(
                    "warning",
                    &format!("{}: this {} is left out: {error}", document.origin.at(&[]), document.kind()),
                );
            }
        }
        let mut reports = berth_rules::audit(&snapshot.finish(), &self.nodes.into_iter().collect());
        let objects: Vec<Value> = cluster.into_iter().map(|document| document.object).collect();
        let labelled = berth_labels::Snapshot::of(&objects).map_err(anyhow::Error::msg)?;
        reports.extend(berth_labels::audit(&labelled, &self.labels, &berth_labels::Limits::default()).reports);
        Ok(reports)
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let documents = args.files.read_as_stored("berth-policies", &mut Warnings::default())?;
    let (given, is_dump) = (Policies::read(&documents)?, documents.iter().any(|document| document.kind() == "Node"));
    let useless = !documents.is_empty() && given.is_none() && !is_dump;
    anyhow::ensure!(!useless, "the files hold no policy and no Node; add a policy, or the cluster's Nodes");
    let policies = given.unwrap_or_else(Policies::declared_intent);
    let cluster = if is_dump {
        documents
    } else {
        let stray = documents.iter().find(|document| document.kind() == "Pod");
        anyhow::ensure!(
            stray.is_none(),
            "the files hold Pods but no Nodes; add `kubectl get nodes -o yaml` to the dump"
        );
        policies.fetch(&args.connection.client().await?).await?
    };
    let mut reports = policies.check(cluster)?;
    if let Some(namespace) = &args.namespace {
        reports.iter_mut().for_each(|report| narrow(report, namespace));
    }
    let compliant = reports.iter().all(|report| report.compliant);
    args.output.print(&json!({"compliant": compliant, "policies": reports}), || describe(&reports))?;
    Ok(ExitCode::from(u8::from(!compliant)))
}

pub fn is_fault(finding: &Finding) -> bool {
    !matches!(&*finding.type_, "Unpinned" | "Overridden" | "Protected")
}

fn narrow(report: &mut PolicyReport, namespace: &str) {
    report.findings.retain(|it| it.namespace == namespace || (it.kind == "Namespace" && it.name == namespace));
    report.counts.clear();
    report.findings.iter().for_each(|finding| *report.counts.entry(finding.type_.clone()).or_default() += 1);
    report.compliant = report.error.is_empty() && !report.findings.iter().any(is_fault);
}

/// A table of findings, faults first, and below it each cause and remedy once.
pub fn describe(reports: &[PolicyReport]) -> Vec<String> {
    let mut findings = Vec::from_iter(reports.iter().flat_map(|report| &report.findings));
    findings.sort_by_key(|finding| !is_fault(finding));
    let (mut numbers, mut notes) = (BTreeMap::new(), Vec::new());
    let rows = Vec::from_iter(findings.iter().map(|finding| {
        let Finding { type_, kind, namespace, name, owner, node, message, remedy, .. } = finding;
        let next = numbers.len() + 1;
        let number = *numbers.entry((message, remedy)).or_insert_with(|| {
            notes.extend([
                Tone::Plain.paint(&format!("[{next}] {message}")),
                Tone::Faint.paint(&format!("    {remedy}")),
            ]);
            next
        });
        let cells = [type_, namespace, &format!("{kind}/{name}"), owner, node, &format!("[{number}]")];
        let cells = cells.map(|cell| if cell.is_empty() { "-".into() } else { cell.clone() });
        (if is_fault(finding) { Tone::Bad } else { Tone::Plain }, cells)
    }));
    let mut lines = Vec::new();
    if !rows.is_empty() {
        lines =
            [table(&["FINDING", "NAMESPACE", "OBJECT", "OWNER", "NODE", "CAUSE"], rows), notes].join(&String::new());
        lines.push(String::new());
    }
    let errors = reports.iter().filter(|report| !report.error.is_empty());
    lines.extend(errors.map(|report| Tone::Bad.paint(&format!("{} {}: {}", report.kind, report.name, report.error))));
    let (checked, faults) =
        (reports.iter().map(|it| it.checked).sum::<u32>(), findings.iter().filter(|it| is_fault(it)).count());
    lines.push(Tone::Bold.paint(&format!("Objects checked: {checked}. Faults: {faults}.")));
    lines
}
