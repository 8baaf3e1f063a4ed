//! What one phase costs each process, and what the API server counts meanwhile.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_sandbox::{ControlPlane, STEP_TIMEOUT, Server, wait_for};
use tokio::time::sleep;

use crate::measure::{self, Figures, api_metrics, metric};

const PROCESSES: [&str; 4] = ["hub", "API server", "etcd", "simulated agents"];

/// The write requests that the API server has answered: of Leases, and of everything else.
async fn writes(plane: &ControlPlane) -> Result<[f64; 2]> {
    let page = api_metrics(plane).await?;
    Ok([true, false].map(|leases| {
        metric(&page, "apiserver_request_total", |labels| {
            measure::is_write(labels) && labels.contains("resource=\"leases\"") == leases
        })
    }))
}

/// Waits for a pause in the writes. A hub paces its Events, so those of a start trail it by seconds.
pub async fn settle(plane: &ControlPlane) -> Result<()> {
    wait_for("a pause in the writes", STEP_TIMEOUT, async || {
        let [_, before] = writes(plane).await?;
        sleep(Duration::from_secs(3)).await;
        let [_, after] = writes(plane).await?;
        ensure!(after <= before, "there were {} in 3 s", after - before);
        Ok(())
    })
    .await
}

/// The size of etcd's database in MiB, with the history that has not been compacted.
pub async fn stored(plane: &ControlPlane) -> Result<f64> {
    Ok(metric(&api_metrics(plane).await?, "apiserver_storage_size_bytes", |_| true) / f64::from(1 << 20))
}

/// The seconds that all processors have been busy.
fn machine_cpu() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).take(7).map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    // The fourth and fifth are spent waiting.
    Ok((ticks.iter().sum::<f64>() - ticks[3] - ticks[4]) / 100.0)
}

pub struct Phase {
    pub began: Instant,
    cpu: Vec<(u32, Duration)>,
    machine: f64,
    writes: [f64; 2],
}

pub struct Usage {
    /// The percentage of one core that the hub used.
    pub hub_load: f64,
    /// Without those of Leases.
    pub writes: f64,
}

impl Phase {
    pub async fn begin(title: &str, plane: &ControlPlane, hub: &Server) -> Result<Self> {
        println!("\n{title}");
        let writes = writes(plane).await?;
        let pids = [hub.pid()?, plane.apiserver.pid()?, plane.etcd.pid()?, std::process::id()];
        let cpu = pids.into_iter().map(|pid| Ok((pid, measure::cpu(pid)?))).collect::<Result<_>>()?;
        Ok(Self { began: Instant::now(), cpu, machine: machine_cpu()?, writes })
    }

    /// Counts another hub process in place of the old one.
    pub fn follow(&mut self, hub: &Server) -> Result<()> {
        self.cpu[0] = (hub.pid()?, measure::cpu(hub.pid()?)?);
        Ok(())
    }

    pub async fn end(self, plane: &ControlPlane, figures: &Figures) -> Result<Usage> {
        let lasted = self.began.elapsed().as_secs_f64();
        let cpu = self.cpu.iter().map(|(pid, before)| Ok((measure::cpu(*pid)? - *before).as_secs_f64()));
        let cpu = cpu.collect::<Result<Vec<_>>>()?;
        let busy = machine_cpu()? - self.machine;
        let [leases, others] = writes(plane).await?;
        let writes = others - self.writes[1];
        figures.note("  the phase lasted", lasted, "s");
        for (process, seconds) in PROCESSES.iter().zip(&cpu) {
            figures.note(&format!("  CPU, {process}"), *seconds, "s");
        }
        figures.note("  CPU, all else on this machine", (busy - cpu.iter().sum::<f64>()).max(0.0), "s");
        figures.note("  writes of Leases", leases - self.writes[0], "");
        figures.note("  other writes", writes, "");
        figures.note("  their rate", writes / lasted, "a second");
        figures.note("  hub, resident", measure::memory(self.cpu[0].0, "VmRSS")?, "MiB");
        Ok(Usage { hub_load: cpu[0] / lasted * 100.0, writes })
    }
}
