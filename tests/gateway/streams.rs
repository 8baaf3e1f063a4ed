//! Two agents with one key meet, each on a hub replica of its own.

use anyhow::Result;

use super::*;
use crate::harness::replicas::{Replicated, metric};

fn hello(agent_id: &str) -> v1::Hello {
    let (cluster, kube_system_uid) = ("east".into(), "uid-of-east".into());
    v1::Hello { cluster, kube_system_uid, agent_id: agent_id.into(), ..<_>::default() }
}

impl Stream {
    /// Answers pings while `work` runs, and fails if the stream ends.
    async fn answering<T>(&mut self, work: impl Future<Output = T>) -> T {
        let answer = async {
            loop {
                if self.next().await.expect("the stream was displaced").ping {
                    self.up.send(v1::AgentState::default()).await.unwrap();
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = answer => never,
        }
    }

    async fn end(mut self) -> Result<(), Status> {
        loop {
            self.next().await?;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_still_answers_is_not_displaced() -> Result<()> {
    let it = Replicated::start(0, 0, &[]).await?;
    let hub = &it.fleet.hub;
    let agent = Agent::joined(&it.fleet, "east").await;
    let [near, far] = [0, 1].map(|replica| Agent {
        token: Token { address: it.hubs.servers[replica].port.to_string(), ..agent.token.clone() },
        key: KeyPair::from_pem(&agent.key.serialize_pem()).unwrap(),
        certificate: agent.certificate.clone(),
        kube_system_uid: String::new(),
    });
    let wait_holder = async |id: &str| {
        let holder = async || Ok(hub.get("ClusterReport", "east").await?["link"]["agentID"].take());
        eventually_eq("the connected agent", id, holder).await;
        // Both replicas have seen the report, and count each other's streams as open.
        for server in &it.hubs.servers {
            let available = async || metric(server, r#"berth_hub_clusters{state="Available"}"#).await;
            eventually_eq("the available clusters", 1.0, available).await;
        }
    };
    let mut original = near.greet(hello("original")).await?;
    wait_holder("original").await;

    for replica in [&near, &far] {
        refused(original.answering(replica.greet(hello("clone"))).await, Code::AlreadyExists, "with the same key");
    }
    refused(original.answering(far.greet(hello("another clone"))).await, Code::AlreadyExists, "with the same key");
    let status = berth(hub, &["status"]).await;
    assert!(status.code == Some(1) && status.stdout.contains("SecondAgent, for east"), "{status:#?}");
    let second_agents = async || metric(&it.hubs.servers[1], "berth_hub_second_agents").await;
    eventually_eq("the second agents", 1.0, second_agents).await;
    let standby = || v1::Hello { standby: true, ..hello("standby") };
    refused(far.greet(standby()).await, Code::AlreadyExists, "another replica");

    // The original's cluster cannot elect a leader, and the clone does not get in for that.
    drop(original);
    let is_connected = async || Ok(hub.get("ClusterReport", "east").await?["link"]["connected"].take());
    eventually_eq("the link", false, is_connected).await;
    let original = near.greet(standby()).await?;
    let holder = async || Ok(hub.get("ClusterReport", "east").await?["link"]["agentID"].take());
    eventually_eq("the connected agent", "standby", holder).await;
    refused(near.greet(hello("clone")).await, Code::AlreadyExists, "with the same key");
    refused(far.greet(hello("another clone")).await, Code::AlreadyExists, "with the same key");

    // The clone dials just while the original restarts, and does not get in before it.
    drop(original);
    eventually_eq("the link", false, is_connected).await;
    let waits = hub.server.log().matches("gives the cluster's own agent time").count();
    let (clone, restarted) = tokio::join!(far.greet(hello("clone")), async {
        let is_waiting = async || Ok(hub.server.log().matches("gives the cluster's own agent time").count() > waits);
        eventually_eq("the clone to wait", true, is_waiting).await;
        near.greet(hello("restarted")).await
    });
    refused(clone, Code::AlreadyExists, "with the same key");
    let frozen = restarted?;
    wait_holder("restarted").await;

    // Its connection stays open, but it answers nothing.
    let leader = far.greet(hello("leader")).await?;
    refused(frozen.end().await, Code::Aborted, "another agent");
    wait_holder("leader").await;
    assert_eq!(hub.get("ClusterReport", "east").await?["secondAgent"], Value::Null);

    // The same process dials again, before the hub has noticed that its connection broke.
    let redialled = near.greet(hello("leader")).await?;
    refused(leader.end().await, Code::Aborted, "another agent");
    drop(redialled);
    eventually_eq("the link", false, is_connected).await;

    let elsewhere = v1::Hello { kube_system_uid: "another".into(), ..hello("elsewhere") };
    refused(far.greet(elsewhere).await, Code::AlreadyExists, "another kube-system UID");
    assert_eq!(hub.get("ClusterReport", "east").await?["secondAgent"]["kubeSystemUID"], "another");
    Ok(())
}
