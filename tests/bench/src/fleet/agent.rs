//! A simulated agent. It dials, pings and retries as the real one does, and confirms every policy the moment it comes.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use berth_crds::berth::Capabilities;
use berth_proto::v1;
use berth_runtime::{
    pace::Backoff,
    pki::{self, CertificateDer, Credential, KeyPair},
    token::Token,
};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

const REQUEST: Duration = Duration::from_secs(30);
const STABLE: Duration = Duration::from_secs(10);
/// The agents from this number on never move a pod.
pub const MAX_MOVING: usize = 1000;

/// What an agent holds after a batch of updates.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Delivery {
    pub agent: usize,
    #[serde(skip, default = "Instant::now")]
    pub at: Instant,
    /// Whether it is a stream's first.
    pub snapshot: bool,
    /// The sum of its policies' generations.
    pub generations: i64,
    /// Whether it is under any restriction.
    pub is_restricted: bool,
    /// Whether it has a policy in the mode Evict that is under none.
    pub may_evict: bool,
}

/// Asks the first agents to report one move each.
#[derive(Clone, Copy, Default)]
pub struct MoveRound {
    pub agents: usize,
    pub day: usize,
    pub has_ended: bool,
}

pub struct Hub {
    /// Those of the replicas that run. Agents are spread over them, as by a Service.
    pub addresses: watch::Sender<Vec<String>>,
    pub fingerprint: String,
    pub deliveries: mpsc::UnboundedSender<Delivery>,
    pub moves: watch::Sender<MoveRound>,
    /// Gets one permit for each report of moves that the hub has stored.
    pub recorded: Semaphore,
}

impl Hub {
    pub fn new(addresses: Vec<String>, fingerprint: String, deliveries: mpsc::UnboundedSender<Delivery>) -> Arc<Self> {
        Arc::new(Self {
            addresses: watch::Sender::new(addresses),
            fingerprint,
            deliveries,
            moves: watch::Sender::default(),
            recorded: Semaphore::new(0),
        })
    }

    fn address_for(&self, agent: usize) -> String {
        let addresses = self.addresses.borrow();
        addresses[agent % addresses.len()].clone()
    }
}

pub struct Agent {
    pub number: usize,
    pub key: KeyPair,
    pub certificate: Option<CertificateDer<'static>>,
    pub policies: Vec<v1::Policy>,
}

pub fn name(number: usize) -> String {
    format!("cluster-{number:05}")
}

/// Joins as the real agent does, and returns the cluster's name.
pub async fn join(number: usize, token: &Token, key: &KeyPair) -> Result<String> {
    let request = v1::JoinRequest {
        token_id: token.id.clone(),
        token_secret: token.secret.clone(),
        certificate_request: pki::request(key)?,
        kube_system_uid: name(number),
        ..v1::JoinRequest::default()
    };
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
    loop {
        match berth_agent::dial(&token.address, &token.ca_fingerprint, None).await?.join(request.clone()).await {
            Ok(joined) => return Ok(joined.into_inner().cluster),
            Err(_) => sleep(backoff.pause()).await,
        }
    }
}

pub fn inventory(number: usize) -> v1::Inventory {
    let resources = |cpu: usize| {
        let fixed = [("memory", "768Gi"), ("ephemeral-storage", "1440Gi"), ("hugepages-2Mi", "0"), ("pods", "3000")];
        let fixed = fixed.into_iter().map(|(name, amount)| (name.into(), amount.into()));
        fixed.chain([("cpu".into(), cpu.to_string())]).collect()
    };
    let claims = [
        ("id.k8s.io", format!("0b7e4c1a-52d3-4f60-9a18-{number:012}")),
        ("kubeversion.open-cluster-management.io", "v1.34.1".into()),
        ("platform.open-cluster-management.io", "BareMetal".into()),
        ("product.open-cluster-management.io", "OpenShift".into()),
    ];
    v1::Inventory {
        kubernetes_version: "v1.34.1".into(),
        capacity: resources(192 + number % 64),
        allocatable: resources(180 + number % 64),
        claims: claims.map(|(name, value)| v1::Claim { name: name.into(), value }).into(),
        unsent_claims: 0,
    }
}

/// Complies with every policy, and has one finding in all.
fn report(policies: &[v1::Policy]) -> v1::Report {
    let confirm = |policy: &v1::Policy| v1::PolicyReport {
        kind: policy.kind.clone(),
        namespace: super::seed::POLICY_NAMESPACE.into(),
        name: policy.name.clone(),
        uid: policy.uid.clone(),
        generation: policy.generation,
        mode: "Enforce".into(),
        compliant: true,
        checked: 40,
        pools: vec![v1::PoolReport { name: "infra".into(), nodes: 3, pods: 40, misplaced: 0 }],
        ..<_>::default()
    };
    let mut policies = Vec::from_iter(policies.iter().map(confirm));
    if let Some(first) = policies.first_mut() {
        first.counts = [("Unpinned".into(), 1)].into();
        first.findings = vec![v1::Finding {
            r#type: "Unpinned".into(),
            reason: "CreatedEarlier".into(),
            kind: "Pod".into(),
            namespace: "console".into(),
            name: "console-7c9d8b6f5d-x2x4q".into(),
            owner: "Deployment/console".into(),
            node: "infra-1".into(),
            pool: "infra".into(),
            message: "The pod is on a right node, but does not carry the rule".into(),
            remedy: "None is needed; its replacement is steered".into(),
        }];
    }
    v1::Report { policies }
}

