//! One cluster's control plane: its files, its processes and a client for it.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures::future::select_all;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use serde_json::{Value, json};

use crate::credentials::{Accounts, Credentials};
use crate::kubelet::Kubelets;
use crate::{Binaries, Objects, Port, Process, STEP_TIMEOUT, wait_for};

const CONTROLLERS: [&str; 20] = [
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "namespace",
    "node-lifecycle",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "replicationcontroller",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "taint-eviction",
];

/// OpenShift and HyperShift enable this plugin. It lets only those who may delete an object change its owners, and only
/// those who may update an owner's finalizers set `blockOwnerDeletion`.
const OWNER_REFERENCES_PLUGIN: &str = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";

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

        let describe = |program: &str, flags: Vec<String>| {
            let mut process = Process::new(&binaries.path(program), flags, dir.join(format!("{program}.log")));
            // Go's collector takes much of a start's CPU at its default setting.
            process.set_env("GOGC", "200");
            process
        };
        let launch = |program: &str, flags: Vec<String>| -> Result<Process> {
            let mut process = describe(program, flags);
            process.start()?;
            Ok(process)
        };
        let etcd = launch("etcd", etcd_flags(&dir, &store, &peer))?;
        let flags = [base_apiserver_flags(&port, &store, role), credentials.write_for_apiserver(&dir)?].concat();
        let mut apiserver = describe("kube-apiserver", flags);
        // The API server joins the values of a repeated `--enable-admission-plugins`, so a caller's plugins apply too.
        apiserver.add_permanent_flag(OWNER_REFERENCES_PLUGIN).set_flags(apiserver_flags).start()?;
        let mut plane = Self {
            name: name.to_owned(),
            _kubelets: None,
            scheduler: None,
            controller_manager: None,
            apiserver,
            etcd,
            objects: Objects::connect(&kubeconfig).await?,
            kubeconfig,
            dir: dir.clone(),
            _ports: [port, store, peer],
        };
        plane.wait_ready().await?;
        if role == Role::Managed {
            let flags = client_flags(&plane.kubeconfig);
            let manager_flags = [flags.clone(), controller_flags()].concat();
            plane.controller_manager = Some(launch("kube-controller-manager", manager_flags)?);
            plane.scheduler = Some(launch("kube-scheduler", flags)?);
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
            outcome = wait_for(&what, STEP_TIMEOUT, probe) => outcome,
            (exit, ..) = select_all(self.processes().map(|process| Box::pin(process.exit()))) => Err(exit),
        }
    }

    /// Adds the nodes `node-1` onwards.
    pub(crate) async fn add_workers(&self, count: usize) -> Result<()> {
        for number in 1..=count {
            self.apply_object(&worker(number)).await?;
        }
        Ok(())
    }

    /// Copies etcd's data, as a backup would.
    pub fn snapshot_etcd(&mut self) -> Result<()> {
        self.etcd.pause()?;
        let copied = Command::new("cp").arg("-R").args(["etcd", "etcd-snapshot"]).current_dir(&self.dir).status();
        self.etcd.resume()?;
        ensure!(copied?.success(), "cannot copy etcd's data in {}", self.dir.display());
        Ok(())
    }

    /// Stops the control plane, puts the snapshot back and starts it again. A hub or an agent runs on.
    pub async fn restore_etcd(&mut self) -> Result<()> {
        self.processes().for_each(Process::kill);
        fs::remove_dir_all(self.dir.join("etcd"))?;
        fs::rename(self.dir.join("etcd-snapshot"), self.dir.join("etcd")).context("there is no snapshot")?;
        self.etcd.start()?;
        self.apiserver.start()?;
        self.wait_ready().await?;
        self.controller_manager.iter_mut().chain(&mut self.scheduler).try_for_each(Process::start)
    }

    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        [&mut self.etcd, &mut self.apiserver].into_iter().chain(&mut self.controller_manager).chain(&mut self.scheduler)
    }

    /// Writes a kubeconfig that has only the permissions of an existing service account.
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

fn worker(number: usize) -> Value {
    let name = format!("node-{number}");
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        // A kubelet sets these too. The node lifecycle controller would otherwise add them, a few nodes a second.
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": "amd64",
        "node-role.kubernetes.io/worker": "",
        "topology.kubernetes.io/zone": format!("zone-{}", (number - 1) % 3 + 1),
    });
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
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

fn controller_flags() -> Vec<String> {
    let controllers = CONTROLLERS.map(|name| format!("{name}-controller"));
    vec![
        format!("--controllers={}", controllers.join(",")),
        // Simulated kubelets send no heartbeats. With a year's grace, an idle node causes no writes, and neither a busy
        // machine nor a paused process makes a node NotReady. Only a condition that someone writes does.
        "--node-monitor-grace-period=8760h".into(),
        "--node-startup-grace-period=8760h".into(),
        // By default a NotReady node gets its NoExecute taint after up to 5 s, and only one node does in 10 s.
        "--node-monitor-period=1s".into(),
        "--node-eviction-rate=10".into(),
    ]
}

/// What the scheduler and the controller manager have in common.
fn client_flags(kubeconfig: &Path) -> Vec<String> {
    vec![format!("--kubeconfig={}", kubeconfig.display()), "--leader-elect=false".into(), "--secure-port=0".into()]
}
