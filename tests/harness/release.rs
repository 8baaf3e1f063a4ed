//! The last release, as `tests/build-release` builds it from this repository's history.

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
        let folder = super::or_skip(folder, &format!("{VARIABLE}=$(tests/build-release)"));
        folder.map(|folder| Self { source: folder.join("source"), berth: folder.join("debug/berth") })
    }
}
