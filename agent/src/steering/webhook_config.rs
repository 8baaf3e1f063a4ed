//! Registers the webhook for the targeted namespaces, and checks that the API server reaches it.
//!
//! The MutatingWebhookConfiguration outlives the agent. It is removed only when no policy steers anything.
//!
//! The agent may create pods only in the mode Evict, so the probe is a dry run of an Assignment. An extra webhook in
//! the same configuration selects that Assignment by a digest of the pod webhooks. So an answer also shows that the
//! API server has loaded this very version of them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use berth_crds::berth::{Assignment, AssignmentSpec};
use berth_crds::selector::Selector;
use berth_rules::{Policies, Scope, exclusions};
use berth_runtime::api::{describe, with_timeout};
use berth_runtime::webhook::{Endpoint, redact};
use futures::future::{BoxFuture, FutureExt};
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations,
};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::channels::publish;

pub const PODS_PATH: &str = "/pods";
pub const PROBE_PATH: &str = "/probe";
pub const PROBE_LABEL: &str = "berth.dev/probe";
const NAME: &str = "berth-agent";
const TIMEOUT_SECONDS: i32 = 3;
/// How long a new configuration gets to take effect before it counts as unreachable.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
const RECHECK_WORKING: Duration = Duration::from_secs(30);
const RECHECK_CA_BUNDLE: Duration = Duration::from_secs(10);
const RECHECK_BROKEN: Duration = Duration::from_secs(3);

/// The pod webhooks that the policies need.
#[derive(Clone, PartialEq)]
pub struct WebhookConfig {
    /// One for each webhook.
    pub scopes: Vec<Scope>,
    /// The [`policy_digest`] under which pods were last evicted. It goes into the webhooks' path, so that a replica
    /// whose cache is behind notices, and steers no replacement by an older generation.
    pub evicting_by: Option<String>,
}

/// Names the generations of these policies, and the values that they take from the ManagedCluster.
pub fn policy_digest(policies: &Policies) -> String {
    let mut digest = DefaultHasher::new();
    for policy in policies.iter() {
        (&policy.id.uid, policy.id.generation, &policy.cluster_labels).hash(&mut digest);
    }
    format!("{:x}", digest.finish())
}

/// Whether pods are steered under this configuration, or why not.
#[derive(Clone, PartialEq)]
pub struct WebhookProbeResult {
    pub config: WebhookConfig,
    /// Matches the namespaces that no cloud provider has excluded from the webhooks.
    pub outcome: Result<Selector, String>,
}

/// Between the eviction engine and the [`WebhookRegistrar`].
#[derive(Clone, Default)]
pub struct WebhookChannels {
    /// While it is `None`, the stored configuration is left alone.
    pub desired: watch::Sender<Option<WebhookConfig>>,
    pub probed: watch::Sender<Option<WebhookProbeResult>>,
}

/// Checks that the API server holds a configuration, and gets an answer through it.
pub trait WebhookProbe: Send + Sync {
    /// The selector matches the namespaces that no cloud provider has excluded from the webhooks.
    fn probe<'a>(&'a self, config: &'a WebhookConfig) -> BoxFuture<'a, Result<Selector, String>>;
}

impl WebhookProbe for WebhookRegistrar {
    fn probe<'a>(&'a self, config: &'a WebhookConfig) -> BoxFuture<'a, Result<Selector, String>> {
        self.probe_once(config).boxed()
    }
}

#[derive(Clone)]
pub struct WebhookRegistrar {
    client: Client,
    endpoint: Endpoint,
}

impl WebhookRegistrar {
    pub fn new(client: Client, endpoint: Endpoint) -> Self {
        Self { client, endpoint }
    }

