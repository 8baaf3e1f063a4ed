//! Carries out moves. It is the only code that evicts.
//!
//! An eviction names the pod's UID and follows its record. The record is written only if the Assignment is still the
//! version that the decision was made from, so neither a stale cache nor a second agent can exceed a limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_crds::berth::{Assignment, AssignmentStatus, Move};
use berth_rules::{Candidate, Denial, Workload};
use berth_runtime::api::{describe, is_outdated, with_timeout};
use berth_runtime::health::Health;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};

use super::dry_run::{self, DryRun};
use crate::cache::View;
use crate::channels::Channels;
use crate::policies::{Confirmation, MoveRecords};
use crate::reads::get_owner;
use crate::steering::{WebhookConfig, WebhookProbe};

/// A move, with all that it was decided from.
pub struct MoveRequest {
    pub candidate: Candidate,
    pub records: MoveRecords,
    /// The moves of all policies, whose replacements need room too.
    pub moves: Vec<Move>,
    pub webhook_config: WebhookConfig,
    pub confirmation: Confirmation,
}

pub enum Outcome {
    Started {
        replaced: MoveRecords,
        record: Box<Move>,
    },
    Updated {
        replaced: MoveRecords,
    },
    Refused {
        owner_uid: String,
        denial: Denial,
    },
    /// Things changed meanwhile, or a write failed. Decide again in a moment.
    Conflict,
    /// The owners of the recorded moves, by UID.
    Owners(BTreeMap<String, Workload>),
}

/// Why a move did not start.
enum NotStarted {
    Denied(Denial),
    Conflict,
}

#[derive(Clone)]
pub struct Mover {
    client: Client,
    view: View,
    webhook: Arc<dyn WebhookProbe>,
    channels: Channels,
    evictions: Counter,
}

impl Mover {
    /// `client` must write only while this replica leads.
    pub fn new(
        client: Client,
        view: View,
        webhook: Arc<dyn WebhookProbe>,
        channels: Channels,
        health: &Health,
    ) -> Self {
        let evictions = health.metric("evictions", "Pods that the agent evicted", Counter::default());
        Self { client, view, webhook, channels, evictions }
    }

    #[tracing::instrument(level = "debug", name = "move", skip_all, fields(pod = request.candidate.record.pod))]
    pub async fn start(self, request: MoveRequest) -> Outcome {
        let owner_uid = request.candidate.record.owner.uid.clone();
        match self.try_start(&request).await {
            Ok(record) => Outcome::Started { replaced: request.records, record: record.into() },
            Err(NotStarted::Denied(denial)) => Outcome::Refused { owner_uid, denial },
            Err(NotStarted::Conflict) => Outcome::Conflict,
        }
    }

    pub async fn update(self, records: MoveRecords, status: AssignmentStatus) -> Outcome {
        let AssignmentStatus { moves, unreported, completed } = status;
        match self.write(&records, json!({"moves": moves, "unreported": unreported, "completed": completed})).await {
            Ok(()) => Outcome::Updated { replaced: records },
            Err(_) => Outcome::Conflict,
        }
    }

    /// An owner that cannot be read is left out, so its move still counts against the policy's limit.
    pub async fn read_owners(self, moves: Vec<Move>) -> Outcome {
        let owners = futures::future::join_all(moves.iter().map(|record| self.read_owner(record))).await;
        Outcome::Owners(owners.into_iter().flatten().collect())
    }

    async fn read_owner(&self, Move { namespace, owner, .. }: &Move) -> Option<(String, Workload)> {
        let object = get_owner(&self.client, namespace, owner).await.ok()?;
        Some((owner.uid.clone(), Workload::read(namespace, owner, object.as_ref())))
    }

    /// Asks the API server about the owner, the disruption budget, the webhook and the replacement, in that order.
    async fn approve(
        &self,
        MoveRequest { candidate, moves, webhook_config, .. }: &MoveRequest,
    ) -> Result<Move, NotStarted> {
        let record = &candidate.record;
        let owner = get_owner(&self.client, &record.namespace, &record.owner).await;
        let owner = owner.map_err(|error| failed("read the pod's owner", &error))?;
        let workload = Workload::read(&record.namespace, &record.owner, owner.as_ref());
        candidate.confirm(&workload).map_err(NotStarted::Denied)?;
        // Without this dry run, a budget that always refuses would cost a record and its removal at every try.
        self.evict(record, true).await.map_err(|error| refusal(&error))?;
        let steerable =
            self.webhook.probe(webhook_config).await.map_err(|error| NotStarted::Denied(Denial::Failed(error)))?;
        let is_excluded = |namespace: &berth_rules::Namespace| !steerable.matches(&namespace.labels);
        if self.view.read().cluster.namespaces.get(&record.namespace).is_some_and(is_excluded) {
            return Err(NotStarted::Denied(Denial::Failed(
                "its namespace has just been excluded from the webhook".into(),
            )));
        }

        let answer = dry_run::replacement(&self.client, record, &owner.unwrap_or_default()).await;
        let cluster = &self.view.read().cluster;
        match answer.map_err(NotStarted::Denied)? {
            DryRun::Admitted(pod) => candidate.approve(cluster, moves, &pod).map_err(NotStarted::Denied),
            DryRun::QuotaFull { requests, cluster_quotas } => candidate
                .approve_prediction(cluster, moves, &workload, requests, &cluster_quotas)
                .map_err(NotStarted::Denied),
            DryRun::PodGone => Err(NotStarted::Conflict),
        }
    }

