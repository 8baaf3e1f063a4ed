//! What a real agent costs: idle, under an Evict policy, with every feature in use, and for each pod that changes.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::berth::ClusterReportBody as Report;
use berth_sandbox::{STEP_TIMEOUT, identify, wait_for};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::{
    measure::{self, Figures},
    member::{Member, each, of_kind},
    workload::{MISPLACED, REPLICAS, Workload},
};

/// How long an agent runs on before its memory is read.
const SETTLE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// The larger cluster. The smaller has a tenth of its nodes and pods
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(100..))]
    nodes: u16,
    /// Each 5 have an owner of their own, and each 100 a namespace
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(2000..))]
    pods: u32,
}

pub async fn run(Options { nodes, pods }: Options, figures: &mut Figures) -> Result<()> {
    let pods = pods as usize;
    let small = measure(usize::from(nodes) / 10, pods.div_ceil(10 * REPLICAS), figures).await?;
    let large = measure(nodes.into(), pods.div_ceil(REPLICAS), figures).await?;
    println!();
    figures.at_most("A pod's cost in the larger cluster, against the smaller", large / small, 2.0, "times");
    Ok(())
}

/// Returns the processor time for each pod that comes and goes.
async fn measure(nodes: usize, workloads: usize, figures: &mut Figures) -> Result<f64> {
    println!("\n{nodes} nodes, {} pods", workloads * REPLICAS);
    let member = &mut Member::start().await?;
    tokio::time::sleep(SETTLE).await;
    figures.at_most("Idle after joining, resident", member.memory("VmRSS")?, 12.0, "MiB");
    figures.note("  of which mapped files", member.memory("RssFile")?, "MiB");
    member.agent.kill();

    load(member, nodes, workloads).await?;
    let pod = member.cluster.list("Pod", "team-0").await?.pop().unwrap_or_default();
    figures.note("JSON of each pod", pod.to_string().len() as f64 / 1e3, "kB");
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
    let target = json!({"namespaces": {"selector": {"matchLabels": {"tenant": "true"}}}});
    member.place("apps", "Evict", target.clone()).await?;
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
    figures.note("  of which mapped files", member.memory("RssFile")?, "MiB");

    let (began, cpu) = (Instant::now(), measure::cpu(member.agent.pid()?)?);
    tokio::time::sleep(SETTLE).await;
    let load = (measure::cpu(member.agent.pid()?)? - cpu).div_duration_f64(began.elapsed());
    figures.note("Trying every refused move in turn, share of a core", load * 100.0, "%");
    // That load would count as the pods' below.
    member.place("apps", "Enforce", target).await?;
    member
        .wait("the mode Enforce", |report| of_kind(report, "NodePlacement").all(|policy| policy.mode == "Enforce"))
        .await?;

    // The second workload is where it belongs, and the first is not.
    let healthy = churn(member, 1, nodes, 300).await?;
    figures.note("A pod comes, is labelled and goes, processor time", healthy, "ms");
    figures.note("  the same for a misplaced pod", churn(member, 0, nodes, 50).await?, "ms");
    Ok(healthy)
}

/// Makes ten pods a second of one workload. Each becomes Ready, and is deleted once it has its label. Returns the agent's
/// processor time for each in milliseconds, which includes that of the later reports.
async fn churn(member: &Member, number: usize, nodes: usize, count: usize) -> Result<f64> {
    let workload = Workload { number, namespace: format!("team-{number}") };
    let owner = member.cluster.get("ReplicaSet", &identify(&workload.replica_set(REPLICAS))?.1).await?;
    let pods = Api::<Pod>::namespaced(member.cluster.client(), &workload.namespace);
    let (started, cpu) = (Instant::now(), measure::cpu(member.agent.pid()?)?);
    let lives = (0..count).map(async |position| {
        sleep_until(started + Duration::from_millis(100) * position as u32).await;
        let pod = workload.bound_pod(&owner["metadata"]["uid"], REPLICAS + position, nodes);
        let (_, path) = identify(&member.cluster.create(&pod).await?)?;
        member.cluster.patch_status("Pod", &path, workload.status()).await?;
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        wait_for("a new pod's label", STEP_TIMEOUT, async || {
            ensure!(pods.get_metadata(name).await?.labels().contains_key("cost-center"), "it has none");
            Ok(())
        })
        .await?;
        anyhow::Ok(pods.delete(name, &DeleteParams::default().grace_period(0)).await.map(drop)?)
    });
    futures::future::try_join_all(lives).await?;
    tokio::time::sleep(SETTLE).await;
    Ok((measure::cpu(member.agent.pid()?)? - cpu).as_secs_f64() * 1000.0 / count as f64)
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
            let (_, name) = identify(&member.cluster.create(&pod).await?)?;
            member.cluster.patch_status("Pod", &name, workload.status()).await?;
        }
        Ok(())
    })
    .await
}
