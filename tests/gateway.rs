//! The gateway's guards, tried by clients that speak the agent's protocol to a real hub.

mod names;
mod queued_writes;
mod streams;

use berth_proto::v1::{self, hub_client::HubClient};
use berth_runtime::{
    pki::{self, Ca, Credential, KeyPair},
    token::Token,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming, transport::Channel};

use crate::harness::*;

const AVAILABLE: &str = "ManagedClusterConditionAvailable";

pub struct Agent {
    token: Token,
    key: KeyPair,
    certificate: Option<Vec<u8>>,
    /// What it joins with. An agent of the first release has none.
    kube_system_uid: String,
}

pub struct Stream {
    up: mpsc::Sender<v1::AgentState>,
    down: Streaming<v1::Update>,
}

impl Agent {
    pub fn with(token: Token) -> Self {
        Self { token, key: KeyPair::generate().unwrap(), certificate: None, kube_system_uid: String::new() }
    }

    /// One that knows the hub, and has not joined.
    pub fn stranger(&self) -> Self {
        Self::with(self.token.clone())
    }

    async fn invited(fleet: &Fleet, flags: &[&str]) -> Self {
        Self::with(fleet.hub.token(&[flags, &["--auto-accept"]].concat()).await.unwrap().parse().unwrap())
    }

    pub async fn joined(fleet: &Fleet, name: &str) -> Self {
        let mut agent = Self::invited(fleet, &["--cluster", name, "--set", name]).await;
        agent.kube_system_uid = format!("uid-of-{name}");
        agent.enrol(name).await;
        agent
    }

    async fn enrol(&mut self, name: &str) {
        self.join("").await.unwrap();
        self.certificate = Some(eventually("a certificate", async || Ok(self.certify(name).await?)).await);
    }

    /// Dials this hub replica from now on.
    pub fn use_gateway(&mut self, address: String) {
        self.token.address = address;
    }

    pub async fn hub(&self) -> HubClient<Channel> {
        let credential = self.certificate.clone().map(|der| Credential::new(vec![der.into()], &self.key));
        berth_agent::dial(&self.token.address, &self.token.ca_fingerprint, credential).await.unwrap()
    }

    pub async fn join(&self, cluster: &str) -> Result<String, Status> {
        self.join_as_member(cluster, None).await
    }

    async fn join_as_member(&self, cluster: &str, membership: Option<v1::Membership>) -> Result<String, Status> {
        let (Token { id, secret, .. }, certificate_request) = (self.token.clone(), pki::request(&self.key).unwrap());
        let request = v1::JoinRequest {
            token_id: id,
            token_secret: secret,
            cluster: cluster.into(),
            certificate_request,
            kube_system_uid: self.kube_system_uid.clone(),
            membership,
        };
        Ok(self.hub().await.join(request).await?.into_inner().cluster)
    }

    async fn certify(&self, cluster: &str) -> Result<Vec<u8>, Status> {
        let request =
            v1::CertifyRequest { cluster: cluster.into(), certificate_request: pki::request(&self.key).unwrap() };
        Ok(self.hub().await.certify(request).await?.into_inner().certificate)
    }

    /// Opens a stream as an agent of the first release does, which announces no capability.
    pub async fn open(&self, cluster: &str) -> Result<Stream, Status> {
        self.open_announcing(cluster, Vec::new()).await
    }

    pub async fn open_announcing(&self, cluster: &str, capabilities: Vec<String>) -> Result<Stream, Status> {
        let (cluster, agent_version) = (cluster.into(), "test".into());
        self.greet(v1::Hello { cluster, agent_version, capabilities, ..<_>::default() }).await
    }

    async fn greet(&self, hello: v1::Hello) -> Result<Stream, Status> {
        let (up, states) = mpsc::channel(1);
        up.send(v1::AgentState { hello: Some(hello), ..<_>::default() }).await.unwrap();
        Ok(Stream { up, down: self.hub().await.open(ReceiverStream::new(states)).await?.into_inner() })
    }
}

impl Stream {
    pub async fn next(&mut self) -> Result<v1::Update, Status> {
        timeout(berth_sandbox::STEP_TIMEOUT, self.down.message()).await.expect("the hub is silent").map(Option::unwrap)
    }

    async fn placements(&mut self) -> Vec<String> {
        self.next().await.unwrap().entries.into_iter().map(|entry| entry.placement.unwrap().name).collect()
    }

    async fn report(&self, error: String) {
        self.report_policies(vec![v1::PolicyReport { error, ..<_>::default() }]).await;
    }

    pub async fn report_policies(&self, policies: Vec<v1::PolicyReport>) {
        let report = Some(v1::Report { policies });
        self.up.send(v1::AgentState { report, ..<_>::default() }).await.unwrap();
    }
}

#[track_caller]
fn refused<T>(result: Result<T, Status>, code: Code, words: &str) {
    let status = result.err().unwrap_or_else(|| panic!("not refused: {words}"));
    assert!(status.code() == code && status.message().contains(words), "wanted {words:?}: {status}");
}

