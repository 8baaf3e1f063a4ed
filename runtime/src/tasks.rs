//! Runs the parts of a process as tasks of their own, so that a busy one holds up no other, and none fails unnoticed.

use std::{collections::HashMap, sync::LazyLock, thread, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    task::{Id, JoinSet},
};
use tracing::Instrument;

/// Each thread of a task holds a receiver.
static THREADS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Gives the threads of dropped tasks time to finish their step, since they cannot outlive the runtime.
pub(crate) async fn wait_for_threads() {
    let _ = tokio::time::timeout(Duration::from_secs(2), THREADS.closed()).await;
}

/// Named tasks, which end when this is dropped.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<Result<()>>,
    names: HashMap<Id, &'static str>,
}

impl Tasks {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = Result<()>> + Send + 'static) {
        let handle = self.running.spawn(task.instrument(tracing::debug_span!("task", name)));
        self.names.insert(handle.id(), name);
    }

    /// Like [`Self::spawn`], on a thread of its own, for a task that computes for long between its waits.
    pub fn spawn_thread(&mut self, name: &'static str, task: impl Future<Output = Result<()>> + Send + 'static) {
        let (runtime, task) = (Handle::current(), Box::pin(task.instrument(tracing::debug_span!("task", name))));
        let (mut outcome, received) = oneshot::channel();
        let running = THREADS.subscribe();
        let started = thread::Builder::new().name(name.into()).spawn(move || {
            let _running = running;
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = outcome.closed() => {}
                    result = task => drop(outcome.send(result)),
                }
            });
        });
        self.spawn(name, async move {
            started.with_context(|| format!("cannot start a thread for {name}"))?;
            received.await.map_err(|_| anyhow!("{name} has panicked"))?
        });
    }

    /// Returns when all have ended, or as soon as one fails or panics. It is safe to cancel.
    pub async fn join(&mut self) -> Result<()> {
        while let Some(ended) = self.running.join_next().await {
            ended.map_err(|error| anyhow!("{} has panicked", self.names[&error.id()]))??;
        }
        Ok(())
    }

    /// Ends them all, and waits for those that have no thread of their own.
    pub async fn shutdown(mut self) {
        self.running.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_error_that_names_the_task_and_the_others_end_with_the_set() {
        for on_thread in [false, true] {
            let (mut tasks, (held, released)) = (Tasks::default(), oneshot::channel::<()>());
            let (holder, broken) =
                (async move { pending::<Result<()>>().await.map(|()| drop(held)) }, async { panic!() });
            tasks.spawn("done", async { Ok(()) });
            if on_thread {
                tasks.spawn_thread("holder", holder);
                tasks.spawn_thread("broken", broken);
            } else {
                tasks.spawn("holder", holder);
                tasks.spawn("broken", broken);
            }
            assert_eq!(tasks.join().await.unwrap_err().to_string(), "broken has panicked");
            drop(tasks);
            assert!(released.await.is_err());
        }
    }

    #[tokio::test]
    async fn a_thread_that_blocks_holds_up_no_task() {
        let (mut tasks, (sender, receiver)) = (Tasks::default(), std::sync::mpsc::channel());
        tasks.spawn_thread("blocks", async move { Ok(receiver.recv()?) });
        tasks.spawn("unblocks", async move { Ok(sender.send(())?) });
        tasks.join().await.unwrap();
    }
}
