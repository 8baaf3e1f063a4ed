//! What the benchmarks share: reading a process's costs, and printing figures beside their targets.

use std::{
    fs,
    path::PathBuf,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use berth_sandbox::ControlPlane;

/// A program that was built beside this one.
pub fn program(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    anyhow::ensure!(path.exists(), "there is no {}; start the benchmark with tests/bench/run", path.display());
    Ok(path)
}

/// A line of `/proc/PID/status` in MiB, such as `VmRSS` or the peak, `VmHWM`.
pub fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib: f64 = line.with_context(|| format!("no {field}"))?.trim_end_matches("kB").trim().parse()?;
    Ok(kib / 1024.0)
}

/// The processor time that a process has used. Linux counts it in hundredths of a second.
pub fn cpu(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').context("no process name")?.1.split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 10))
}

/// One run of `berth`.
pub struct Run {
    pub took: Duration,
    /// In MiB.
    pub peak: f64,
    pub stdout: String,
}

/// Runs `berth`, which may have findings but must not fail. This blocks the thread.
pub fn berth(args: &[&str]) -> Result<Run> {
    let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let (mut command, started) = (Command::new(program("berth")?), Instant::now());
    let mut child = command.args(args).stdout(stdout.reopen()?).stderr(stderr.reopen()?).spawn()?;
    let mut peak = 0.0;
    while child.try_wait()?.is_none() {
        // A process that is exiting has no such figure.
        peak = memory(child.id(), "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    let (took, code) = (started.elapsed(), child.wait()?.code());
    anyhow::ensure!(matches!(code, Some(0 | 1)), "berth {args:?} has failed: {}", fs::read_to_string(stderr.path())?);
    Ok(Run { took, peak, stdout: fs::read_to_string(stdout.path())? })
}

/// The sum of a metric's series whose labels pass `wanted`.
pub fn metric(page: &str, name: &str, wanted: impl Fn(&str) -> bool) -> f64 {
    let series = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let series = series.filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && wanted(labels));
    series.filter_map(|(_, value)| value.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
}

/// Whether a series of `apiserver_request_total` counts writes.
pub fn is_write(labels: &str) -> bool {
    ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| labels.contains(&format!("verb=\"{verb}\"")))
}

/// The API server's metrics.
pub async fn api_metrics(plane: &ControlPlane) -> Result<String> {
    Ok(plane.client().request_text(http::Request::get("/metrics").body(Vec::new())?).await?)
}

/// The smallest sample that `percent` of the samples do not exceed, in milliseconds.
pub fn percentile(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    samples[(samples.len() * percent).div_ceil(100).max(1) - 1].as_secs_f64() * 1000.0
}

/// Prints each figure as it comes.
#[derive(Default)]
pub struct Figures {
    missed: bool,
}

impl Figures {
    pub fn note(&self, name: &str, value: f64, unit: &str) {
        println!("{name:58}{value:12.3} {unit}");
    }

    pub fn at_most(&mut self, name: &str, value: f64, limit: f64, unit: &str) {
        let met = value <= limit;
        self.missed |= !met;
        let limit = (limit * 1e4).round() / 1e4;
        println!("{name:58}{value:12.3} {unit:8}target {limit}: {}", if met { "met" } else { "MISSED" });
    }

    pub fn exit_code(&self) -> ExitCode {
        u8::from(self.missed).into()
    }
}