    /// Tells the endpoint which CAs the API server trusts. Only the leader registers the webhook, and it may not have
    /// this replica's mounted certificate yet.
    pub async fn read_ca_bundle(&self) {
        if !self.endpoint.is_mounted() {
            return;
        }
        let named = ListParams::default().fields(&format!("metadata.name={NAME}"));
        match with_timeout(self.configurations().list(&named)).await {
            Ok(listed) => {
                let mut webhooks = listed.into_iter().flat_map(|stored| stored.webhooks.unwrap_or_default());
                let bundle = webhooks.find_map(|webhook| webhook.client_config.ca_bundle);
                self.endpoint.set_registered_bundle(bundle.map(|bundle| bundle.0).unwrap_or_default());
            }
            Err(error) => {
                tracing::debug!(%error, "cannot read the webhook's CA bundle");
                // The server's own certificate is always trusted.
                self.endpoint.set_registered_bundle(Vec::new());
            }
        }
    }

    pub async fn follow_ca_bundle(&self) {
        while self.endpoint.is_mounted() {
            sleep(RECHECK_CA_BUNDLE).await;
            self.read_ca_bundle().await;
        }
    }

    /// Keeps the stored configuration as desired, and publishes whether it works.
    pub async fn run(self, channels: WebhookChannels) -> anyhow::Result<()> {
        let mut desired = channels.desired.subscribe();
        let mut endpoint = self.endpoint.clone();
        loop {
            let config = desired.borrow_and_update().clone();
            let current_endpoint = endpoint.clone();
            let keep = async {
                match config {
                    Some(config) => self.keep(config, &current_endpoint, &channels).await,
                    None => drop(channels.probed.send_replace(None)),
                }
                std::future::pending().await
            };
            tokio::select! {
                () = keep => {}
                () = endpoint.changed() => {}
                changed = desired.changed() => changed?,
            }
        }
    }

    async fn keep(&self, config: WebhookConfig, endpoint: &Endpoint, channels: &WebhookChannels) {
        loop {
            let outcome = self.reconcile(&config, endpoint).await;
            let result = WebhookProbeResult { config: config.clone(), outcome: outcome.clone() };
            let is_news = publish(&channels.probed, Some(result));
            match outcome {
                Ok(_) if config.scopes.is_empty() => return,
                Ok(_) => sleep(RECHECK_WORKING).await,
                Err(error) => {
                    if is_news {
                        tracing::warn!(error, "the webhook is not as the policies need it");
                    }
                    sleep(RECHECK_BROKEN).await;
                }
            }
        }
    }

    #[tracing::instrument(level = "debug", skip_all, fields(controller = "webhook configuration"))]
    async fn reconcile(&self, config: &WebhookConfig, endpoint: &Endpoint) -> Result<Selector, String> {
        if config.scopes.is_empty() {
            self.remove().await?;
            endpoint.confirm_registered();
            return Ok(Selector::default());
        }
        self.register(config).await?;
        endpoint.confirm_registered();
        self.wait_for_effect(config).await
    }

    async fn remove(&self) -> Result<(), String> {
        match with_timeout(self.configurations().delete(NAME, &DeleteParams::default())).await {
            // An agent that only audits has no RBAC permission for this, and has registered nothing.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(()),
            outcome => outcome.map(drop).map_err(|error| format!("cannot remove the webhook: {}", describe(&error))),
        }
    }

    async fn register(&self, config: &WebhookConfig) -> Result<(), String> {
        let mut webhooks = self.pod_webhooks(config);
        let probed = LabelSelector { match_labels: Some(self.probe_labels(config)), match_expressions: None };
        let probe = self.webhook::<Assignment>(exclusions::PROBE_WEBHOOK.into(), PROBE_PATH, "Cluster");
        webhooks.push(MutatingWebhook { object_selector: Some(probed), ..probe });
        exclusions::carry(&self.stored().await?, &mut webhooks);
        let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
        let configuration = Patch::Apply(MutatingWebhookConfiguration { metadata, webhooks: Some(webhooks) });
        let applied =
            with_timeout(self.configurations().patch(NAME, &PatchParams::apply(NAME).force(), &configuration)).await;
        applied.map(drop).map_err(|error| format!("cannot register the webhook: {}", describe(&error)))
    }

