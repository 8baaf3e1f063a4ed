//! For tests that need more than the README's command sets up.

use std::io::Write;
use std::path::PathBuf;

/// Says that the test skipped if it lacks what it `needs`. With `BERTH_SKIP_NOTHING`, as in CI, that is a failure.
pub fn or_skip<T>(found: Option<T>, needs: &str) -> Option<T> {
    if found.is_none() {
        assert!(std::env::var_os("BERTH_SKIP_NOTHING").is_none(), "this test needs {needs}");
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        // Unlike `eprintln!`, this is not hidden when the test passes.
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {needs}");
    }
    found
}

/// A program on `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    or_skip(berth_sandbox::on_path(name), &format!("{name} on PATH"))
}
