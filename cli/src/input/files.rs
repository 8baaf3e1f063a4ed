//! Finds and reads what `-f`, `-R` and `-k` name.

use std::{
    collections::HashSet,
    fs::File,
    io::{Read, stdin},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

use super::{
    document::{Document, Sieve},
    insights,
    origin::Origin,
    parse::{self, NoObject, Source},
    schema::admit,
    warnings::Warnings,
};
use crate::output::{count, join_first, progress};

const MAX_FILE_BYTES: u64 = 512 << 20;
/// A larger file gets a progress spinner.
const LONG_READ_BYTES: usize = 1 << 20;
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const NO_OBJECT: &str = "-f names no object; a folder's files must end in .yaml, .yml or .json";

/// Takes a file's name and its content.
type Parse<'a, T> = &'a mut dyn FnMut(&str, Vec<u8>, &mut Warnings) -> anyhow::Result<Vec<T>>;

#[derive(Clone, Debug, clap::Args)]
pub struct Files {
    /// Files or folders of manifests, or - for standard input
    #[arg(long = "filename", short = 'f', value_name = "FILE", num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Also read the folders inside folders
    #[arg(long, short = 'R')]
    recursive: bool,
    /// A kustomize folder, which kubectl renders. Its objects come after those of -f
    #[arg(long, short = 'k', value_name = "FOLDER")]
    kustomize: Vec<PathBuf>,
}

impl Files {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.kustomize.is_empty()
    }

    /// As they were given.
    pub fn names(&self) -> Vec<String> {
        self.paths.iter().chain(&self.kustomize).map(|path| path.display().to_string()).collect()
    }

    /// Every object as it was written, in order.
    pub fn read(&self, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
        self.sift(warnings, &Some)
    }

    /// The same, [packed](Document::packed).
    pub fn read_packed(&self, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
        self.sift(warnings, &|document| Some(document.packed()))
    }

    fn sift(&self, warnings: &mut Warnings, sieve: Sieve) -> anyhow::Result<Vec<Document>> {
        let mut has_object = false;
        let mut sift = |name: &str, bytes, warnings: &mut Warnings| {
            let (mut kept, mut is_empty) = (Vec::new(), true);
            parse::each_document(name, bytes, warnings, &mut |document| {
                is_empty = false;
                kept.extend(sieve(document));
            })?;
            has_object |= !is_empty;
            Ok(kept)
        };
        let documents = self.read_with(&mut sift, warnings)?;
        ensure!(self.is_empty() || has_object, NO_OBJECT);
        Ok(documents)
    }

    /// Every YAML document or JSON value with its text, in order.
    pub fn read_sources(&self, warnings: &mut Warnings) -> anyhow::Result<Vec<Source>> {
        let sources = self.read_with(&mut parse::sources, warnings)?;
        ensure!(self.is_empty() || sources.iter().any(|source| !source.documents.is_empty()), NO_OBJECT);
        Ok(sources)
    }

    /// Every object as an API server with Berth's CRDs would store it. An object without a namespace gets `namespace`.
    /// If two objects have the same name, the later one counts.
    pub fn read_as_stored(&self, namespace: &str, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
        self.sift_as_stored(namespace, warnings, &Some)
    }

    /// The same, without the objects that `sieve` takes. It gets them as they were written.
    pub fn sift_as_stored(
        &self,
        namespace: &str,
        warnings: &mut Warnings,
        sieve: Sieve,
    ) -> anyhow::Result<Vec<Document>> {
        let mut documents = self.sift(warnings, sieve)?;
        documents.iter_mut().try_for_each(|document| admit(document, namespace, warnings))?;
        let mut seen = HashSet::new();
        documents.reverse();
        documents.retain(|document| {
            let kind = format!("{}.{}", document.kind(), document.api().0);
            document.key().name.is_empty() || seen.insert((kind, document.key()))
        });
        documents.reverse();
        Ok(documents)
    }

    fn read_with<T>(&self, parse: Parse<T>, warnings: &mut Warnings) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        let mut skipped = Vec::new();
        let mut has_insights_archive = false;
        for path in &self.paths {
            for file in self.expand(path, true).with_context(|| format!("cannot read the folder {}", path.display()))? {
                let (name, mut bytes) = read_file(&file)?;
                let path_in_archive = insights::locate(&file);
                if let Some(path) = &path_in_archive {
                    bytes = insights::with_type(path, bytes);
                    has_insights_archive = true;
                }
                let _progress = (bytes.len() > LONG_READ_BYTES).then(|| progress(format!("Reading {name}")));
                let may_skip = self.recursive && file != *path && !may_hold_object(&bytes, path_in_archive.is_some());
                match parse(&name, bytes, warnings) {
                    Err(error) if may_skip && error.is::<NoObject>() => skipped.push(name),
                    parsed => all.extend(parsed?),
                }
            }
        }
        if has_insights_archive {
            warnings.add(&Origin::named("-f"), &[], insights::CAVEAT);
        }
        if !skipped.is_empty() {
            let files = count(skipped.len(), "file", "files");
            let message = format!("skipped {files} with no Kubernetes object: {}", join_first(skipped, 3));
            warnings.add(&Origin::named("-R"), &[], &message);
        }
        for folder in &self.kustomize {
            all.extend(parse(&format!("{} (rendered)", folder.display()), render(folder)?, warnings)?);
        }
        Ok(all)
    }

    /// The files to read for `path`. `named` is true for a path that the user gave, and false for one inside a folder.
    fn expand(&self, path: &Path, named: bool) -> std::io::Result<Vec<PathBuf>> {
        if !path.is_dir() {
            let manifest = path
                .extension()
                .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known));
            return Ok(Vec::from_iter((named || manifest || is_kustomization(path)).then(|| path.to_owned())));
        }
        // A symbolic link to a folder could make a loop.
        if !named && (!self.recursive || path.is_symlink()) {
            return Ok(Vec::new());
        }
        let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        // A kustomization comes first, so that its error is shown and not that of a patch beside it.
        entries.sort_by_key(|entry| (!is_kustomization(entry), entry.clone()));
        Ok(entries.iter().map(|entry| self.expand(entry, false)).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

/// The name to use in messages, and the content.
fn read_file(file: &Path) -> anyhow::Result<(String, Vec<u8>)> {
    refuse_kustomization(file)?;
    refuse_packed(file)?;
    let (name, bytes) = match file.to_str() {
        Some("-") => ("standard input".into(), read_limited(stdin())),
        _ => (file.display().to_string(), open(file).and_then(read_limited)),
    };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    Ok((name, bytes))
}

/// Support archives hold other JSON and YAML too. Such a file is skipped only if no object can be lost with it.
fn may_hold_object(bytes: &[u8], is_in_insights_archive: bool) -> bool {
    let mentions = |word: &[u8]| bytes.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word));
    (!is_in_insights_archive && mentions(b"apiVersion")) || mentions(b"placementRef")
}

