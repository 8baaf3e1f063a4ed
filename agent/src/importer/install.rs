//! Applies the agent's chart to one guest. That installs the agent, repairs it, and upgrades it when its turn has come.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_charts::{AGENT_TOKEN_SECRET, Chart, Release, merge_values};
use berth_crds::{
    berth::{IMPORTED_BY, ImportOutcome, Mode},
    image,
};
use berth_runtime::{
    release::{self, request},
    token::Token,
};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{context::Context, jobs::GuestKey};
use crate::installed::InstalledAgent;

/// The value of [`IMPORTED_BY`] on what an importer has applied.
const IMPORTER: &str = "importer";
/// On a guest's Deployment while it holds a place among the upgrades. The value is an [`Upgrade`].
const UPGRADING: &str = "berth.dev/upgrading";

/// What ends an upgrade, besides that the new image has rolled out.
#[derive(Clone, Copy, PartialEq)]
enum Upgrade {
    UntilConnected,
    /// For an agent that was not connected before, and that would otherwise keep its place for good.
    UntilRolledOut,
}

impl Upgrade {
    fn name(self) -> &'static str {
        match self {
            Self::UntilConnected => "until-connected",
            Self::UntilRolledOut => "until-rolled-out",
        }
    }
}

pub struct Installer<'a> {
    context: &'a Context,
    key: &'a GuestKey,
    /// Set from when a round has seen the guest until that round ends.
    upgrade: Option<Upgrade>,
    /// The mode and the image for which the guest has no objects left over. A start forgets it, as values may have changed.
    pruned_for: Option<(Mode, String)>,
}

impl<'a> Installer<'a> {
    pub fn new(context: &'a Context, key: &'a GuestKey) -> Self {
        Self { context, key, upgrade: None, pruned_for: None }
    }

    /// Whether the guest has no agent, or one from an importer. Any other has values that are not known here, such as its
    /// own limits.
    pub async fn has_installed(agent: &InstalledAgent) -> Result<bool> {
        let is_marked =
            |annotations: &BTreeMap<String, String>| annotations.get(IMPORTED_BY).is_some_and(|by| by == IMPORTER);
        if let Some(deployment) = &agent.deployment {
            return Ok(is_marked(deployment.annotations()) && !agent.is_helm_release);
        }
        let bindings = Api::<ClusterRoleBinding>::all(agent.client.clone());
        let binding = request("read the agent's ClusterRoleBinding", bindings.get_metadata_opt(Chart::Agent.name()));
        let Some(binding) = binding.await? else { return Ok(true) };
        Ok(is_marked(binding.annotations())
            && release::helm_records(&agent.client, &agent.namespace, &binding).await?.is_empty())
    }

    /// Notes whether the guest is being upgraded. One that is out of reach, or not this importer's to upgrade, holds no place.
    pub fn observe(&mut self, agent: Option<&InstalledAgent>) {
        let value = agent.and_then(|agent| agent.deployment.as_ref()?.annotations().get(UPGRADING));
        let named = |upgrade: &Upgrade| value.is_some_and(|value| value == upgrade.name());
        self.upgrade = [Upgrade::UntilConnected, Upgrade::UntilRolledOut].into_iter().find(named);
        self.context.upgrades.observe(self.key, self.upgrade.is_some());
    }

    pub fn end_round(&mut self) {
        self.context.upgrades.observe(self.key, self.upgrade.take().is_some());
    }

    /// Returns the outcome while an upgrade is queued or under way.
    pub async fn install(
        &mut self,
        agent: &InstalledAgent,
        image: &str,
        max_mode: Mode,
        token: Option<&Token>,
        is_connected: bool,
    ) -> Result<Option<ImportOutcome>> {
        let max_mode = max_mode.min(self.context.max_mode);
        let has_other_image = agent.image().is_some_and(|running| running != image);
        // An agent that does not run, or that has yet to join, has nothing to lose.
        let is_serving = is_connected || agent.has_ready_pod() && token.is_none();
        if has_other_image && is_serving && self.upgrade.is_none() {
            if !self.context.upgrades.begin(self.key) {
                self.lower_mode(agent, max_mode).await?;
                let message = format!("its agent gets {image} after those that are being upgraded");
                return Ok(Some(ImportOutcome::waiting("UpgradeQueued", message)));
            }
            self.upgrade = Some(if is_connected { Upgrade::UntilConnected } else { Upgrade::UntilRolledOut });
        }
        if !has_other_image && agent.deployment.as_ref().is_some_and(release::is_rolled_out) {
            self.upgrade.take_if(|upgrade| is_connected || *upgrade == Upgrade::UntilRolledOut);
        }
        self.apply(agent, image, max_mode, token).await?;
        Ok(self.upgrade.map(|_| ImportOutcome::waiting("Upgrading", format!("its agent does not run {image} yet"))))
    }

    /// Keeps the agent's image. This chart may not suit that, so nothing but a lower mode is worth applying it.
    pub async fn lower_mode(&mut self, agent: &InstalledAgent, max_mode: Mode) -> Result<()> {
        match agent.image().filter(|running| image::parse(running).is_ok()) {
            Some(running) if agent.max_mode() > Some(max_mode) => self.apply(agent, running, max_mode, None).await,
            _ => Ok(()),
        }
    }

    async fn apply(
        &mut self,
        agent: &InstalledAgent,
        image: &str,
        max_mode: Mode,
        token: Option<&Token>,
    ) -> Result<()> {
        let (repository, tag) = image::split(image);
        let mut values = self.context.options.import_values.clone().unwrap_or(json!({}));
        let own = json!({"existingSecret": AGENT_TOKEN_SECRET, "maxMode": max_mode, "image": {"repository": repository, "tag": tag}});
        merge_values(&mut values, &own);
        let release = Release { chart: Chart::Agent, namespace: agent.namespace.clone(), values };
        let mut objects =
            release.render(Some(&agent.kubernetes), token.map(|token| &*token.id).or(agent.started_with()))?;
        for object in &mut objects {
            object["metadata"]["annotations"][IMPORTED_BY] = IMPORTER.into();
            if let Some(upgrade) = self.upgrade.filter(|_| object["kind"] == "Deployment") {
                object["metadata"]["annotations"][UPGRADING] = upgrade.name().into();
            }
        }
        agent.apply(&objects, token).await?;
        // Objects that are left over go last, since one may be a limit on a permission.
        let applied = Some((max_mode, image.to_owned()));
        if agent.deployment.is_some() && self.pruned_for != applied {
            release::prune(&agent.client, Chart::Agent, &agent.namespace, &objects).await?;
        }
        self.pruned_for = applied;
        Ok(())
    }
}
