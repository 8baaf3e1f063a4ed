//! A cluster with one chart in it. No container runs in a sandbox, so this starts a pod's binary in its place.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_sandbox::{Layout, Port, Process};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::process::Command;

use super::shell;
use crate::harness::*;

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ['system:serviceaccounts']}]
";

pub struct Site {
    plane: ControlPlane,
    role: &'static str,
    pub chart: String,
    pub namespace: &'static str,
    webhook: Port,
    metrics: Port,
    audit_log: PathBuf,
}

impl Site {
    pub async fn start(layout: &Layout, role: &'static str, namespace: &'static str) -> Result<Self> {
        let [policy, audit_log] = ["yaml", "log"].map(|ending| layout.0.join(format!("{role}-audit.{ending}")));
        fs::write(&policy, AUDIT_POLICY)?;
        let apiserver_flags = vec![
            format!("--audit-policy-file={}", policy.display()),
            format!("--audit-log-path={}", audit_log.display()),
            // A sandbox has no cluster IPs, so the API server must call a Service's endpoints.
            "--enable-aggregator-routing".into(),
            // As on OpenShift.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into(),
        ];
        let plane = ControlPlane::start(layout, role, Role::Managed, &apiserver_flags).await?;
        for node in ["node-1", "node-2"] {
            plane.apply_object(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})).await?;
        }
        let metadata = json!({"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        plane.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
        let (chart, webhook, metrics) = (format!("berth-{role}"), Port::reserve()?, Port::reserve()?);
        Ok(Self { plane, role, chart, namespace, webhook, metrics, audit_log })
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.chart)
    }

    /// Installs the chart or upgrades it.
    pub async fn install(&self, args: &[&str]) -> Result<()> {
        self.install_from(Path::new(ROOT), args).await
    }

    pub async fn install_from(&self, repository: &Path, args: &[&str]) -> Result<()> {
        let (Self { chart, namespace, .. }, repository) = (self, repository.display());
        self.helm(
            &format!("helm upgrade -i {chart} '{repository}/deploy/{chart}' -n {namespace} --reuse-values"),
            "",
            args,
        )
        .await
    }

    /// Runs this chart's commands from the manual's section on rolling back.
    pub async fn roll_back(&self) -> Result<()> {
        let manual = fs::read_to_string(format!("{ROOT}/docs/lifecycle.md"))?;
        let section = manual.split("## Rolling back").nth(1).context("the manual has no such section")?;
        let mut blocks = section.split("```sh\n").skip(1).filter_map(|block| block.split("```").next());
        let commands =
            blocks.find(|block| block.contains(&format!("rollback {}", self.chart))).context("no commands")?;
        let kubectl = berth_sandbox::Binaries::locate().await?.path("kubectl");
        self.shell(&format!("set -e\n{}", commands.replace("kubectl", &format!("'{}'", kubectl.display()))), "", &[])
            .await
    }

    /// Runs the command that `berth token create` has advised.
    pub async fn follow(&self, advice: &str, token: &str) -> Result<()> {
        self.helm(advice[advice.find("helm ").context("no command is advised")?..].trim(), token, &[]).await
    }

    async fn helm(&self, command: &str, token: &str, args: &[&str]) -> Result<()> {
        let [webhook, metrics] = [&self.webhook, &self.metrics].map(|port| port.address().port());
        let local = format!("listenAddress=127.0.0.1,ports.webhook={webhook},ports.metrics={metrics}");
        self.shell(&format!("{command} --set {local} \"$@\""), token, args).await
    }

    async fn shell(&self, script: &str, token: &str, args: &[&str]) -> Result<()> {
        let env = [("KUBECONFIG", self.kubeconfig.to_str().context("a path is not text")?), ("TOKEN", token)];
        let output = shell(self.dir(), script, &env, args).await?;
        ensure!(output.code == Some(0), "{output:#?}");
        Ok(())
    }

    /// Starts one of the Deployment's two pods behind its Service, and waits for its probes.
    pub async fn run_server(&self) -> Result<Running> {
        self.run_program(Path::new(BERTH)).await
    }

    /// Like [`Self::run_server`], with any version's `berth`.
    pub async fn run_program(&self, berth: &Path) -> Result<Running> {
        let name = format!("{}/{}", self.namespace, self.chart);
        let template = self.get("Deployment", &name).await?["spec"]["template"].take();
        let mut service = self.get("Service", &name).await?["spec"].take();
        let selector: berth_rules::Labels = serde_json::from_value(service["selector"].take())?;
        let selector = selector.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        let pod = eventually("two pods to pass Pod Security", async || {
            let mut pods = self.select("Pod", self.namespace, &selector).await?;
            pods.retain(|pod| pod["spec"]["containers"][0]["args"] == template["spec"]["containers"][0]["args"]);
            ensure!(pods.len() == 2, "there are {}", pods.len());
            Ok(pods.remove(0))
        })
        .await;
        eventually_eq("the budget's pods", json!(2), async || {
            Ok(self.get("PodDisruptionBudget", &name).await?["status"]["expectedPods"].take())
        })
        .await;

        let container = &pod["spec"]["containers"][0];
        let port = |name: &Value| {
            let mut ports = container["ports"].as_array().into_iter().flatten();
            ports.find(|port| port["name"] == *name).map(|port| port["containerPort"].clone()).context("no such port")
        };
        let mut ports = service["ports"].take();
        for entry in ports.as_array_mut().into_iter().flatten() {
            *entry = json!({"name": entry["name"], "port": port(&entry["targetPort"])?});
        }
        // An ExternalName Service would keep the port 443, which only root may listen on.
        let labels = json!({"kubernetes.io/service-name": self.chart});
        let endpoints = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": self.chart, "namespace": self.namespace, "labels": labels},
            "addressType": "FQDN",
            "endpoints": [{"addresses": ["127.0.0.1"]}],
            "ports": ports,
        });
        self.apply_object(&endpoints).await?;

        let (args, env) = self.command_of(&pod).await?;
        let mut process = Process::new(berth, args, self.dir().join(format!("{}.log", self.chart)));
        for (name, value) in &env {
            process.set_env(name, value);
        }
        process.start()?;
        for probe in ["livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]) {
            let address = format!("127.0.0.1:{}", port(&probe["port"])?).parse()?;
            process.wait_for_page(address, probe["path"].as_str().unwrap_or_default()).await?;
        }
        Ok(Running(process))
    }

    /// Runs `helm uninstall`, and the Job that it waits for.
    pub async fn uninstall(&self) -> Result<()> {
        let job = async {
            let selector = format!("job-name={}-uninstall", self.chart);
            let find = async || self.select("Pod", self.namespace, &selector).await?.pop().context("there is none");
            let pod = eventually("the Job's pod to pass Pod Security", find).await;
            let (args, env) = self.command_of(&pod).await?;
            run(Command::new(BERTH).args(args).env_clear().envs(env)).await.success();
            let name = format!("{}/{}", self.namespace, pod["metadata"]["name"].as_str().unwrap_or_default());
            self.patch_status("Pod", &name, json!({"phase": "Succeeded"})).await
        };
        let helm = format!("helm uninstall {} -n {}", self.chart, self.namespace);
        tokio::try_join!(self.shell(&helm, "", &[]), job).map(drop)
    }

    /// The arguments of `berth` and its environment. `KUBECONFIG` stands in for the ServiceAccount's volume.
    async fn command_of(&self, pod: &Value) -> Result<(Vec<String>, Vec<(String, String)>)> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let container = &pod["spec"]["containers"][0];
        let args = container["args"].as_array().into_iter().flatten().map(text);
        let kubeconfig = self.kubeconfig_for(self.namespace, &text(&pod["spec"]["serviceAccountName"])).await?;
        let mut env = vec![("KUBECONFIG".to_owned(), kubeconfig.display().to_string())];
        for variable in container["env"].as_array().into_iter().flatten() {
            let value = match &variable["valueFrom"]["secretKeyRef"] {
                Value::Null => text(&variable["value"]),
                source => {
                    let mut secret =
                        self.get("Secret", &format!("{}/{}", self.namespace, text(&source["name"]))).await?;
                    String::from_utf8(
                        serde_json::from_value::<ByteString>(secret["data"][text(&source["key"])].take())?.0,
                    )?
                }
            };
            env.push((text(&variable["name"]), value));
        }
        Ok(([self.role.to_owned()].into_iter().chain(args).collect(), env))
    }

    /// Each request of a ServiceAccount in the audit log, after whether it was allowed.
    pub fn requests(&self) -> Result<Vec<(bool, String)>> {
        let events = fs::read_to_string(&self.audit_log)?;
        let describe = |line| {
            let event: Value = serde_json::from_str(line)?;
            let request = format!("{} {} {}", event["user"]["username"], event["verb"], event["requestURI"]);
            Ok((event["responseStatus"]["code"] != 403, request))
        };
        events.lines().map(describe).collect()
    }
}

impl Deref for Site {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

/// Dropping it ends the process and prints the end of its log.
pub struct Running(Process);

impl Drop for Running {
    fn drop(&mut self) {
        eprintln!("{}", self.0.log_tail());
    }
}
