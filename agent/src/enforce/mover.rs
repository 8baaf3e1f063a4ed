//! Carries out moves. It is the only code that evicts.
//!
//! An eviction names the pod's UID and follows its record. The record is written only if the Assignment is still the
//! version that the decision was made from, so neither a stale cache nor a second agent can exceed a limit.

use std::collections::BTreeMap;

use berth_crds::berth::{Assignment, Move, Owner};
use berth_rules::{Candidate, Denial, Workload, recreating_kind};
use berth_runtime::health::Health;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::assigned::MoveRecords;
use super::dry_run::{self, DryRun};
use super::registration::{WebhookConfig, WebhookRegistrar};
use super::sources::resource;
use super::view::View;
use super::{brief, promptly};
use crate::authority::Confirmation;

/// A move, with all that it was decided from.
pub struct MoveRequest {
    pub candidate: Candidate,
    pub ledger: MoveRecords,
    /// The moves of all policies, whose replacements need room too.
    pub moves: Vec<Move>,
    pub registration: WebhookConfig,
    pub authority: Confirmation,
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
    registrar: WebhookRegistrar,
    authority: watch::Receiver<Confirmation>,
    leading: watch::Receiver<bool>,
    evictions: Counter,
}

impl Mover {
    pub fn new(
        client: Client,
        view: View,
        registrar: WebhookRegistrar,
        authority: watch::Receiver<Confirmation>,
        leading: watch::Receiver<bool>,
        health: &Health,
    ) -> Self {
        let evictions = health.metric("evictions", "Pods that the agent evicted", Counter::default());
        Self { client, view, registrar, authority, leading, evictions }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn start(self, order: MoveRequest) -> Outcome {
        let owner_uid = order.candidate.record.owner.uid.clone();
        match self.try_start(&order).await {
            Ok(record) => Outcome::Started { replaced: order.ledger, record: record.into() },
            Err(NotStarted::Denied(denial)) => Outcome::Refused { owner_uid, denial },
            Err(NotStarted::Conflict) => Outcome::Conflict,
        }
    }

    pub async fn update(self, ledger: MoveRecords, moves: Vec<Move>) -> Outcome {
        self.write(&ledger, &moves).await.map_or(Outcome::Conflict, |()| Outcome::Updated { replaced: ledger })
    }

    /// An owner that cannot be read is left out, so its move keeps its place.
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
        MoveRequest { candidate, moves, registration, .. }: &MoveRequest,
    ) -> Result<Move, NotStarted> {
        let record = &candidate.record;
        let owner = get_owner(&self.client, &record.namespace, &record.owner).await;
        let owner = owner.map_err(|error| failed("read the pod's owner", &error))?;
        let workload = Workload::read(&record.namespace, &record.owner, owner.as_ref());
        candidate.confirm(&workload).map_err(NotStarted::Denied)?;
        // The dry run keeps a budget that always refuses from causing two writes at every try.
        self.evict(record, true).await.map_err(|error| refusal(&error))?;
        let steerable =
            self.registrar.probe(registration).await.map_err(|error| NotStarted::Denied(Denial::Failed(error)))?;
        if self.view.read().cluster.namespaces.get(&record.namespace).is_some_and(|it| !steerable.matches(&it.labels)) {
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

    async fn try_start(&self, order: &MoveRequest) -> Result<Move, NotStarted> {
        let MoveRequest { ledger, authority, .. } = order;
        let record = &self.approve(order).await?;
        let others = ledger.moves.iter().filter(|it| it.owner.uid != record.owner.uid || it.policy != record.policy);
        let recorded: Vec<_> = others.chain([record]).cloned().collect();
        self.write(ledger, &recorded).await?;
        let still_allowed = *self.authority.borrow() == *authority && *self.leading.borrow();
        let halt = if still_allowed { self.evict_recorded(record).await.err() } else { Some(NotStarted::Conflict) };
        let Some(halt) = halt else { return Ok(record.clone()) };
        // If this fails, the record lapses once the pod is seen to have stayed.
        if let Err(error) = self.take_back(ledger, &recorded).await {
            tracing::warn!(assignment = ledger.assignment, error = brief(&error), "cannot take a move's record back");
        }
        Err(halt)
    }

    /// Restores the ledger if it still holds `recorded`. Its version is no guide: a changed policy often is the reason.
    async fn take_back(&self, ledger: &MoveRecords, recorded: &[Move]) -> kube::Result<()> {
        let path = "/status/moves";
        let steps = json!([{"op": "test", "path": path, "value": recorded}, {"op": "add", "path": path, "value": ledger.moves}]);
        let patch = Patch::<()>::Json(serde_json::from_value(steps).map_err(kube::Error::SerdeError)?);
        let assignments = Api::<Assignment>::all(self.client.clone());
        promptly(assignments.patch_status(&ledger.assignment, &PatchParams::default(), &patch)).await.map(drop)
    }

    /// Fails only if the pod has certainly not been evicted. In any doubt, the record must stay.
    async fn evict_recorded(&self, record: &Move) -> Result<(), NotStarted> {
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
        promptly(pods.evict(&record.pod, &params)).await.map(drop)
    }

    async fn write(&self, ledger: &MoveRecords, moves: &[Move]) -> Result<(), NotStarted> {
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": ledger.version}, "status": {"moves": moves}}));
        let assignments = Api::<Assignment>::all(self.client.clone());
        match promptly(assignments.patch_status(&ledger.assignment, &PatchParams::default(), &patch)).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Err(NotStarted::Conflict),
            Err(error) => {
                tracing::warn!(assignment = ledger.assignment, %error, "cannot record moves");
                Err(failed("record the move", &error))
            }
        }
    }
}

/// What the API server holds under the owner's name, if its kind recreates pods.
pub async fn get_owner(client: &Client, namespace: &str, owner: &Owner) -> kube::Result<Option<Value>> {
    let Some(kind) = recreating_kind(owner) else { return Ok(None) };
    let owners = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource(kind));
    Ok(promptly(owners.get_opt(&owner.name)).await?.map(|object| json!(object)))
}

fn failed(action: &str, error: &kube::Error) -> NotStarted {
    NotStarted::Denied(Denial::Failed(format!("cannot {action}: {}", brief(error))))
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
