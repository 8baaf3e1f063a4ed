//! One cluster's control plane: its files, its processes and a client for it.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures::future::select_all;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;

use crate::credentials::{Accounts, Credentials};
use crate::kubelet::Kubelets;
use crate::{Binaries, Objects, PATIENCE, Port, Process, wait_for};

/// There is no node lifecycle controller, so simulated kubelets need no heartbeat.
const CONTROLLERS: [&str; 16] = [
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "replicationcontroller",
    "serviceaccount",
    "statefulset",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// etcd and the API server.
    Bare,
    /// Also the scheduler, the controller manager and simulated kubelets.
    Managed,
}

/// Where a sandbox keeps its files.
#[derive(Clone, Debug)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn kubeconfig(&self, cluster: &str) -> PathBuf {
        self.0.join(format!("{cluster}.kubeconfig"))
    }

    /// Holds a folder of keys, data and logs for each cluster.
    pub fn state(&self) -> PathBuf {
        self.0.join("berth-sandbox.d")
    }
}

/// Dereferences to an administrator's [`Objects`].
pub struct ControlPlane {
    pub name: String,
    pub kubeconfig: PathBuf,
    _kubelets: Option<Kubelets>,
    pub scheduler: Option<Process>,
    pub controller_manager: Option<Process>,
    pub apiserver: Process,
    pub etcd: Process,
    objects: Objects,
    dir: PathBuf,
    _ports: [Port; 3],
}

impl ControlPlane {
    pub async fn start(layout: &Layout, name: &str, role: Role, apiserver_flags: &[String]) -> Result<Self> {
        let binaries = Binaries::locate().await?;
        let (port, store, peer) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let (kubeconfig, dir) = (layout.kubeconfig(name), layout.state().join(name));
        let credentials = Credentials::generate()?;
        // The kubeconfig comes first: a cluster's folder is the proof that its kubeconfig is the sandbox's to delete.
        credentials.write_kubeconfig(&kubeconfig, name, &port)?;
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;

        let launch = |program: &str, flags: Vec<String>, extra: &[String]| {
            let mut process = Process::new(&binaries.path(program), flags, dir.join(format!("{program}.log")));
            // Go's collector takes much of a start's CPU at its default setting.
            process.set_env("GOGC", "200").set_flags(extra).start().map(|()| process)
        };
        let etcd = launch("etcd", etcd_flags(&dir, &store, &peer), &[])?;
        let flags = [base_apiserver_flags(&port, &store, role), credentials.write_for_apiserver(&dir)?].concat();
        let mut plane = Self {
            name: name.to_owned(),
            _kubelets: None,
            scheduler: None,
            controller_manager: None,
            apiserver: launch("kube-apiserver", flags, apiserver_flags)?,
            etcd,
            objects: Objects::connect(&kubeconfig).await?,
            kubeconfig,
            dir: dir.clone(),
            _ports: [port, store, peer],
        };
        plane.wait_ready().await?;
        if role == Role::Managed {
            let flags = client_flags(&plane.kubeconfig);
            let controllers = format!("--controllers={}", CONTROLLERS.map(|c| format!("{c}-controller")).join(","));
            plane.controller_manager = Some(launch("kube-controller-manager", flags.clone(), &[controllers])?);
            plane.scheduler = Some(launch("kube-scheduler", flags, &[])?);
            plane._kubelets = Some(Kubelets::start(plane.client()));
            plane.wait_ready().await?;
        }
        Ok(plane)
    }

    /// Waits until the cluster works, as after starting one of its processes again.
    pub async fn wait_ready(&mut self) -> Result<()> {
        let (objects, managed) = (self.objects.clone(), self.controller_manager.is_some());
        let what = format!("the control plane of {} (logs are in {})", self.name, self.dir.display());
        let probe = async || {
            objects.client().request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            if managed {
                Api::<ServiceAccount>::namespaced(objects.client(), "default").get("default").await?;
            }
            Ok(())
        };
        tokio::select! {
            outcome = wait_for(&what, PATIENCE, probe) => outcome,
            (exit, ..) = select_all(self.processes().map(|process| Box::pin(process.exit()))) => Err(exit),
        }
    }

    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        [&mut self.etcd, &mut self.apiserver].into_iter().chain(&mut self.controller_manager).chain(&mut self.scheduler)
    }

    /// Writes a kubeconfig that has only the rights of an existing service account.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let path = self.dir.join(format!("{namespace}.{account}.kubeconfig"));
        self.accounts().write_kubeconfig(&path, namespace, account).await?;
        Ok(path)
    }

    pub(crate) fn accounts(&self) -> Accounts {
        Accounts { objects: self.objects.clone(), admin_kubeconfig: self.kubeconfig.clone() }
    }

    /// The folder of this cluster's keys, data and logs.
    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

impl Deref for ControlPlane {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

fn etcd_flags(dir: &Path, store: &Port, peer: &Port) -> Vec<String> {
    vec![
        format!("--data-dir={}", dir.join("etcd").display()),
        format!("--listen-client-urls=http://{store}"),
        format!("--advertise-client-urls=http://{store}"),
        format!("--listen-peer-urls=http://{peer}"),
        format!("--initial-advertise-peer-urls=http://{peer}"),
        format!("--initial-cluster=default=http://{peer}"),
        "--unsafe-no-fsync".into(),
    ]
}

fn base_apiserver_flags(port: &Port, store: &Port, role: Role) -> Vec<String> {
    let mut flags = vec![
        format!("--etcd-servers=http://{store}"),
        format!("--secure-port={}", port.address().port()),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        "--endpoint-reconciler-type=none".into(),
        "--service-cluster-ip-range=10.96.0.0/24".into(),
        "--service-account-issuer=https://127.0.0.1".into(),
        "--authorization-mode=RBAC".into(),
        "--allow-privileged=true".into(),
        "--enable-priority-and-fairness=false".into(),
        "--profiling=false".into(),
    ];
    if role == Role::Bare {
        // No controller makes the service accounts that this plugin demands of a pod.
        flags.push("--disable-admission-plugins=ServiceAccount".into());
    }
    flags
}

/// What the scheduler and the controller manager have in common.
fn client_flags(kubeconfig: &Path) -> Vec<String> {
    vec![format!("--kubeconfig={}", kubeconfig.display()), "--leader-elect=false".into(), "--secure-port=0".into()]
}
