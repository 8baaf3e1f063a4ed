//! Downloads the pinned conda-forge packages and unpacks their programs.
//!
//! Nothing is unpacked before its checksum matches. The cache folder appears whole or not at all, and concurrent
//! callers wait for one download.

use std::fs::{self, File};
use std::io::{BufReader, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anstream::eprintln;
use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use ureq::tls::{RootCerts, TlsConfig};

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

/// Packages whose programs share a folder in the cache.
pub struct Bundle {
    name: &'static str,
    folder: &'static str,
    packages: &'static [Package],
}

pub const KUBERNETES: Bundle = Bundle {
    name: "Kubernetes and etcd",
    folder: "kubernetes-1.34.3-etcd-3.4.16",
    packages: &[
        Package {
            file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
            sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
            programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
        },
        Package {
            file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
            sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
            programs: &["kubectl"],
        },
        Package {
            file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
            sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
            programs: &["etcd"],
        },
    ],
};
pub const HELM: Bundle = Bundle {
    name: "Helm",
    folder: "helm-4.2.0",
    packages: &[Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    }],
};
/// Well above the largest package. It keeps a faulty mirror from filling the disk.
const MAX_BYTES: u64 = 256 << 20;

/// Returns the folder in `cache` that holds the programs. `mirror` is the address of a copy of the channel.
pub fn install(bundle: &Bundle, cache: &Path, mirror: Option<&str>) -> Result<PathBuf> {
    let dir = cache.join(bundle.folder);
    let complete = || bundle.packages.iter().flat_map(|package| package.programs).all(|name| dir.join(name).is_file());
    if complete() {
        return Ok(dir);
    }
    let lock = fs::create_dir_all(cache).and_then(|()| File::create(cache.join("download.lock")));
    let lock = lock.with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME", cache.display()))?;
    if lock.try_lock().is_err() {
        eprintln!("Waiting for another download to finish");
        lock.lock()?;
    }
    if complete() {
        return Ok(dir);
    }

    eprintln!("Downloading {}, once, into {}", bundle.name, dir.display());
    let partial = cache.join("partial");
    let _ = fs::remove_dir_all(&partial);
    fs::create_dir(&partial)?;
    let base = base_url(mirror);
    for package in bundle.packages {
        let url = format!("{base}/{}", package.file);
        let mut archive = tempfile::tempfile_in(cache)?;
        fetch(package, &url, &mut archive).with_context(|| {
            format!(
                "cannot download {} (set BERTH_SANDBOX_MIRROR to another conda-forge mirror, or KUBEBUILDER_ASSETS \
                 to a folder of your own programs)",
                package.file
            )
        })?;
        unpack(package, archive, &partial).with_context(|| format!("cannot unpack {}", package.file))?;
    }
    let _ = fs::remove_dir_all(&dir);
    fs::rename(&partial, &dir)?;
    Ok(dir)
}

fn base_url(mirror: Option<&str>) -> String {
    if let Some(mirror) = mirror {
        return format!("{}/{}", mirror.trim_end_matches('/'), Subdir::Linux64);
    }
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::new()));
    channel.platform_url(Subdir::Linux64).as_str().trim_end_matches('/').to_owned()
}

fn fetch(package: &Package, url: &str, archive: &mut File) -> Result<()> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let stall = Some(Duration::from_secs(60));
    let config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_connect(stall).timeout_per_read(stall);
    let body = config.build().new_agent().get(url).call()?.into_body();

    let style = ProgressStyle::with_template("  {msg:42} {bar:24} {bytes}/{total_bytes}")?;
    let bar = ProgressBar::new(body.content_length().unwrap_or(0)).with_style(style).with_message(package.file);
    if !std::io::stderr().is_terminal() {
        eprintln!("  {}", package.file);
    }
    let mut body = bar.wrap_read(body.into_with_config().limit(MAX_BYTES).reader());
    let mut hash = digest::Context::new(&digest::SHA256);
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = body.read(&mut buffer)? {
        hash.update(&buffer[..count]);
        archive.write_all(&buffer[..count])?;
    }
    bar.finish();
    let found = hex::encode(hash.finish());
    ensure!(found == package.sha256, "wrong checksum: its SHA-256 is {found}, not {}", package.sha256);
    Ok(archive.rewind()?)
}

fn unpack(package: &Package, archive: File, into: &Path) -> Result<()> {
    let archive = BufReader::new(archive);
    match package.file.strip_suffix(".conda") {
        Some(stem) => {
            let mut zip = zip::ZipArchive::new(archive)?;
            let payload = zip.by_name(&format!("pkg-{stem}.tar.zst"))?;
            extract(ruzstd::decoding::StreamingDecoder::new(payload)?, package.programs, into)
        }
        None => extract(bzip2::bufread::BzDecoder::new(archive), package.programs, into),
    }
}

fn extract(tar: impl Read, programs: &[&str], into: &Path) -> Result<()> {
    let mut missing = programs.to_vec();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(index) = missing.iter().position(|name| path == Path::new("bin").join(name)) {
            entry.unpack(into.join(missing.swap_remove(index)))?;
        }
        if missing.is_empty() {
            break;
        }
    }
    ensure!(missing.is_empty(), "it lacks {}", missing.join(", "));
    Ok(())
}
