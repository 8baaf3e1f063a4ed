//! One guest's rounds. Each reads the kubeconfig anew, looks at the guest, asks the hub, and installs what is missing.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use berth_crds::{
    berth::{ImportOutcome, Mode, SourceState},
    names::clip,
};
use berth_proto::v1::{self, import_response::Outcome};
use berth_runtime::{
    api::{describe, with_timeout},
    pace::Backoff,
    token::Token,
};
use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::{sync::watch, time::timeout};

use super::{
    context::Context,
    install::Installer,
    jobs::{GuestKey, Job},
    kubeconfig,
    source::SecretEntry,
};
use crate::{installed::InstalledAgent, link::LinkState};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A slow guest must not keep its place among the upgrades, or its last result, for long.
const ROUND_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_MESSAGE: usize = 300;

/// What came of one round.
pub struct RoundResult {
    pub job: Job,
    pub outcome: ImportOutcome,
    /// The ClusterImport that has the guest already, if the hub has refused for that.
    pub holder: Option<String>,
}

/// Runs until it is dropped, and passes the result of each round to `report`.
pub async fn run(context: Arc<Context>, key: GuestKey, mut jobs: watch::Receiver<Job>, report: impl Fn(RoundResult)) {
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    let mut installer = Installer::new(&context, &key);
    let mut last = None;
    loop {
        let job = jobs.borrow_and_update().clone();
        let mut round = Round { context: &context, job: &job, installer: &mut installer, holder: None };
        // A tenant's input reaches code that is not Berth's, and must not end the import of other guests.
        let mut outcome = match timeout(ROUND_TIMEOUT, AssertUnwindSafe(round.run()).catch_unwind()).await {
            Ok(Ok(Ok(outcome) | Err(outcome))) => outcome,
            Ok(Err(_)) => ImportOutcome::failed("InstallFailed", "its import has panicked; see the importer's log"),
            Err(_) => ImportOutcome::waiting("GuestUnreachable", "its API server answers too slowly"),
        };
        let holder = round.holder;
        installer.end_round();
        // A tenant's server writes some of these messages, and a report has room only for so many bytes.
        outcome.message = clip(&outcome.message.replace(|c: char| !c.is_ascii(), "?"), MAX_MESSAGE);

        let is_settled = outcome.state == SourceState::Imported || job.is_dry_run && outcome.reason != "HubUnreachable";
        if last.replace(outcome.reason.clone()).as_ref() != Some(&outcome.reason) {
            let ImportOutcome { state, reason, message: why, .. } = &outcome;
            tracing::info!(source = %job.source, %state, reason, why, "an import has a new state");
            backoff.reset();
        }
        report(RoundResult { job, outcome, holder });
        let resync = context.options.import_resync;
        let pause = if is_settled { resync } else { backoff.pause().min(resync) };
        if let Ok(Err(_)) = timeout(pause, jobs.changed()).await {
            return;
        }
    }
}

/// An `Err` ends the round early.
type Step<T> = Result<T, ImportOutcome>;

struct Round<'a, 'b> {
    context: &'a Context,
    job: &'a Job,
    installer: &'a mut Installer<'b>,
    holder: Option<String>,
}

fn install_failed(error: anyhow::Error) -> ImportOutcome {
    ImportOutcome::failed("InstallFailed", format!("{error:#}"))
}

impl Round<'_, '_> {
    async fn run(&mut self) -> Step<ImportOutcome> {
        let rule = &self.job.policy.rule;
        if Mode::from(rule.mode) == Mode::Audit {
            let would = ImportOutcome::waiting("AuditMode", "it would be imported in the mode Enforce");
            return self.dry_run(ImportOutcome::imported(), would).await;
        }
        let mut agent = match self.look().await {
            Ok(agent) => agent,
            Err(outcome) => {
                self.installer.observe(None);
                // The labels follow the source meanwhile, and a name that will be refused is known early.
                self.ask(None).await?;
                return Err(outcome);
            }
        };
        let is_own = Installer::has_installed(&agent).await.map_err(install_failed)?;
        self.installer.observe(Some(&agent).filter(|_| is_own));
        // This comes first, so that the hub cannot keep a guest above its host by refusing it.
        if is_own {
            self.installer.lower_mode(&agent, self.context.max_mode).await.map_err(install_failed)?;
        }
        if self.job.is_dry_run {
            let message = "the hosting cluster's --max-mode is Audit; raise it (the Helm value maxMode)";
            return self.dry_run(self.imported(is_own, &[]), ImportOutcome::waiting("MaxMode", message)).await;
        }
        let own_image = self.context.options.image.as_deref().unwrap_or_default();
        let image = &rule.image(own_image).map_err(|message| ImportOutcome::failed("ImageNotAllowed", message))?;

        let mut answer = self.ask(Some(&agent)).await?;
        if let Some(Outcome::TokenSpent(_)) = answer.outcome {
            agent = InstalledAgent { token: None, ..self.look().await? };
            answer = self.ask(Some(&agent)).await?;
        }
        let (token, connected) = match answer.outcome {
            Some(Outcome::Joined(joined)) => (None, Some(joined.connected)),
            Some(Outcome::Token(text)) => {
                (Some(text.parse::<Token>().map_err(|error| install_failed(error.into()))?), None)
            }
            _ => (agent.token.clone(), None),
        };
        let mut upgrade = None;
        if is_own {
            let installed =
                self.installer.install(&agent, image, rule.max_mode(), token.as_ref(), connected == Some(true));
            upgrade = installed.await.map_err(install_failed)?;
            if connected.is_some() && agent.token.is_some() {
                agent.remove_token().await.map_err(install_failed)?;
            }
        } else if agent.deployment.is_some()
            && token.as_ref().is_some_and(|token| agent.started_with() != Some(&token.id))
        {
            agent.give_token(token.as_ref()).await.map_err(install_failed)?;
        }
        Ok(match (connected, upgrade) {
            (_, Some(upgrade)) => upgrade,
            (Some(true), None) => self.imported(is_own, &answer.withheld_labels),
            (Some(false), None) => ImportOutcome::waiting(
                "AgentNotConnected",
                format!("its agent is not connected: {}", why_absent(&agent).await),
            ),
            (None, None) => ImportOutcome::waiting(
                "AgentNotJoined",
                format!("its agent has not joined yet: {}", why_absent(&agent).await),
            ),
        })
    }

