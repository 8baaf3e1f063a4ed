//! Refuses to detach, move or rename a cluster that a ClusterImport would bring back.

use anyhow::{Result, ensure};
use berth_crds::berth::{
    CLUSTER_IMPORT, ClusterImport, HostedBy, ImportRule, ImportStatus, SourceKind, SourceReport, WriteMode, host_of,
};
use berth_crds::key::ObjectKey;
use kube::{ResourceExt, api::ApiResource};
use serde::Deserialize;

use crate::{connection::list_if_served, hub::Hub};

/// `is_rename` lets a guest go whose source now maps to another name, since that is how it gets that name.
pub async fn ensure_not_imported(hub: &Hub, name: &str, is_rename: bool) -> Result<()> {
    let Some(cluster) = hub.registration(name).await?.map(|registration| registration.cluster) else { return Ok(()) };
    // A policy's status is cut short, and leaves out a host that is out of reach. The host's own report does neither.
    let of_host = match host_of(&cluster.metadata) {
        Some(host) => hub.report(host).await?.spec.policies,
        None => Vec::new(),
    };
    let has_klusterlet = hub.has_klusterlet(name).await?;
    let own_source = HostedBy::of(&cluster.metadata).filter(|_| !is_rename).map(|hosted_by| hosted_by.source);
    let is_named = |source: &SourceReport| {
        source.cluster == name || own_source == Some(ObjectKey::new(&source.namespace, &source.name))
    };
    for policy in
        list_if_served(&hub.client, &ApiResource::erase::<ClusterImport>(&()), "").await?.into_iter().flatten()
    {
        let Ok(rule) = ImportRule::deserialize(&policy.object["spec"]) else { continue };
        let imports = if rule.source == SourceKind::Klusterlet {
            let status = ImportStatus::deserialize(&policy.object["status"]).unwrap_or_default();
            let count: u32 = [status.imported, status.waiting, status.failed].into_iter().flatten().sum();
            let selects = rule.selects();
            let may_be_unlisted = count as usize > status.sources.len() && selects(cluster.labels());
            has_klusterlet && (may_be_unlisted || status.sources.iter().any(is_named))
        } else {
            // A host that is gone never answers a new generation, such as the one that leaves its guest out.
            let metadata = &policy.object["metadata"];
            let mut own = of_host
                .iter()
                .filter(|report| report.uid == metadata["uid"] && report.generation == metadata["generation"]);
            own.any(|report| report.sources.iter().any(is_named))
        };
        ensure!(
            !imports || rule.mode == WriteMode::Audit,
            "the {CLUSTER_IMPORT} {} imports {name}, and would do so again; first leave it out of that policy's selector",
            policy.key()
        );
    }
    Ok(())
}
