//! `berth accept`: lets clusters that have joined connect to the hub.

use std::process::ExitCode;

use anyhow::bail;
use berth_crds::{names, ocm::ManagedCluster};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::connection::{Connection, failed};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth accept east-1 east-2")]
pub struct Args {
    /// The clusters' names
    #[arg(required = true, value_name = "CLUSTER")]
    clusters: Vec<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let api = Api::<ManagedCluster>::all(args.connection.client().await?);
    // Check every name first, so that a mistyped one accepts no cluster and the command can be run again.
    for name in &args.clusters {
        names::dns_label(name)?;
        if api.get_metadata_opt(name).await.map_err(|error| failed("read ManagedClusters", error))?.is_none() {
            bail!("no cluster {name} has joined this hub; `kubectl get managedclusters` lists those that have");
        }
    }
    for name in &args.clusters {
        let accept = Patch::Merge(json!({"spec": {"hubAcceptsClient": true}}));
        api.patch(name, &PatchParams::default(), &accept)
            .await
            .map_err(|error| failed(&format!("accept {name}"), error))?;
        println!("managedcluster/{name} accepted");
    }
    Ok(ExitCode::SUCCESS)
}
