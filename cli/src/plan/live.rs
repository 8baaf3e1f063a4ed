//! `berth plan --live`: reads a hub and the files, and prints their comparison.

use std::{collections::HashSet, process::ExitCode};

use anyhow::ensure;
use futures::future::try_join_all;
use jiff::Timestamp;

use super::{
    args::Args,
    compare::{Report, Settings, compare},
    describe::describe,
    markdown::markdown,
    overlay::{drop_defaults, overlay},
    pod_tables, pods,
};
use crate::{
    access::Reader,
    hub_kinds::{CLUSTER, IMPORT, LABEL_PROPAGATION, NODE_PLACEMENT},
    input::{self, Document, Warnings},
    lint::{self, Topic},
    output::{Format, progress},
    simulation::{self, Simulation},
};

/// How many rows of each table of `--pods` are listed without `--all`.
const LISTED_PODS: usize = 20;

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let client = args.connection.client().await?;
    let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let reader = Reader::new(client.clone(), Some(namespace).filter(|_| !args.all_namespaces));
    let mut report = plan(&reader, namespace, args).await?;
    if let Some(changes) = report.changes.as_ref().filter(|_| args.pods) {
        ensure!(
            report.unforeseen.is_empty(),
            "you may not read the ManagedClusters, so it is not known whose pods these files affect; leave --pods out"
        );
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

/// `namespace` is that of the objects which name none.
async fn plan(reader: &Reader, namespace: &str, args: &Args) -> anyhow::Result<Report> {
    let mut warnings = Warnings::default();
    let _progress = progress("Reading the hub");
    let files = as_sent(args.files.read(&mut warnings)?, namespace, &mut warnings)?;
    let (mut hub, policies) = tokio::try_join!(simulation::snapshot(reader, &files), policies(reader, &files))?;
    if let (None, Some(policy)) = (&policies, files.iter().find(|file| lint::is_policy(file))) {
        let message = "this hub serves no policies; run it with policies among its --controllers";
        warnings.add(&policy.origin, &["kind".into()], message);
    }
    hub.extend(policies.into_iter().flatten());

    let unseen = reader.unseen();
    // Only a team's plan of files has a meaning without the scheduler.
    if args.files.is_empty() || !unseen.hides(&CLUSTER) {
        reader.require_all()?;
    }
    let settings = Settings {
        strict_ocm: args.strict_ocm,
        namespace: if unseen.hides_other_namespaces() {
            Some(namespace)
        } else {
            args.namespace.as_deref().filter(|_| !args.all_namespaces)
        },
        policy_namespaces: &args.policy_namespaces,
        unseen: &unseen,
        now: Timestamp::now(),
    };
    against(&hub, (!args.files.is_empty()).then_some(files), &settings, &mut warnings)
}

/// Checks the objects as an API server would, and returns them as kubectl would send them.
pub fn as_sent(written: Vec<Document>, namespace: &str, warnings: &mut Warnings) -> anyhow::Result<Vec<Document>> {
    let mut files = written.clone();
    files.iter_mut().try_for_each(|file| input::admit(file, namespace, warnings))?;
    // An unreadable object is skipped on a hub, but in a file it is an error.
    Simulation::new(files.iter().cloned(), false)?;
    files.iter_mut().zip(written).for_each(|(file, written)| drop_defaults(&mut file.object, &written.object));
    Ok(files)
}

/// What applying `files`, which are [`as_sent`], would change.
pub fn against(
    hub: &[Document],
    files: Option<Vec<Document>>,
    settings: &Settings,
    warnings: &mut Warnings,
) -> anyhow::Result<Report> {
    let has_files = files.is_some();
    let (mut applied, mut mistakes) = overlay(hub, files.unwrap_or_default(), settings.now);
    applied.iter_mut().for_each(input::fill_defaults);
    mistakes.extend(lint::check(&applied, hub.iter().chain(&applied)));
    let given =
        HashSet::<_>::from_iter(applied.iter().filter(|document| document.kind() == "Placement").map(Document::key));
    let others = hub.iter().filter(|document| document.kind() == "Placement" && !given.contains(&document.key()));
    let others = others.filter(|placement| settings.namespace.is_none_or(|only| *only == *placement.key().namespace));
    mistakes.extend(others.flat_map(lint::annotations));
    if !settings.unseen.is_empty() {
        // These would be about clusters and sets that only seem to be missing.
        mistakes.retain(|mistake| !matches!(mistake.topic, Topic::NoMatch | Topic::NoSet | Topic::Uncounted));
        applied.iter().try_for_each(|file| ensure_in_view(file, settings))?;
    }
    lint::warn(&mistakes, warnings);
    compare(hub, has_files.then_some(&applied[..]), settings)
}

/// An object that the user may not read would be taken for a new one.
fn ensure_in_view(file: &Document, Settings { namespace, unseen, .. }: &Settings) -> anyhow::Result<()> {
    let key = file.key();
    let is_elsewhere = unseen.hides_other_namespaces() && Some(&*key.namespace) != *namespace;
    let is_hidden = input::definition(file).is_some_and(|crd| unseen.names().contains(&crd.names.plural));
    ensure!(
        !is_elsewhere && !is_hidden,
        "{}: you may not read the {} {key}, so its change cannot be planned; leave it out, or check -n",
        file.origin.at(&[]),
        file.kind()
    );
    Ok(())
}

/// `None` on a hub without Berth's own CRDs.
async fn policies(reader: &Reader, files: &[Document]) -> anyhow::Result<Option<Vec<Document>>> {
    let mut kinds = vec![NODE_PLACEMENT, LABEL_PROPAGATION];
    // The permission to list these is needed only if the files hold one.
    kinds.extend(files.iter().any(|file| file.kind() == IMPORT.kind).then_some(IMPORT));
    let lists = try_join_all(kinds.iter().map(|kind| reader.list(kind))).await?;
    kinds.iter().try_for_each(|kind| reader.require(kind))?;
    Ok(lists.into_iter().flatten().reduce(|all, more| all.into_iter().chain(more).collect()))
}