    /// The configuration as the API server holds it, or an empty one. An empty patch needs no permission to `get`.
    async fn stored(&self) -> Result<MutatingWebhookConfiguration, String> {
        let nothing = Patch::Merge(serde_json::json!({}));
        match with_timeout(self.configurations().patch(NAME, &PatchParams::default().dry_run(), &nothing)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(MutatingWebhookConfiguration::default()),
            stored => stored.map_err(|error| format!("cannot read the webhook's registration: {}", describe(&error))),
        }
    }

    async fn wait_for_effect(&self, config: &WebhookConfig) -> Result<Selector, String> {
        let deadline = Instant::now() + PROPAGATION_TIMEOUT;
        loop {
            match self.probe_once(config).await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                outcome => return outcome,
            }
        }
    }

    async fn probe_once(&self, config: &WebhookConfig) -> Result<Selector, String> {
        // A policy with `restore` evicts though nothing is steered.
        if config.scopes.is_empty() {
            return Ok(Selector::default());
        }
        let mut probe = Assignment::new("probe", AssignmentSpec::default());
        probe.metadata.labels = Some(self.probe_labels(config));
        let dry_run = PostParams { dry_run: true, field_manager: None };
        match with_timeout(Api::<Assignment>::all(self.client.clone()).create(&dry_run, &probe)).await {
            Ok(answer) if !answer.labels().contains_key(PROBE_LABEL) => {
                Ok(exclusions::steerable(&self.stored().await?, &self.pod_webhooks(config)))
            }
            Ok(_) => Err("the API server's test call did not reach the webhook".into()),
            Err(error) => Err(format!("cannot test the webhook: {}", describe(&error))),
        }
    }

    fn pod_webhooks(&self, config: &WebhookConfig) -> Vec<MutatingWebhook> {
        let path = match &config.evicting_by {
            Some(digest) => format!("{PODS_PATH}/{digest}"),
            None => PODS_PATH.into(),
        };
        let webhook = |(index, scope): (usize, &Scope)| {
            let conditions = scope.conditions.iter().cloned();
            let conditions =
                Vec::from_iter(conditions.map(|(name, expression)| MatchCondition { name: name.into(), expression }));
            MutatingWebhook {
                namespace_selector: Some(scope.namespaces.clone()),
                object_selector: scope.pods.clone(),
                match_conditions: (!conditions.is_empty()).then_some(conditions),
                failure_policy: Some(if scope.fails_closed { "Fail" } else { "Ignore" }.into()),
                // The API server calls again if a later webhook, or one of its own plugins, changes the pod. One
                // webhook is enough for that, and a second would steer again what the first has just taken back.
                reinvocation_policy: Some(if scope.fails_closed { "Never" } else { "IfNeeded" }.into()),
                ..self.webhook::<Pod>(format!("pods-{index}.agent.berth.dev"), &path, "Namespaced")
            }
        };
        config.scopes.iter().enumerate().map(webhook).collect()
    }

    fn probe_labels(&self, config: &WebhookConfig) -> berth_rules::Labels {
        let mut digest = DefaultHasher::new();
        // The API server reaches the same routes by the previous secret paths, so new ones fail no probe.
        redact(&serde_json::json!(self.pod_webhooks(config)).to_string()).hash(&mut digest);
        [(PROBE_LABEL.to_owned(), format!("{:x}", digest.finish()))].into()
    }

    fn webhook<K: Resource<DynamicType = ()>>(&self, name: String, path: &str, scope: &str) -> MutatingWebhook {
        let one = |text: &str| Some(vec![text.to_owned()]);
        MutatingWebhook {
            name,
            client_config: self.endpoint.client_config(path),
            rules: Some(vec![RuleWithOperations {
                operations: one("CREATE"),
                api_groups: one(&K::group(&())),
                api_versions: one(&K::version(&())),
                resources: one(&K::plural(&())),
                scope: Some(scope.into()),
            }]),
            admission_review_versions: vec!["v1".into()],
            failure_policy: Some("Ignore".into()),
            side_effects: "None".into(),
            timeout_seconds: Some(TIMEOUT_SECONDS),
            ..MutatingWebhook::default()
        }
    }

    fn configurations(&self) -> Api<MutatingWebhookConfiguration> {
        Api::all(self.client.clone())
    }
}
