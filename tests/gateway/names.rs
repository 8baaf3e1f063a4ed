//! A name stays with the cluster that joined under it, unless a token is made to replace that.

use super::*;

async fn invited_from(fleet: &Fleet, kube_system_uid: &str, flags: &[&str]) -> Agent {
    Agent { kube_system_uid: kube_system_uid.into(), ..Agent::invited(fleet, flags).await }
}

async fn wait_events(fleet: &Fleet, cluster: &str, expected: &[&str]) {
    eventually_eq("the Events", expected, async || {
        let events = fleet.hub.list("events.k8s.io/v1/Event", "default").await?;
        let events = events.iter().filter(|event| event["regarding"]["name"] == cluster);
        let mut reasons = Vec::from_iter(events.filter_map(|event| event["reason"].as_str().map(String::from)));
        reasons.sort();
        Ok(reasons)
    })
    .await;
    let log = fleet.hub.server.log();
    for reason in expected {
        assert!(log.lines().any(|line| line.contains(reason) && line.contains(cluster)), "no {reason} in {log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_replace_hands_a_name_over() {
    let fleet = &start().await;
    let mut first = Agent::joined(fleet, "east").await.open("east").await.unwrap();
    first.placements().await;
    let advice = berth(&fleet.hub, &["token", "create", "--cluster", "east", "--label", "a=b"]).await.stderr;
    assert!(advice.contains("the cluster east exists") && advice.contains("--label will not apply"), "{advice}");
    berth(&fleet.hub, &["token", "create", "--replace"]).await.error("--cluster");

    let mut agent = invited_from(fleet, "another", &["--cluster", "east"]).await;
    refused(agent.join("").await, Code::PermissionDenied, "another kube-system UID");
    refused(Agent::with(agent.token.clone()).join("").await, Code::PermissionDenied, "cannot show that it runs there");
    // The refusals have not spent the token's one use.
    agent.kube_system_uid = "uid-of-east".into();
    agent.enrol("east").await;
    refused(first.next().await, Code::PermissionDenied, "has not pinned this key");

    invited_from(fleet, "another", &["--cluster", "east", "--replace"]).await.enrol("east").await;
    let former = invited_from(fleet, "uid-of-east", &["--cluster", "east"]).await;
    refused(former.join("").await, Code::PermissionDenied, "another kube-system UID");
    wait_events(fleet, "east", &["AgentKeyReplaced", "ClusterJoined", "ClusterReplaced"]).await;

    invited_from(fleet, "another", &["--cluster", "twin"]).await.enrol("twin").await;
    wait_events(fleet, "twin", &["ClusterJoined", "SharedUID"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pin_of_the_first_release_is_protected_and_completed() {
    let fleet = &start().await;
    let join_without_uid = async |name: &str| {
        let mut agent = Agent::invited(fleet, &["--cluster", name]).await;
        agent.enrol(name).await;
        let pin = format!("berth-system/berth-agent-key-{name}");
        fleet.hub.patch("Secret", &pin, json!({"data": {"kubeSystemUID": null}})).await.unwrap();
        (agent, pin)
    };
    let (old, pin) = join_without_uid("old").await;
    let new = invited_from(fleet, "uid-of-old", &["--cluster", "old"]).await;
    refused(new.join("").await, Code::PermissionDenied, "cannot show that it runs there");
    let hello = v1::Hello { cluster: "old".into(), kube_system_uid: "uid-of-old".into(), ..<_>::default() };
    let _upgraded = old.greet(hello).await.unwrap();
    let is_pinned = async || Ok(fleet.hub.get("Secret", &pin).await?["data"]["kubeSystemUID"].is_string());
    eventually_eq("the pinned UID", true, is_pinned).await;
    new.join("").await.unwrap();

    // An agent that is upgraded and given a new token in one step shows its old key.
    let (old, _) = join_without_uid("older").await;
    let certificate_request = pki::request(&old.key).unwrap();
    let membership = v1::Membership { cluster: "older".into(), certificate_request, same_hub: true };
    let new = invited_from(fleet, "uid-of-older", &["--cluster", "older"]).await;
    new.join_as_member("", Some(membership)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn one_of_several_racing_clusters_gets_the_name() {
    let fleet = &start().await;
    let declared = "{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster,
        metadata: {name: declared}, spec: {hubAcceptsClient: true}}";
    fleet.hub.apply(declared).await.unwrap();
    let token = Agent::invited(fleet, &["--cluster", "declared", "--uses", "4"]).await.token;
    let racers = ["1", "2", "3", "4"]
        .map(async |uid| Agent { kube_system_uid: uid.into(), ..Agent::with(token.clone()) }.join("").await);
    let outcomes = futures::future::join_all(racers).await;
    assert_eq!(outcomes.iter().flatten().count(), 1, "{outcomes:?}");

    // None of them has connected, so the cluster is in no outage.
    wait_condition(&fleet.hub, "ManagedCluster", "declared", AVAILABLE, "Unknown").await;
    let status = parse(&berth(&fleet.hub, &["status", "declared", "-o", "json"]).await.stdout);
    assert_eq!(status["cluster"]["state"], "NotJoined");
}
