//! An agent as its cluster's administrator sees it, for those who install one: `berth join` and the importer.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_charts::{AGENT_TOKEN_SECRET, Chart, Flags, TOKEN_ID_ANNOTATION, token_secret};
use berth_crds::{berth::Mode, key::ObjectKey, names};
use berth_runtime::{
    release::{self, request},
    store,
    token::Token,
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Namespace, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::link::{StoredIdentity, stored_identity};

const NAME: &str = "berth-agent";

pub struct InstalledAgent {
    pub client: Client,
    /// Where the agent is, or else where it would be.
    pub namespace: String,
    /// The cluster's version.
    pub kubernetes: String,
    pub kube_system_uid: String,
    pub deployment: Option<Deployment>,
    /// Whether Helm keeps a release of it. Berth then leaves its objects to Helm.
    pub is_helm_release: bool,
    pub identity: StoredIdentity,
    /// The token in the Secret from which the agent takes one.
    pub token: Option<Token>,
}

impl InstalledAgent {
    pub async fn find(client: &Client) -> Result<Self> {
        let kubernetes = request("ask for the cluster's version", client.apiserver_version()).await?.git_version;
        let namespaces = Api::<Namespace>::all(client.clone());
        let kube_system = request("read the namespace kube-system", namespaces.get_metadata("kube-system")).await?;
        let namespace = release::namespace_of(client, Chart::Agent).await?.unwrap_or(NAME.into());
        let deployments = Api::<Deployment>::namespaced(client.clone(), &namespace);
        let deployment = request("read the agent's Deployment", deployments.get_opt(NAME)).await?;
        let mut agent = Self {
            client: client.clone(),
            kubernetes,
            kube_system_uid: names::clip(&kube_system.uid().unwrap_or_default(), 63),
            is_helm_release: match &deployment {
                Some(deployment) => !release::helm_records(client, &namespace, deployment).await?.is_empty(),
                None => false,
            },
            identity: stored_identity(client, &namespace).await?,
            namespace,
            deployment,
            token: None,
        };
        let secret = agent.read_token_secret().await?;
        agent.token = secret.and_then(|secret| store::text(&secret, "token")?.parse().ok());
        Ok(agent)
    }

    fn container(&self) -> Option<&Container> {
        self.deployment.as_ref()?.spec.as_ref()?.template.spec.as_ref()?.containers.first()
    }

    pub fn image(&self) -> Option<&str> {
        self.container()?.image.as_deref()
    }

    pub fn has_ready_pod(&self) -> bool {
        self.deployment.as_ref().and_then(|deployment| deployment.status.as_ref()?.available_replicas) > Some(0)
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        Flags(self.container()?.args.as_deref()?).value(name)
    }

    /// The keys in its `--allow-labels`.
    pub fn allowed_labels(&self) -> Vec<String> {
        let args = self.container().and_then(|container| container.args.as_deref()).unwrap_or_default();
        Flags(args).list("--allow-labels").into_iter().map(|key| key.trim().into()).collect()
    }

    pub fn max_mode(&self) -> Option<Mode> {
        self.flag("--max-mode")?.parse().ok()
    }

    /// The ID of the token that its pods were last restarted for.
    pub fn started_with(&self) -> Option<&str> {
        let template = self.deployment.as_ref()?.spec.as_ref()?.template.metadata.as_ref()?;
        template.annotations.as_ref()?.get(TOKEN_ID_ANNOTATION).map(String::as_str)
    }

    fn token_secret_name(&self) -> &str {
        let variable = self
            .container()
            .and_then(|container| container.env.as_ref()?.iter().find(|variable| variable.name == "BERTH_TOKEN"));
        let named = variable.and_then(|variable| Some(&*variable.value_from.as_ref()?.secret_key_ref.as_ref()?.name));
        named.filter(|name| names::dns_subdomain(name).is_ok()).unwrap_or(AGENT_TOKEN_SECRET)
    }

    async fn read_token_secret(&self) -> Result<Option<Secret>> {
        let (secrets, name) =
            (Api::<Secret>::namespaced(self.client.clone(), &self.namespace), self.token_secret_name());
        request(&format!("read the Secret {name}"), secrets.get_opt(name)).await
    }

    /// Applies a rendered chart. With a `token`, its Secret is there before any pod.
    pub async fn apply(&self, objects: &[Value], token: Option<&Token>) -> Result<()> {
        let (namespace, rest) = objects.split_first().context("the chart has no objects")?;
        let secret = token.map(|token| token_secret(&self.namespace, &token.reveal()));
        release::apply(&self.client, &[std::slice::from_ref(namespace), secret.as_slice(), rest].concat()).await
    }

    /// Gives a token to an agent whose objects stay as they are, or takes it away, and restarts its pods one by one.
    pub async fn give_token(&self, token: Option<&Token>) -> Result<()> {
        // The Secret may be Helm's and hold other values. It is applied whole, as Helm would apply it.
        let stored = self.read_token_secret().await?.unwrap_or_default();
        let mut data = json!(stored.data.clone().unwrap_or_default());
        data["token"] = BASE64_STANDARD.encode(token.map(Token::reveal).unwrap_or_default()).into();
        let metadata = json!({
            "name": self.token_secret_name(),
            "namespace": self.namespace,
            "labels": stored.labels(),
            "annotations": stored.annotations(),
        });
        release::apply(
            &self.client,
            &[json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})],
        )
        .await?;

        let restart = json!({"spec": {"template": {"metadata": {"annotations": {TOKEN_ID_ANNOTATION: token.map(|token| &token.id)}}}}});
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), &self.namespace);
        request("restart the agent", deployments.patch(NAME, &PatchParams::default(), &Patch::Merge(restart)))
            .await
            .map(drop)
    }

    /// Deletes the token's Secret, if that is Berth's own.
    pub async fn remove_token(&self) -> Result<()> {
        release::delete(&self.client, "v1", "Secret", &ObjectKey::new(&self.namespace, AGENT_TOKEN_SECRET)).await
    }
}
