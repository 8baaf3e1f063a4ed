//! The last release, as `tests/build-release` builds it from this repository's history.

use std::io::Write;
use std::path::PathBuf;

const VARIABLE: &str = "BERTH_RELEASE";

pub struct Release {
    /// The root of its repository.
    pub source: PathBuf,
    /// Its `berth`, which also runs its hub and its agent.
    pub berth: PathBuf,
}

impl Release {
    /// If none is given, this says that the test skipped.
    pub fn find() -> Option<Self> {
        let folder = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        if folder.is_none() {
            let test = std::thread::current().name().unwrap_or("a test").to_owned();
            // Unlike `eprintln!`, this is not hidden when the test passes.
            let _ = writeln!(std::io::stderr(), "SKIPPED {test}: set {VARIABLE}=$(tests/build-release)");
        }
        folder.map(|folder| Self { source: folder.join("source"), berth: folder.join("debug/berth") })
    }
}
