//! The controller's loop: plan each policy's writes on the index, and then make them.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use berth_charts::Chart;
use berth_crds::{
    berth::{PolicyStatus, RolloutPhase, RolloutStatus, Topic},
    key::ObjectKey,
};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams},
};
use serde_json::{Value, json};

use super::{
    missing::{self, Unhealthy},
    paused, progress, revisions, stale,
    status::{self, SelectedClusters},
};
use crate::{
    fleet::{Fleet, Index, Policy, PolicyKey, ThrottledResync, wait_for},
    history::{Chronicle, History, add_manager},
    import::{
        klusterlet::{self, WorkWrite},
        manifest_work::WorkWriter,
    },
    write::{self, Write},
};

/// How often a rollout under way looks at the clock.
const TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Plan {
    pub statuses: Vec<Write>,
    /// The ControllerRevisions to create, and those to delete.
    pub keep: Vec<ControllerRevision>,
    pub prune: Vec<ObjectKey>,
    pub works: Vec<WorkWrite>,
    /// When time alone calls for another pass.
    pub due: Option<Duration>,
}

/// `klusterlets` has the agents' image and the writer of ManifestWorks, if the hub imports klusterlets.
pub async fn run(
    client: &Client,
    fleet: &Fleet,
    history: &History,
    klusterlets: Option<(String, WorkWriter)>,
) -> anyhow::Result<()> {
    let (image, work_writer) = klusterlets.unzip();
    let mut settings = klusterlet::Settings { image, chart: Chart::Agent.digest(), failures: HashMap::new() };
    let elected_at = Instant::now();
    let revisions = |namespace: &str| Api::<ControllerRevision>::namespaced(client.clone(), namespace);
    let mut resync = ThrottledResync::new(fleet, "policies");
    let mut requeue_after = None;
    let mut retracted = BTreeSet::new();
    let mut chronicle = Chronicle::default();
    loop {
        let mut news = Vec::new();
        let pass = |index: &Index| {
            let now = Instant::now();
            if index.is_current(now) {
                retracted.clear();
                let date = Timestamp::now();
                news = chronicle.news(index, date);
                return (plan(index, &settings, elected_at, now, date), Vec::new());
            }
            let left = index.policies.keys().filter(|key| index.freshness.is_stale(now) && !retracted.contains(*key));
            let retractions = Vec::from_iter(left.cloned());
            (Plan::default(), retractions)
        };
        let (Plan { statuses, keep, prune, works, due }, retractions) =
            resync.next_in_any_state(requeue_after, pass).await;
        // The fleet is about to answer the edit.
        if news.iter().any(|entry| entry.placement.is_empty()) {
            resync.hurry();
        }
        write::each(news, |mut entry| async move {
            add_manager(client, &mut entry).await;
            history.record(if entry.placement.is_empty() { Topic::Policies } else { Topic::Placements }, entry);
            true
        })
        .await;
        let done = Mutex::new(&mut retracted);
        let retry_retraction = write::each(retractions, |policy| {
            let done = &done;
            async move {
                let is_done = stale::retract(client, &policy).await;
                done.lock().unwrap_or_else(PoisonError::into_inner).extend(is_done.then_some(policy));
                is_done
            }
        })
        .await;
        let retry_creation = write::each(keep, |revision| async move {
            let revisions = revisions(&revision.namespace().unwrap_or_default());
            let params = PostParams::default();
            write::attempt("ControllerRevision", &revision.name_any(), revisions.create(&params, &revision)).await
        })
        .await;
        let retry_statuses = write::send_all(client, statuses).await;
        let retry_deletion = write::each(prune, |ObjectKey { namespace, name }| async move {
            write::attempt("ControllerRevision", &name, revisions(&namespace).delete(&name, &DeleteParams::default()))
                .await
        })
        .await;
        let mut retry_works = None;
        if let Some(writer) = &work_writer {
            retry_works = writer.write_some(works, &mut settings.failures).await;
        }
        requeue_after = [retry_retraction, retry_creation, retry_statuses, retry_deletion, retry_works, due]
            .into_iter()
            .flatten()
            .min();
    }
}