    async fn try_start(&self, request: &MoveRequest) -> Result<Move, NotStarted> {
        let records = &request.records;
        let record = self.approve(request).await?;
        self.check_still_allowed(request)?;
        let mut recorded = records.moves.clone();
        recorded.retain(|other| other.owner.uid != record.owner.uid || other.policy != record.policy);
        recorded.push(record.clone());
        self.write(records, json!({"moves": recorded})).await?;
        let Err(not_started) = self.evict_recorded(request, &record).await else { return Ok(record) };
        // If this fails, the record lapses once the pod is seen to have stayed.
        if let Err(error) = self.take_back(records, &recorded).await {
            tracing::warn!(
                assignment = records.assignment,
                error = describe(&error),
                "cannot take a move's record back"
            );
        }
        Err(not_started)
    }

    /// Approval takes several requests. Meanwhile the Lease, the hub's confirmation or a watch may have been lost.
    fn check_still_allowed(&self, request: &MoveRequest) -> Result<(), NotStarted> {
        let is_allowed = *self.channels.leading.borrow()
            && *self.channels.confirmation.borrow() == request.confirmation
            && self.view.read().is_fresh;
        if is_allowed { Ok(()) } else { Err(NotStarted::Conflict) }
    }

    /// Restores the earlier records, if the Assignment still holds `recorded`. It does not compare the
    /// `resourceVersion`, because an edit of the policy is often the reason for taking the record back.
    async fn take_back(&self, records: &MoveRecords, recorded: &[Move]) -> kube::Result<()> {
        let path = "/status/moves";
        let steps = json!([{"op": "test", "path": path, "value": recorded}, {"op": "add", "path": path, "value": records.moves}]);
        let patch = Patch::<()>::Json(serde_json::from_value(steps).map_err(kube::Error::SerdeError)?);
        let assignments = Api::<Assignment>::all(self.client.clone());
        with_timeout(assignments.patch_status(&records.assignment, &PatchParams::default(), &patch)).await.map(drop)
    }

    /// Fails only if the pod has certainly not been evicted. In any doubt, the record must stay.
    async fn evict_recorded(&self, request: &MoveRequest, record: &Move) -> Result<(), NotStarted> {
        let _acting = self.channels.acting.read().await;
        self.check_still_allowed(request)?;
        let Move { namespace, pod, policy, .. } = record;
        match self.evict(record, false).await {
            Ok(()) => {
                self.evictions.inc();
                tracing::info!(namespace, pod, policy, "evicted a misplaced pod");
            }
            Err(kube::Error::Api(status)) if status.code < 500 => return Err(refusal(&kube::Error::Api(status))),
            Err(error) => tracing::warn!(namespace, pod, policy, %error, "an eviction may or may not have happened"),
        }
        Ok(())
    }

    async fn evict(&self, record: &Move, dry_run: bool) -> kube::Result<()> {
        let preconditions = Some(Preconditions { uid: Some(record.pod_uid.clone()), resource_version: None });
        let params = EvictParams {
            delete_options: Some(DeleteParams { dry_run, preconditions, ..DeleteParams::default() }),
            post_options: PostParams { dry_run, field_manager: None },
        };
        let pods = Api::<Pod>::namespaced(self.client.clone(), &record.namespace);
        with_timeout(pods.evict(&record.pod, &params)).await.map(drop)
    }

    async fn write(&self, records: &MoveRecords, status: Value) -> Result<(), NotStarted> {
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": records.version}, "status": status}));
        let assignments = Api::<Assignment>::all(self.client.clone());
        match with_timeout(assignments.patch_status(&records.assignment, &PatchParams::default(), &patch)).await {
            Ok(_) => Ok(()),
            Err(error) if is_outdated(&error) => Err(NotStarted::Conflict),
            Err(error) => {
                tracing::warn!(assignment = records.assignment, %error, "cannot record moves");
                Err(failed("record the move", &error))
            }
        }
    }
}

fn failed(action: &str, error: &kube::Error) -> NotStarted {
    NotStarted::Denied(Denial::Failed(format!("cannot {action}: {}", describe(error))))
}

fn refusal(error: &kube::Error) -> NotStarted {
    let kube::Error::Api(status) = error else { return failed("evict the pod", error) };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match (status.code, causes.find(|cause| cause.reason == "DisruptionBudget")) {
        (404 | 409, _) => NotStarted::Conflict,
        (_, Some(budget)) => NotStarted::Denied(Denial::DisruptionBudget(budget.message.clone())),
        (500, _) if status.message.contains("more than one PodDisruptionBudget") => {
            NotStarted::Denied(Denial::SeveralBudgets)
        }
        _ => failed("evict the pod", error),
    }
}
