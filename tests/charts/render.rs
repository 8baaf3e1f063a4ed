//! What the charts render for other values, and the values that they refuse.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_charts::{Chart, merge_values};
use serde_json::{Value, json};

use super::shell;
use crate::harness::*;

async fn template(chart: &str, values: &str) -> Result<Output> {
    let script = format!("helm template it deploy/berth-{chart} -n berth --set \"$1\"");
    shell(tempfile::tempdir()?.path(), &script, &[], &[values]).await
}

async fn render(chart: &str, values: &str) -> Result<Vec<Value>> {
    documents(&template(chart, values).await?.success())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
}

/// Each `verb resource` that the chart's server may do in the whole cluster.
async fn permissions(chart: &str, values: &str) -> Result<BTreeSet<String>> {
    let objects = render(chart, values).await?;
    let all = json!(objects.iter().map(|object| &object["rules"]).collect::<Vec<_>>()).to_string();
    assert!(!all.contains('*'), "a wildcard in {all}");
    let role = find(&objects, "ClusterRole", &format!("berth-{chart}")).context("no ClusterRole")?;
    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap_or_default();
    let mut permissions = BTreeSet::new();
    for rule in role["rules"].as_array().context("no rules")? {
        for resource in words(&rule["resources"]) {
            assert!(!["secrets", "configmaps", "controllerrevisions"].contains(&&*resource), "{rule}");
            let only_reads_by_name = rule["resourceNames"].is_array() && rule["verbs"] == json!(["list", "watch"]);
            assert!(resource != "leases" || only_reads_by_name, "{rule}");
            let is_narrow = rule["resourceNames"].is_array() || rule["verbs"] == json!(["list", "watch"]);
            assert!(!resource.ends_with("webhookconfigurations") || is_narrow, "{rule}");
            permissions.extend(words(&rule["verbs"]).iter().map(|verb| format!("{verb} {resource}")));
        }
    }
    Ok(permissions)
}

#[tokio::test]
async fn permissions_follow_the_mode_and_the_controllers() -> Result<()> {
    let writes =
        ["patch nodes", "patch pods", "create mutatingwebhookconfigurations", "create pods/eviction", "create pods"];
    for (mode, granted) in [("Audit", 0), ("Enforce", 3), ("Evict", 5)] {
        let permissions = permissions("agent", &format!("token=t,maxMode={mode}")).await?;
        assert_eq!(
            Vec::from_iter(writes.into_iter().filter(|write| permissions.contains(*write))),
            writes[..granted],
            "{mode}"
        );
        assert!(!permissions.contains("delete pods"), "{mode}");
    }
    let writes_ocm = |permission: &String| {
        let (verb, resource) = permission.split_once(' ').unwrap_or_default();
        !["get", "list", "watch"].contains(&verb)
            && ["managedcluster", "placement"].iter().any(|prefix| resource.starts_with(prefix))
    };
    assert!(permissions("hub", "replicas=2").await?.iter().any(writes_ocm));
    assert_eq!(permissions("hub", "controllers={policies}").await?.into_iter().find(writes_ocm), None);
    Ok(())
}

#[tokio::test]
async fn an_agent_that_may_create_pods_is_limited_to_dry_runs_where_kubernetes_can_do_that() -> Result<()> {
    for (mode, version, limited) in
        [("Evict", "v1.30.0-gke.1", true), ("Evict", "1.29.4", false), ("Enforce", "1.34.3", false)]
    {
        let script = "helm template it deploy/berth-agent -n other --set token=t,maxMode=\"$1\" --kube-version \"$2\"";
        let objects = documents(&shell(tempfile::tempdir()?.path(), script, &[], &[mode, version]).await?.success())?;
        let policy = find(&objects, "ValidatingAdmissionPolicy", "berth-agent-dry-run-only");
        let names_the_agent = |policy: &Value| policy.to_string().contains("'system:serviceaccount:other:berth-agent'");
        assert_eq!(policy.map(names_the_agent), limited.then_some(true), "{mode} on {version}");
    }
    for allowed in [false, true] {
        let objects = render("agent", &format!("token=t,allowFailClosed={allowed}")).await?;
        assert_eq!(json!(objects).to_string().contains("--allow-fail-closed"), allowed);
    }
    Ok(())
}

#[tokio::test]
async fn a_webhook_certificate_is_mounted_where_the_flag_looks() -> Result<()> {
    for (chart, values) in
        [("hub", "webhookCertificateSecret=mine"), ("agent", "token=t,webhookCertificateSecret=mine")]
    {
        let objects = render(chart, values).await?;
        let pod = &find(&objects, "Deployment", &format!("berth-{chart}")).context(chart)?["spec"]["template"]["spec"];
        let (container, volume) = (&pod["containers"][0], &pod["volumes"][0]);
        let mount = &container["volumeMounts"][0];
        assert_eq!((&mount["name"], &volume["secret"]["secretName"]), (&volume["name"], &json!("mine")));
        let flag = format!("--webhook-cert-dir={}", mount["mountPath"].as_str().context("no path")?);
        assert!(container["args"].as_array().context("no flags")?.contains(&flag.into()));
    }
    Ok(())
}

