//! A hub or an agent as it is installed in a cluster, or as it would be.

use std::fmt::Debug;

use anyhow::{anyhow, ensure};
use berth_charts::{Flags, Permissions};
use berth_crds::manifest;
use berth_hub::preflight;
use clap::Parser;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        apps::v1::Deployment,
        core::v1::PodSpec,
    },
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use super::result::CheckResult;
use crate::{connection::failed, output::join_first};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Component {
    Hub,
    Agent,
}

impl Component {
    /// The name of its chart, its Deployment and its Service.
    pub fn chart(self) -> &'static str {
        match self {
            Self::Hub => "berth-hub",
            Self::Agent => "berth-agent",
        }
    }

    fn webhook_configurations(self) -> &'static [&'static str] {
        match self {
            Self::Hub => &["berth-admission", "berth-policies", "berth-v1alpha1", "berth-warnings"],
            Self::Agent => &["berth-agent"],
        }
    }
}

pub struct Installation {
    pub client: Client,
    pub component: Component,
    pub deployment: Option<Deployment>,
    /// The names of the webhook configurations that exist.
    pub webhooks: Vec<&'static str>,
    /// What the chart grants for the server's flags. It names the namespace too.
    pub permissions: Permissions,
    options: Options,
}

/// The server's flags.
enum Options {
    Hub(Box<berth_hub::Options>),
    Agent(Box<berth_agent::Options>),
}

