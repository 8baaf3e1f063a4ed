//! Says what a new token will do to a cluster that exists already.

use berth_crds::ocm::{CLUSTER_SET_LABEL, ManagedCluster};
use berth_runtime::token::Record;
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{connection::failed, output::print_warning};

/// The hub leaves the selector to the API server, so that is asked here too.
pub async fn check_selector(client: &Client, selector: &str) -> anyhow::Result<()> {
    let selected = ListParams::default().labels(selector).limit(1);
    match Api::<ManagedCluster>::all(client.clone()).list_metadata(&selected).await {
        Ok(found) if found.items.is_empty() => {
            print_warning("no ManagedCluster matches yet, so no agent can use this token yet")
        }
        Ok(_) => {}
        Err(kube::Error::Api(status)) if status.code == 400 => anyhow::bail!("--selector: {}", status.message),
        Err(error) => return Err(failed("check the selector", error)),
    }
    Ok(())
}

pub async fn warn(client: &Client, record: &Record) {
    let (Some(name), None) = (&record.cluster, &record.existing) else { return };
    let warnings = match Api::<ManagedCluster>::all(client.clone()).get_opt(name).await {
        Ok(cluster) => cluster.map(|cluster| warnings(record, &cluster)).unwrap_or_default(),
        // A user may create tokens without the permission to read clusters, so this is only a warning.
        Err(error) => vec![failed(&format!("tell whether the cluster {name} exists"), error).to_string()],
    };
    warnings.iter().for_each(|warning| print_warning(warning));
}

fn warnings(record: &Record, cluster: &ManagedCluster) -> Vec<String> {
    let name = cluster.name_any();
    let mut warnings = vec![if record.replace {
        format!(
            "the cluster {name} exists. Whichever cluster uses this token takes over its name and policies, and its \
             present agent is cut off"
        )
    } else {
        format!(
            "the cluster {name} exists. If it has joined, this token only gives that same cluster a new key; to hand \
             the name to another cluster, or to give a new key to an agent that has not been upgraded, add --replace"
        )
    }];
    let mut ignored = Vec::new();
    if record.labels.contains_key(CLUSTER_SET_LABEL) {
        ignored.push("--set");
    }
    if record.labels.keys().any(|key| key != CLUSTER_SET_LABEL) {
        ignored.push("--label");
    }
    let ignored = ignored.join(" and ");
    if !ignored.is_empty() {
        warnings.push(format!(
            "{ignored} will not apply to a cluster that exists; use `kubectl label managedcluster {name} --overwrite`"
        ));
    }
    if record.replace && !record.auto_accept && cluster.spec.hub_accepts_client {
        warnings.push(format!("{name} is accepted already, so its new agent will connect without `berth accept`"));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_flag_that_will_not_apply_is_named() {
        let cluster = from_value(json!({"metadata": {"name": "east"}, "spec": {"hubAcceptsClient": true}})).unwrap();
        let cases: [(_, &[&str]); 5] = [
            (json!({}), &["add --replace"]),
            (json!({"labels": {"a": "b"}}), &["east exists", "--label will not apply"]),
            (json!({"labels": {"a": "b", CLUSTER_SET_LABEL: "c"}}), &["east exists", "--set and --label will not"]),
            (json!({"replace": true, "autoAccept": true}), &["its present agent is cut off"]),
            (json!({"replace": true}), &["its present agent is cut off", "without `berth accept`"]),
        ];
        for (record, expected) in cases {
            let warnings = warnings(&from_value(record).unwrap(), &cluster);
            assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
            assert!(warnings.iter().zip(expected).all(|(warning, words)| warning.contains(words)), "{warnings:?}");
        }
    }
}
