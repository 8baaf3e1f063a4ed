//! A cluster that gets its agent from a chart, as by `berth join` or an import.
//!
//! A sandbox runs no container. So whenever the agent's Deployment has a new pod template, this starts a process with that
//! template's flags, Secrets and ServiceAccount. As in a rolling update, the old process drains once the new one is ready.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{EnvVar, PodTemplateSpec, Secret};
use kube::Api;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::credentials::Accounts;
use crate::server::{get, webhook_flags};
use crate::{ControlPlane, Layout, Port, Process, Role};

const NAME: &str = "berth-agent";
const POLL: Duration = Duration::from_millis(250);

/// Dereferences to its [`ControlPlane`].
pub struct Guest {
    runner: JoinHandle<()>,
    pub plane: ControlPlane,
}

impl Guest {
    pub async fn start(program: &Path, layout: &Layout, name: &str, role: Role, nodes: usize) -> Result<Self> {
        let plane = ControlPlane::start(layout, name, role, &[]).await?;
        plane.add_workers(nodes).await?;
        let runner = Runner {
            program: program.into(),
            dir: plane.dir().into(),
            accounts: plane.accounts(),
            current: None,
            former: Vec::new(),
        };
        Ok(Self { runner: tokio::spawn(runner.run()), plane })
    }

    /// What all of its agents have logged.
    pub fn agent_log(&self) -> String {
        std::fs::read_to_string(self.dir().join("agent.log")).unwrap_or_default()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.runner.abort();
    }
}

impl Deref for Guest {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

/// Stands for the pods of one template.
struct Replica {
    /// The UID of its Deployment, and the template.
    origin: (Option<String>, PodTemplateSpec),
    process: Process,
    is_draining: bool,
    metrics: Port,
    _webhook: Port,
}

struct Runner {
    program: PathBuf,
    dir: PathBuf,
    accounts: Accounts,
    current: Option<Replica>,
    former: Vec<Replica>,
}

impl Runner {
    async fn run(mut self) {
        loop {
            // As with a kubelet, whatever fails is tried again.
            if self.sync().await.is_err() {
                sleep(Duration::from_secs(1)).await;
            }
            sleep(POLL).await;
        }
    }

    async fn sync(&mut self) -> Result<()> {
        let deployment = Api::<Deployment>::namespaced(self.accounts.objects.client(), NAME).get_opt(NAME).await?;
        let Some(origin) = deployment.and_then(|deployment| Some((deployment.metadata.uid, deployment.spec?.template)))
        else {
            (self.current, self.former) = (None, Vec::new());
            return Ok(());
        };
        // The pods of a deleted Deployment are gone, and one that has exited is started again.
        self.current.take_if(|replica| replica.origin.0 != origin.0 || replica.process.check().is_err());
        if self.current.as_ref().is_none_or(|replica| replica.origin != origin) {
            let started = self.start(origin).await?;
            self.former.extend(self.current.replace(started));
        }
        self.former.retain_mut(|replica| replica.process.check().is_ok());
        if let Some(current) = &self.current
            && self.former.iter().any(|replica| !replica.is_draining)
            && get(current.metrics.address(), "/readyz").await.is_ok()
        {
            for replica in self.former.iter_mut().filter(|replica| !replica.is_draining) {
                replica.is_draining = true;
                replica.process.terminate()?;
            }
        }
        Ok(())
    }

    async fn start(&self, origin: (Option<String>, PodTemplateSpec)) -> Result<Replica> {
        let pod = origin.1.spec.as_ref().context("the template has no spec")?;
        let container = pod.containers.first().context("the template has no container")?;
        let kubeconfig = self.dir.join("berth-agent.kubeconfig");
        self.accounts
            .write_kubeconfig(&kubeconfig, NAME, pod.service_account_name.as_deref().unwrap_or_default())
            .await?;

        let (webhook, metrics) = (Port::reserve()?, Port::reserve()?);
        let args = ["agent".to_owned()].into_iter().chain(container.args.iter().flatten().cloned()).collect();
        let mut process = Process::new(&self.program, args, self.dir.join("agent.log"));
        process.set_flags(&webhook_flags(&webhook));
        process.set_flags(&[format!("--kubeconfig={}", kubeconfig.display()), format!("--metrics-listen={metrics}")]);
        for variable in container.env.iter().flatten() {
            if let Some(value) = self.value_of(variable).await? {
                process.set_env(&variable.name, &value);
            }
        }
        process.start()?;
        Ok(Replica { origin, process, is_draining: false, metrics, _webhook: webhook })
    }

    async fn value_of(&self, variable: &EnvVar) -> Result<Option<String>> {
        let Some(source) = variable.value_from.as_ref().and_then(|source| source.secret_key_ref.as_ref()) else {
            return Ok(variable.value.clone());
        };
        let secret = Api::<Secret>::namespaced(self.accounts.objects.client(), NAME).get_opt(&source.name).await?;
        let value = secret.and_then(|secret| secret.data?.remove(&source.key));
        anyhow::ensure!(
            value.is_some() || source.optional == Some(true),
            "the Secret {} has no {}",
            source.name,
            source.key
        );
        Ok(value.map(|value| String::from_utf8(value.0)).transpose()?)
    }
}