/// A move with names as long as OpenShift's on AWS.
fn move_report(number: usize, MoveRound { day, has_ended, .. }: MoveRound) -> v1::MoveReports {
    let node = |host: usize| format!("ip-10-0-{}-{host}.eu-central-1.compute.internal", 128 + day);
    let report = serde_json::json!({
        "policy": {"kind": "NodePlacement", "namespace": super::seed::POLICY_NAMESPACE, "name": "monitoring"},
        "generation": 12,
        "namespace": "openshift-monitoring",
        "pod": "kube-state-metrics-7c9d8b6f5d-x2x4q",
        "podUid": format!("0b7e4c1a-52d3-4f60-{day:04}-{number:012}"),
        "fromNode": node(117),
        "toNode": if has_ended { node(203) } else { String::new() },
        "startedAt": format!("{:.0}", jiff::Timestamp::now()),
        "result": if has_ended { "Moved" } else { "Started" },
    });
    v1::MoveReports { reports_json: vec![report.to_string()] }
}

impl Agent {
    pub async fn run(mut self, hub: Arc<Hub>) {
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
        loop {
            let started = Instant::now();
            let Err(_) = self.hold(&hub).await;
            if started.elapsed() >= STABLE {
                backoff.reset();
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn certify(&self, hub: &Hub) -> Result<CertificateDer<'static>> {
        let request = v1::CertifyRequest { cluster: name(self.number), certificate_request: pki::request(&self.key)? };
        let mut client = berth_agent::dial(&hub.address_for(self.number), &hub.fingerprint, None).await?;
        Ok(timeout(REQUEST, client.certify(request)).await??.into_inner().certificate.into())
    }

    async fn hold(&mut self, hub: &Hub) -> Result<Infallible> {
        if self.certificate.is_none() {
            self.certificate = Some(self.certify(hub).await?);
        }
        let credential = Credential::new(Vec::from_iter(self.certificate.clone()), &self.key);
        let mut client = berth_agent::dial(&hub.address_for(self.number), &hub.fingerprint, Some(credential)).await?;
        let (states, outgoing) = mpsc::channel(1);
        let greeting = v1::AgentState {
            hello: Some(v1::Hello {
                cluster: name(self.number),
                agent_version: env!("CARGO_PKG_VERSION").into(),
                capabilities: Capabilities::all().names(),
                agent_id: name(self.number),
                wants_report_answers: true,
                ..<_>::default()
            }),
            health: Some(<_>::default()),
            inventory: Some(inventory(self.number)),
            report: Some(report(&self.policies)),
            room: Some(<_>::default()),
            ..<_>::default()
        };
        states.send(greeting).await?;
        // A stream that does not open makes an agent distrust its certificate.
        let certificate = self.certificate.take();
        let mut updates = timeout(REQUEST, client.open(ReceiverStream::new(outgoing))).await??.into_inner();
        self.certificate = certificate;
        let (mut snapshot, mut restrictions, mut rounds) = (true, Vec::new(), hub.moves.subscribe());
        loop {
            let update = tokio::select! {
                update = updates.message() => update?.context("the hub closed the stream")?,
                _ = rounds.changed(), if self.number < MAX_MOVING => {
                    let round = *rounds.borrow();
                    if self.number < round.agents {
                        let moves = Some(move_report(self.number, round));
                        states.send(v1::AgentState { moves, ..<_>::default() }).await?;
                    }
                    continue;
                }
            };
            if update.recorded.is_some() {
                hub.recorded.add_permits(1);
                continue;
            }
            if update.report_received {
                continue;
            }
            // The fleet has one Placement, so a batch is one message.
            let has_policies = snapshot || !update.entries.is_empty() || !update.removed.is_empty();
            let sent =
                has_policies.then(|| Vec::from_iter(update.entries.into_iter().flat_map(|entry| entry.policies)));
            let changed = sent.filter(|policies| *policies != self.policies);
            let serial = update.restrictions.as_ref().map(|sent| sent.serial);
            restrictions = update.restrictions.map_or(restrictions, |sent| sent.restrictions);
            let specs = changed.as_ref().unwrap_or(&self.policies).iter().filter(|policy| !policy.spec_json.is_empty());
            let evicts = |policy: &v1::Policy| {
                policy.spec_json.contains("Evict")
                    && v1::Restriction::find(&restrictions, &policy.kind, super::seed::POLICY_NAMESPACE, &policy.name)
                        .is_none()
            };
            hub.deliveries.send(Delivery {
                agent: self.number,
                at: Instant::now(),
                snapshot: std::mem::take(&mut snapshot),
                generations: specs.clone().map(|policy| policy.generation).sum(),
                is_restricted: !restrictions.is_empty(),
                may_evict: specs.clone().any(evicts),
            })?;
            if changed.is_some() || serial.is_some() {
                let report = changed.as_deref().map(report);
                states.send(v1::AgentState { report, restrictions_confirmed: serial, ..<_>::default() }).await?;
            }
            if let Some(policies) = changed {
                self.policies = policies;
            }
        }
    }
}
