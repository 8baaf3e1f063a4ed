//! A child process that can be killed, paused and restarted, and that never outlives its owner.
//!
//! Signals go only to children that have not been reaped, so a reused process id is never hit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::{STEP_TIMEOUT, wait_for};

pub struct Process {
    program: PathBuf,
    args: Vec<String>,
    /// Passed after `args`, and never replaced by [`Self::set_flags`].
    permanent_flags: Vec<String>,
    env: BTreeMap<String, String>,
    log: PathBuf,
    child: Option<Child>,
    starts: usize,
}

impl Process {
    /// Describes a process without starting it. Flags in `args` have the form `--name=value`.
    pub fn new(program: &Path, args: Vec<String>, log: PathBuf) -> Self {
        let program = program.to_owned();
        Self { program, args, permanent_flags: Vec::new(), env: BTreeMap::new(), log, child: None, starts: 0 }
    }

    /// Adds a flag that is passed beside any other of the same name.
    pub(crate) fn add_permanent_flag(&mut self, flag: &str) -> &mut Self {
        self.permanent_flags.push(flag.to_owned());
        self
    }

    /// Adds flags, as `--name=value` or `--name`, `value`, in place of those of the same name. They apply from the
    /// next start.
    pub fn set_flags(&mut self, flags: &[impl AsRef<str>]) -> &mut Self {
        self.args = merge_flags(&self.args, flags);
        self
    }

    pub fn flags(&self) -> berth_charts::Flags<'_> {
        berth_charts::Flags(&self.args)
    }

    /// How often the process has been started.
    pub fn starts(&self) -> usize {
        self.starts
    }

    pub fn pid(&self) -> Result<u32> {
        self.child.as_ref().map(Child::id).with_context(|| format!("{} is not running", self.name()))
    }

    /// Sets an environment variable from the next start.
    pub fn set_env(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Starts the process, first killing it if it runs. Does not wait until it is ready.
    pub fn start(&mut self) -> Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log);
        let log = log.with_context(|| format!("cannot write {}", self.log.display()))?;
        let mut command = sandbox_command(&self.program)?;
        command.args(&self.args).args(&self.permanent_flags).envs(&self.env);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.child = Some(command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?);
        self.starts += 1;
        Ok(())
    }

    /// Ends the process without warning, as a crash would.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Asks the process to stop, as a kubelet would. [`Self::check`] tells when it has.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    /// Freezes the process. Its connections stay open.
    pub fn pause(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check()?;
        let child = self.child.as_ref().with_context(|| format!("{} is not running", self.name()))?;
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    /// Fails, with the end of the log, if the process has exited by itself.
    pub fn check(&mut self) -> Result<()> {
        if let Some(child) = &mut self.child
            && let Some(status) = child.try_wait()?
        {
            bail!("{} stopped ({status})\n{}", self.name(), self.log_tail());
        }
        Ok(())
    }

    /// Waits for `probe` to succeed, but gives up at once if the process exits.
    pub(crate) async fn wait_until(&mut self, what: &str, probe: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let outcome = tokio::select! {
            outcome = wait_for(what, STEP_TIMEOUT, probe) => outcome,
            exit = self.exit() => return Err(exit),
        };
        outcome.map_err(|error| anyhow!("{error:#}\n{}", self.log_tail()))
    }

    /// Resolves when the process exits by itself.
    pub(crate) async fn exit(&mut self) -> anyhow::Error {
        loop {
            if let Err(exit) = self.check() {
                return exit;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Everything that the process has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The first line of the log that tells of a request that the process had no permission to make.
    pub fn forbidden(&self) -> Option<String> {
        self.log().lines().find(|line| line.contains("forbidden: User")).map(String::from)
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        format!("--- end of {}\n{}", self.log.display(), lines[lines.len().saturating_sub(25)..].join("\n"))
    }

    fn name(&self) -> String {
        self.log.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Finds an installed program.
pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// A command that dies with this process. It ignores the user's proxy, since all of a sandbox is on loopback.
pub(crate) fn sandbox_command(program: &Path) -> Result<Command> {
    let mut command = Command::new(program);
    for proxy in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"] {
        command.env_remove(proxy);
    }
    command.process_group(doomed_group()?);
    Ok(command)
}

/// The id of a process group that is killed when this process ends, even by SIGKILL.
///
/// The group's leader is a shell that reads a pipe which only this process holds open.
fn doomed_group() -> Result<i32> {
    static LEADER: Mutex<Option<Child>> = Mutex::new(None);
    let mut leader = LEADER.lock().unwrap_or_else(PoisonError::into_inner);
    let leader = match &mut *leader {
        Some(leader) => leader,
        none => none.insert(
            Command::new("/bin/sh")
                // An orphaned group with a paused member is sent SIGHUP.
                .args(["-c", "trap '' HUP; read -r _; kill -s KILL 0"])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
                .context("cannot run /bin/sh")?,
        ),
    };
    Ok(leader.id().try_into()?)
}

fn merge_flags(args: &[String], flags: &[impl AsRef<str>]) -> Vec<String> {
    let mut added: Vec<String> = Vec::new();
    for word in flags.iter().map(AsRef::as_ref) {
        match added.last_mut() {
            Some(flag) if !word.starts_with("--") => *flag = format!("{flag}={word}"),
            _ => added.push(word.to_owned()),
        }
    }
    let replaced = |arg: &str| added.iter().any(|flag| flag.split('=').next() == arg.split('=').next());
    args.iter().filter(|arg| !replaced(arg)).chain(&added).cloned().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_replace_those_of_the_same_name() {
        let args = ["agent", "--mode=a", "--mode-x=b"].map(String::from);
        let cases: [(&str, &[&str], &str); 4] = [
            ("one word", &["--mode=c"], "agent --mode-x=b --mode=c"),
            ("two words", &["--mode", "k=v"], "agent --mode-x=b --mode=k=v"),
            ("a switch", &["--strict"], "agent --mode=a --mode-x=b --strict"),
            ("repeated", &["--mode=c", "--mode=d"], "agent --mode-x=b --mode=c --mode=d"),
        ];
        for (case, flags, expected) in cases {
            assert_eq!(super::merge_flags(&args, flags).join(" "), expected, "{case}");
        }
    }
}
