//! The commands whose work grows with the fleet or with their files, each at two sizes.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use berth_sandbox::{STEP_TIMEOUT, condition, wait_for};
use serde_json::{Value, json};

use crate::{
    audit::{write_dump, write_list},
    fleet::{Fleet, agent, seed},
    measure::{self, Figures},
    workload::{REPLICAS, Workload},
};

/// What counts as about ten times.
const MAX_GROWTH: f64 = 12.0;
const ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The larger fleet, and the number of objects in the larger files. The smaller have a tenth
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u16).range(1000..=18_000))]
    clusters: u16,
}

struct Cost {
    command: &'static str,
    took: Duration,
    peak: f64,
}

pub async fn run(Options { clusters }: Options, figures: &mut Figures) -> Result<()> {
    let mut costs = Vec::new();
    for size in [usize::from(clusters) / 10, clusters.into()] {
        let dir = tempfile::tempdir()?;
        costs.push(Vec::from_iter(on_files(size, dir.path())?.into_iter().chain(on_hub(size, figures).await?)));
    }
    for (small, large) in costs[0].iter().zip(&costs[1]) {
        let ([before, after], command) = ([small.took, large.took].map(|took| took.as_secs_f64()), small.command);
        println!(
            "\nberth {command}: {before:.2} s and {:.0} MiB, then {after:.2} s and {:.0} MiB",
            small.peak, large.peak
        );
        figures.at_most("  growth of its time", after / before, MAX_GROWTH, "times");
        figures.at_most("  growth of its peak memory", large.peak / small.peak, MAX_GROWTH, "times");
    }
    Ok(())
}

/// The quickest of some runs, each of which must print `expected`.
fn cost(command: &'static str, more: &[&str], expected: &str) -> Result<Cost> {
    let args = Vec::from_iter(command.split(' ').chain(more.iter().copied()));
    let mut cost = Cost { command, took: Duration::MAX, peak: 0.0 };
    for _ in 0..ROUNDS {
        let run = tokio::task::block_in_place(|| measure::berth(&args))?;
        ensure!(run.stdout.contains(expected), "berth {command} does not print {expected:?}: {:.500}", run.stdout);
        (cost.took, cost.peak) = (cost.took.min(run.took), cost.peak.max(run.peak));
    }
    Ok(cost)
}

/// A dump of a cluster with `size` workloads, and files of `size` policies and PlacementRules.
fn on_files(size: usize, dir: &Path) -> Result<Vec<Cost>> {
    let [dump, policies, rules] = ["dump", "policies.json", "rules.json"].map(|name| dir.join(name));
    std::fs::create_dir(&dump)?;
    write_dump(&dump, (size / 5).max(100), size)?;
    let named = |mut object: Value, number: usize| {
        object["metadata"]["name"] = format!("app-{number}").into();
        object
    };
    let policy = seed::policies().pop().unwrap_or_default();
    write_list(&policies, (0..size).map(|number| named(policy.clone(), number)))?;
    let rule = json!({
        "apiVersion": "apps.open-cluster-management.io/v1", "kind": "PlacementRule", "metadata": {"namespace": "shop"},
        "spec": {"clusterSelector": {"matchLabels": {"env": "production"}}},
    });
    let binding = |number| {
        let rule = json!({"apiGroup": "apps.open-cluster-management.io", "kind": "PlacementRule", "name": format!("app-{number}")});
        json!({
            "apiVersion": "policy.open-cluster-management.io/v1", "kind": "PlacementBinding",
            "metadata": {"namespace": "shop"}, "placementRef": rule,
        })
    };
    write_list(
        &rules,
        (0..size).flat_map(|number| [rule.clone(), binding(number)].map(|object| named(object, number))),
    )?;

    let [dump, policies, rules] = [dump, policies, rules].map(|path| path.display().to_string());
    let pod = Workload { number: 0, namespace: "team-0".into() }.pod(&Value::Null, REPLICAS - 1);
    let pod = pod["metadata"]["name"].as_str().unwrap_or_default();
    Ok(vec![
        cost("validate -f", &[&policies], "Faults: 0.")?,
        cost("convert -f", &[&rules], &format!("app-{}", size - 1))?,
        cost("status --all -f", &[&dump], "team-0")?,
        cost("explain pod", &[pod, "-f", &dump], pod)?,
    ])
}

/// A hub with `size` connected clusters. One in fifty has joined with a token and is not selected, and the history has
/// three moves for each.
async fn on_hub(size: usize, figures: &mut Figures) -> Result<Vec<Cost>> {
    let (mut fleet, _standby, target) = Fleet::start(size, size / 100, figures).await?;
    fleet.history(&target, size / 10, figures).await?;
    let (plane, last) = (&fleet.plane, &agent::name(size - size / 50 - 1));
    let [kubeconfig, edit, backup] =
        [plane.kubeconfig.clone(), plane.dir().join("edit.json"), plane.dir().join("backup")]
            .map(|path| path.display().to_string());
    let mut policy = seed::policies().pop().unwrap_or_default();
    policy["spec"]["priority"] = 1.into();
    std::fs::write(&edit, policy.to_string())?;
    let on_hub = |command, more: &[&str], expected: &str| {
        cost(command, &[more, &["--kubeconfig", &kubeconfig]].concat(), expected)
    };
    let in_namespace = ["production", "-n", seed::POLICY_NAMESPACE];
    let mut costs = vec![
        on_hub("status --all", &[], last)?,
        on_hub("status", &[last], last)?,
        on_hub("report -o html", &[], last)?,
        on_hub("report -o csv", &[], last)?,
        on_hub("explain placement --all", &in_namespace, last)?,
        on_hub("plan --live --all -f", &[&edit], "monitoring")?,
        on_hub("rollout status --all", &["monitoring"], last)?,
        on_hub("history", &[], &agent::name(0))?,
        on_hub("backup", &[&backup], &backup)?,
        on_hub("check hub", &[], "webhooks")?,
        on_hub("token list", &[], &agent::name(size - 1))?,
        on_hub("pause --all --reason test", &[], &format!("{size} of {size}"))?,
    ];

    let placement = format!("{}/production", seed::POLICY_NAMESPACE);
    let typo = json!({"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": "prodcution"}}}});
    plane.patch("Placement", &placement, json!({"spec": {"predicates": [typo]}})).await?;
    wait_for("the brake", STEP_TIMEOUT, async || {
        let placement = plane.get("Placement", &placement).await?;
        ensure!(condition(&placement, "RemovalsHeld")["status"] == "True", "{}", placement["status"]["conditions"]);
        Ok(())
    })
    .await?;
    costs.push(on_hub("approve --dry-run -o json", &in_namespace, last)?);
    Ok(costs)
}
