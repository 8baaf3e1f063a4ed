//! `berth install`: installs or upgrades a hub, and with `--join-self` makes it ready for a first policy.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::{Result, bail, ensure};
use berth_agent::InstalledAgent;
use berth_charts::{AGENT_TOKEN_SECRET, Chart, Release, merge_values};
use berth_crds::{image, ocm};
use berth_runtime::{
    release::{self, request},
    token,
};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Namespace};
use kube::Api;
use serde_json::{Value, json};

use super::{
    join::{Join, with_token_secret},
    manifests::DryRun,
    removal,
    values::{self, AgentValues},
    wait::{Timeout, step, unless_interrupted},
};
use crate::hub::{Hub, HubArgs, agent_image_beside};

const LOCAL_CLUSTER: &str = "local-cluster";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth install --image registry.example/berth-hub:0.1.0 --join-self
  berth install --image registry.example/berth-hub:0.1.0 --gateway-address hub.example.com:443
  berth install --values hub.yaml --dry-run -o yaml")]
pub struct Args {
    /// The hub's image [default: the one that it has, or else the chart's]
    #[arg(long, value_name = "IMAGE", value_parser = image::parse)]
    image: Option<String>,
    /// The agents' image [default: berth-agent in the registry of the hub's, with its tag]
    #[arg(long, value_name = "IMAGE", value_parser = image::parse)]
    agent_image: Option<String>,
    /// The host:port at which agents in other clusters reach the hub
    #[arg(long, value_name = "ADDRESS", value_parser = token::parse_address)]
    gateway_address: Option<String>,
    /// A file with further values of the chart berth-hub
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// Also join this cluster as local-cluster, and give the policy namespace a Placement `all` of every cluster
    #[arg(long)]
    join_self: bool,
    #[command(flatten)]
    agent: AgentValues,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    hub: HubArgs,
}

