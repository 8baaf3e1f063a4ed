//! Every certificate and CA is replaced without a restart, and an agent survives a proxy, a wrong clock and long absence.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use berth_runtime::{pki::Ca, store, token::Token};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::harness::{policy::*, *};

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const THREE_YEARS: Duration = Duration::from_hours(3 * 365 * 24);

/// A library that shifts a process's wall clock by `SHIFT` seconds.
const SHIFTED_CLOCK: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int (*real)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    time->tv_sec += clock == CLOCK_REALTIME ? SHIFT : 0;
    return result;
}
"#;

async fn shifted_clock(dir: &std::path::Path, seconds: i64) -> Result<String> {
    let (source, library) = (dir.join("clock.c"), dir.join(format!("clock{seconds}.so")));
    std::fs::write(&source, SHIFTED_CLOCK)?;
    let flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", &format!("-DSHIFT={seconds}"), "-o"];
    run(Command::new("cc").args(flags).args([&library, &source]).arg("-ldl")).await.success();
    Ok(library.display().to_string())
}

/// An HTTP proxy to loopback ports. It returns its address, and keeps the head of each request.
async fn proxy(heads: Arc<Mutex<Vec<String>>>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, heads) = (BufReader::new(client), heads.clone());
            tokio::spawn(async move {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    ensure!(client.read_line(&mut head).await? > 0);
                }
                let port: u16 = head.split([' ', ':']).nth(2).unwrap_or_default().parse()?;
                heads.lock().unwrap().push(head);
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
            });
        }
    });
    Ok(address)
}

/// Waits until the CA in a Secret has been replaced twice, by when the present one has expired.
async fn two_rotations(cluster: &Objects, secret: &str) {
    let mut seen = Vec::<Value>::new();
    eventually_eq(&format!("the CAs seen in {secret}"), 3, async || {
        seen.push(cluster.get("Secret", secret).await?["data"]["tls.crt"].take());
        seen.dedup();
        Ok(seen.len())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn everything_rotates_and_an_agent_comes_back_by_itself() -> Result<()> {
    let hub_flags = ["--ca-lifetime=21s", "--certificate-lifetime=9s", "--grace=5s"];
    let mut fleet = Fleet::with(1).nodes(1).hub_flags(&hub_flags).agent_flags(&["--ca-lifetime=21s"]).start().await;
    let early: Token = fleet.hub.token(&[]).await?.parse()?;
    make_infra(&fleet.clusters[0], "node-1").await?;
    fleet.clusters[0]
        .apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}))
        .await?;
    place_on_infra(&fleet.hub, "shop", "{mode: Enforce, targets: [{namespaces: {names: [shop]}}]}").await?;
    wait_condition(&fleet.hub, "NodePlacement", "berth-policies/shop", "Compliant", "True").await;

    two_rotations(&fleet.clusters[0], "berth-agent/berth-agent-webhook-ca").await;
    assert!(is_steered(&bare_pod(&fleet.clusters[0], "shop", "after-rotation").await?));
    // The hub's first CAs have expired by now. Conversion needs its webhook, and an old token its gateway.
    let old_version = fleet.hub.list("cluster.open-cluster-management.io/v1alpha1/Placement", "").await?;
    assert_eq!(old_version.len(), 1);
    berth_agent::dial(&early.address, &early.ca_fingerprint, None).await?;
    assert_ne!(fleet.hub.token(&[]).await?.parse::<Token>()?.ca_fingerprint, early.ca_fingerprint);

    fleet.clusters[0].agent.kill();
    two_rotations(&fleet.hub, "berth-system/berth-ca").await;
    let heads = Arc::default();
    let through = format!("http://user:secret@{}", proxy(Arc::clone(&heads)).await?);
    fleet.clusters[0]
        .agent
        .set_env("BERTH_TOKEN", "")
        .set_env("HTTPS_PROXY", &through)
        .set_flags(&["--ca-lifetime=24h"]);
    for shift in [3600, -3600] {
        fleet.clusters[0].agent.kill();
        wait_condition(&fleet.hub, "ManagedCluster", "cluster-1", AVAILABLE, "Unknown").await;
        let library = shifted_clock(fleet.hub.dir(), shift).await?;
        fleet.clusters[0].agent.set_env("LD_PRELOAD", &library);
        fleet.clusters[0].agent.restart().await?;
        wait_condition(&fleet.hub, "ManagedCluster", "cluster-1", AVAILABLE, "True").await;
        eventually("the agent to log by its shifted clock", async || {
            let log = fleet.clusters[0].agent.log();
            let logged: jiff::Timestamp =
                log.lines().last().and_then(|line| line.split(' ').next()).unwrap_or_default().parse()?;
            ensure!((logged.as_second() - jiff::Timestamp::now().as_second() - shift).abs() < 600, "{logged}");
            Ok(())
        })
        .await;
        // Longer than a certificate lasts.
        consistently("the cluster is available", Duration::from_secs(10), async || {
            let cluster = fleet.hub.get("ManagedCluster", "cluster-1").await?;
            ensure!(condition(&cluster, AVAILABLE)["status"] == "True", "{}", cluster["status"]);
            Ok(())
        })
        .await;
    }
    let to_hub =
        |head: &String| head.starts_with(&format!("CONNECT {} ", early.address)) && head.contains("dXNlcjpzZWNyZXQ=");
    assert!(heads.lock().unwrap().iter().any(to_hub));
    Ok(())
}

