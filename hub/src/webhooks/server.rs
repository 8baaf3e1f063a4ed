//! The hub's webhook server, which every replica runs.
//!
//! It starts before any cache and refuses nothing for want of one, because the API server may need it in order to list.

use std::sync::Arc;

use axum::Router;
use berth_runtime::{
    health::Health,
    store,
    webhook::{Endpoint, Server},
};
use kube::Client;

use super::{clusters, policies, v1alpha1, warnings};
use crate::{Options, fleet::Fleet, options::Controller};

/// Listens only if one of the chosen controllers has a webhook.
pub struct Webhooks(Option<(Server, Router)>);

impl Webhooks {
    pub async fn bind(client: &Client, options: &Options, fleet: &Arc<Fleet>) -> anyhow::Result<Self> {
        let routes = [
            options.runs(Controller::V1alpha1).then(v1alpha1::routes),
            options.runs(Controller::Registration).then(|| clusters::routes(client)),
            options.runs(Controller::Policies).then(policies::routes),
            options.warns().then(|| warnings::routes(client, fleet.clone(), options.strict_ocm)),
        ];
        let Some(routes) = routes.into_iter().flatten().reduce(Router::merge) else { return Ok(Self(None)) };
        store::ensure_namespace(client, store::named(&options.namespace)).await?;
        Ok(Self(Some((Server::bind(client, &options.namespace, "berth-hub", &options.webhook).await?, routes))))
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        self.0.as_ref().map(|(server, _)| server.endpoint.clone())
    }

    pub async fn serve(self, health: Health) -> anyhow::Result<()> {
        let Some((server, routes)) = self.0 else { return Ok(()) };
        server.serve(health.timed(routes)).await
    }
}
