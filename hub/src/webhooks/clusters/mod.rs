//! Open Cluster Management's admission rules for ManagedClusters and bindings, as two webhooks.
//!
//! They fail closed, but see neither status writes nor deletions. The hub's own writes go through them like any other.

mod health_taints;
mod rules;
#[cfg(test)]
mod tests;

use anyhow::Result;
use axum::{Json, Router, extract::State, routing::post};
use berth_crds::ocm;
use berth_runtime::webhook::Endpoint;
use jiff::Timestamp;
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    authentication::v1::UserInfo,
    authorization::v1::SubjectAccessReview,
    core::v1::Namespace,
};
use kube::{Api, Client, api::PostParams};
use serde_json::json;

use self::rules::{Need, Permission};
use crate::webhooks::{
    admission::{self, Allowed, Answer, Denial, Request},
    configuration,
};

pub const NAME: &str = "berth-admission";
const DEFAULT: &str = "/admission/default";
const VALIDATE: &str = "/admission/validate";

pub fn routes(client: &Client) -> Router {
    Router::new().route(DEFAULT, post(default)).route(VALIDATE, post(validate)).with_state(client.clone())
}

/// Registers both webhooks, or removes them if there is no `endpoint`.
pub async fn install(client: &Client, endpoint: Option<&Endpoint>) -> Result<()> {
    let Some(endpoint) = endpoint else {
        configuration::withdraw::<ValidatingWebhookConfiguration>(client, NAME).await?;
        return configuration::withdraw::<MutatingWebhookConfiguration>(client, NAME).await;
    };
    let webhook = |name: &str, path, resources: &[&str]| {
        let operations = ["CREATE", "UPDATE"];
        json!({
            "name": format!("{name}.hub.berth.dev"),
            "clientConfig": endpoint.client_config(path),
            "rules": [{"operations": operations, "apiGroups": [ocm::GROUP], "apiVersions": ["*"], "resources": resources}],
            "failurePolicy": "Fail",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        })
    };
    let defaults = webhook("defaults", DEFAULT, &["managedclusters"]);
    configuration::apply::<MutatingWebhookConfiguration>(client, NAME, defaults).await?;
    let permissions = webhook("rights", VALIDATE, &["managedclusters", "managedclustersetbindings"]);
    configuration::apply::<ValidatingWebhookConfiguration>(client, NAME, permissions).await
}

async fn default(Json(request): Json<Request>) -> Answer {
    admission::answer(&request, |request| {
        let mut object = request.object.clone();
        let warnings = Vec::from_iter(health_taints::keep(&request.old_object, &mut object));
        rules::complete(&request.old_object, &object, Timestamp::now()).map(|object| Allowed { object, warnings })
    })
}

async fn validate(State(client): State<Client>, Json(request): Json<Request>) -> Answer {
    let verdict = check(&client, &request).await;
    admission::answer(&request, |request| {
        verdict.map(|()| Allowed { object: request.object.clone(), warnings: Vec::new() })
    })
}

async fn check(client: &Client, request: &Request) -> Result<(), Denial> {
    let unknown =
        |error: kube::Error| Denial { code: 500, message: format!("the hub cannot check this write: {error}") };
    for need in rules::needs(&request.old_object, &request.object)? {
        let met = match &need {
            Need::Permission(permission, name) => {
                holds(client, &request.details.user_info, *permission, name).await.map_err(unknown)?
            }
            Need::Namespace(name) => {
                let namespace = Api::<Namespace>::all(client.clone()).get_metadata_opt(name).await.map_err(unknown)?;
                namespace.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_none())
            }
        };
        if !met {
            return Err(Denial { code: 403, message: need.refusal(&json!(request.details.user_info.username)) });
        }
    }
    Ok(())
}

async fn holds(client: &Client, user: &UserInfo, permission: Permission, name: &str) -> kube::Result<bool> {
    let [verb, group, resource, subresource] = permission.attributes();
    let attributes =
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name});
    let spec = json!({
        "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
        "resourceAttributes": attributes,
    });
    let spec = serde_json::from_value(spec).map_err(kube::Error::SerdeError)?;
    let question = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let answer = Api::all(client.clone()).create(&PostParams::default(), &question).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
