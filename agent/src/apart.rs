//! Runs a long task on a thread of its own.
//!
//! A survey then holds up neither the link nor the webhook. It also saves memory: the C allocator keeps a heap for
//! each thread, and a task that moves between threads grows every one of them.

use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result};
use tokio::{runtime::Handle, sync::oneshot};

/// Waits for the thread, so that nothing of the task outlives its caller.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        // A panic has been printed, and reported by `run`.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// Fails if the task panics. Dropping the future ends the task at its next wait.
pub async fn run(name: &str, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let (runtime, task, (mut done, ended)) = (Handle::current(), Box::pin(task), oneshot::channel());
    let thread = Builder::new().name(name.into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = done.closed() => {}
                () = task => drop(done.send(())),
            }
        });
    });
    let _joined = Joined(Some(thread.with_context(|| format!("cannot start {name}"))?));
    // Declared after the guard, so that it is dropped first and the thread ends.
    let mut ended = ended;
    (&mut ended).await.with_context(|| format!("{name} has stopped"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_error_and_a_dropped_task_is_gone() {
        assert!(run("it", async {}).await.is_ok());
        assert_eq!(run("it", async { panic!("on purpose") }).await.unwrap_err().to_string(), "it has stopped");

        let held = Arc::new(());
        let copy = held.clone();
        assert!(run("it", std::future::pending::<()>().map(move |()| drop(copy))).now_or_never().is_none());
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
