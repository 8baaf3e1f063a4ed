//! A spinner on standard error for work that takes a while. It shows only on a terminal.

use std::{
    io::{IsTerminal, stderr},
    sync::{LazyLock, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use berth_crds::names::clip;
use indicatif::{MultiProgress, ProgressBar};

/// Work that ends sooner shows no spinner.
const SPINNER_DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Clears its spinner when it is dropped.
#[must_use]
pub struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

pub fn progress(message: impl AsRef<str>) -> Progress {
    if !stderr().is_terminal() {
        return Progress(None);
    }
    let message = clip(message.as_ref(), 70);
    // Dropping the sender ends the thread.
    let (sender, receiver) = mpsc::channel();
    let is_running_after = move |wait| receiver.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout);
    let thread = std::thread::spawn(move || {
        if is_running_after(SPINNER_DELAY) {
            let spinner = SPINNERS.add(ProgressBar::new_spinner()).with_message(message);
            while is_running_after(TICK) {
                spinner.tick();
            }
            spinner.finish_and_clear();
        }
    });
    Progress(Some((sender, thread)))
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            _ = thread.join();
        }
    }
}

/// Hides the spinners while `print` runs.
pub fn without_spinners<T>(print: impl FnOnce() -> T) -> T {
    SPINNERS.suspend(print)
}
