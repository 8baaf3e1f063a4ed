//! `berth backup`: writes everything that `berth-hub --restore` needs into one file that only its owner can read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Permissions},
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use berth_crds::{manifest, names};
use berth_hub::backup::{CA_SECRET, KEY_SECRET_TYPE, REVISION_LABEL, resource_of};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};
use serde_json::{Value, json};

use crate::{
    connection::{Connection, failed, list_if_served},
    output::{self, Output, Tone},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth backup backup.json\n  berth backup --context hub --dry-run")]
pub struct Args {
    /// The file to write, with the mode 0600. One that exists is replaced once the new one is complete
    #[arg(value_name = "FILE", default_value = "berth-backup.json")]
    file: PathBuf,
    /// The hub's namespace
    #[arg(long, short, default_value = "berth-system")]
    namespace: String,
    /// Read and count the objects, but write no file
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args { file, namespace, dry_run, output, connection } = args;
    names::dns_label(&namespace).context("--namespace")?;
    let cannot_write = || format!("cannot write the backup to {}", file.display());
    check_destination(&file).with_context(cannot_write)?;
    let objects = collect(&connection.client().await?, &namespace).await?;

    let mut counts = BTreeMap::<String, usize>::new();
    for object in &objects {
        *counts.entry(object["kind"].as_str().unwrap_or_default().into()).or_default() += 1;
    }
    if !dry_run {
        let mut list = json!({"apiVersion": "v1", "kind": "List"});
        list["items"] = Value::Array(objects);
        write_privately(&file, &list).with_context(cannot_write)?;
    }
    output.print(&json!({"file": file.to_string_lossy(), "dryRun": dry_run, "objects": counts}), || {
        let rows = counts.iter().map(|(kind, count)| (Tone::Plain, [kind.clone(), count.to_string()]));
        let verb = if dry_run { "Would write" } else { "Wrote" };
        let summary = format!("{verb} {}. It holds the CA's private key, so keep it secret.", file.display());
        [output::table(&["KIND", "OBJECTS"], rows), vec![String::new(), Tone::Plain.paint(&summary)]].concat()
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn collect(client: &Client, namespace: &str) -> Result<Vec<Value>> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let ca = secrets.get_opt(CA_SECRET).await.map_err(|error| failed("read the hub's CA", error))?;
    let ca = ca.with_context(|| {
        format!("no hub serves agents from {namespace}, which has no Secret {CA_SECRET}; check -n and --context")
    })?;
    let mut objects = vec![json!(ca)];
    let mut policy_namespaces = BTreeSet::new();

    for resource in manifest::hub().iter().filter_map(resource_of) {
        let Some(documents) = list_if_served(client, &resource, "").await? else {
            let ApiResource { plural, api_version, .. } = &resource;
            output::print_warning(&format!("the backup has no {plural}: the hub has none in {api_version}"));
            continue;
        };
        for object in documents.into_iter().map(|document| document.object) {
            if object["spec"]["placementRef"].is_object() {
                policy_namespaces.extend(object["metadata"]["namespace"].as_str().map(String::from));
            }
            objects.push(object);
        }
    }
    // Listing them in all namespaces would need the permission to read every workload's pod template.
    for namespace in policy_namespaces {
        let revisions = Api::<ControllerRevision>::namespaced(client.clone(), &namespace);
        let revisions = revisions.list(&ListParams::default().labels(REVISION_LABEL)).await;
        let revisions =
            revisions.map_err(|error| failed(&format!("list ControllerRevisions in {namespace}"), error))?;
        objects.extend(revisions.iter().map(|revision| json!(revision)));
    }
    // The keys come last, so that a cluster which joins meanwhile is not saved without its key.
    let keys = secrets.list(&ListParams::default().fields(&format!("type={KEY_SECRET_TYPE}"))).await;
    objects.extend(keys.map_err(|error| failed("list the agents' keys", error))?.iter().map(|key| json!(key)));
    Ok(objects)
}

/// Renaming onto a link or a device, such as `/dev/stdout`, would replace the link or the device itself.
fn check_destination(file: &Path) -> Result<()> {
    ensure!(file != Path::new("-"), "a shell would store the CA's key under its umask; name a file");
    let is_replaceable = fs::symlink_metadata(file).ok().is_none_or(|found| found.is_file());
    ensure!(is_replaceable, "it is a folder, a link or a device; name a regular file");
    Ok(())
}

/// At every moment `file` is either as it was or complete, and nobody else can open the new content.
fn write_privately(file: &Path, content: &Value) -> Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let partial = tempfile::Builder::new().prefix(".berth-backup-").tempfile_in(folder)?;
    // The umask may have removed even the owner's permissions.
    partial.as_file().set_permissions(Permissions::from_mode(0o600))?;
    let mut writer = BufWriter::new(partial.as_file());
    serde_json::to_writer(&mut writer, content)?;
    writeln!(writer)?;
    writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
    partial.persist(file).map_err(|error| error.error)?;
    // This makes the rename survive a power cut. Some file systems cannot do it, and the backup is complete anyway.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