impl Installation {
    pub async fn find(
        client: &Client,
        component: Component,
        namespace: Option<&str>,
        flags: &[String],
    ) -> anyhow::Result<Self> {
        let deployment = find_deployment(client, component, namespace).await?;
        let are_given = !flags.is_empty();
        let mut flags =
            if are_given { flags.to_vec() } else { container_args(deployment.as_ref()).unwrap_or_default() };
        let namespace = namespace.map(String::from).or_else(|| deployment.as_ref()?.namespace());
        if Flags(&flags).value("--namespace").is_none() {
            flags.extend(namespace.map(|namespace| format!("--namespace={namespace}")));
        }
        let words = || [component.chart()].into_iter().chain(flags.iter().map(String::as_str));
        let invalid = |error: clap::Error| {
            let text = error.to_string();
            let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            let fix =
                if are_given { "correct the flags after --" } else { "correct them, or use the berth of its version" };
            anyhow!("cannot read the flags of {}: {cause}; {fix}", component.chart())
        };
        let (options, permissions) = match component {
            Component::Hub => {
                (Options::Hub(Parser::try_parse_from(words()).map_err(invalid)?), Permissions::of_hub(Flags(&flags)))
            }
            Component::Agent => (
                Options::Agent(Parser::try_parse_from(words()).map_err(invalid)?),
                Permissions::of_agent(Flags(&flags)),
            ),
        };
        let mut webhooks = Vec::new();
        for name in component.webhook_configurations() {
            let unreadable = |error| failed("read webhook configurations", error);
            let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone()).get_metadata_opt(name).await;
            let validating = Api::<ValidatingWebhookConfiguration>::all(client.clone()).get_metadata_opt(name).await;
            if mutating.map_err(unreadable)?.is_some() || validating.map_err(unreadable)?.is_some() {
                webhooks.push(*name);
            }
        }
        Ok(Self { client: client.clone(), component, deployment, webhooks, permissions, options })
    }

    /// A server that runs outside the cluster has no Deployment. Secrets do not count: an uninstall leaves them.
    pub fn is_installed(&self) -> bool {
        self.deployment.is_some() || !self.webhooks.is_empty()
    }

    /// False for a server without a Deployment.
    pub fn has_no_ready_replica(&self) -> bool {
        let ready = |deployment: &Deployment| deployment.status.as_ref()?.ready_replicas;
        self.deployment.as_ref().is_some_and(|deployment| ready(deployment).unwrap_or(0) == 0)
    }

    pub fn namespace(&self) -> &str {
        &self.permissions.namespace
    }

    pub fn pod_spec(&self) -> Option<&PodSpec> {
        pod_spec(self.deployment.as_ref())
    }

    pub fn has_gateway(&self) -> bool {
        matches!(&self.options, Options::Hub(options) if options.serves_agents())
    }

    /// The names of the webhook configurations that an installed server must have.
    pub async fn needed_webhooks(&self) -> anyhow::Result<Vec<&'static str>> {
        Ok(match &self.options {
            _ if !self.is_installed() => Vec::new(),
            Options::Hub(options) => preflight::webhooks(&self.client, options).await?,
            Options::Agent(options) => {
                let is_needed = berth_agent::preflight::needs_webhook(&self.client, options).await?;
                Vec::from_iter(is_needed.then_some("berth-agent"))
            }
        })
    }

    /// An object in the server's namespace.
    pub async fn get<K>(&self, name: &str) -> anyhow::Result<Option<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let found = Api::<K>::namespaced(self.client.clone(), self.namespace()).get_opt(name).await;
        found.map_err(|error| failed(&format!("read the {} {name}", K::kind(&())), error))
    }

    pub async fn check_crds(&self) -> anyhow::Result<CheckResult> {
        match &self.options {
            Options::Hub(options) => preflight::check_crds(&self.client, options).await?,
            Options::Agent(_) => berth_runtime::install::check(&self.client, &manifest::agent(), false).await?,
        }
        Ok(CheckResult::passed("no installed CRD stands in the way"))
    }

    /// `None` for an agent, which does not conflict with OCM's own agent.
    pub async fn check_ocm(&self) -> anyhow::Result<Option<CheckResult>> {
        let Options::Hub(options) = &self.options else { return Ok(None) };
        let left = preflight::left_to_ocm(&self.client, options).await?;
        Ok(Some(if left.is_empty() {
            CheckResult::passed("Open Cluster Management runs none of the hub's controllers")
        } else {
            CheckResult::warning(
                format!("Open Cluster Management or ACM is here, so the hub does not run {}", left.join(", ")),
                "take those out of the Helm value controllers (--controllers), or take over as docs/ocm.md says",
            )
        }))
    }

    pub fn check_replicas(&self) -> CheckResult {
        let chart = self.component.chart();
        let namespace = self.namespace();
        let Some(deployment) = &self.deployment else {
            return CheckResult::skipped(format!("there is no Deployment {chart}"));
        };
        let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        let status = deployment.status.clone().unwrap_or_default();
        let ready = status.ready_replicas.unwrap_or_default();
        let all = status.replicas.unwrap_or_default().max(wanted);
        let message = format!("{ready} of {all} replicas are ready");
        let look =
            format!("see `kubectl -n {namespace} describe pods -l app.kubernetes.io/name={chart}` and their logs");
        match ready {
            _ if wanted == 0 => {
                CheckResult::failed("the Deployment is scaled to zero", "set the Helm value replicas to 2")
            }
            0 => CheckResult::failed(message, look),
            _ if ready < all => CheckResult::warning(message, look),
            _ => CheckResult::passed(message),
        }
    }
}

fn pod_spec(deployment: Option<&Deployment>) -> Option<&PodSpec> {
    deployment?.spec.as_ref()?.template.spec.as_ref()
}

fn container_args(deployment: Option<&Deployment>) -> Option<Vec<String>> {
    pod_spec(deployment)?.containers.first()?.args.clone()
}

async fn find_deployment(
    client: &Client,
    component: Component,
    namespace: Option<&str>,
) -> anyhow::Result<Option<Deployment>> {
    let chart = component.chart();
    let api = namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
    let named = ListParams::default().fields(&format!("metadata.name={chart}"));
    let mut found: Vec<Deployment> = api.list(&named).await.map_err(|error| failed("list Deployments", error))?.items;
    let namespaces = join_first(found.iter().filter_map(ResourceExt::namespace), 5);
    ensure!(
        found.len() < 2,
        "there is a Deployment {chart} in each of {namespaces}; name the component, and choose with -n"
    );
    Ok(found.pop())
}