#[tokio::test]
async fn the_gateway_is_exposed_as_asked() -> Result<()> {
    let cases = [
        ("LoadBalancer", "Service", "/spec/type", json!("LoadBalancer")),
        ("NodePort", "Service", "/spec/ports/0/nodePort", json!(30443)),
        ("Ingress", "Ingress", "/spec/rules/0/host", json!("hub.example.com")),
        ("Ingress", "Ingress", "/metadata/annotations/nginx.ingress.kubernetes.io~1ssl-passthrough", json!("true")),
        ("Route", "Route", "/spec/tls/termination", json!("passthrough")),
        ("Route", "Service", "/spec/type", json!("ClusterIP")),
    ];
    for (expose, kind, pointer, expected) in cases {
        let values = format!("gateway.expose={expose},gateway.address=hub.example.com:443,gateway.nodePort=30443");
        let objects = render("hub", &values).await?;
        let object = find(&objects, kind, "berth-hub-gateway").context(expose)?;
        assert_eq!(object.pointer(pointer), Some(&expected), "{expose}");
    }
    let objects = render("hub", "controllers={placement,v1alpha1}").await?;
    assert_eq!(find(&objects, "Service", "berth-hub-gateway"), None);
    for adopts in [false, true] {
        let objects = render("hub", &format!("adoptCRDs={adopts}")).await?;
        let service = find(&objects, "Service", "berth-hub").context("no Service")?;
        assert_eq!(service["spec"]["publishNotReadyAddresses"], adopts);
    }
    Ok(())
}

#[tokio::test]
async fn an_agent_takes_an_existing_secret_and_a_proxy() -> Result<()> {
    let objects = render("agent", "existingSecret=mine,httpsProxy=http://me:word@proxy:3128,noProxy=.local").await?;
    let pod = &find(&objects, "Deployment", "berth-agent").context("no Deployment")?["spec"]["template"]["spec"];
    let from = |source| json!({"secretKeyRef": source});
    let expected = json!([
        {"name": "BERTH_TOKEN", "valueFrom": from(json!({"name": "mine", "key": "token", "optional": true}))},
        {"name": "HTTPS_PROXY", "valueFrom": from(json!({"name": "berth-agent-values", "key": "httpsProxy"}))},
        {"name": "NO_PROXY", "value": ".local"},
    ]);
    assert_eq!(pod["containers"][0]["env"], expected);
    let proxy = k8s_openapi::ByteString("http://me:word@proxy:3128".into());
    assert_eq!(
        find(&objects, "Secret", "berth-agent-values").context("no Secret")?["data"],
        json!({"httpsProxy": proxy})
    );
    assert!(!pod.to_string().contains("runAsUser"), "OpenShift refuses a fixed UID");
    Ok(())
}

#[tokio::test]
async fn wrong_values_are_refused_by_name() -> Result<()> {
    let cases = [
        ("agent", "maxMode=Evict", "berth token create"),
        ("agent", "token=t,existingSecret=s", "not both"),
        ("agent", "token=t,maxMode=evict", "maxMode"),
        ("agent", "token=t,protectedNamespaces={vault}", "protectedNamespaces"),
        ("agent", "token=t,httpsProxy=https://me:hunter2@proxy", "httpsProxy"),
        ("hub", "controllers={scheduler}", "controllers"),
        ("hub", "gateway.expose=Route", "needs gateway.address"),
        ("hub", "gateway.address=https://hub", "address"),
        ("hub", "taintAfter=soon", "taintAfter"),
    ];
    for (chart, values, words) in cases {
        let output = template(chart, values).await?;
        assert!(output.code == Some(1) && output.stderr.contains(words), "{values}: {output:#?}");
        assert!(!output.stderr.contains("hunter2"), "{output:#?}");
    }
    Ok(())
}

#[test]
fn the_charts_share_their_templates_and_the_version_of_the_binaries() -> Result<()> {
    assert_eq!(
        include_str!("../../deploy/berth-hub/templates/_common.tpl"),
        include_str!("../../deploy/berth-agent/templates/_common.tpl")
    );
    for chart in
        [include_str!("../../deploy/berth-hub/Chart.yaml"), include_str!("../../deploy/berth-agent/Chart.yaml")]
    {
        assert_eq!(documents(chart)?[0]["appVersion"], env!("CARGO_PKG_VERSION"));
    }
    Ok(())
}

