//! Checks that the user may install the chart, or that the installed server has every permission of its chart.

use berth_charts::Role;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview};
use kube::{Api, Client, api::PostParams};
use serde_json::json;

use super::{installation::Installation, result::CheckResult};
use crate::{connection::failed, output::join_first};

const RBAC: &str = "rbac.authorization.k8s.io";
const CONCURRENT_REVIEWS: usize = 8;

pub async fn check(installation: &Installation) -> anyhow::Result<CheckResult> {
    let permissions = &installation.permissions;
    let chart = installation.component.chart();
    let granted = Vec::from_iter(permissions.roles.iter().flat_map(Role::requests));
    if installation.is_installed() {
        let missing = denied(&installation.client, Some(installation), &granted).await?;
        return Ok(if missing.is_empty() {
            CheckResult::passed(format!("the ServiceAccount has all {} permissions of its chart", granted.len()))
        } else {
            CheckResult::failed(
                format!("{} may not {}", permissions.user(), join_first(missing, 8)),
                format!("run `helm upgrade` with this version's chart, or copy the rules in deploy/{chart}/rbac"),
            )
        });
    }
    let mut missing = denied(&installation.client, None, &to_install(installation)).await?;
    // Kubernetes lets a user grant only permissions that the user has, unless the user may escalate and bind.
    let roles = ["clusterroles", "roles"].into_iter();
    let to_escalate = roles.flat_map(|kind| ["escalate", "bind"].map(|verb| request(verb, RBAC, kind, None)));
    if !denied(&installation.client, None, &Vec::from_iter(to_escalate)).await?.is_empty() {
        missing.extend(denied(&installation.client, None, &granted).await?);
    }
    Ok(if missing.is_empty() {
        CheckResult::passed("you may install the chart")
    } else {
        CheckResult::failed(
            format!("you may not {}", join_first(missing, 8)),
            "let a cluster administrator install the chart",
        )
    })
}

fn request(verb: &str, group: &str, resource: &str, namespace: Option<&str>) -> ResourceAttributes {
    let [verb, group, resource] = [verb, group, resource].map(|text| Some(text.to_owned()));
    ResourceAttributes { verb, group, resource, namespace: namespace.map(String::from), ..Default::default() }
}

/// What Helm creates with the default values.
fn to_install(installation: &Installation) -> Vec<ResourceAttributes> {
    let own = Some(installation.namespace());
    let mut kinds = vec![
        ("", "namespaces", None),
        ("", "secrets", own),
        ("", "serviceaccounts", own),
        ("", "services", own),
        ("apps", "deployments", own),
        ("policy", "poddisruptionbudgets", own),
        (RBAC, "clusterroles", None),
        (RBAC, "clusterrolebindings", None),
    ];
    for namespace in installation.permissions.roles.iter().filter_map(|role| role.namespace.as_deref()) {
        kinds.extend([(RBAC, "roles", Some(namespace)), (RBAC, "rolebindings", Some(namespace))]);
    }
    if installation.permissions.dry_run_only.is_some() {
        let policies = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"];
        kinds.extend(policies.map(|resource| ("admissionregistration.k8s.io", resource, None)));
    }
    kinds.into_iter().map(|(group, resource, namespace)| request("create", group, resource, namespace)).collect()
}

/// The requests that the ServiceAccount of `server`, or else the user, may not make, each in words.
async fn denied(
    client: &Client,
    server: Option<&Installation>,
    requests: &[ResourceAttributes],
) -> anyhow::Result<Vec<String>> {
    let reviews = requests.iter().map(async |request| {
        let is_allowed = is_allowed(client, server, request).await?;
        anyhow::Ok((!is_allowed).then(|| describe(request)))
    });
    let answers: Vec<_> = stream::iter(reviews).buffered(CONCURRENT_REVIEWS).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

async fn is_allowed(
    client: &Client,
    server: Option<&Installation>,
    request: &ResourceAttributes,
) -> anyhow::Result<bool> {
    let mut review = json!({"metadata": {}, "spec": {"resourceAttributes": request}});
    let params = PostParams::default();
    let status = if let Some(installation) = server {
        let accounts = "system:serviceaccounts";
        review["spec"]["user"] = installation.permissions.user().into();
        review["spec"]["groups"] =
            json!(["system:authenticated", accounts, format!("{accounts}:{}", installation.namespace())]);
        let reviews = Api::<SubjectAccessReview>::all(client.clone());
        reviews.create(&params, &serde_json::from_value(review)?).await.map(|answer| answer.status)
    } else {
        let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
        reviews.create(&params, &serde_json::from_value(review)?).await.map(|answer| answer.status)
    };
    Ok(status.map_err(|error| failed("review permissions", error))?.is_some_and(|status| status.allowed))
}

/// As in `patch leases.coordination.k8s.io berth-hub in berth-system`.
fn describe(request: &ResourceAttributes) -> String {
    let ResourceAttributes { verb, resource, group, subresource, name, namespace, .. } = request;
    let parts = [("", verb), (" ", resource), (".", group), ("/", subresource), (" ", name), (" in ", namespace)];
    let mut text = String::new();
    for (separator, part) in parts {
        if let Some(part) = part
            && !part.is_empty()
        {
            text += &format!("{separator}{part}");
        }
    }
    text
}
