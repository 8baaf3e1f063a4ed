//! Carries out moves. It is the only code that evicts.
//!
//! An eviction names the pod's UID and follows its record. The record is written only if the Assignment is still the
//! version that the decision was made from, so neither a stale cache nor a second agent can exceed a limit.

use std::collections::BTreeMap;

use berth_crds::berth::{Assignment, Move, Owner};
use berth_rules::{Candidate, Denial, Workload, owner_resource};
use berth_runtime::health::Health;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::sync::watch;

use super::assigned::Ledger;
use super::registration::{Registrar, Scopes};
use super::{brief, promptly};
use crate::authority::Authority;

/// A move, with all that it was decided from.
pub struct Order {
    pub candidate: Candidate,
    pub ledger: Ledger,
    pub scopes: Scopes,
    pub authority: Authority,
}

pub enum Outcome {
    Started {
        replaced: Ledger,
        record: Box<Move>,
    },
    Updated {
        replaced: Ledger,
    },
    Refused {
        owner_uid: String,
        denial: Denial,
    },
    /// Things changed meanwhile, or a write failed. Decide again in a moment.
    Overtaken,
    /// The owners of the recorded moves, by UID.
    Owners(BTreeMap<String, Workload>),
}

/// Why a move did not start.
enum Halt {
    Denied(Denial),
    Overtaken,
}

#[derive(Clone)]
pub struct Mover {
    client: Client,
    registrar: Registrar,
    authority: watch::Receiver<Authority>,
    leading: watch::Receiver<bool>,
    evictions: Counter,
}

impl Mover {
    pub fn new(
        client: Client,
        registrar: Registrar,
        authority: watch::Receiver<Authority>,
        leading: watch::Receiver<bool>,
        health: &Health,
    ) -> Self {
        let evictions = health.metric("evictions", "Pods that the agent evicted", Counter::default());
        Self { client, registrar, authority, leading, evictions }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn start(self, order: Order) -> Outcome {
        let owner_uid = order.candidate.record.owner.uid.clone();
        match self.try_start(&order).await {
            Ok(()) => Outcome::Started { replaced: order.ledger, record: order.candidate.record.into() },
            Err(Halt::Denied(denial)) => Outcome::Refused { owner_uid, denial },
            Err(Halt::Overtaken) => Outcome::Overtaken,
        }
    }

    pub async fn update(self, ledger: Ledger, moves: Vec<Move>) -> Outcome {
        self.write(&ledger, &moves).await.map_or(Outcome::Overtaken, |()| Outcome::Updated { replaced: ledger })
    }

    /// An owner that cannot be read is left out, so its move keeps its place.
    pub async fn read_owners(self, moves: Vec<Move>) -> Outcome {
        let reads = futures::future::join_all(moves.iter().map(|record| self.read_owner(record))).await;
        let owners = moves.iter().zip(reads).filter_map(|(record, read)| Some((record.owner.uid.clone(), read.ok()?)));
        Outcome::Owners(owners.collect())
    }

    async fn try_start(&self, Order { candidate, ledger, scopes, authority }: &Order) -> Result<(), Halt> {
        let record = &candidate.record;
        let owner = self.read_owner(record).await.map_err(|error| failed("read the pod's owner", &error))?;
        candidate.confirm(&owner).map_err(Halt::Denied)?;
        // The dry run keeps a budget that always refuses from causing two writes at every try.
        self.evict(record, true).await.map_err(|error| refusal(&error))?;
        self.registrar.probe(scopes).await.map_err(|error| Halt::Denied(Denial::Failed(error)))?;

        let others =
            ledger.moves.iter().filter(|it| it.owner.uid != record.owner.uid || it.policy_uid != record.policy_uid);
        let recorded: Vec<_> = others.chain([record]).cloned().collect();
        self.write(ledger, &recorded).await?;
        let still_allowed = *self.authority.borrow() == *authority && *self.leading.borrow();
        let halt = if still_allowed { self.evict_recorded(record).await.err() } else { Some(Halt::Overtaken) };
        let Some(halt) = halt else { return Ok(()) };
        // If this fails, the record lapses once the pod is seen to have stayed.
        if let Err(error) = self.take_back(ledger, &recorded).await {
            tracing::warn!(assignment = ledger.assignment, error = brief(&error), "cannot take a move's record back");
        }
        Err(halt)
    }

    /// Restores the ledger if it still holds `recorded`. Its version is no guide: a changed policy often is the reason.
    async fn take_back(&self, ledger: &Ledger, recorded: &[Move]) -> kube::Result<()> {
        let path = "/status/moves";
        let steps = json!([{"op": "test", "path": path, "value": recorded}, {"op": "add", "path": path, "value": ledger.moves}]);
        let patch = Patch::<()>::Json(serde_json::from_value(steps).map_err(kube::Error::SerdeError)?);
        let assignments = Api::<Assignment>::all(self.client.clone());
        promptly(assignments.patch_status(&ledger.assignment, &PatchParams::default(), &patch)).await.map(drop)
    }

    /// Fails only if the pod has certainly not been evicted. In any doubt, the record must stay.
    async fn evict_recorded(&self, record: &Move) -> Result<(), Halt> {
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

    async fn read_owner(&self, Move { owner, namespace, .. }: &Move) -> kube::Result<Workload> {
        let object = get_owner(&self.client, namespace, owner).await?;
        Ok(Workload::read(owner, object.map(|object| json!(object)).as_ref()))
    }

    async fn write(&self, ledger: &Ledger, moves: &[Move]) -> Result<(), Halt> {
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": ledger.version}, "status": {"moves": moves}}));
        let assignments = Api::<Assignment>::all(self.client.clone());
        match promptly(assignments.patch_status(&ledger.assignment, &PatchParams::default(), &patch)).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Err(Halt::Overtaken),
            Err(error) => {
                tracing::warn!(assignment = ledger.assignment, %error, "cannot record moves");
                Err(failed("record the move", &error))
            }
        }
    }
}

/// What the API server holds under the owner's name, if its kind recreates pods.
pub async fn get_owner(client: &Client, namespace: &str, owner: &Owner) -> kube::Result<Option<DynamicObject>> {
    let Some(plural) = owner_resource(owner) else { return Ok(None) };
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    let kind =
        ApiResource::from_gvk_with_plural(&kube::api::GroupVersionKind::gvk(group, version, &owner.kind), plural);
    promptly(Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind).get_opt(&owner.name)).await
}

fn failed(action: &str, error: &kube::Error) -> Halt {
    Halt::Denied(Denial::Failed(format!("cannot {action}: {}", brief(error))))
}

fn refusal(error: &kube::Error) -> Halt {
    let kube::Error::Api(status) = error else { return failed("evict the pod", error) };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match (status.code, causes.find(|cause| cause.reason == "DisruptionBudget")) {
        (404 | 409, _) => Halt::Overtaken,
        (_, Some(budget)) => Halt::Denied(Denial::DisruptionBudget(budget.message.clone())),
        (500, _) if status.message.contains("more than one PodDisruptionBudget") => {
            Halt::Denied(Denial::SeveralBudgets)
        }
        _ => failed("evict the pod", error),
    }
}