/// Binds the set `namespace` in the namespace of that name, and writes a decision there as any tenant could.
async fn decide(fleet: &Fleet, namespace: &str, placement: &str, clusters: &[&str]) {
    let group = "cluster.open-cluster-management.io";
    let manifests = format!(
        "{{apiVersion: {group}/v1beta2, kind: ManagedClusterSet, metadata: {{name: {namespace}}}}}\n---\n\
         {{apiVersion: {group}/v1beta2, kind: ManagedClusterSetBinding, spec: {{clusterSet: {namespace}}},\
           metadata: {{name: {namespace}, namespace: {namespace}}}}}\n---\n\
         {{apiVersion: {group}/v1beta1, kind: PlacementDecision,\
           metadata: {{name: {placement}, namespace: {namespace}, labels: {{{group}/placement: {placement}}}}}}}"
    );
    fleet.hub.apply(&manifests).await.unwrap();
    let decisions: Vec<_> = clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})).collect();
    let name = format!("{namespace}/{placement}");
    fleet.hub.patch_status("PlacementDecision", &name, json!({"decisions": decisions})).await.unwrap();
}

async fn start() -> Fleet {
    Fleet::hub_only(&["--controllers=registration,policies", "--grace=2s"]).await
}

async fn start_with_two_agents() -> (Fleet, Agent, Agent) {
    let fleet = start().await;
    let (a, b) = (Agent::joined(&fleet, "a").await, Agent::joined(&fleet, "b").await);
    (fleet, a, b)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_agent_gets_and_writes_only_its_own_cluster() {
    let (fleet, a, b) = start_with_two_agents().await;
    let (mut of_a, mut of_b) = (a.open("a").await.unwrap(), b.open("b").await.unwrap());
    assert_eq!([of_a.placements().await, of_b.placements().await], [[""; 0]; 2]);
    decide(&fleet, "b", "for-b", &["a", "b"]).await;
    assert_eq!(of_b.placements().await, ["for-b"]);
    decide(&fleet, "a", "for-a", &["a"]).await;
    assert_eq!(of_a.placements().await, ["for-a"], "a is outside the set that is bound to b's namespace");

    let reported = async |name| Ok(fleet.hub.get("ClusterReport", name).await?["policies"][0]["error"].clone());
    let hello = Some(v1::Hello { cluster: "b".into(), ..<_>::default() });
    let inventory = Some(v1::Inventory { kubernetes_version: "from a".into(), ..<_>::default() });
    of_a.up.send(v1::AgentState { hello, inventory, ..<_>::default() }).await.unwrap();
    of_a.report("from a".into()).await;
    let version =
        async |name| Ok(fleet.hub.get("ManagedCluster", name).await?["status"]["version"]["kubernetes"].take());
    eventually_eq("a's report", "from a", async || reported("a").await).await;
    eventually_eq("a's version", "from a", async || version("a").await).await;
    assert_eq!(
        [eventually("b's report", async || reported("b").await).await, version("b").await.unwrap()],
        [Value::Null, Value::Null]
    );

    let health = Some(v1::Health { failure: "no etcd".into(), ..<_>::default() });
    of_a.up.send(v1::AgentState { health, ..<_>::default() }).await.unwrap();
    wait_condition(&fleet.hub, "ManagedCluster", "a", AVAILABLE, "False").await;

    of_a.report("x".repeat(2 << 20)).await;
    refused(of_a.next().await, Code::OutOfRange, "over the limit of 1048576 bytes");
    of_b.report("still heard".into()).await;
    eventually_eq("b's report", "still heard", async || reported("b").await).await;

    // The failure that a stream reported goes with that stream.
    let _again = a.open("a").await.unwrap();
    wait_condition(&fleet.hub, "ManagedCluster", "a", AVAILABLE, "True").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_is_limited_in_size_and_rate_and_learns_no_name() {
    let (_fleet, a, b) = start_with_two_agents().await;
    let stranger = a.stranger();
    let (known, unknown) = tokio::join!(stranger.certify("b"), stranger.certify("z"));
    assert_eq!(known.unwrap_err().message().replace(" b", " z"), unknown.unwrap_err().message().replace(" b", " z"));
    refused(stranger.join(&"x".repeat(20_000)).await, Code::OutOfRange, "16384");

    let hub = stranger.hub().await;
    wait_throttled("joins", async || hub.clone().join(v1::JoinRequest::default()).await.map(drop)).await;
    wait_throttled("requests for a certificate", async || {
        hub.clone().certify(v1::CertifyRequest::default()).await.map(drop)
    })
    .await;
    wait_throttled("one agent's requests", async || a.certify("a").await.map(drop)).await;
    b.certify("b").await.unwrap();
    b.open("b").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn forged_requests_do_not_keep_an_agent_from_renewing_its_certificate() {
    let (_fleet, a, _b) = start_with_two_agents().await;
    let mut forged = pki::request(&a.key).unwrap();
    *forged.last_mut().unwrap() ^= 1;
    let forged = v1::CertifyRequest { cluster: "a".into(), certificate_request: forged };
    let forger = a.stranger().hub().await;
    for _ in 0..5 {
        wait_throttled("forged requests", async || forger.clone().certify(forged.clone()).await.map(drop)).await;
        assert!(!a.certify("a").await.unwrap().is_empty());
    }
}

async fn wait_throttled(what: &str, call: impl AsyncFn() -> Result<(), Status>) {
    eventually(&format!("a flood of {what} to be refused"), async || {
        let outcomes = futures::future::join_all((0..120).map(|_| call())).await;
        let is_throttled = |outcome: &Result<(), Status>| {
            outcome.as_ref().is_err_and(|status| status.code() == Code::ResourceExhausted)
        };
        anyhow::ensure!(outcomes.iter().any(is_throttled), "{:?}", outcomes[0]);
        Ok(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenants_placements_without_a_policy_are_capped_and_the_report_says_so() {
    let (fleet, a, _) = start_with_two_agents().await;
    for number in 0..103 {
        decide(&fleet, "a", &format!("app-{number:03}"), &["a"]).await;
    }
    let mut first = a.open("a").await.unwrap();
    first.next().await.unwrap();
    eventually("a warning", async || {
        let warning = fleet.hub.get("ClusterReport", "a").await?["warnings"][0].take();
        anyhow::ensure!(warning["message"].as_str().is_some_and(|text| text.starts_with("3 Placements")), "{warning}");
        Ok(())
    })
    .await;
    drop(first);
    assert_eq!(a.open("a").await.unwrap().placements().await.len(), 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_take_nothing_that_is_taken() {
    let (fleet, a, _) = &start_with_two_agents().await;
    assert_eq!(a.join("").await.unwrap(), "a", "the same key may repeat its join");
    refused(a.stranger().join("").await, Code::PermissionDenied, "used up");
    refused(a.join("b").await, Code::PermissionDenied, "is for the cluster a");
    let open = Agent::invited(fleet, &["--uses", "2"]).await;
    for (name, reason) in
        [("b", "the cluster b exists"), ("kube-system", "unrelated namespace"), ("C/d", "not a valid name")]
    {
        refused(open.join(name).await, Code::PermissionDenied, reason);
    }
    let racers = ["r1", "r2", "r3", "r4", "r5"].map(async |name| Agent::with(open.token.clone()).join(name).await);
    let outcomes = futures::future::join_all(racers).await;
    assert_eq!(outcomes.iter().flatten().count(), 2, "{outcomes:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_cannot_become_another() {
    let (_fleet, a, _) = start_with_two_agents().await;
    refused(a.certify("b").await, Code::PermissionDenied, "has not pinned this key for the cluster b");
    refused(a.open("b").await, Code::PermissionDenied, "the certificate is for the cluster a");
    let mut stranger = a.stranger();
    refused(stranger.open("b").await, Code::Unauthenticated, "needs a client certificate");

    let now = Timestamp::now();
    let foreign = Ca::generate("berth-ca", now).unwrap();
    let certificate = foreign.issue_agent(&stranger.key, ("b", "uid"), now, std::time::Duration::from_hours(1));
    stranger.certificate = Some(certificate.unwrap().to_vec());
    // With TLS 1.3, the refusal reaches the client either while it connects or with its first call.
    let credential = Credential::new(vec![stranger.certificate.unwrap().into()], &stranger.key);
    if let Ok(mut hub) = berth_agent::dial(&a.token.address, &a.token.ca_fingerprint, Some(credential)).await {
        let status = hub.join(v1::JoinRequest::default()).await.unwrap_err();
        assert_ne!(status.code(), Code::InvalidArgument, "the call reached the hub");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_ends_when_its_cluster_is_denied_replaced_or_deleted() {
    let (fleet, a, b) = &start_with_two_agents().await;
    let mut of_b = b.open("b").await.unwrap();
    of_b.placements().await;
    fleet.hub.patch("ManagedCluster", "b", json!({"spec": {"hubAcceptsClient": false}})).await.unwrap();
    refused(of_b.next().await, Code::PermissionDenied, "berth accept b");
    wait_condition(&fleet.hub, "ManagedCluster", "b", "HubAcceptedManagedCluster", "False").await;

    let mut old = a.open("a").await.unwrap();
    old.placements().await;
    decide(fleet, "a", "for-a", &["a"]).await;
    assert_eq!(old.placements().await, ["for-a"]);
    wait_condition(&fleet.hub, "ManagedCluster", "a", AVAILABLE, "True").await;
    let successor = Agent::joined(fleet, "a").await;
    refused(old.next().await, Code::PermissionDenied, "has not pinned this key");
    refused(a.join("").await, Code::PermissionDenied, "used up");

    let mut new = successor.open("a").await.unwrap();
    assert_eq!(new.placements().await, ["for-a"]);
    fleet.hub.delete("ManagedCluster", "a").await.unwrap();
    refused(new.next().await, Code::PermissionDenied, "has been deleted");
}
