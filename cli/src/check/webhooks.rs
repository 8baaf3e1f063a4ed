//! Checks that the API server reaches each webhook, by a dry run whose result only that webhook can have caused.

use std::time::Duration;

use anyhow::Context;
use berth_crds::{berth, ocm};
use berth_rules::exclusions::PROBE_WEBHOOK;
use berth_runtime::webhook::redact;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
};
use serde_json::{Value, json};

use super::{Verdict, site::Site};
use crate::connection::failed;

/// A registration that has just been written takes a moment to reach the API server's admission.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Why a call did not reach the webhook.
type Reach = Result<(), String>;

pub async fn check(site: &Site) -> anyhow::Result<Vec<Verdict>> {
    if site.webhooks.is_empty() {
        return Ok(vec![Verdict::skipped("none is registered; an agent has one only while a policy steers pods")]);
    }
    let verdicts = site.webhooks.iter().map(async |name| {
        let mut reach = call(site, name).await?;
        if reach.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
            reach = call(site, name).await?;
        }
        Ok(match reach {
            Ok(()) => Verdict::passed(format!("the API server reaches {name}")),
            Err(cause) => {
                Verdict::failed(format!("the API server does not reach {name}: {}", redact(&cause)), fix(site))
            }
        })
    });
    futures::future::try_join_all(verdicts).await
}

fn fix(site: &Site) -> &'static str {
    match site.deployment {
        None => "start the server, or finish its uninstall as docs/installation.md says",
        Some(_) => {
            "get a replica ready, and open ports.webhook (9443) to the API server in firewalls and NetworkPolicies; if \
             it cannot reach pod addresses, set the Helm value hostNetwork"
        }
    }
}

async fn call(site: &Site, configuration: &str) -> anyhow::Result<Reach> {
    let unanswered = || Err("a test call got no answer".to_owned());
    let (own, namespace) = (("berth.dev", "v1alpha1"), Some(site.namespace()));
    match configuration {
        // The agent takes the label off that its probe webhook selects.
        "berth-agent" => {
            let stored = Api::<MutatingWebhookConfiguration>::all(site.client.clone()).get(configuration).await;
            let webhooks = stored.map_err(|error| failed("read the webhook configuration", error))?.webhooks;
            let probe = webhooks.into_iter().flatten().find(|webhook| webhook.name == PROBE_WEBHOOK);
            let labels = probe.and_then(|probe| probe.object_selector?.match_labels);
            let labels = labels.context("berth-agent lacks its probe webhook; restart the agent")?;
            let fields = json!({"metadata": {"labels": labels}, "spec": berth::AssignmentSpec::default()});
            let answer = dry_run(site, own, "Assignment", None, fields).await?;
            Ok(answer.and_then(|answer| if answer.labels() == &labels { unanswered() } else { Ok(()) }))
        }
        // It fails open, so only its refusal of a policy without a node selector shows that it was asked.
        "berth-policies" => {
            let spec = json!({"placementRef": {"name": "none"}, "targets": [{"namespaces": {"names": ["none"]}}]});
            Ok(match dry_run(site, own, berth::NODE_PLACEMENT, namespace, json!({"spec": spec})).await? {
                Ok(_) => unanswered(),
                Err(refusal) if refusal.contains("policies.hub.berth.dev\" denied") => Ok(()),
                Err(other) => Err(other),
            })
        }
        "berth-v1alpha1" => {
            let answer = dry_run(site, (ocm::GROUP, "v1alpha1"), "Placement", namespace, json!({"spec": {}})).await?;
            Ok(answer.map(drop))
        }
        _ => Ok(dry_run(site, (ocm::GROUP, "v1"), "ManagedCluster", None, json!({"spec": {}})).await?.map(drop)),
    }
}

/// The object as admitted, or the message of a refusal that a webhook caused. Any other refusal is an error.
async fn dry_run(
    site: &Site,
    (group, version): (&str, &str),
    kind: &str,
    namespace: Option<&str>,
    mut fields: Value,
) -> anyhow::Result<Result<DynamicObject, String>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    (fields["apiVersion"], fields["kind"]) = (resource.api_version.as_str().into(), kind.into());
    fields["metadata"]["generateName"] = "berth-check-".into();
    let api = match namespace {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(site.client.clone(), namespace, &resource),
        None => Api::all_with(site.client.clone(), &resource),
    };
    match api.create(&PostParams { dry_run: true, field_manager: None }, &serde_json::from_value(fields)?).await {
        Ok(admitted) => Ok(Ok(admitted)),
        Err(kube::Error::Api(status)) if status.code != 403 && status.message.contains("webhook") => {
            Ok(Err(status.message))
        }
        Err(error) => Err(failed(&format!("dry-run a {kind}"), error)),
    }
}
