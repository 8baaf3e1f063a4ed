//! Reads manifests as kubectl does: files, folders or standard input; YAML or JSON; single objects or Lists.

mod origin;
mod outline;
mod parse;
mod schema;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{Read, stdin},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use berth_scheduler::Key;
pub use origin::{Dotted, Origin, Step};
pub use outline::Outline;
pub use parse::{Source, sources};
pub use schema::{admit, conform, fill_defaults};
use serde::Deserialize;
use serde_json::Value;

use crate::output::{complain, progress};

const MAX_FILE_BYTES: u64 = 512 << 20;
/// A smaller file is read before anyone would wonder.
const LONG_READ_BYTES: usize = 1 << 20;
/// More would bury the result.
const MAX_WARNINGS: usize = 30;

#[derive(Clone, Debug, clap::Args)]
pub struct Files {
    /// Files or folders of manifests, or - for standard input
    #[arg(long = "filename", short = 'f', value_name = "FILE", num_args = 1..)]
    pub paths: Vec<PathBuf>,
    /// Also read the folders inside folders
    #[arg(long, short = 'R')]
    recursive: bool,
}

/// One object, and where it came from.
#[derive(Clone, Debug)]
pub struct Document {
    pub object: Value,
    pub origin: Origin,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    /// The API group and version.
    pub fn api(&self) -> (&str, &str) {
        let api = self.object["apiVersion"].as_str().unwrap_or_default();
        api.split_once('/').unwrap_or(("", api))
    }

    pub fn key(&self) -> Key {
        let [namespace, name] =
            ["namespace", "name"].map(|field| self.object["metadata"][field].as_str().unwrap_or_default());
        Key::new(namespace, name)
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> anyhow::Result<T> {
        T::deserialize(&self.object)
            .with_context(|| format!("{}: this {} cannot be read", self.origin.at(&[]), self.kind()))
    }
}

/// Collects warnings up to a limit, and prints them when dropped, so that an error does not lose them.
#[derive(Default)]
pub struct Warnings {
    lines: Vec<String>,
    unlimited: bool,
}

impl Drop for Warnings {
    fn drop(&mut self) {
        self.lines.iter().for_each(|line| complain("warning", line));
    }
}

impl Warnings {
    /// For a command whose warnings are a list of things to do.
    pub fn unlimited() -> Self {
        Self { lines: Vec::new(), unlimited: true }
    }

    /// Removes the warnings so far, so that they are not printed.
    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }

    /// Warns about the field at `path` in an object.
    pub fn add(&mut self, origin: &Origin, path: &[Step], message: &str) {
        let line = match self.lines.len().cmp(if self.unlimited { &usize::MAX } else { &MAX_WARNINGS }) {
            std::cmp::Ordering::Less => format!("{}: {message}", origin.at(path)),
            std::cmp::Ordering::Equal => "further warnings are left out".into(),
            std::cmp::Ordering::Greater => return,
        };
        self.lines.push(line);
    }
}

impl Files {
    /// Every object as it was written, in order.
    pub fn read(&self, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
        Ok(self.read_sources(warnings)?.into_iter().flat_map(|source| source.documents).collect())
    }

    /// Every document as it was written, in order.
    pub fn read_sources(&self, warnings: &mut Warnings) -> anyhow::Result<Vec<Source>> {
        let mut all = Vec::new();
        for path in &self.paths {
            for file in self.expand(path, true).with_context(|| format!("cannot read the folder {}", path.display()))? {
                let (name, bytes) = match file.to_str() {
                    Some("-") => ("standard input".into(), slurp(stdin())),
                    _ => (file.display().to_string(), open(&file).and_then(slurp)),
                };
                let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
                let _progress = (bytes.len() > LONG_READ_BYTES).then(|| progress(format!("Reading {name}")));
                all.extend(sources(&name, bytes, warnings)?);
            }
        }
        ensure!(
            self.paths.is_empty() || all.iter().any(|source| !source.documents.is_empty()),
            "-f names no object; a folder's files must end in .yaml, .yml or .json"
        );
        Ok(all)
    }

    /// Every object as an API server with Berth's CRDs would store it. One with no namespace gets `namespace`.
    pub fn read_as_stored(&self, namespace: &str, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
        let mut documents = self.read(warnings)?;
        documents.iter_mut().try_for_each(|document| admit(document, namespace, warnings))?;
        Ok(documents)
    }

    fn expand(&self, path: &Path, named: bool) -> std::io::Result<Vec<PathBuf>> {
        if !path.is_dir() {
            let manifest = path.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known));
            return Ok(Vec::from_iter((named || manifest).then(|| path.to_owned())));
        }
        // A link to a folder could lead in a circle.
        if !named && (!self.recursive || path.is_symlink()) {
            return Ok(Vec::new());
        }
        let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        entries.sort();
        Ok(entries.iter().map(|entry| self.expand(entry, false)).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

fn open(path: &Path) -> anyhow::Result<File> {
    let file = File::open(path)?;
    check_size(file.metadata()?.len())?;
    Ok(file)
}

fn check_size(bytes: u64) -> anyhow::Result<()> {
    ensure!(bytes <= MAX_FILE_BYTES, "it is over the limit of {} MiB; split it", MAX_FILE_BYTES >> 20);
    Ok(())
}

fn slurp(source: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}
