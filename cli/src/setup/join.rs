//! `berth join`: installs the agent in a cluster, with a token of its own, and waits until the cluster is Available.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use berth_agent::InstalledAgent;
use berth_charts::{AGENT_TOKEN_SECRET, Chart, Release, merge_values, token_secret};
use berth_crds::{image, names::clip};
use berth_hub::managed_cluster;
use berth_runtime::{
    release::{self, request},
    token::{self, Gateway, Record, Token},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde_json::{Value, json};

use super::{
    manifests::DryRun,
    removal,
    target::{CONTEXT_ANNOTATION, Target, cluster_name, has_joined},
    values::{self, AgentValues},
    wait::{Timeout, step, unless_interrupted},
};
use crate::{
    hub::{Hub, HubArgs, Registration},
    token::ClusterLabels,
};

/// Long enough for a cluster that gets its first nodes after `--wait=false`.
const TOKEN_LIFETIME: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth join --cluster-context east-1 --set production --label region=east
  berth join --cluster-kubeconfig east-1.kubeconfig --name east-1 --max-mode Evict
  berth join --cluster-context east-1 --replace    # after the cluster was rebuilt
  berth join --name east-1 --dry-run -o yaml")]
pub struct Args {
    /// The cluster's name on the hub [default: the name that it has there, or else its context's]
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    name: Option<String>,
    /// Take the name from another cluster that has it, or take this cluster from another hub
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    labels: ClusterLabels,
    /// The agent's image [default: the one that it has, or else the hub's --agent-image or the one beside the hub's]
    #[arg(long, value_name = "IMAGE", value_parser = image::parse)]
    image: Option<String>,
    #[command(flatten)]
    agent: AgentValues,
    /// A file with further values of the chart berth-agent
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// The host:port at which the agent reaches the hub [default: the hub's --gateway-address, or its load balancer]
    #[arg(long, value_name = "ADDRESS", value_parser = token::parse_address)]
    address: Option<String>,
    /// Wait until the cluster is Available. If a new agent cannot join, it is removed again
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    wait: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    args.dry_run.check()?;
    let labels = args.labels.all()?;
    let values = args.agent.over(values::given(Chart::Agent, args.values.as_deref(), args.image.as_deref())?);
    if args.dry_run.dry_run && !args.target.is_given() {
        return print_for_any_cluster(&args, values).await;
    }
    ensure!(args.target.is_given(), "name the cluster to join with --cluster-context or --cluster-kubeconfig");
    let hub = args.hub.connect().await?;
    let gateway = hub.gateway(args.address.clone()).await?;
    let agent = args.target.find(&args.hub.connection, "").await?;
    let name = match (&args.name, &agent.identity.member, &args.target.cluster_context) {
        (Some(name), ..) => name.clone(),
        (None, Some(member), _) => cluster_name(&member.cluster)?,
        (None, None, context) => {
            let current =
                || kube::config::Kubeconfig::read_from(args.target.cluster_kubeconfig.as_ref()?).ok()?.current_context;
            let context = context.clone().or_else(current).unwrap_or_default();
            cluster_name(&context).context("the context cannot name the cluster, so give --name")?
        }
    };
    let join = Join { hub: &hub, gateway, agent: &agent, name: &name, replace: args.replace, labels, values };
    if args.dry_run.dry_run {
        let mut release = join.check().await?.1.context("Helm manages this cluster's agent; use `helm template`")?;
        release.values["clusterName"] = json!(name);
        args.dry_run.print(with_token_secret(release.render(Some(&agent.kubernetes), None)?, &release))?;
        return Ok(ExitCode::SUCCESS);
    }
    join.run(args.wait.then_some(args.timeout), args.target.cluster_context.as_deref()).await?;
    Ok(ExitCode::SUCCESS)
}

/// A dry run for a cluster that is out of reach, or that does not exist yet.
async fn print_for_any_cluster(args: &Args, given: Value) -> Result<ExitCode> {
    let name = args.name.as_deref().context("give --name, or the cluster's --cluster-context")?;
    let mut values = json!({"existingSecret": AGENT_TOKEN_SECRET, "clusterName": name});
    if given["image"].get("repository").is_none() {
        let image = async { args.hub.connect().await?.agent_image().await }
            .await
            .context("without --image, the hub must say which")?;
        image.inspect(|image| merge_values(&mut values, &values::of_image(image)));
    }
    merge_values(&mut values, &given);
    let release = Release { chart: Chart::Agent, namespace: Chart::Agent.name().into(), values };
    args.dry_run.print(with_token_secret(release.render(None, None)?, &release))?;
    Ok(ExitCode::SUCCESS)
}

/// Adds the token's Secret without a token, so that a dry run can name it.
pub(super) fn with_token_secret(mut objects: Vec<Value>, release: &Release) -> Vec<Value> {
    let mut secret = token_secret(&release.namespace, "");
    secret["metadata"]["name"] = release.values["existingSecret"].clone();
    objects.insert(1, secret);
    objects
}

/// One cluster's join.
pub(super) struct Join<'a> {
    pub hub: &'a Hub,
    pub gateway: Gateway,
    pub agent: &'a InstalledAgent,
    pub name: &'a str,
    pub replace: bool,
    /// The ManagedCluster's, its set among them.
    pub labels: BTreeMap<String, String>,
    /// Those that this run gives.
    pub values: Value,
}