impl Args {
    fn values(&self) -> Result<Value> {
        let mut values = values::given(Chart::Hub, self.values.as_deref(), self.image.as_deref())?;
        if let Some(image) = &self.agent_image {
            values["agentImage"] = json!(image);
        }
        if let Some(address) = &self.gateway_address {
            merge_values(&mut values, &json!({"gateway": {"address": address}}));
        }
        Ok(values)
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    args.dry_run.check()?;
    ensure!(
        args.join_self || !args.agent.is_given(),
        "--max-mode and --import-namespaces are for this cluster's agent; add --join-self"
    );
    let given = args.values()?;
    if args.dry_run.dry_run {
        return print(&args, given);
    }
    let hub = args.hub.connect().await?;
    let (client, namespace) = (&hub.client, &hub.namespace);
    let kubernetes = request("ask for the cluster's version", client.apiserver_version()).await?.git_version;
    if let Some(other) = release::namespace_of(client, Chart::Hub).await?.filter(|other| other != namespace) {
        bail!("this cluster has a hub in the namespace {other}, and has room for one; use -n {other}");
    }
    let deployment = request(
        "read the hub's Deployment",
        Api::<Deployment>::namespaced(client.clone(), namespace).get_opt(Chart::Hub.name()),
    )
    .await?;
    let stored = values::stored(client, Chart::Hub, namespace).await?;
    let is_managed_elsewhere = match &deployment {
        Some(deployment) => stored.is_none() || !release::helm_records(client, namespace, deployment).await?.is_empty(),
        None => false,
    };
    let mut release = Release { chart: Chart::Hub, namespace: namespace.clone(), values: stored.unwrap_or(json!({})) };
    merge_values(&mut release.values, &given);
    if is_managed_elsewhere {
        ensure!(args.join_self && given == json!({}), "Helm or Git manages this hub; change it there");
    } else {
        install(&hub, &release, &kubernetes, deployment.is_none(), args.timeout).await?;
    }
    if args.join_self {
        join_self(&hub, &args, &release).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// It needs no cluster.
fn print(args: &Args, values: Value) -> Result<ExitCode> {
    berth_crds::names::dns_label(&args.hub.namespace)?;
    let hub = Release { chart: Chart::Hub, namespace: args.hub.namespace.clone(), values };
    let mut objects = hub.render(None, None)?;
    if args.join_self {
        let mut values = args.agent.over(json!({"existingSecret": AGENT_TOKEN_SECRET, "clusterName": LOCAL_CLUSTER}));
        let image =
            hub.values["agentImage"].as_str().map(String::from).or_else(|| agent_image_beside(args.image.as_deref()?));
        image.inspect(|image| merge_values(&mut values, &values::of_image(image)));
        let agent = Release { chart: Chart::Agent, namespace: Chart::Agent.name().into(), values };
        objects.extend(with_token_secret(agent.render(None, None)?, &agent));
        objects.extend(first_objects(policy_namespace(&hub)));
    }
    args.dry_run.print(objects)?;
    Ok(ExitCode::SUCCESS)
}

/// A hub that `is_new` and does not start is removed again.
async fn install(hub: &Hub, release: &Release, kubernetes: &str, is_new: bool, timeout: Timeout) -> Result<()> {
    let (client, namespace) = (&hub.client, &hub.namespace);
    let mut objects = release.render(Some(kubernetes), None)?;
    objects.insert(1, values::to_secret(release)?);
    let had_namespace =
        request("read a namespace", Api::<Namespace>::all(client.clone()).get_metadata_opt(namespace)).await?.is_some();
    let installed = async {
        release::apply(client, &objects).await?;
        release::prune(client, Chart::Hub, namespace, &objects).await?;
        step(&format!("Installed the hub in the namespace {namespace}"));
        timeout.rolled_out(client, Chart::Hub, namespace).await
    };
    let Err(error) = unless_interrupted(installed).await else {
        println!("deployment/{} is ready", Chart::Hub.name());
        return Ok(());
    };
    if !is_new {
        return Err(
            error.context("the upgrade is not finished; run the command again, with the former --image to go back")
        );
    }
    step("Undoing the install");
    let undo = async {
        release::prune(client, Chart::Hub, namespace, &[]).await?;
        berth_hub::uninstall::run(client).await?;
        if had_namespace { Ok(()) } else { removal::delete_namespace(client, namespace, Timeout::FOR_UNDOING).await }
    };
    Err(match undo.await {
        Ok(()) => error.context("the hub is removed again, because it did not start"),
        Err(second) => error.context(format!("the install failed and could not be undone ({second:#}); run it again")),
    })
}

async fn join_self(hub: &Hub, args: &Args, release: &Release) -> Result<()> {
    let gateway = hub.local_gateway().await?;
    let mut values = args.agent.over(json!({}));
    // A new image of the hub brings the agent beside it along.
    if args.image.is_some() || args.agent_image.is_some() {
        hub.agent_image().await?.inspect(|image| merge_values(&mut values, &values::of_image(image)));
    }
    let agent = InstalledAgent::find(&hub.client).await?;
    let labels = BTreeMap::from([(LOCAL_CLUSTER.into(), "true".into())]);
    Join { hub, gateway, agent: &agent, name: LOCAL_CLUSTER, replace: false, labels, values }
        .run(Some(args.timeout), None)
        .await?;

    let namespace = policy_namespace(release);
    for object in first_objects(namespace) {
        release::create_if_absent(&hub.client, &object).await?;
    }
    println!("placement/all in {namespace} is ready for a first policy");
    Ok(())
}

fn policy_namespace(hub: &Release) -> &str {
    hub.values["policyNamespaces"][0].as_str().unwrap_or("berth-policies")
}

/// What a first policy needs beside itself.
fn first_objects(namespace: &str) -> [Value; 2] {
    let object = |version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"name": name, "namespace": namespace});
        json!({"apiVersion": format!("{}/{version}", ocm::GROUP), "kind": kind, "metadata": metadata, "spec": spec})
    };
    [
        object("v1beta2", "ManagedClusterSetBinding", "global", json!({"clusterSet": "global"})),
        object("v1beta1", "Placement", "all", json!({})),
    ]
}