fn is_kustomization(path: &Path) -> bool {
    path.file_name().is_some_and(|name| KUSTOMIZATIONS.iter().any(|known| name == *known))
}

/// The files beside a kustomization are patches and parts, which would give another result than its rendered output.
fn refuse_kustomization(file: &Path) -> anyhow::Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")).display();
    ensure!(!is_kustomization(file), "{folder} is a kustomize folder, and must be rendered first; use -k {folder}");
    Ok(())
}

fn refuse_packed(file: &Path) -> anyhow::Result<()> {
    let is_packed =
        file.extension().is_some_and(|extension| ["gz", "tgz", "tar", "zip"].iter().any(|known| extension == *known));
    ensure!(!is_packed, "{} is a packed archive; unpack it, and name its folder with -R -f", file.display());
    Ok(())
}

fn render(folder: &Path) -> anyhow::Result<Vec<u8>> {
    // kubectl could take a relative path for a flag, or for the URL of a repository.
    let local = folder.canonicalize().with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let output = Command::new("kubectl").arg("kustomize").arg(local).stdin(Stdio::null()).output();
    let output = output.context("-k needs kubectl; install it, or pipe the output of `kustomize build` into -f -")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "kubectl cannot render {}: {}", folder.display(), complaint.trim());
    check_size(output.stdout.len() as u64)?;
    Ok(output.stdout)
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

fn read_limited(source: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_past_the_size_limit_is_refused_unread() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_BYTES).unwrap();
        assert!(open(file.path()).is_ok());
        file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        let files = Files { paths: vec![file.path().into()], recursive: false, kustomize: Vec::new() };
        let error = format!("{:#}", files.read(&mut Warnings::default()).unwrap_err());
        assert_eq!(error, format!("cannot read {}: it is over the limit of 512 MiB; split it", file.path().display()));
    }
}
