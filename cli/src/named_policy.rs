//! Finds the policy that a command line names.

use anyhow::{Context, Result, bail};
use berth_crds::{
    berth::{PolicyKind, PolicyName},
    names,
};
use berth_hub::policy_resource;
use kube::{Api, Client, api::DynamicObject};

use crate::connection::failed;

pub const DEFAULT_NAMESPACE: &str = "berth-policies";

pub fn api(client: &Client, kind: PolicyKind, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &policy_resource(kind))
}

/// `text` is a name, or `KIND/NAME` as kubectl takes it.
pub async fn find(client: &Client, namespace: &str, text: &str) -> Result<(PolicyName, DynamicObject)> {
    let (kinds, name) = parse(text)?;
    names::dns_label(namespace).context("--namespace")?;
    let mut found = Vec::new();
    let mut forbidden = None;
    for kind in kinds {
        match api(client, kind, namespace).get_opt(name).await {
            Ok(object) => found.extend(object.map(|object| (kind, object))),
            Err(error) => forbidden = Some(failed(&format!("read the {} {name}", kind.name()), error)),
        }
    }
    match (found.pop(), found.first()) {
        (Some((kind, object)), None) => {
            Ok((PolicyName { kind, namespace: namespace.into(), name: name.into() }, object))
        }
        (Some(_), Some((kind, _))) => {
            bail!("policies of several kinds are named {name}; write it like {}/{name}", kind.name().to_lowercase())
        }
        (None, _) => match forbidden {
            Some(error) => Err(error),
            None => {
                bail!("the namespace {namespace} has no policy {text}; `berth status` lists them, and -n names another")
            }
        },
    }
}

fn parse(text: &str) -> Result<(Vec<PolicyKind>, &str)> {
    let (kinds, name) = match text.split_once('/') {
        None => (PolicyKind::ALL.to_vec(), text),
        Some((kind, name)) => {
            let wanted = kind.trim_end_matches(".berth.dev").trim_end_matches('s');
            let Some(kind) = PolicyKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(wanted)) else {
                bail!(
                    "{kind:?} is not a kind of policy; write NAME or nodeplacement/NAME, and give its namespace with -n"
                );
            };
            (vec![kind], name)
        }
    };
    names::dns_subdomain(name)?;
    Ok((kinds, name))
}
