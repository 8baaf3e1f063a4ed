//! `berth plan --live`: reads a hub and the files, and prints their comparison.

use std::{collections::HashSet, process::ExitCode};

use berth_crds::berth::{CLUSTER_IMPORT, ClusterImport, LabelPropagation, NodePlacement};
use jiff::Timestamp;
use kube::{Client, api::ApiResource};

use super::{
    args::Args,
    compare::{Report, Settings, compare},
    describe::describe,
    markdown::markdown,
    overlay::{drop_defaults, overlay},
    pod_tables, pods,
};
use crate::{
    connection,
    input::{self, Document, Warnings},
    lint,
    output::{Format, progress},
    simulation::{self, Simulation},
};

/// How many rows of each table of `--pods` are listed without `--all`.
const LISTED_PODS: usize = 20;

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let client = args.connection.client().await?;
    let mut report = plan(&client, args).await?;
    if let Some(changes) = report.changes.as_ref().filter(|_| args.pods) {
        report.preview = Some(pods::ask(&client, &changes.policies, &report.new_labels, args.timeout).await?);
    }
    args.output().print(&report, || {
        if args.format == Some(Format::Markdown) {
            return vec![markdown(&report)];
        }
        let listed = if args.all { usize::MAX } else { LISTED_PODS };
        let preview = report.preview.iter().flat_map(|preview| pod_tables::lines(preview, listed));
        describe(&report, args.all).into_iter().chain(preview).collect()
    })?;
    Ok(ExitCode::from(u8::from(report.differs)))
}

async fn plan(client: &Client, args: &Args) -> anyhow::Result<Report> {
    let mut warnings = Warnings::default();
    let _progress = progress("Reading the hub");
    let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let written = args.files.read(&mut warnings)?;
    let mut files = written.clone();
    files.iter_mut().try_for_each(|file| input::admit(file, namespace, &mut warnings))?;
    // This only checks the files: an unreadable object is skipped on a hub, but in a file it is an error.
    Simulation::new(files.iter().cloned(), args.strict_ocm)?;
    files.iter_mut().zip(written).for_each(|(file, written)| drop_defaults(&mut file.object, &written.object));

    let (mut hub, policies) = tokio::try_join!(simulation::snapshot(client, &files), policies(client, &files))?;
    if let (None, Some(policy)) = (&policies, files.iter().find(|file| lint::is_policy(file))) {
        let message = "this hub serves no policies; run it with policies among its --controllers";
        warnings.add(&policy.origin, &["kind".into()], message);
    }
    hub.extend(policies.into_iter().flatten());

    let now = Timestamp::now();
    let (mut applied, mut mistakes) = overlay(&hub, files, now);
    applied.iter_mut().for_each(input::fill_defaults);
    mistakes.extend(lint::check(&applied, hub.iter().chain(&applied)));
    let namespace = args.namespace.as_deref().filter(|_| !args.all_namespaces);
    let given =
        HashSet::<_>::from_iter(applied.iter().filter(|document| document.kind() == "Placement").map(Document::key));
    let others = hub.iter().filter(|document| document.kind() == "Placement" && !given.contains(&document.key()));
    let others = others.filter(|placement| namespace.is_none_or(|only| *only == *placement.key().namespace));
    mistakes.extend(others.flat_map(lint::annotations));
    lint::warn(&mistakes, &mut warnings);
    let settings = Settings { strict_ocm: args.strict_ocm, namespace, policy_namespaces: &args.policy_namespaces, now };
    compare(&hub, (!args.files.is_empty()).then_some(&applied[..]), &settings)
}

/// `None` on a hub without Berth's own CRDs.
async fn policies(client: &Client, files: &[Document]) -> anyhow::Result<Option<Vec<Document>>> {
    let mut kinds = vec![ApiResource::erase::<NodePlacement>(&()), ApiResource::erase::<LabelPropagation>(&())];
    // The permission to list these is needed only if the files hold one.
    kinds.extend(
        files.iter().any(|file| file.kind() == CLUSTER_IMPORT).then(|| ApiResource::erase::<ClusterImport>(&())),
    );
    // The API server checks permissions first, so it may forbid a list of a kind that it does not even serve.
    let served = client.list_api_groups().await.map_err(|error| connection::failed("list the API groups", error))?;
    if served.groups.iter().all(|group| group.name != kinds[0].group) {
        return Ok(None);
    }
    let lists = kinds.iter().map(|kind| connection::list_if_served(client, kind, ""));
    let lists = futures::future::try_join_all(lists).await?;
    Ok(lists.into_iter().flatten().reduce(|all, more| all.into_iter().chain(more).collect()))
}
