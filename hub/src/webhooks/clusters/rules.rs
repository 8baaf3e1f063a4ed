//! Decides what a write of a ManagedCluster or a binding is given, and what it needs. `old` is null on creation.
//!
//! Only what a write changes is judged, so an object from before the rules can still be tainted, fixed and deleted.

use axum::http::Uri;
use berth_crds::{
    berth::{ACM_HOST, HOSTED_BY, TIME_ZONE_ANNOTATION, UnknownZone, time_zone},
    names::{self, clip},
    ocm::{CLUSTER_SET_LABEL, GROUP},
};
use jiff::Timestamp;
use serde_json::Value;

use crate::managed_cluster::DEFAULT_SET;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Accept,
    Join,
    Bind,
    /// To name a hosting cluster, which then reveals the NodePools of the named HostedCluster.
    Host,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// The user has this RBAC permission for the cluster or set of this name.
    Permission(Permission, String),
    /// This namespace is not terminating.
    Namespace(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the hub sets timeAdded; leave it out of the taint {0:?}")]
    TimeAdded(String),
    #[error("a cluster is named like its namespace: {0}")]
    Name(names::NameError),
    #[error("spec.managedClusterClientConfigs: {0:?} is not an https URL; write it like https://host:6443")]
    Url(String),
    #[error("the annotation {TIME_ZONE_ANNOTATION}: {0}")]
    TimeZone(UnknownZone),
    #[error("a binding is named after its set; make metadata.name and spec.clusterSet ({0:?}) the same")]
    BindingName(String),
}

impl Permission {
    /// The verb, group, resource and subresource in RBAC.
    pub fn attributes(self) -> [&'static str; 4] {
        match self {
            Self::Accept => ["update", "register.open-cluster-management.io", "managedclusters", "accept"],
            Self::Join => ["create", GROUP, "managedclustersets", "join"],
            Self::Bind => ["create", GROUP, "managedclustersets", "bind"],
            Self::Host => ["patch", GROUP, "managedclusters", ""],
        }
    }
}

impl Need {
    pub fn refusal(&self, user: &Value) -> String {
        let (permission, name) = match self {
            Self::Permission(permission, name) => (permission, clip(name, 253)),
            Self::Namespace(name) => {
                return format!("the namespace {name} is terminating; accept the cluster once it is gone");
            }
        };
        let deed = match permission {
            Permission::Accept => "change hubAcceptsClient of the cluster",
            Permission::Join => "move clusters into or out of the set",
            Permission::Bind => "bind the set",
            Permission::Host => "make a cluster a guest of the hosting cluster",
        };
        let [verb, group, resource, subresource] = permission.attributes();
        let slash = if subresource.is_empty() { "" } else { "/" };
        format!("user {user} may not {deed} {name:?}; that takes `{verb}` on {resource}{slash}{subresource} in {group}")
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn set_of(cluster: &Value) -> &str {
    text(&cluster["metadata"]["labels"][CLUSTER_SET_LABEL])
}

/// The cluster with its set label, and with `timeAdded` on every taint.
pub fn complete(old: &Value, new: &Value, now: Timestamp) -> Result<Value, Invalid> {
    let mut cluster = new.clone();
    if set_of(new).is_empty() {
        cluster["metadata"]["labels"][CLUSTER_SET_LABEL] = DEFAULT_SET.into();
    }
    let now = Value::from(format!("{now:.0}"));
    let instant = |time: &Value| text(time).parse::<Timestamp>().ok().map(Timestamp::as_second);
    let taints = cluster.pointer_mut("/spec/taints").and_then(Value::as_array_mut);
    // The schema is checked only after this, and refuses a taint that is no object.
    for taint in taints.into_iter().flatten().filter(|taint| taint.is_object()) {
        let same =
            |other: &&Value| ["key", "value", "effect"].iter().all(|field| text(&other[field]) == text(&taint[field]));
        let given = &taint["timeAdded"];
        taint["timeAdded"] = match items(&old["spec"]["taints"]).iter().find(same).map(|stored| &stored["timeAdded"]) {
            None if old.is_null() || given.is_null() => now.clone(),
            Some(Value::Null) => now.clone(),
            Some(stored) if given.is_null() || instant(given) == instant(stored) => stored.clone(),
            _ => return Err(Invalid::TimeAdded(clip(text(&taint["key"]), 316))),
        };
    }
    Ok(cluster)
}

pub fn needs(old: &Value, new: &Value) -> Result<Vec<Need>, Invalid> {
    if new["kind"] == "ManagedClusterSetBinding" { of_binding(old, new) } else { of_cluster(old, new) }
}

fn of_binding(old: &Value, new: &Value) -> Result<Vec<Need>, Invalid> {
    let set = text(&new["spec"]["clusterSet"]);
    if !old.is_null() && set == text(&old["spec"]["clusterSet"]) {
        return Ok(Vec::new());
    }
    if set != text(&new["metadata"]["name"]) {
        return Err(Invalid::BindingName(clip(set, 253)));
    }
    Ok(vec![Need::Permission(Permission::Bind, set.into())])
}

fn of_cluster(old: &Value, new: &Value) -> Result<Vec<Need>, Invalid> {
    let name = text(&new["metadata"]["name"]);
    if old.is_null() {
        names::dns_label(name).map_err(Invalid::Name)?;
    }
    let [known, configs] = [old, new].map(|cluster| items(&cluster["spec"]["managedClusterClientConfigs"]));
    for url in configs.iter().filter(|config| !known.contains(config)).map(|config| text(&config["url"])) {
        let is_https = |uri: Uri| uri.scheme_str() == Some("https") && uri.host().is_some_and(|host| !host.is_empty());
        if !url.parse().is_ok_and(is_https) {
            return Err(Invalid::Url(clip(url, 200)));
        }
    }
    let [old_zone, zone] = [old, new].map(|cluster| cluster["metadata"]["annotations"][TIME_ZONE_ANNOTATION].as_str());
    zone.filter(|_| zone != old_zone).map(time_zone).transpose().map_err(Invalid::TimeZone)?;
    let mut needs = Vec::new();
    let [was_accepted, accepted] = [old, new].map(|cluster| cluster["spec"]["hubAcceptsClient"] == true);
    if was_accepted != accepted {
        needs.push(Need::Permission(Permission::Accept, name.into()));
        needs.extend(accepted.then(|| Need::Namespace(name.into())));
    }
    if set_of(old) != set_of(new) {
        let sets = [set_of(old), set_of(new)].into_iter().filter(|set| !set.is_empty());
        needs.extend(sets.map(|set| Need::Permission(Permission::Join, set.into())));
    }
    for key in [HOSTED_BY, ACM_HOST] {
        let [was, is] = [old, new].map(|cluster| text(&cluster["metadata"]["annotations"][key]));
        let host = is.split('/').next().filter(|host| !host.is_empty() && is != was);
        needs.extend(host.map(|host| Need::Permission(Permission::Host, host.into())));
    }
    Ok(needs)
}