    /// Asks the hub whether it would refuse the guest, and whether that is connected already.
    async fn dry_run(&mut self, if_connected: ImportOutcome, otherwise: ImportOutcome) -> Step<ImportOutcome> {
        let is_connected = self.ask(None).await?.outcome == Some(Outcome::Joined(v1::GuestJoined { connected: true }));
        Ok(if is_connected { if_connected } else { otherwise })
    }

    async fn look(&self) -> Step<InstalledAgent> {
        let SecretEntry { name, key } =
            self.job.kubeconfig.as_ref().map_err(|why| ImportOutcome::waiting("ControlPlaneNotReady", *why))?;
        let secrets = Api::<Secret>::namespaced(self.context.client.clone(), &self.job.source.namespace);
        let unreadable = |error| {
            ImportOutcome::failed("KubeconfigMissing", format!("cannot read the Secret {name}: {}", describe(&error)))
        };
        let secret = with_timeout(secrets.get_opt(name)).await.map_err(unreadable)?;
        let missing =
            || ImportOutcome::waiting("KubeconfigMissing", format!("there is no Secret {name} with the key {key}"));
        let bytes = secret.and_then(|secret| secret.data?.remove(*key)).ok_or_else(missing)?;
        let client = kubeconfig::client(&bytes.0).await.map_err(|why| {
            ImportOutcome::failed("KubeconfigRefused", format!("the kubeconfig in the Secret {name} is refused: {why}; put the server, the CA and the credentials into it"))
        })?;
        InstalledAgent::find(&client)
            .await
            .map_err(|error| ImportOutcome::waiting("GuestUnreachable", format!("{error:#}")))
    }

    async fn ask(&mut self, agent: Option<&InstalledAgent>) -> Step<v1::ImportResponse> {
        let Job { policy, source, source_uid, labels, has_unique_name, is_dry_run, .. } = self.job;
        let request = v1::ImportRequest {
            policy: Some(policy.reference()),
            source: Some(v1::SourceName { namespace: source.namespace.to_string(), name: source.name.to_string() }),
            source_uid: source_uid.clone(),
            labels: labels.clone().into_iter().collect(),
            unique_name: *has_unique_name,
            dry_run: *is_dry_run,
            guest: agent.map(describe_guest),
            hub_address: String::new(),
        };
        let call = self.context.hub.call(|mut hub| {
            let request = v1::ImportRequest { hub_address: hub.address, ..request.clone() };
            async move { hub.client.import(request).await }
        });
        match call.await.map_err(|error| ImportOutcome::waiting("HubUnreachable", format!("{error:#}")))? {
            v1::ImportResponse { outcome: Some(Outcome::Refusal(refusal)), .. } => {
                self.installer.observe(None);
                self.holder = Some(refusal.holder).filter(|holder| !holder.is_empty());
                Err(ImportOutcome::failed(&refusal.reason, refusal.message))
            }
            answer => Ok(answer),
        }
    }

    fn imported(&self, is_own: bool, withheld_labels: &[String]) -> ImportOutcome {
        let (wanted, most) = (self.job.policy.rule.max_mode(), self.context.max_mode);
        let (reason, message) = if !withheld_labels.is_empty() {
            let keys = withheld_labels.join(", ");
            (
                "LabelsWithheld",
                format!(
                    "changes to these labels are not copied, since they would put it into a set that is not bound: {keys}"
                ),
            )
        } else if !is_own {
            ("JoinedOtherwise", "its agent was installed in another way, and is left alone".into())
        } else if wanted > most {
            (
                "ModeLimited",
                format!(
                    "its agent has the mode {most} and not {wanted}, since that is the hosting cluster's own --max-mode"
                ),
            )
        } else {
            return ImportOutcome::imported();
        };
        ImportOutcome::new(SourceState::Imported, reason, message)
    }
}

/// The tenant controls all of this, so each part is cut to what it can honestly be.
fn describe_guest(agent: &InstalledAgent) -> v1::Guest {
    let membership = agent.identity.member.as_ref().map(|member| v1::GuestMembership {
        cluster: clip(&member.cluster, 64),
        key: member.key.clone(),
        hub_address: clip(&member.address, 260),
        ca_fingerprint: clip(&member.ca_fingerprint, 64),
    });
    v1::Guest {
        kube_system_uid: agent.kube_system_uid.clone(),
        membership,
        offered_key: agent.identity.offered_key.clone().unwrap_or_default(),
        token_id: agent.token.as_ref().map(|token| token.id.clone()).unwrap_or_default(),
    }
}

async fn why_absent(agent: &InstalledAgent) -> String {
    match LinkState::read(&agent.client, &agent.namespace).await {
        Ok(Some(LinkState::Failing(cause))) => cause,
        Ok(Some(LinkState::NotAccepted)) => "the cluster is not accepted; run `berth accept`".into(),
        _ if !agent.has_ready_pod() => {
            format!("no pod of it is ready; if this lasts, see the guest's nodes, and its pods in {}", agent.namespace)
        }
        _ => "it is starting".into(),
    }
}