pub(super) fn plan(
    index: &Index,
    settings: &klusterlet::Settings,
    elected_at: Instant,
    now: Instant,
    date: Timestamp,
) -> Plan {
    let mut plan = Plan::default();
    let observed_for = now.duration_since(index.observing_since(now).unwrap_or(now).max(elected_at));
    let withheld_specs = index.withheld(now, date);
    let unhealthy = OnceCell::new();
    let mut selected_by_placement = HashMap::new();
    let mut klusterlets = klusterlet::Pass::new(index, settings, now, date);
    for (key, policy) in &index.policies {
        plan.keep.extend(policy.needing_revision().map(|version| version.to_revision(key, &policy.uid)));
        let selected = selected_by_placement.entry(&policy.placement).or_insert_with(|| {
            SelectedClusters::of(
                index,
                unhealthy.get_or_init(|| Unhealthy::of(index, date)),
                &policy.placement,
                now,
                date,
            )
        });
        if let Some(rule) = policy.accepted().and_then(|version| version.klusterlets.as_ref()) {
            let names = Vec::from_iter(selected.served.iter().map(|(name, _)| *name));
            let reports = klusterlets.plan(key, policy, rule, &names);
            let served = reports.iter().map(|(name, report)| (*name, Some(report))).collect();
            let selected = SelectedClusters { served, missing: selected.missing.clone(), ..*selected };
            plan.statuses.extend(status_write(
                key,
                policy,
                &status::sum_up(policy, None, &selected, &withheld_specs, date),
            ));
            continue;
        }
        let pause = paused::condition(index, key, policy, selected, date);
        let moment = progress::Moment { now, date, watched: observed_for, is_paused: pause.is_some() };
        let rollout = progress::advance(index, policy, &withheld_specs, selected.served.len(), moment);
        let is_under_way = |rollout: &RolloutStatus| {
            rollout.phase == RolloutPhase::Progressing || rollout.generation != policy.generation
        };
        if pause.is_none() && policy.accepted().is_some() && rollout.as_ref().is_some_and(is_under_way) {
            plan.due = Some(TICK);
        }
        let mut status = status::sum_up(policy, rollout, selected, &withheld_specs, date);
        paused::set(&mut status.conditions, pause);
        plan.statuses.extend(status_write(key, policy, &status));
    }
    // A cluster that has just come back stops counting as missing by time alone.
    let returning =
        selected_by_placement.values().any(|selected| !selected.missing.is_empty()).then_some(missing::RECHECK);
    let expiries = index.pauses_in_force(date).filter_map(|(_, pause)| Some(wait_for(pause.scope.until?, date)));
    plan.due =
        plan.due.into_iter().chain(withheld_specs.due).chain(returning).chain(klusterlets.due).chain(expiries).min();
    plan.works = klusterlets.writes;
    plan.prune = revisions::to_prune(index);
    plan
}

/// `None` if the policy has that status already.
fn status_write(key: &PolicyKey, policy: &Policy, status: &PolicyStatus) -> Option<Write> {
    if *status == policy.status {
        return None;
    }
    let status = replacing(&json!(policy.status), json!(status));
    Some(Write {
        resource: key.resource()?,
        namespace: Some(key.namespace.clone()),
        name: key.name.clone(),
        patch: json!({"metadata": {"resourceVersion": policy.resource_version}, "status": status}),
    })
}

/// `new` as a merge patch that also removes what only `old` has.
fn replacing(old: &Value, mut new: Value) -> Value {
    if let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) {
        for (field, was) in old {
            let is = new.entry(field).or_insert(Value::Null);
            *is = replacing(was, is.take());
        }
    }
    new
}
