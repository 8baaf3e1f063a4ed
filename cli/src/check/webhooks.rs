//! Checks that each webhook is registered, and that the API server reaches it.
//!
//! The test for each is a dry run whose result only that webhook can have caused.

use std::time::Duration;

use anyhow::Context;
use berth_crds::{berth, ocm};
use berth_rules::exclusions::PROBE_WEBHOOK;
use berth_runtime::webhook::redact;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};

use super::{installation::Installation, result::CheckResult};
use crate::connection::failed;

/// A webhook configuration that has just been written takes a moment to take effect.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const DRY_RUN: PostParams = PostParams { dry_run: true, field_manager: None };
const BERTH: (&str, &str) = ("berth.dev", "v1alpha1");

/// What a test call shows.
enum ProbeResult {
    Reached,
    /// The conversion webhook answers. The guard only sees updates, and there is no Placement to update.
    OnlyConversionTested,
    Unreached(String),
    /// Another product's webhook stopped the call, with this message.
    Intercepted(String),
}

impl ProbeResult {
    fn answered(has_answered: bool) -> Self {
        if has_answered { Self::Reached } else { Self::Unreached("a test call got no answer".into()) }
    }

    /// What a failed dry run shows. A failure that no webhook caused is an error.
    fn of_failure(error: kube::Error) -> anyhow::Result<Self> {
        match error {
            kube::Error::Api(status) if status.message.contains("webhook") => {
                let is_own = [".hub.berth.dev\"", "conversion webhook"].iter().any(|own| status.message.contains(own));
                Ok(if is_own { Self::Unreached(status.message) } else { Self::Intercepted(status.message) })
            }
            other => Err(failed("make a dry run", other)),
        }
    }
}

pub async fn check(installation: &Installation) -> anyhow::Result<Vec<CheckResult>> {
    let calls = installation.webhooks.iter().map(|name| check_reach(installation, name));
    let mut results = futures::future::try_join_all(calls).await?;
    for name in installation.needed_webhooks().await?.into_iter().filter(|name| !installation.webhooks.contains(name)) {
        let fix = "restart the server, which registers it, and see its log if it does not";
        results.push(CheckResult::failed(format!("the webhook configuration {name} is missing"), fix));
    }
    if results.is_empty() {
        results.push(CheckResult::skipped("none is registered; an agent has one only while a policy steers pods"));
    }
    Ok(results)
}

async fn check_reach(installation: &Installation, name: &str) -> anyhow::Result<CheckResult> {
    let mut probed = call(installation, name).await?;
    if matches!(probed, ProbeResult::Unreached(_)) {
        tokio::time::sleep(RETRY_AFTER).await;
        probed = call(installation, name).await?;
    }
    Ok(match probed {
        ProbeResult::Reached => CheckResult::passed(format!("the API server reaches {name}")),
        ProbeResult::OnlyConversionTested => CheckResult::passed(format!(
            "the API server reaches the conversion webhook; testing {name} needs a Placement"
        )),
        ProbeResult::Unreached(cause) => {
            CheckResult::failed(format!("the API server does not reach {name}: {}", redact(&cause)), fix(installation))
        }
        ProbeResult::Intercepted(cause) => CheckResult::warning(
            format!("another product's webhook stopped the test of {name}: {cause}"),
            "repair that webhook, or let it pass objects whose name begins with berth-check-",
        ),
    })
}

fn fix(installation: &Installation) -> &'static str {
    match installation.deployment {
        None => "start the server, or finish its uninstall as docs/installation.md says",
        Some(_) => {
            "get a replica ready, and open ports.webhook (9443) to the API server in firewalls and NetworkPolicies; if \
             it cannot reach pod addresses, set the Helm value hostNetwork"
        }
    }
}

async fn call(installation: &Installation, configuration: &str) -> anyhow::Result<ProbeResult> {
    match configuration {
        "berth-agent" => call_agent(installation).await,
        "berth-policies" => call_policies(installation).await,
        "berth-warnings" => call_warnings(installation).await,
        "berth-v1alpha1" => call_v1alpha1(installation).await,
        _ => {
            let cluster = DryRunObject::new((ocm::GROUP, "v1"), "ManagedCluster", None, json!({"spec": {}}))?;
            cluster.create(installation).await.map_or_else(ProbeResult::of_failure, |_| Ok(ProbeResult::Reached))
        }
    }
}

