//! A sandbox that outlives the command that started it.
//!
//! A supervisor process owns the sandbox and holds a lock on its folder. It stops when its marker file goes, so no
//! process id is ever read from a file and signalled. Until its starter says to keep it, it also stops when the
//! starter does.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::{Layout, Options, Sandbox, wait_for};

/// One line of the supervisor's output.
#[derive(Serialize, Deserialize)]
enum Report {
    Progress(String),
    Ready,
    Failed(String),
}

/// The starter's handle on a supervisor. Dropping it stops the sandbox.
pub struct Background {
    supervisor: Child,
    reports: Lines<BufReader<ChildStdout>>,
}

impl Background {
    /// Runs `command`, which must call [`supervise`].
    pub fn spawn(mut command: Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut supervisor = command.spawn().context("cannot start the sandbox's supervisor")?;
        let reports = BufReader::new(supervisor.stdout.take().context("no pipe from the supervisor")?).lines();
        Ok(Self { supervisor, reports })
    }

    /// Returns when every cluster is available.
    pub async fn ready(&mut self, progress: impl Fn(&str)) -> Result<()> {
        while let Some(line) = self.reports.next_line().await? {
            match serde_json::from_str(&line)? {
                Report::Progress(step) => progress(&step),
                Report::Ready => return Ok(()),
                Report::Failed(cause) => bail!(cause),
            }
        }
        bail!("the sandbox was stopped before it was ready")
    }

    /// Leaves the sandbox running until [`down`].
    pub async fn keep(mut self) -> Result<()> {
        let mut pipe = self.supervisor.stdin.take().context("no pipe to the supervisor")?;
        pipe.write_all(b"keep\n").await.context("the sandbox has stopped")
    }

    /// Returns when all of the sandbox's processes are gone.
    pub async fn stop(mut self) -> Result<()> {
        drop(self.supervisor.stdin.take());
        self.supervisor.wait().await?;
        Ok(())
    }
}

/// The body of the supervisor. Its standard input and output belong to a [`Background`].
pub async fn supervise(program: &Path, layout: Layout, options: Options) {
    // Leaves the terminal's session, so that neither Ctrl-C nor closing the terminal reaches a kept sandbox.
    let _ = rustix::process::setsid();
    if let Err(error) = serve(program, layout, options).await {
        report(&Report::Failed(format!("{error:#}")));
    }
}

async fn serve(program: &Path, layout: Layout, options: Options) -> Result<()> {
    let dir = layout.0.display();
    fs::create_dir_all(&layout.0).with_context(|| format!("cannot create the folder {dir}"))?;
    let lock = try_lock(&layout)?
        .with_context(|| format!("a sandbox is already up in {dir}; stop it with `berth sandbox down --dir {dir}`"))?;
    // Held until the process is gone, which is what `down` waits for.
    std::mem::forget(lock);
    clear(&layout)?;
    DirBuilder::new().mode(0o700).create(layout.state()).with_context(|| format!("cannot write to {dir}"))?;
    fs::write(marker(&layout), format!("{}\n", std::process::id()))?;

    let mut terminate = signal(SignalKind::terminate())?;
    let was_ready = Cell::new(false);
    let run = async {
        let progress = |step: &str| report(&Report::Progress(step.to_owned()));
        let _sandbox = Sandbox::start(program, layout.clone(), options, &progress).await?;
        was_ready.set(true);
        report(&Report::Ready);
        std::future::pending().await
    };
    let unmarked = async {
        while marker(&layout).exists() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        failure = run => return failure,
        () = unmarked => (),
        _ = terminate.recv() => (),
        Ok(()) = abandoned() => (),
    }
    // An interrupted start has no logs worth keeping.
    if was_ready.get() { Ok(()) } else { clear(&layout) }
}

/// Yields a value if standard input ends before the starter has said to keep the sandbox.
fn abandoned() -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    // A thread of its own, because the runtime would wait for a blocked read when it shuts down.
    std::thread::spawn(|| {
        if !matches!(io::stdin().read_line(&mut String::new()), Ok(1..)) {
            let _ = sender.send(());
        }
    });
    receiver
}

fn report(report: &Report) {
    // The starter may be gone.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(report));
}

/// Stops the sandbox in a folder and deletes its files. Returns whether there was one.
pub async fn down(layout: &Layout) -> Result<bool> {
    if !layout.state().is_dir() {
        return Ok(false);
    }
    let supervisor = fs::read_to_string(marker(layout)).unwrap_or_default();
    remove(&marker(layout))?;
    let stopped = async || try_lock(layout)?.with_context(|| format!("process {} still runs it", supervisor.trim()));
    let _lock = wait_for("the sandbox to stop", Duration::from_secs(60), stopped).await?;
    clear(layout)?;
    Ok(true)
}

fn marker(layout: &Layout) -> PathBuf {
    layout.state().join("supervisor.pid")
}

fn try_lock(layout: &Layout) -> Result<Option<File>> {
    let dir = File::open(&layout.0)?;
    match dir.try_lock() {
        Ok(()) => Ok(Some(dir)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", layout.0.display())),
    }
}

/// Deletes what a stopped sandbox left, and nothing else in its folder.
fn clear(layout: &Layout) -> Result<()> {
    let state = layout.state();
    if !state.exists() {
        return Ok(());
    }
    ensure!(state.is_dir(), "{} is in the way; move it or choose another folder", state.display());
    for cluster in fs::read_dir(&state)? {
        remove(&layout.kubeconfig(&cluster?.file_name().to_string_lossy()))?;
    }
    fs::remove_dir_all(&state).with_context(|| format!("cannot delete {}", state.display()))
}

fn remove(file: &Path) -> Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot delete {}", file.display())),
    }
}
