//! Publishes how the link is doing in a ConfigMap, so that the managed cluster shows it without the hub or a log.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use berth_runtime::{api::with_timeout, store};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use tokio::{sync::watch, time::sleep};

const CONFIG_MAP: &str = "berth-link";
/// A link that keeps breaking costs one write in this time.
const WRITE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkState {
    Connected,
    NotAccepted,
    /// Why the last attempt failed.
    Failing(String),
}

impl LinkState {
    /// What the leading agent in `namespace` last published.
    pub async fn read(client: &Client, namespace: &str) -> anyhow::Result<Option<Self>> {
        let stored = Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(CONFIG_MAP).await;
        let stored = stored.with_context(|| format!("cannot read the ConfigMap {CONFIG_MAP}"))?;
        let mut data = stored.and_then(|map| map.data).unwrap_or_default();
        Ok(match data.remove("state").as_deref() {
            Some("Connected") => Some(Self::Connected),
            Some("NotAccepted") => Some(Self::NotAccepted),
            Some("Failing") => Some(Self::Failing(data.remove("message").unwrap_or_default())),
            _ => None,
        })
    }

    fn to_config_map(&self) -> ConfigMap {
        let (state, message) = match self {
            Self::Connected => ("Connected", ""),
            Self::NotAccepted => ("NotAccepted", ""),
            Self::Failing(cause) => ("Failing", cause.as_str()),
        };
        let data = BTreeMap::from([("state".into(), state.into()), ("message".into(), message.into())]);
        ConfigMap { metadata: store::named(CONFIG_MAP), data: Some(data), ..ConfigMap::default() }
    }
}

/// Writes each new state. A write that fails is tried again, and holds up nothing else.
pub async fn write_each(
    client: Client,
    namespace: String,
    mut states: watch::Receiver<Option<LinkState>>,
) -> anyhow::Result<()> {
    let config_maps = Api::<ConfigMap>::namespaced(client, &namespace);
    let params = PatchParams::apply("berth-agent").force();
    let mut written = None;
    loop {
        let state = states.wait_for(|state| state.is_some() && *state != written).await?.clone();
        let Some(state) = state else { continue };
        match with_timeout(config_maps.patch(CONFIG_MAP, &params, &Patch::Apply(state.to_config_map()))).await {
            Ok(_) => written = Some(state),
            Err(error) => tracing::debug!(%error, "cannot write the ConfigMap {CONFIG_MAP}"),
        }
        sleep(WRITE_INTERVAL).await;
    }
}
