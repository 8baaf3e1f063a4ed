//! The memory of a real agent: idle, with a large cluster under an Evict policy, and with every feature in use.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::berth::ClusterReportBody as Report;
use serde_json::json;

use crate::{
    measure::{self, Figures},
    member::{Member, each, of_kind},
    workload::{MISPLACED, REPLICAS, Workload},
};

const LEDGER: &str = "berth-agent/berth-labels";
/// How long an agent runs on before its memory is read.
const SETTLE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(10..))]
    nodes: u16,
    /// Each 5 have an owner of their own, and each 100 a namespace
    #[arg(long, default_value_t = 20_000)]
    pods: usize,
    /// Keep the cluster, and measure again at each Enter. Replace berth-agent in between to compare builds
    #[arg(long)]
    repeat: bool,
}

pub async fn run(options: Options, figures: &mut Figures) -> Result<()> {
    let (nodes, workloads) = (options.nodes.into(), options.pods.div_ceil(REPLICAS));
    let mut member = Member::start().await?;
    tokio::time::sleep(SETTLE).await;
    figures.at_most("Idle after joining, resident", member.memory("VmRSS")?, 12.0, "MiB");
    figures.note("  of which mapped files", member.memory("RssFile")?, "MiB");
    member.agent.kill();

    load(&member, nodes, workloads).await?;
    let pod = member.cluster.list("Pod", "team-0").await?.pop().unwrap_or_default();
    figures.note(&format!("JSON of each of {} pods", workloads * REPLICAS), pod.to_string().len() as f64 / 1e3, "kB");
    loop {
        measure(&mut member, nodes, workloads, figures).await?;
        if !options.repeat || std::io::stdin().read_line(&mut String::new())? == 0 {
            return Ok(());
        }
    }
}

async fn measure(member: &mut Member, nodes: usize, workloads: usize, figures: &mut Figures) -> Result<()> {
    for kind in ["NodePlacement", "LabelPropagation", "Footprint"] {
        member.delete_all(kind).await?;
    }
    // An agent keeps withdrawn policies, and the watches for them, for a while.
    for assignment in member.cluster.list("Assignment", "").await? {
        member.cluster.delete("Assignment", &berth_sandbox::identify(&assignment)?.1).await?;
    }
    if member.cluster.find("ConfigMap", LEDGER).await?.is_some() {
        member.cluster.delete("ConfigMap", LEDGER).await?;
    }
    member.restart("an agent without policies", |report| report.policies.is_empty()).await?;
    tokio::time::sleep(SETTLE).await;
    figures.at_most(&format!("No policy, {nodes} nodes, resident"), member.memory("VmRSS")?, 12.0, "MiB");
    member.agent.kill();

    let (pods, misplaced) = ((workloads * REPLICAS) as u32, (workloads.div_ceil(MISPLACED) * REPLICAS) as u32);
    let placed = |report: &Report| {
        of_kind(report, "NodePlacement").any(|policy| {
            policy.mode == "Evict" && policy.checked == pods && policy.counts.get("Misplaced") == Some(&misplaced)
        })
    };
    member.place("apps", "Evict", json!({"namespaces": {"selector": {"matchLabels": {"tenant": "true"}}}})).await?;
    let peak = start(member, "Evict policy", placed, figures).await?;
    figures.at_most("Evict policy, peak", peak, 40.0, "MiB");

    let rules = json!([{"from": "Namespace", "to": "Pod", "keys": ["cost-center"]}]);
    member.apply_policy("LabelPropagation", "cost", json!({"mode": "Enforce", "rules": rules})).await?;
    let footprint = json!({"replicas": 3, "requests": {"cpu": "2", "memory": "6Gi"}});
    member.apply_footprint("room", footprint).await?;
    let all = |report: &Report| {
        placed(report)
            && of_kind(report, "LabelPropagation").any(|policy| policy.checked == pods && policy.compliant)
            && report.footprints.iter().any(|footprint| footprint.slots > 0)
    };
    member.wait("every pod to be labelled", all).await?;
    figures.at_most("Adding a Footprint and a label for every pod, peak", member.memory("VmHWM")?, 40.0, "MiB");
    let peak = start(member, "All three", all, figures).await?;
    figures.at_most("All three, peak", peak, 40.0, "MiB");
    member.agent.kill();
    Ok(())
}

/// Starts a new agent, and returns its peak of memory.
async fn start(member: &mut Member, case: &str, is_done: impl Fn(&Report) -> bool, figures: &Figures) -> Result<f64> {
    let took = member.restart("a report on every pod", is_done).await?;
    figures.note(&format!("{case}, start until the hub has the report"), took.as_secs_f64(), "s");
    figures.note(&format!("{case}, processor time for that"), measure::cpu(member.agent.pid()?)?.as_secs_f64(), "s");
    tokio::time::sleep(SETTLE).await;
    ensure!(member.agent.forbidden().is_none(), "a request was forbidden: {}", member.agent.log_tail());
    member.memory("VmHWM")
}

/// No ReplicaSet shows a ready pod, so each move is weighed and refused, and the cluster stays as it is.
async fn load(member: &Member, nodes: usize, workloads: usize) -> Result<()> {
    member.add_nodes(nodes).await?;
    let labels = json!({"tenant": "true", "cost-center": "4711"});
    let namespaces = member.add_namespaces(workloads.div_ceil(100 / REPLICAS), labels).await?;
    each(workloads, async |number| {
        let workload = Workload { number, namespace: namespaces[number % namespaces.len()].clone() };
        let owner = member.cluster.create(&workload.replica_set(REPLICAS)).await?;
        for replica in 0..REPLICAS {
            let pod = workload.bound_pod(&owner["metadata"]["uid"], replica, nodes);
            let (_, name) = berth_sandbox::identify(&member.cluster.create(&pod).await?)?;
            member.cluster.patch_status("Pod", &name, workload.status()).await?;
        }
        Ok(())
    })
    .await
}
