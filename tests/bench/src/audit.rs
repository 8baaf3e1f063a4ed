//! `berth audit` on a dump of one cluster, at two sizes.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    measure::{self, Figures, Run},
    workload::{self, MISPLACED, POOL, REPLICAS, Workload},
};

/// Keeps each file below the limit of its size.
const WORKLOADS_IN_A_FILE: usize = 10_000;

#[derive(clap::Args)]
pub struct Options {
    /// The larger cluster. The smaller has a tenth of its nodes and pods
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u16).range(1000..))]
    nodes: u16,
    #[arg(long, default_value_t = 150_000)]
    pods: usize,
}

pub fn run(&Options { nodes, pods }: &Options, figures: &mut Figures) -> Result<()> {
    for part in [10, 1] {
        let (nodes, workloads) = (usize::from(nodes) / part, pods / part / REPLICAS);
        let dir = tempfile::tempdir()?;
        let bytes = write_dump(dir.path(), nodes, workloads)?;
        println!("{nodes} nodes and {} pods, in {} MiB of JSON", workloads * REPLICAS, bytes >> 20);
        let Run { took, peak, stdout } = measure::berth(&["audit", "-o", "json", "-f", &dir.path().to_string_lossy()])?;
        let answer: Value = serde_json::from_str(&stdout)?;
        let moves = answer["preview"]["pods"].as_array().into_iter().flatten().filter(|pod| pod["outcome"] == "Move");
        let (moves, misplaced) = (moves.count(), workloads.div_ceil(MISPLACED) * REPLICAS);
        ensure!(moves == misplaced, "{moves} pods would move, and {misplaced} are misplaced");
        figures.at_most("  time", took.as_secs_f64(), 30.0, "s");
        figures.at_most("  peak memory", peak, 1024.0, "MiB");
    }
    Ok(())
}

/// Returns the size of the files.
pub fn write_dump(dir: &Path, nodes: usize, workloads: usize) -> Result<u64> {
    let namespaces = workloads.div_ceil(100 / REPLICAS);
    let policy = json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": "NodePlacement", "metadata": {"name": "apps"},
        "spec": {"placementRef": {"name": "all"}, "mode": "Evict", "targets": [{"namespaces": {"names": ["team-*"]}}],
            "nodeSelector": {POOL: "apps"}, "tolerations": [{"key": POOL, "operator": "Exists"}]},
    });
    let namespace =
        |number| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": format!("team-{number}")}});
    let cluster = (0..nodes).map(workload::node).chain((0..namespaces).map(namespace)).chain([policy]);
    let mut bytes = write_list(&dir.join("cluster.json"), cluster)?;
    let objects = |number: usize| {
        let (workload, uid) =
            (Workload { number, namespace: format!("team-{}", number % namespaces) }, json!(number.to_string()));
        let mut owner = workload.replica_set(REPLICAS);
        owner["metadata"]["uid"] = uid.clone();
        owner["status"] = json!({"replicas": REPLICAS, "readyReplicas": REPLICAS, "availableReplicas": REPLICAS});
        let pod = move |replica| {
            let mut pod = workload.bound_pod(&uid, replica, nodes);
            pod["status"] = workload.status();
            pod
        };
        (0..REPLICAS).map(pod).chain([owner])
    };
    for first in (0..workloads).step_by(WORKLOADS_IN_A_FILE) {
        let numbers = first..workloads.min(first + WORKLOADS_IN_A_FILE);
        bytes += write_list(&dir.join(format!("pods-{first}.json")), numbers.flat_map(objects))?;
    }
    Ok(bytes)
}

pub fn write_list(path: &Path, items: impl Iterator<Item = Value>) -> Result<u64> {
    let mut file = BufWriter::new(File::create(path)?);
    write!(file, r#"{{"apiVersion": "v1", "kind": "List", "items": ["#)?;
    for (index, item) in items.enumerate() {
        writeln!(file, "{}{item}", if index == 0 { "" } else { "," })?;
    }
    writeln!(file, "]}}")?;
    Ok(file.into_inner()?.metadata()?.len())
}
