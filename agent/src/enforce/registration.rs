//! Registers the webhook for the targeted namespaces, and proves that the API server reaches it.
//!
//! The registration outlives the agent. It is removed only when no policy steers anything.
//!
//! The agent may create pods only in the mode Evict, so the proof is a dry run of an Assignment. A second webhook in
//! the same configuration matches it by a digest of the first, so an answer also shows that this very version is loaded.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use berth_crds::berth::{Assignment, AssignmentSpec};
use berth_crds::selector::Selector;
use berth_rules::{Policies, Scope, exclusions};
use berth_runtime::webhook::{Endpoint, redact};
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{brief, promptly};

pub const PODS_PATH: &str = "/pods";
pub const PROBE_PATH: &str = "/probe";
pub const PROBE_LABEL: &str = "berth.dev/probe";
const NAME: &str = "berth-agent";
const TIMEOUT_SECONDS: i32 = 3;
/// How long a new registration gets to take effect before it counts as unreachable.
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

/// Names the generations of these policies.
pub fn policy_digest(policies: &Policies) -> String {
    let mut digest = DefaultHasher::new();
    policies.iter().for_each(|policy| (&policy.id.uid, policy.id.generation).hash(&mut digest));
    format!("{:x}", digest.finish())
}

/// Whether pods are steered under this registration, or why not.
#[derive(Clone, PartialEq)]
pub struct WebhookProbeResult {
    pub registration: WebhookConfig,
    /// Matches the namespaces that no cloud has excluded from the webhooks.
    pub outcome: Result<Selector, String>,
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
        match promptly(self.configurations().list(&named)).await {
            Ok(listed) => {
                let mut webhooks = listed.into_iter().flat_map(|stored| stored.webhooks.unwrap_or_default());
                let bundle = webhooks.find_map(|webhook| webhook.client_config.ca_bundle);
                self.endpoint.set_registered_bundle(bundle.map(|bundle| bundle.0).unwrap_or_default());
            }
            Err(error) => tracing::debug!(%error, "cannot read the webhook's CA bundle"),
        }
    }

    pub async fn follow_ca_bundle(&self) {
        while self.endpoint.is_mounted() {
            sleep(RECHECK_CA_BUNDLE).await;
            self.read_ca_bundle().await;
        }
    }

    /// Keeps the registration as `wanted` says, and leaves it alone while that is `None`.
    pub async fn run(
        self,
        mut wanted: watch::Receiver<Option<WebhookConfig>>,
        proofs: watch::Sender<Option<WebhookProbeResult>>,
    ) {
        let mut endpoint = self.endpoint.clone();
        loop {
            let (registration, seen) = (wanted.borrow_and_update().clone(), endpoint.clone());
            let keep = async {
                match registration {
                    Some(registration) => self.keep(registration, &seen, &proofs).await,
                    None => drop(proofs.send_replace(None)),
                }
                std::future::pending().await
            };
            tokio::select! {
                () = keep => {}
                () = endpoint.changed() => {}
                changed = wanted.changed() => if changed.is_err() { return std::future::pending().await },
            }
        }
    }

    async fn keep(
        &self,
        registration: WebhookConfig,
        endpoint: &Endpoint,
        proofs: &watch::Sender<Option<WebhookProbeResult>>,
    ) {
        loop {
            let outcome = self.reconcile(&registration, endpoint).await;
            let proof = Some(WebhookProbeResult { registration: registration.clone(), outcome: outcome.clone() });
            let is_news = proofs.send_if_modified(|last| std::mem::replace(last, proof.clone()) != proof);
            match outcome {
                Ok(_) if registration.scopes.is_empty() => return,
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

    async fn reconcile(&self, registration: &WebhookConfig, endpoint: &Endpoint) -> Result<Selector, String> {
        if registration.scopes.is_empty() {
            self.remove().await?;
            endpoint.confirm_registered();
            return Ok(Selector::default());
        }
        self.register(registration).await?;
        endpoint.confirm_registered();
        self.wait_for_effect(registration).await
    }

    async fn remove(&self) -> Result<(), String> {
        match promptly(self.configurations().delete(NAME, &DeleteParams::default())).await {
            // An agent that only audits has no rights here, and has registered nothing.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(()),
            outcome => outcome.map(drop).map_err(|error| format!("cannot remove the webhook: {}", brief(&error))),
        }
    }

    async fn register(&self, registration: &WebhookConfig) -> Result<(), String> {
        let mut webhooks = self.pod_webhooks(registration);
        let probed = LabelSelector { match_labels: Some(self.probe_labels(registration)), match_expressions: None };
        let probe = self.webhook::<Assignment>(exclusions::PROBE_WEBHOOK.into(), PROBE_PATH, "Cluster");
        webhooks.push(MutatingWebhook { object_selector: Some(probed), ..probe });
        exclusions::carry(&self.stored().await?, &mut webhooks);
        let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
        let configuration = Patch::Apply(MutatingWebhookConfiguration { metadata, webhooks: Some(webhooks) });
        let applied =
            promptly(self.configurations().patch(NAME, &PatchParams::apply(NAME).force(), &configuration)).await;
        applied.map(drop).map_err(|error| format!("cannot register the webhook: {}", brief(&error)))
    }

    /// The configuration as the API server holds it, or an empty one. An empty patch needs no right to `get`.
    async fn stored(&self) -> Result<MutatingWebhookConfiguration, String> {
        let nothing = Patch::Merge(serde_json::json!({}));
        match promptly(self.configurations().patch(NAME, &PatchParams::default().dry_run(), &nothing)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(MutatingWebhookConfiguration::default()),
            stored => stored.map_err(|error| format!("cannot read the webhook's registration: {}", brief(&error))),
        }
    }

    async fn wait_for_effect(&self, registration: &WebhookConfig) -> Result<Selector, String> {
        let deadline = Instant::now() + PROPAGATION_TIMEOUT;
        loop {
            match self.probe(registration).await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                outcome => return outcome,
            }
        }
    }

    /// Checks that the API server holds this registration, and gets an answer through it. The result matches the
    /// namespaces that no cloud has excluded.
    pub async fn probe(&self, registration: &WebhookConfig) -> Result<Selector, String> {
        let mut probe = Assignment::new("probe", AssignmentSpec::default());
        probe.metadata.labels = Some(self.probe_labels(registration));
        let dry_run = PostParams { dry_run: true, field_manager: None };
        match promptly(Api::<Assignment>::all(self.client.clone()).create(&dry_run, &probe)).await {
            Ok(answer) if !answer.labels().contains_key(PROBE_LABEL) => {
                Ok(exclusions::steerable(&self.stored().await?, &self.pod_webhooks(registration)))
            }
            Ok(_) => Err("the API server's test call did not reach the webhook".into()),
            Err(error) => Err(format!("cannot test the webhook: {}", brief(&error))),
        }
    }

    fn pod_webhooks(&self, registration: &WebhookConfig) -> Vec<MutatingWebhook> {
        let path = registration.evicting_by.as_ref().map_or(PODS_PATH.into(), |digest| format!("{PODS_PATH}/{digest}"));
        let webhook = |(index, scope): (usize, &Scope)| {
            let annotated = scope.annotation.map(|key| MatchCondition {
                name: "annotated".into(),
                expression: format!("has(object.metadata.annotations) && {key:?} in object.metadata.annotations"),
            });
            let closed = scope.fail_closed.as_ref();
            let dispensable = closed
                .map(|closed| MatchCondition { name: "dispensable".into(), expression: closed.condition.clone() });
            let conditions: Vec<_> = annotated.into_iter().chain(dispensable).collect();
            MutatingWebhook {
                namespace_selector: Some(scope.namespaces.clone()),
                object_selector: closed.map(|closed| closed.pods.clone()),
                match_conditions: (!conditions.is_empty()).then_some(conditions),
                failure_policy: Some(if closed.is_some() { "Fail" } else { "Ignore" }.into()),
                // The API server calls again if a later webhook, or one of its own plugins, changes the pod. One
                // webhook is enough for that, and a second would steer again what the first has just taken back.
                reinvocation_policy: Some(if closed.is_some() { "Never" } else { "IfNeeded" }.into()),
                ..self.webhook::<k8s_openapi::api::core::v1::Pod>(
                    format!("pods-{index}.agent.berth.dev"),
                    &path,
                    "Namespaced",
                )
            }
        };
        registration.scopes.iter().enumerate().map(webhook).collect()
    }

    fn probe_labels(&self, registration: &WebhookConfig) -> berth_rules::Labels {
        let mut digest = DefaultHasher::new();
        // The API server reaches the same routes by the previous secret paths, so new ones fail no probe.
        redact(&serde_json::json!(self.pod_webhooks(registration)).to_string()).hash(&mut digest);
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
