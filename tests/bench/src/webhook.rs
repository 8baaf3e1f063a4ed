//! The time that a real agent takes to answer for a new pod, as the API server sees it: over a kept TLS connection.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::{ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration};
use kube::{Api, Client, Config, api::PostParams, core::Request};
use serde_json::{Value, json};

use crate::{
    measure::{Figures, percentile},
    member::{Member, each, of_kind},
    workload::{POOL, Workload},
};

#[derive(clap::Args)]
pub struct Options {
    /// Half are Exclusive, each for a namespace of its own, and half Additive. The pods go to all namespaces in turn
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(2..))]
    policies: u16,
    /// How many of the Additive policies apply to each pod
    #[arg(long, default_value_t = 3)]
    additive_per_pod: usize,
    #[arg(long, default_value_t = 500)]
    nodes: usize,
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
}

pub async fn run(options: Options, figures: &mut Figures) -> Result<()> {
    let (member, pairs) = (Member::start().await?, usize::from(options.policies / 2));
    let (policies, additive_per_pod) = (2 * pairs, options.additive_per_pod.min(pairs));
    member.add_nodes(options.nodes).await?;
    let namespaces = member.add_namespaces(pairs, json!({"tenant": "true"})).await?;
    each(pairs, async |number| {
        let labels = json!({"tenant": "true", "kubernetes.io/metadata.name": namespaces[number]});
        let pods = json!({"matchExpressions": [{"key": "app.kubernetes.io/name", "operator": "Exists"}]});
        let target = json!({"namespaces": {"selector": {"matchLabels": labels}}, "podSelector": pods});
        member.place(&namespaces[number], "Enforce", target).await?;
        let apps = (number..number + additive_per_pod).map(|app| format!("checkout-{}", app % pairs));
        member.apply_policy("NodePlacement", &format!("adds-{number}"), additive(number, apps.collect())).await
    })
    .await?;
    let mut reviews = Vec::new();
    for (number, namespace) in namespaces.iter().enumerate() {
        reviews.push(review(&member, &Workload { number, namespace: namespace.clone() }).await?);
    }
    let in_force = |report: &_| of_kind(report, "NodePlacement").filter(|policy| policy.compliant).count() == policies;
    member.wait("every policy to be in force", in_force).await?;

    let (client, path) = connect(&member).await?;
    let mut samples = Vec::new();
    for (review, namespace) in reviews.iter().zip(&namespaces).cycle().take(options.requests as usize) {
        let request = Request::new(&path).create(&PostParams::default(), review.clone())?;
        let started = Instant::now();
        let answer = client.request_text(request).await?;
        samples.push(started.elapsed());
        check(&answer, namespace, additive_per_pod)?;
    }
    figures.note("JSON of each AdmissionReview", reviews[0].len() as f64 / 1e3, "kB");
    figures.note(&format!("Pod webhook, {policies} policies, median"), percentile(&mut samples, 50), "ms");
    figures.at_most("  99th percentile", percentile(&mut samples, 99), 2.0, "ms");
    figures.note("  slowest, which may include the handshake", percentile(&mut samples, 100), "ms");
    Ok(())
}

/// An Additive policy for these apps in any team's namespace. It avoids some nodes, or prefers some and tolerates a taint.
fn additive(number: usize, apps: Vec<String>) -> Value {
    let pods = json!({"matchExpressions": [{"key": "app.kubernetes.io/name", "operator": "In", "values": apps}]});
    let target = json!({"namespaces": {"names": ["team-*"]}, "resources": ["memory"], "podSelector": pods});
    let mut spec = json!({"mode": "Enforce", "combine": "Additive", "targets": [target]});
    let key = format!("example.com/dedicated-{number}");
    if number.is_multiple_of(2) {
        spec["avoidNodes"] = json!({"matchLabels": {key: "true"}});
    } else {
        let term = json!({"weight": 1, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}});
        spec["nodeAffinity"] = json!({"preferredDuringSchedulingIgnoredDuringExecution": [term]});
        spec["tolerations"] = json!([{"key": key, "operator": "Exists"}]);
    }
    spec
}

/// A review of a pod with the API server's defaults and `managedFields`. It is made where no policy applies.
async fn review(member: &Member, workload: &Workload) -> Result<Vec<u8>> {
    let uid = json!("6f1c2a34-0b7d-4c58-9a11-52e0d3b7c9f4");
    let mut pod = workload.pod(&uid, 0);
    pod["metadata"]["namespace"] = "default".into();
    let mut pod = member.cluster.create(&pod).await?;
    pod["metadata"]["namespace"] = json!(workload.namespace);
    let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
    let resource = json!({"group": "", "version": "v1", "resource": "pods"});
    let request = json!({
        "uid": uid, "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
        "name": pod["metadata"]["name"], "namespace": workload.namespace, "operation": "CREATE", "dryRun": false,
        "userInfo": {"username": "system:serviceaccount:kube-system:replicaset-controller"}, "object": pod,
    });
    Ok(serde_json::to_vec(
        &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}),
    )?)
}

/// A client that trusts the CA which the agent has registered, and the secret path of its webhook for pods.
async fn connect(member: &Member) -> Result<(Client, String)> {
    let registered = Api::<MutatingWebhookConfiguration>::all(member.cluster.client()).get("berth-agent").await?;
    let pods = registered.webhooks.into_iter().flatten().next().context("no webhook is registered")?.client_config;
    let server = format!("https://{}", member.agent.port);
    let path = pods.url.as_ref().and_then(|url| url.strip_prefix(&server)).context("the webhook has another URL")?;
    let cluster = json!({"server": server, "certificate-authority-data": pods.ca_bundle});
    let file = json!({"current-context": "agent", "clusters": [{"name": "agent", "cluster": cluster}],
        "contexts": [{"name": "agent", "context": {"cluster": "agent"}}]});
    let mut config = Config::from_custom_kubeconfig(serde_json::from_value(file)?, &Default::default()).await?;
    config.proxy_url = None;
    Ok((Client::try_from(config)?, path.into()))
}

/// Fails unless the answer sends the pod to the pool, in the name of so many Additive policies and its namespace's.
fn check(answer: &str, namespace: &str, additive: usize) -> Result<()> {
    let patch = serde_json::from_str::<Value>(answer)?["response"]["patch"].take();
    // The API server takes bytes as base64 or as a list.
    let bytes =
        serde_json::from_value(patch.clone()).or_else(|_| serde_json::from_value(patch).map(|ByteString(bytes)| bytes));
    let patch: Vec<Value> = serde_json::from_slice(&bytes.with_context(|| format!("no patch in {answer}"))?)?;
    let sets = |path: &str, value: Value| {
        patch.iter().any(|operation| operation["path"] == path && operation["value"] == value)
    };
    let placed_by = patch.iter().find(|operation| operation["path"] == "/metadata/annotations/berth.dev~1placed-by");
    let placed_by = placed_by.and_then(|operation| operation["value"].as_str()).unwrap_or_default();
    ensure!(
        sets("/spec/nodeSelector", json!({POOL: "apps"}))
            && sets("/spec/tolerations/-", json!({"key": POOL, "operator": "Exists"}))
            && placed_by.ends_with(&format!("berth-policies/{namespace}"))
            && placed_by.matches("/adds-").count() == additive,
        "a pod in {namespace} got the patch {patch:?}"
    );
    Ok(())
}