#[tokio::test]
async fn the_network_values_reach_the_servers_and_the_uninstall_job() -> Result<()> {
    for (chart, token, ports) in [("hub", "", json!([8443, 8080, 9443])), ("agent", "token=t,", json!([8080, 9443]))] {
        let name = format!("berth-{chart}");
        let plain = render(chart, &format!("{token}replicas=2")).await?;
        let pod = &find(&plain, "Deployment", &name).context("no Deployment")?["spec"]["template"]["spec"];
        let keys = Value::from_iter(
            pod["topologySpreadConstraints"]
                .as_array()
                .unwrap()
                .iter()
                .map(|constraint| constraint["topologyKey"].clone()),
        );
        assert_eq!(keys, json!(["kubernetes.io/hostname"]), "every node has each key");
        assert!(pod["hostNetwork"].is_null() && find(&plain, "NetworkPolicy", &name).is_none());

        let values = "hostNetwork=true,networkPolicy.enabled=true,networkPolicy.metricsFrom[0].ipBlock.cidr=10.0.0.0/8";
        let objects = render(chart, &format!("{token}{values}")).await?;
        let deployment = &find(&objects, "Deployment", &name).context("no Deployment")?["spec"];
        assert_eq!(deployment["template"]["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
        assert_eq!(deployment["strategy"]["rollingUpdate"]["maxSurge"], 0);
        let policy = &find(&objects, "NetworkPolicy", &name).context("no NetworkPolicy")?["spec"];
        let rules = policy["ingress"].as_array().context("no ingress")?;
        assert_eq!(Value::from_iter(rules.iter().map(|rule| rule["ports"][0]["port"].clone())), ports);
        assert!(rules.iter().all(|rule| rule["from"].is_array() == (rule["ports"][0]["port"] == 8080)), "{policy}");
        let of_job = find(&objects, "NetworkPolicy", &format!("{name}-uninstall")).context("none for the Job")?;
        assert_eq!([&policy["egress"], &of_job["spec"]["egress"]], [&json!([{}]); 2]);
    }
    Ok(())
}

#[tokio::test]
async fn the_commands_render_what_helm_renders() -> Result<()> {
    let common = json!({
        "image": {"repository": "r.example:5000/a", "tag": "1@sha256:ab", "pullSecrets": ["pull"]},
        "replicas": 1, "hostNetwork": true, "webhookCertificateSecret": "mine", "listenAddress": "[::]",
        "networkPolicy": {"enabled": true, "metricsFrom": [{"podSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
        "serviceMonitor": {"enabled": true, "labels": {"a": "b"}},
        "extraArgs": ["--stale-after=9s"], "extraEnv": [{"name": "A", "value": "it's \"yes\": no"}],
        "resources": {"requests": {"cpu": null}}, "priorityClassName": "high", "nodeSelector": {"a": "true"},
        "tolerations": [{"operator": "Exists"}], "podAnnotations": {"a": "1"},
    });
    let with_common = |mut values| {
        merge_values(&mut values, &common);
        values
    };
    let gateway =
        |expose| json!({"expose": expose, "address": "hub.example:443", "nodePort": 30443, "annotations": {"a": "b"}});
    let cases = [
        (Chart::Agent, "v1.28.0", json!({"existingSecret": "t", "maxMode": "Evict"})),
        (Chart::Agent, "v1.34.3", json!({"token": "t", "maxMode": "Audit", "importNamespaces": ["a"]})),
        (
            Chart::Agent,
            "v1.30.1-gke.1",
            with_common(json!({
                "token": "t", "clusterName": "east", "maxMode": "Evict", "protectNamespaces": ["a", "b-*"], "allowLabels": ["a"],
                "allowFailClosed": true, "httpsProxy": "http://p.example:1", "noProxy": "a,b",
                "importNamespaces": ["a", "b", "a"], "importValues": {"replicas": 1},
            })),
        ),
        (Chart::Hub, "v1.34.3", json!({})),
        (Chart::Hub, "v1.34.3", json!({"controllers": ["placement"], "adoptCRDs": true, "strictOCM": true})),
        (Chart::Hub, "v1.34.3", json!({"gateway": gateway("Route"), "createPolicyNamespaces": false})),
        (Chart::Hub, "v1.34.3", json!({"gateway": gateway("NodePort"), "policyNamespaces": ["a", "own"]})),
        (
            Chart::Hub,
            "v1.29.0",
            with_common(json!({"gateway": gateway("Ingress"), "agentImage": "a:1", "importKlusterlets": true})),
        ),
    ];
    for (chart, version, values) in cases {
        let dir = tempfile::tempdir()?;
        std::fs::write(dir.path().join("values.json"), values.to_string())?;
        let script = r#"helm template "$1" "deploy/$1" -n own --no-hooks --kube-version "$2" -f "$HOME/values.json""#;
        let mut of_helm = documents(&shell(dir.path(), script, &[], &[chart.name(), version]).await?.success())?;
        // Helm adds these marks as it installs.
        let marks = json!({"labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": chart.name(), "meta.helm.sh/release-namespace": "own"}});
        of_helm.iter_mut().for_each(|object| merge_values(&mut object["metadata"], &marks));

        let mut ours = berth_charts::Release { chart, namespace: "own".into(), values: values.clone() }
            .render(Some(version), None)?;
        assert_eq!(ours.remove(0)["metadata"]["name"], "own");
        for objects in [&mut ours, &mut of_helm] {
            objects.sort_by_key(|object| berth_sandbox::identify(object).ok());
        }
        assert_eq!(ours.len(), of_helm.len(), "{values}");
        ours.iter().zip(&of_helm).for_each(|(ours, of_helm)| assert_eq!(ours, of_helm, "{values}"));
    }
    Ok(())
}
