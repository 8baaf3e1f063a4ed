//! `berth move` and `berth rename`: gives a cluster's agent a new hub or a new name, while it keeps steering.
//!
//! The new ManagedCluster is made first. The old one goes as soon as the agent is connected under the new, which is
//! before its hub would count that as an outage. Meanwhile the agent keeps its policies, as after any outage.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use berth_agent::InstalledAgent;
use berth_charts::Chart;
use berth_crds::{
    berth::{HOSTED_BY, HostedBy},
    ocm::{CLUSTER_SET_LABEL, ManagedCluster, ManagedClusterSet},
};
use berth_hub::managed_cluster::{self, is_health_taint};
use berth_runtime::{
    release::{self, request},
    store,
    token::{self, Record, Token},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::{
    imports,
    kept_policies::{self, Arrival},
    target::{CONTEXT_ANNOTATION, Target, cluster_name, has_joined},
    wait::{Timeout, step, unless_interrupted},
};
use crate::hub::{Hub, HubArgs, Registration};

const TOKEN_LIFETIME: Duration = Duration::from_hours(1);
/// Annotations that describe one stored object, and not the cluster.
const NOT_COPIED: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", "berth.dev/created-for-key"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth move east-1 --context old-hub --to-context new-hub
  berth move east-1 --to-kubeconfig new-hub.kubeconfig --dry-run")]
#[command(group = clap::ArgGroup::new("to").required(true).multiple(true))]
pub struct Move {
    /// The cluster. By default it is reached through the context that joined it, or else the one with its name
    #[arg(value_name = "NAME", value_parser = cluster_name)]
    name: String,
    /// The context of the hub to move it to
    #[arg(long, value_name = "NAME", group = "to")]
    to_context: Option<String>,
    /// The kubeconfig file of that hub [default: that of the present hub]
    #[arg(long, value_name = "FILE", group = "to")]
    to_kubeconfig: Option<PathBuf>,
    /// The namespace of that hub
    #[arg(long, value_name = "NAME", default_value = "berth-system")]
    to_namespace: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth rename east-1 paris-1")]
pub struct Rename {
    /// The cluster. By default it is reached through the context that joined it, or else the one with its name
    #[arg(value_name = "NAME", value_parser = cluster_name)]
    name: String,
    /// Its new name
    #[arg(value_name = "NEW_NAME", value_parser = cluster_name)]
    new_name: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Go on even if the cluster would lose a policy, and with it the labels that the policy prunes
    #[arg(long)]
    force: bool,
    /// The host:port at which the agent reaches its hub afterwards [default: that hub's --gateway-address]
    #[arg(long, value_name = "ADDRESS", value_parser = token::parse_address)]
    address: Option<String>,
    /// Change nothing, and only check that it would work
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    target: Target,
}

pub async fn move_cluster(args: Move) -> Result<ExitCode> {
    let Move { name, to_context, to_kubeconfig, to_namespace, common } = args;
    let from = common.hub.connect().await?;
    let to = HubArgs { namespace: to_namespace, connection: common.hub.connection.sibling(to_kubeconfig, to_context) };
    let to = to.connect().await.context("the hub to move to")?;
    ensure!(
        from.kube_system_uid().await? != to.kube_system_uid().await?,
        "both contexts lead to one hub; correct --to-context"
    );
    Relocation { from: &from, to: &to, name: &name, new_name: &name, args: &common }.run().await?;
    println!("managedcluster/{name} moved{}", if common.dry_run { " (dry run)" } else { "" });
    Ok(ExitCode::SUCCESS)
}

pub async fn rename(Rename { name, new_name, common }: Rename) -> Result<ExitCode> {
    ensure!(name != new_name, "the cluster has that name already");
    let hub = common.hub.connect().await?;
    ensure!(
        !hub.has_klusterlet(&name).await?,
        "Open Cluster Management manages {name}; rename it there, and then run `berth join --replace`"
    );
    Relocation { from: &hub, to: &hub, name: &name, new_name: &new_name, args: &common }.run().await?;
    println!("managedcluster/{name} renamed to {new_name}{}", if common.dry_run { " (dry run)" } else { "" });
    Ok(ExitCode::SUCCESS)
}

struct Relocation<'a> {
    from: &'a Hub,
    to: &'a Hub,
    name: &'a str,
    new_name: &'a str,
    args: &'a Common,
}

impl Relocation<'_> {
    fn is_rename(&self) -> bool {
        self.name != self.new_name
    }

    async fn run(&self) -> Result<()> {
        let Self { from, to, name, new_name, args } = *self;
        let (old, new) = (from.registration(name).await?, to.registration(new_name).await?);
        let known = old.as_ref().or(new.as_ref()).with_context(|| format!("the hub has no cluster {name}"))?;
        let agent = args.target.find_known(&args.hub.connection, name, Some(&known.cluster)).await?;
        if has_joined(&agent, new.as_ref()) {
            let is_old_cluster = match old.as_ref().and_then(|old| old.pin.as_ref()) {
                // An agent of the first release pins no UID. If it is no longer connected there, it is the one that has left.
                Some(pin) if pin.kube_system_uid.is_empty() => from.why_not_connected(name, "").await?.is_some(),
                Some(pin) => pin.kube_system_uid == agent.kube_system_uid,
                // A klusterlet's ManagedCluster stays after a move, without its key.
                None => from.has_klusterlet(name).await?,
            };
            ensure!(
                old.is_none() || is_old_cluster,
                "that context leads to another cluster than {name}; give its --cluster-context"
            );
            if !args.dry_run {
                args.timeout.connected(to, new_name, &agent).await?;
            }
        } else {
            let old = old.as_ref().with_context(|| format!("the hub has no cluster {name}"))?;
            ensure!(
                has_joined(&agent, Some(old)),
                "that context leads to no agent that has joined as {name}; give its --cluster-context, or run `berth join`"
            );
            self.hand_over(&agent, old, new.as_ref()).await?;
        }
        if args.dry_run {
            return Ok(());
        }
        if let Some(old) = &old {
            self.follow_with_guests().await?;
            from.forget(old).await?;
            step(&format!("Removed {name} from its former place"));
        }
        agent.remove_token().await?;
        args.timeout.rolled_out(&agent.client, Chart::Agent, &agent.namespace).await
    }

    async fn hand_over(&self, agent: &InstalledAgent, old: &Registration, new: Option<&Registration>) -> Result<()> {
        let Self { from, to, name, new_name, args } = *self;
        imports::ensure_not_imported(from, name, self.is_rename()).await?;
        self.check(agent, new).await?;
        // A cluster that keeps its hub keeps the address by which it reaches that.
        let present_address =
            agent.identity.member.as_ref().filter(|_| self.is_rename()).map(|member| member.address.clone());
        let gateway = to.gateway(args.address.clone().or(present_address)).await?;
        let cluster = self.new_cluster(&old.cluster, new);
        let set = self.missing_set(&cluster).await?;
        if !args.force {
            let arrival =
                Arrival { cluster: &cluster, set: set.as_ref(), former_name: self.is_rename().then_some(name) };
            let losses = kept_policies::losses(&agent.client, to, &arrival).await?;
            ensure!(
                losses.is_empty(),
                "{name} would lose policies, because there {}; put that right first, or add --force",
                losses.join(", and ")
            );
        }
        if args.dry_run {
            return Ok(());
        }

        if let Some(set) = &set {
            release::create_if_absent(&to.client, &json!(set)).await?;
        }
        managed_cluster::ensure_namespace(&to.client, new_name).await?;
        release::create_if_absent(&to.client, &json!(ManagedCluster { status: None, ..cluster.clone() })).await?;
        if new.is_some() {
            self.restate(&cluster).await?;
        }
        from.delete_manifest_work(name).await?;
        step(&format!("Made the ManagedCluster {new_name}, with the labels and the set of the present one"));

        let record = Record {
            cluster: Some(new_name.into()),
            auto_accept: true,
            replace: self.is_rename(),
            uses: 1,
            ..Record::default()
        };
        let (token, _) = to.issue(record, &gateway, TOKEN_LIFETIME).await?;
        let connected = async {
            agent.give_token(Some(&token)).await?;
            step(&format!("Gave the agent a token for {}; its pods restart one by one", gateway.address));
            args.timeout.connected(to, new_name, agent).await
        };
        if let Err(error) = unless_interrupted(connected).await {
            return Err(match self.undo(agent, &token, new).await {
                Ok(true) => error.context(format!("{name} stays as it was")),
                Ok(false) | Err(_) => error.context("it is not finished; run the command again to finish it"),
            });
        }
        step(&format!("{new_name} has joined, and is Available"));
        to.revoke(&token).await
    }

    async fn check(&self, agent: &InstalledAgent, new: Option<&Registration>) -> Result<()> {
        let Self { to, new_name, .. } = *self;
        ensure!(
            agent.deployment.is_some(),
            "no chart has installed this agent; give it a token from `berth token create` yourself"
        );
        if agent.flag("--cluster-name").is_some_and(|flag| flag != new_name) {
            bail!("the agent has --cluster-name, and would refuse another; remove the Helm value clusterName first");
        }
        if new.and_then(|new| new.pin.as_ref()).is_some_and(|pin| pin.kube_system_uid != agent.kube_system_uid) {
            bail!("the name {new_name} belongs to another cluster there; detach that one first");
        }
        let namespace = request("read a namespace", Api::<Namespace>::all(to.client.clone()).get_opt(new_name)).await?;
        let is_unrelated =
            new.is_none() && namespace.is_some_and(|namespace| managed_cluster::is_unrelated(&namespace, new_name));
        ensure!(!is_unrelated, "that hub has an unrelated namespace {new_name}; choose another name");
        Ok(())
    }

    /// Gives a ManagedCluster that the new hub had before the labels, annotations and own taints of `wanted`.
    async fn restate(&self, wanted: &ManagedCluster) -> Result<()> {
        let stored = self.to.registration(self.new_name).await?.context("its ManagedCluster was deleted")?.cluster;
        let replacing = |stored: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>| {
            json!(BTreeMap::from_iter(stored.keys().chain(wanted.keys()).map(|key| (key, wanted.get(key)))))
        };
        let health = stored.spec.taints.iter().filter(|taint| is_health_taint(taint));
        let taints = Vec::from_iter(health.chain(wanted.spec.taints.iter().filter(|taint| !is_health_taint(taint))));
        let metadata = json!({
            "resourceVersion": stored.resource_version(),
            "labels": replacing(stored.labels(), wanted.labels()),
            "annotations": replacing(stored.annotations(), wanted.annotations()),
        });
        self.to.patch(self.new_name, json!({"metadata": metadata, "spec": {"taints": taints}})).await
    }

    /// The ManagedCluster as it will be. It keeps the status of the old one, for the simulation.
    fn new_cluster(&self, old: &ManagedCluster, declared: Option<&Registration>) -> ManagedCluster {
        let declared = declared.map(|declared| declared.cluster.clone()).unwrap_or_default();
        let mut labels = declared.labels().clone();
        labels.extend(old.labels().clone());
        // ACM repeats a cluster's name in this label.
        labels
            .entry("name".into())
            .and_modify(|value| *value = if value == self.name { self.new_name.into() } else { value.clone() });
        let mut cluster = managed_cluster::new(self.new_name, labels, true);
        for taint in declared.spec.taints.iter().chain(&old.spec.taints).filter(|taint| !is_health_taint(taint)) {
            if !cluster.spec.taints.iter().any(|other| (&other.key, &other.effect) == (&taint.key, &taint.effect)) {
                cluster.spec.taints.push(taint.clone());
            }
        }
        cluster.spec.managed_cluster_client_configs.clone_from(&old.spec.managed_cluster_client_configs);
        let mut annotations = old.annotations().clone();
        annotations.retain(|key, _| !NOT_COPIED.contains(&key.as_str()));
        annotations.extend(declared.annotations().clone());
        if self.is_rename() && !self.args.target.is_given() {
            annotations.entry(CONTEXT_ANNOTATION.into()).or_insert_with(|| self.name.into());
        }
        cluster.metadata.annotations = Some(annotations);
        ManagedCluster { status: old.status.clone(), ..cluster }
    }

    /// The cluster's set, if only the present hub has it.
    async fn missing_set(&self, cluster: &ManagedCluster) -> Result<Option<ManagedClusterSet>> {
        let Some(name) = cluster.labels().get(CLUSTER_SET_LABEL).filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let read = async |hub: &Hub| {
            request("read a ManagedClusterSet", Api::<ManagedClusterSet>::all(hub.client.clone()).get_opt(name)).await
        };
        let set = if read(self.to).await?.is_none() { read(self.from).await? } else { None };
        Ok(set.map(|set| ManagedClusterSet { metadata: store::named(name), status: None, ..set }))
    }

    /// Takes the token back, unless the agent has used it. Returns whether it did.
    async fn undo(&self, agent: &InstalledAgent, token: &Token, declared: Option<&Registration>) -> Result<bool> {
        let Self { to, new_name, .. } = *self;
        if to.token(&token.id).await?.is_some_and(|record| record.used > 0) {
            return Ok(false);
        }
        to.revoke(token).await?;
        match (to.registration(new_name).await?, declared) {
            (Some(_), Some(declared)) => self.restate(&declared.cluster).await?,
            // It may have joined just before the token went.
            (Some(Registration { pin: Some(_), .. }), None) => return Ok(false),
            (Some(registration), None) => to.forget(&registration).await?,
            (None, _) => {}
        }
        agent.give_token(agent.token.as_ref()).await?;
        Ok(true)
    }

    /// After a rename, the guests of a hosting cluster name it by its new name.
    async fn follow_with_guests(&self) -> Result<()> {
        if !self.is_rename() {
            return Ok(());
        }
        let clusters = Api::<ManagedCluster>::all(self.to.client.clone());
        for guest in request("list ManagedClusters", clusters.list_metadata(&ListParams::default())).await? {
            if let Some(hosted_by) = HostedBy::of(&guest.metadata).filter(|hosted_by| hosted_by.host == self.name) {
                let renamed = HostedBy { host: self.new_name.into(), ..hosted_by };
                self.to.edit(&guest.name_any(), json!({"annotations": {HOSTED_BY: renamed.to_string()}})).await?;
            }
        }
        Ok(())
    }
}