async fn stored_ca(cluster: &Objects, secret: &str) -> Result<Ca> {
    let secret = serde_json::from_value(cluster.get("Secret", secret).await?)?;
    let [certificate, key] = ["tls.crt", "tls.key"].map(|entry| store::text(&secret, entry).unwrap_or_default());
    Ca::from_pem(certificate, key)
}

pub async fn store_ca(cluster: &Objects, secret: &str, ca: &Ca) -> Result<()> {
    let [certificate, key, lineage] =
        [ca.certificate_pem(), &ca.key_pem(), ca.lineage_pem()].map(|pem| ByteString(pem.into()));
    let data = json!({"tls.crt": certificate, "tls.key": key, "lineage.crt": lineage});
    cluster.patch("Secret", secret, json!({"data": data})).await.map(drop)
}

async fn wait_steered(cluster: &ControlPlane) {
    eventually_eq("a new pod's steering", true, async || {
        let pod = kubectl(cluster, &["run", "web", "-n=shop", "--image=web", "--dry-run=server", "-ojson"]).await;
        Ok(is_steered(&parse(&pod.success())))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_clock_rotates_nothing_and_a_ca_from_the_future_is_repaired() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.add_cluster("east", Role::Bare).await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let east = &mut clusters[0];
    east.join(hub, &[]).await?;
    steer_shop(hub, east).await?;
    let secrets = [
        (Objects::clone(hub), "berth-system/berth-ca"),
        (Objects::clone(hub), "berth-system/berth-hub-webhook-ca"),
        (Objects::clone(east), "berth-agent/berth-agent-webhook-ca"),
    ];
    let stored = async || futures::future::try_join_all(secrets.iter().map(|(at, name)| stored_ca(at, name))).await;
    let before = stored().await?;

    for sign in [1, -1] {
        let library = shifted_clock(hub.dir(), sign * THREE_YEARS.as_secs() as i64).await?;
        let logged = hub.server.log().len();
        hub.server.set_env("LD_PRELOAD", &library).start()?;
        eventually_eq("the hub's complaint", true, async || {
            Ok(hub.server.log()[logged..].contains("correct the wrong"))
        })
        .await;
        assert!(hub.server.page("/readyz").await.is_err_and(|error| error.to_string().contains("clock")));
        east.agent.set_env("LD_PRELOAD", &library);
        east.agent.restart().await?;
        wait_steered(east).await;
        for (before, after) in before.iter().zip(stored().await?) {
            assert_eq!(before.certificate_pem(), after.certificate_pem());
        }
    }

    // This is what is left if the API server's clock was as wrong.
    hub.server.set_env("LD_PRELOAD", "").kill();
    east.agent.set_env("LD_PRELOAD", "").kill();
    for ((cluster, secret), ca) in secrets.iter().zip(&before) {
        let (name, future) = (secret.split_once('/').unwrap().1, jiff::Timestamp::now() + THREE_YEARS);
        store_ca(cluster, secret, &ca.successor(name, future, THREE_YEARS)?).await?;
    }
    hub.server.restart().await?;
    east.agent.restart().await?;
    crate::lifecycle::connected(&east.agent).await;
    wait_steered(east).await;
    let label = json!({"metadata": {"labels": {"edited": "true"}}});
    eventually("an edit through the hub's webhooks", async || hub.patch("ManagedCluster", "east", label.clone()).await)
        .await;
    assert!(stored().await?.iter().all(|ca| ca.is_valid_at(jiff::Timestamp::now())));
    Ok(())
}