/// The agent's probe webhook removes the label that it selects, which shows that it was called.
async fn call_agent(installation: &Installation) -> anyhow::Result<ProbeResult> {
    let stored = Api::<MutatingWebhookConfiguration>::all(installation.client.clone()).get("berth-agent").await;
    let webhooks = stored.map_err(|error| failed("read the webhook configuration", error))?.webhooks;
    let probe = webhooks.into_iter().flatten().find(|webhook| webhook.name == PROBE_WEBHOOK);
    let labels = probe.and_then(|probe| probe.object_selector?.match_labels);
    let labels = labels.context("berth-agent lacks its probe webhook; restart the agent")?;
    let fields = json!({"metadata": {"labels": labels}, "spec": berth::AssignmentSpec::default()});
    let admitted = DryRunObject::new(BERTH, "Assignment", None, fields)?.create(installation).await;
    admitted.map_or_else(ProbeResult::of_failure, |admitted| Ok(ProbeResult::answered(admitted.labels() != &labels)))
}

/// This webhook fails open. Only its refusal of an invalid policy shows that it was called.
async fn call_policies(installation: &Installation) -> anyhow::Result<ProbeResult> {
    let spec = json!({"placementRef": {"name": "none"}, "targets": [{"namespaces": {"names": ["none"]}}]});
    let policy =
        DryRunObject::new(BERTH, berth::NODE_PLACEMENT, Some(installation.namespace()), json!({"spec": spec}))?;
    match policy.create(installation).await {
        Ok(_) => Ok(ProbeResult::answered(false)),
        Err(kube::Error::Api(status)) if status.message.contains("policies.hub.berth.dev\" denied") => {
            Ok(ProbeResult::Reached)
        }
        Err(error) => ProbeResult::of_failure(error),
    }
}

/// This webhook refuses nothing. Only its warning about a misspelt annotation shows that it was called.
async fn call_warnings(installation: &Installation) -> anyhow::Result<ProbeResult> {
    let misspelt = "berth.dev/max-removal";
    let fields = json!({"metadata": {"annotations": {misspelt: "1"}}, "spec": {}});
    let placement = DryRunObject::new((ocm::GROUP, "v1beta1"), "Placement", Some(installation.namespace()), fields)?;
    if let Err(error) = placement.create(installation).await {
        return ProbeResult::of_failure(error);
    }
    // `Api` drops a response's headers.
    let url = DynamicObject::url_path(&placement.resource, Some(installation.namespace()));
    let request = Request::new(url).create(&DRY_RUN, serde_json::to_vec(&placement.object)?)?;
    let response =
        installation.client.send(request.map(Into::into)).await.map_err(|error| failed("make a dry run", error))?;
    let mut warnings = response.headers().get_all("warning").iter().filter_map(|warning| warning.to_str().ok());
    Ok(ProbeResult::answered(warnings.any(|warning| warning.contains(misspelt))))
}

/// Both of its webhooks fail closed, so a write that passes has reached them.
async fn call_v1alpha1(installation: &Installation) -> anyhow::Result<ProbeResult> {
    let sample =
        DryRunObject::new((ocm::GROUP, "v1alpha1"), "Placement", Some(installation.namespace()), json!({"spec": {}}))?;
    if let Err(error) = sample.create(installation).await {
        return ProbeResult::of_failure(error);
    }
    let first = ListParams::default().limit(1);
    let placements = Api::<ocm::Placement>::all(installation.client.clone()).list_metadata(&first).await;
    let Some(placement) = placements.map_err(|error| failed("list Placements", error))?.items.pop() else {
        return Ok(ProbeResult::OnlyConversionTested);
    };
    let namespace = placement.namespace().unwrap_or_default();
    let api = Api::<DynamicObject>::namespaced_with(installation.client.clone(), &namespace, &sample.resource);
    let updated = api.patch(&placement.name_any(), &PatchParams::default().dry_run(), &Patch::Merge(json!({}))).await;
    updated.map_or_else(ProbeResult::of_failure, |_| Ok(ProbeResult::Reached))
}

/// An object to create in a dry run.
struct DryRunObject {
    resource: ApiResource,
    object: DynamicObject,
}

impl DryRunObject {
    fn new(
        (group, version): (&str, &str),
        kind: &str,
        namespace: Option<&str>,
        mut fields: Value,
    ) -> anyhow::Result<Self> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        fields["apiVersion"] = resource.api_version.as_str().into();
        fields["kind"] = kind.into();
        fields["metadata"]["generateName"] = "berth-check-".into();
        fields["metadata"]["namespace"] = namespace.into();
        Ok(Self { resource, object: serde_json::from_value(fields)? })
    }

    async fn create(&self, installation: &Installation) -> kube::Result<DynamicObject> {
        let api = match &self.object.metadata.namespace {
            Some(namespace) => {
                Api::<DynamicObject>::namespaced_with(installation.client.clone(), namespace, &self.resource)
            }
            None => Api::all_with(installation.client.clone(), &self.resource),
        };
        api.create(&DRY_RUN, &self.object).await
    }
}
