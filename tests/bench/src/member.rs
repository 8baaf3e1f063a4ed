//! One real agent, joined to a real hub. Each has its own etcd and API server, and no controller runs.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_crds::berth::{ClusterReport, ClusterReportBody as Report, PolicyReport};
use berth_runtime::{
    pki,
    token::{self, Record, Token},
};
use berth_sandbox::{ControlPlane, Layout, Role, Server, wait_for};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::Api;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{measure, workload};

pub const NAME: &str = "member";
/// The hub's namespace for policies.
const HOME: &str = "berth-policies";
const AGENT_TIMEOUT: Duration = Duration::from_mins(20);

pub struct Member {
    pub agent: Server,
    pub cluster: ControlPlane,
    _server: Server,
    pub hub: ControlPlane,
    dir: TempDir,
}

impl Member {
    /// Returns when the agent has joined.
    pub async fn start() -> Result<Self> {
        let dir = TempDir::with_prefix("berth-bench-")?;
        let layout = Layout(dir.path().to_owned());
        // No controller would make service accounts, or lift the taint of a new node.
        let flags = ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition".into()];
        let (hub, cluster) = tokio::try_join!(
            ControlPlane::start(&layout, "hub", Role::Bare, &[]),
            ControlPlane::start(&layout, NAME, Role::Bare, &flags)
        )?;
        let mut server = Server::hub(&measure::program("berth-hub")?, &hub)?;
        server.restart().await?;
        let mut agent = Server::agent(&measure::program("berth-agent")?, &cluster)?;
        agent.set_env("BERTH_TOKEN", &join_token(&hub, NAME).await?);
        let mut member = Self { agent, cluster, _server: server, hub, dir };
        member.hub.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": HOME}})).await?;
        let binding = json!({"clusterSet": "global"});
        member
            .apply("cluster.open-cluster-management.io/v1beta2", "ManagedClusterSetBinding", "global", binding)
            .await?;
        member.apply("cluster.open-cluster-management.io/v1beta1", "Placement", "all", json!({})).await?;
        member.restart("the agent to join", |_| true).await?;
        Ok(member)
    }

    /// Starts a second cluster and its agent, which joins the same hub.
    pub async fn join_another(&self, name: &str) -> Result<(ControlPlane, Server)> {
        let cluster = ControlPlane::start(&Layout(self.dir.path().to_owned()), name, Role::Bare, &[]).await?;
        let mut agent = Server::agent(&measure::program("berth-agent")?, &cluster)?;
        agent.set_env("BERTH_TOKEN", &join_token(&self.hub, name).await?);
        agent.authorize().await?;
        agent.restart().await?;
        Ok((cluster, agent))
    }

    async fn apply(&self, version: &str, kind: &str, name: &str, spec: Value) -> Result<()> {
        let metadata = json!({"name": name, "namespace": HOME});
        self.hub
            .apply_object(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
            .await
            .map(drop)
    }

    pub async fn apply_policy(&self, kind: &str, name: &str, mut spec: Value) -> Result<()> {
        spec["placementRef"] = json!({"name": "all"});
        self.apply("berth.dev/v1alpha1", kind, name, spec).await
    }

    /// Applies a NodePlacement that sends the pods of `target` to the pool.
    pub async fn place(&self, name: &str, mode: &str, target: Value) -> Result<()> {
        let spec = json!({"mode": mode, "targets": [target], "nodeSelector": {workload::POOL: "apps"},
            "tolerations": [{"key": workload::POOL, "operator": "Exists"}]});
        self.apply_policy("NodePlacement", name, spec).await
    }

    /// Applies a Footprint, and a Placement that has it counted.
    pub async fn apply_footprint(&self, name: &str, spec: Value) -> Result<()> {
        self.apply("berth.dev/v1alpha1", "Footprint", name, spec).await?;
        self.apply("cluster.open-cluster-management.io/v1beta1", "Placement", name, json!({})).await?;
        let patch = json!({"metadata": {"annotations": {"berth.dev/footprint": name}}});
        self.hub.patch("Placement", &format!("{HOME}/{name}"), patch).await.map(drop)
    }

    pub async fn add_nodes(&self, nodes: usize) -> Result<()> {
        each(nodes, async |node| self.cluster.create(&workload::node(node)).await.map(drop)).await
    }

    /// Adds namespaces with these labels, and returns their names.
    pub async fn add_namespaces(&self, count: usize, labels: Value) -> Result<Vec<String>> {
        let names = Vec::from_iter((0..count).map(|number| format!("team-{number}")));
        let namespace =
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        each(count, async |number| self.cluster.create(&namespace(&names[number])).await.map(drop)).await?;
        Ok(names)
    }

    /// Starts a new agent, and returns how long the hub took to store a report from it that `is_done`.
    pub async fn restart(&mut self, what: &str, is_done: impl Fn(&Report) -> bool) -> Result<Duration> {
        self.agent.kill();
        self.agent.authorize().await?;
        // What the last agent reported must not count.
        if self.reports().get_opt(NAME).await?.is_some() {
            self.wait(what, |report| !report.link.connected).await?;
            self.hub.patch("ClusterReport", NAME, json!({"policies": [], "footprints": []})).await?;
        }
        let started = std::time::Instant::now();
        self.agent.start()?;
        self.wait(what, |report| report.link.connected && is_done(report)).await?;
        Ok(started.elapsed())
    }

    pub async fn wait(&self, what: &str, is_done: impl Fn(&Report) -> bool) -> Result<()> {
        let probe = async || {
            let report = self.reports().get(NAME).await?.spec;
            anyhow::ensure!(is_done(&report), "{:?}, {:?}", report.link, report.summary);
            Ok(())
        };
        wait_for(what, AGENT_TIMEOUT, probe).await.with_context(|| self.agent.log_tail())
    }

    fn reports(&self) -> Api<ClusterReport> {
        Api::all(self.hub.client())
    }

    pub fn memory(&self, field: &str) -> Result<f64> {
        measure::memory(self.agent.pid()?, field)
    }
}

/// The reports on policies of this kind.
pub fn of_kind<'a>(report: &'a Report, kind: &'a str) -> impl Iterator<Item = &'a PolicyReport> {
    report.policies.iter().filter(move |policy| policy.kind == kind)
}

/// Does `work` for each number below `count`, a few at a time.
pub async fn each(count: usize, work: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..count).map(|number| work(number)).buffer_unordered(8).try_collect().await
}

pub async fn join_token(hub: &ControlPlane, cluster: &str) -> Result<String> {
    let path = format!("berth-system/{}", token::GATEWAY_CONFIG_MAP);
    let gateway = wait_for("the hub's address", AGENT_TIMEOUT, async || hub.get("ConfigMap", &path).await).await?;
    let text = |key| gateway["data"][key].as_str().map(str::to_owned).with_context(|| format!("the hub has no {key}"));
    let token = Token::generate(text(token::ADDRESS_KEY)?, text(token::FINGERPRINT_KEY)?);
    let record = Record {
        hash: pki::sha256_hex(token.secret.as_bytes()),
        expires: Timestamp::now() + AGENT_TIMEOUT,
        cluster: Some(cluster.into()),
        auto_accept: true,
        uses: 1,
        ..Record::default()
    };
    let secret = record.to_secret(&Record::secret_name(&token.id).context("the token's id is malformed")?)?;
    Api::namespaced(hub.client(), "berth-system").create(&Default::default(), &secret).await?;
    Ok(token.reveal())
}
