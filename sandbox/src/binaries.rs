//! Finds etcd and the Kubernetes programs: in `KUBEBUILDER_ASSETS`, else in the user's cache, which it fills.

use std::env;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::download;

const SERVERS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[derive(Clone, Debug)]
pub struct Binaries {
    dir: PathBuf,
}

impl Binaries {
    /// Downloads the pinned programs if they are needed and not yet cached.
    pub async fn locate() -> Result<Self> {
        if let Some(dir) = setting("KUBEBUILDER_ASSETS") {
            return Self::supplied(path::absolute(dir)?);
        }
        Self::cached(&download::KUBERNETES).await
    }

    /// Helm, which only tests need. With `KUBEBUILDER_ASSETS` nothing is downloaded for it either.
    pub async fn helm() -> Result<PathBuf> {
        let binaries = match setting("KUBEBUILDER_ASSETS") {
            Some(_) => Self::locate().await?,
            None => Self::cached(&download::HELM).await?,
        };
        Ok(binaries.path("helm"))
    }

    async fn cached(bundle: &'static download::Bundle) -> Result<Self> {
        check_platform(env::consts::OS, env::consts::ARCH)?;
        let cache = setting("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache =
            path::absolute(cache.context("there is no home folder to cache downloads in; set XDG_CACHE_HOME")?)?;
        let mirror = setting("BERTH_SANDBOX_MIRROR");
        let dir =
            tokio::task::spawn_blocking(move || download::install(bundle, &cache.join("berth"), mirror.as_deref()));
        Ok(Self { dir: dir.await?? })
    }

    fn supplied(dir: PathBuf) -> Result<Self> {
        let missing: Vec<_> = SERVERS.into_iter().filter(|name| !dir.join(name).is_file()).collect();
        ensure!(
            missing.is_empty(),
            "KUBEBUILDER_ASSETS names {}, which lacks {}; add them, or unset it to use the pinned download",
            dir.display(),
            missing.join(", ")
        );
        Ok(Self { dir })
    }

    /// The path of a program. One that is not in the folder, as `kubectl` may not be, is left to `PATH`.
    pub fn path(&self, name: &str) -> PathBuf {
        Some(self.dir.join(name)).filter(|path| path.is_file()).unwrap_or_else(|| name.into())
    }
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn check_platform(os: &str, arch: &str) -> Result<()> {
    ensure!(
        (os, arch) == ("linux", "x86_64"),
        "there is no pinned Kubernetes download for {os} on {arch}; put {} in one folder and name it in \
         KUBEBUILDER_ASSETS",
        SERVERS.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_platform;

    #[test]
    fn a_platform_without_a_download_is_told_how_to_supply_the_programs() {
        check_platform("linux", "x86_64").unwrap();
        for (os, arch) in [("macos", "aarch64"), ("macos", "x86_64"), ("linux", "aarch64")] {
            let message = check_platform(os, arch).unwrap_err().to_string();
            for part in [os, arch, "kube-scheduler", "KUBEBUILDER_ASSETS"] {
                assert!(message.contains(part), "{message}");
            }
        }
    }
}