/// What was there before a join, and so stays if that is undone.
struct Before {
    namespace: bool,
    crds: bool,
    /// The ManagedCluster.
    cluster: bool,
}

impl Join<'_> {
    /// Refuses what the hub would refuse, before anything is written. The release is absent if Helm manages the agent.
    async fn check(&self) -> Result<(Option<Registration>, Option<Release>)> {
        let Self { hub, agent, name, .. } = *self;
        let registration = hub.registration(name).await?;
        if !has_joined(agent, registration.as_ref()) && !self.replace {
            self.check_membership(registration.as_ref()).await?;
        }
        if registration.is_none() {
            let namespace =
                request("read a namespace", Api::<Namespace>::all(hub.client.clone()).get_opt(name)).await?;
            let is_unrelated = namespace.is_some_and(|namespace| managed_cluster::is_unrelated(&namespace, name));
            ensure!(!is_unrelated, "the hub has an unrelated namespace {name}; choose another --name");
        }
        if agent.is_helm_release {
            ensure!(
                self.values == json!({}),
                "Helm manages this cluster's agent; change its values with `helm upgrade`"
            );
            return Ok((registration, None));
        }
        let stored = values::stored(&agent.client, Chart::Agent, &agent.namespace).await?;
        if stored.is_none() && agent.deployment.is_some() {
            // Git or an import has installed it, with values that are not known here.
            ensure!(
                self.values == json!({}),
                "`berth join` has not installed this cluster's agent; change it where it is declared, or first run `berth detach`"
            );
            return Ok((registration, None));
        }
        let mut values = stored.unwrap_or(json!({"existingSecret": AGENT_TOKEN_SECRET}));
        if values.get("image").is_none() && self.values["image"].get("repository").is_none() {
            hub.agent_image().await?.inspect(|image| merge_values(&mut values, &values::of_image(image)));
        }
        merge_values(&mut values, &self.values);
        ensure!(
            values["existingSecret"] == AGENT_TOKEN_SECRET,
            "this command keeps the token in a Secret of its own; remove the value existingSecret"
        );
        let release = Release { chart: Chart::Agent, namespace: agent.namespace.clone(), values };
        release.render(Some(&agent.kubernetes), None)?;
        Ok((registration, Some(release)))
    }

    async fn check_membership(&self, registration: Option<&Registration>) -> Result<()> {
        let Self { hub, agent, name, .. } = *self;
        let pin = registration.and_then(|registration| registration.pin.as_ref());
        if pin.is_some_and(|pin| pin.kube_system_uid != agent.kube_system_uid) {
            bail!(
                "the name {name} belongs to another cluster; choose another --name, or add --replace if this one succeeds it"
            );
        }
        let Some(member) = &agent.identity.member else { return Ok(()) };
        let joined = cluster_name(&member.cluster)?;
        if has_joined(agent, hub.registration(&joined).await?.as_ref()) {
            bail!("this cluster has joined as {joined}; to give it another name, run `berth rename {joined} {name}`");
        }
        if !hub.is_hub_of(member).await? {
            bail!(
                "this cluster has joined the hub at {}; bring it here with `berth move`, or add --replace if that hub is gone",
                clip(&member.address, 260)
            );
        }
        Ok(())
    }

    /// Without a `timeout` it does not wait. `context` is recorded for later commands.
    pub(super) async fn run(&self, timeout: Option<Timeout>, context: Option<&str>) -> Result<()> {
        let Self { hub, agent, name, .. } = *self;
        let (registration, release) = self.check().await?;
        let namespaces = Api::<Namespace>::all(agent.client.clone());
        let had_namespace = request("read a namespace", namespaces.get_metadata_opt(&agent.namespace)).await?.is_some();
        let before = Before {
            namespace: had_namespace,
            crds: removal::has_crds(&agent.client).await?,
            cluster: registration.is_some(),
        };
        if registration.is_some() && !self.labels.is_empty() {
            hub.edit(name, json!({"labels": self.labels})).await?;
        }
        let token = match has_joined(agent, registration.as_ref()) {
            true => None,
            false => Some(self.new_token().await?),
        };
        let joined = async {
            self.install(release.as_ref(), token.as_ref()).await?;
            let Some(timeout) = timeout else { return Ok(()) };
            timeout.connected(hub, name, agent).await?;
            step(&format!("{name} has joined, and is Available"));
            timeout.rolled_out(&agent.client, Chart::Agent, &agent.namespace).await
        };
        if let Err(error) = unless_interrupted(joined).await {
            let is_new = agent.deployment.is_none() && agent.identity.member.is_none();
            let undone = match &token {
                Some(token) if is_new => self.undo(token, &before).await,
                _ => Ok(false),
            };
            return Err(match undone {
                Ok(true) => error.context("nothing of this join is left, because it failed"),
                Ok(false) => error.context("the join is not finished; run the command again to finish it"),
                Err(second) => error.context(format!(
                    "the join failed and could not be undone ({second:#}); run it again, or `berth detach {name}`"
                )),
            });
        }
        if timeout.is_none() {
            println!("managedcluster/{name} is joining");
            return Ok(());
        }
        agent.remove_token().await?;
        if let Some(token) = &token {
            hub.revoke(token).await?;
        }
        if let Some(context) = context.filter(|context| *context != name) {
            hub.edit(name, json!({"annotations": {CONTEXT_ANNOTATION: context}})).await?;
        }
        println!("managedcluster/{name} joined");
        Ok(())
    }

    /// The token of an interrupted run is revoked, so that only one works.
    async fn new_token(&self) -> Result<Token> {
        let cluster = Some(self.name.to_owned());
        if let Some(earlier) = &self.agent.token
            && self.hub.token(&earlier.id).await?.is_some_and(|record| record.cluster == cluster)
        {
            self.hub.revoke(earlier).await?;
        }
        let record = Record {
            cluster,
            labels: self.labels.clone(),
            auto_accept: true,
            replace: self.replace,
            uses: 1,
            ..Record::default()
        };
        let (token, _) = self.hub.issue(record, &self.gateway, TOKEN_LIFETIME).await?;
        step(&format!("Made a token for {}, which reaches the hub at {}", self.name, self.gateway.address));
        Ok(token)
    }

    async fn install(&self, release: Option<&Release>, token: Option<&Token>) -> Result<()> {
        let agent = self.agent;
        let Some(release) = release else {
            if token.is_some() {
                agent.give_token(token).await?;
                step("Gave the token to the agent that is installed");
            }
            return Ok(());
        };
        let mut objects =
            release.render(Some(&agent.kubernetes), token.map(|token| &*token.id).or(agent.started_with()))?;
        objects.insert(1, values::to_secret(release)?);
        agent.apply(&objects, token).await?;
        release::prune(&agent.client, Chart::Agent, &agent.namespace, &objects).await?;
        step(&format!("Installed the agent in the namespace {}", agent.namespace));
        Ok(())
    }

    /// Removes a new agent, unless it has joined. Returns whether it did.
    async fn undo(&self, token: &Token, before: &Before) -> Result<bool> {
        let Self { hub, agent, name, .. } = *self;
        // A user who may not even read the identity has installed nothing that could have joined.
        if berth_agent::stored_identity(&agent.client, &agent.namespace)
            .await
            .is_ok_and(|identity| identity.member.is_some())
        {
            return Ok(false);
        }
        step("Undoing the join");
        hub.revoke(token).await?;
        removal::stop(agent).await?;
        if !before.crds {
            removal::remove_crds(&agent.client).await?;
        }
        removal::remove_objects(agent, !before.namespace, Timeout::FOR_UNDOING).await?;
        if let Some(registration) = hub.registration(name).await?.filter(|_| !before.cluster)
            && registration.pin.as_ref().is_none_or(|pin| pin.kube_system_uid == agent.kube_system_uid)
        {
            hub.forget(&registration).await?;
        }
        Ok(true)
    }
}
