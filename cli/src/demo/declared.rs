//! The third scenario: what a HostedCluster, a Subscription and a MachineSet declare reaches every pod and node.

use anyhow::{Result, ensure};
use berth_crds::berth::PolicyReport;
use berth_sandbox::{Objects, condition, wait_for};

use super::context::{Demo, WAIT_TIMEOUT};
use super::screen::{print_line, text};
use crate::audit::{self, ClusterSnapshot, Policies};
use crate::output::Tone;

const OBJECTS: [&str; 3] = [
    include_str!("../../../examples/hosted-control-plane/cluster.yaml"),
    include_str!("../../../examples/operators/cluster.yaml"),
    include_str!("../../../examples/machine-labels/cluster.yaml"),
];
const POLICIES: [&str; 3] = [
    include_str!("../../../examples/hosted-control-plane/policy.yaml"),
    include_str!("../../../examples/operators/policy.yaml"),
    include_str!("../../../examples/machine-labels/policy.yaml"),
];
/// The namespaces of those objects, and the number of pods in each.
const PODS: [(&str, usize); 2] = [("clusters-demo", 3), ("openshift-operators", 1)];

pub async fn play(demo: &Demo) -> Result<()> {
    let screen = &demo.screen;
    let (name, cluster) = &demo.clusters[0];
    screen.step(&format!("In {name}, a hosted control plane, an operator and a MachineSet are not as declared"));
    for objects in OBJECTS {
        cluster.load(berth_sandbox::documents(objects)?).await?;
    }
    pods(cluster).await?;
    let before = inspect(cluster).await?;
    audit::describe(&before).iter().for_each(|line| print_line(format!("   {line}").trim_end()));
    print_line("");
    screen.check(faults(&before) == 5, &format!("`berth audit` finds {} faults", faults(&before)))?;

    screen.step("Three policies pass on what was declared");
    for manifests in POLICIES {
        let policy = demo.hub.apply(manifests).await?.pop().unwrap_or_default();
        let (kind, name) = berth_sandbox::identify(&policy)?;
        wait_for(&format!("{name} to be Compliant"), WAIT_TIMEOUT, async || {
            let policy = demo.hub.get(&kind, &name).await?;
            ensure!(condition(&policy, "Compliant")["status"] == "True", "{:#}", policy["status"]);
            Ok(())
        })
        .await?;
        screen.confirmed(&format!("{} {name} is Compliant", text(&policy["kind"])));
    }
    let rows = pods(cluster).await?.into_iter().map(|[namespace, pod, node]| [name.clone(), namespace, pod, node]);
    let rows: Vec<_> = rows.map(|row| (Tone::Good, row)).collect();
    let on_infra = rows.iter().all(|(_, [.., node])| node.starts_with("infra-"));
    print_line("");
    screen.table(["CLUSTER", "NAMESPACE", "POD", "NODE"], rows);
    print_line("");
    screen.check(on_infra, "The control plane and the operator run on infra nodes")?;
    let labelled = cluster.select("Node", "", "example.com/team=payments").await?;
    let labelled: Vec<_> = labelled.iter().map(|node| text(&node["metadata"]["name"])).collect();
    let claim = format!("{} have the label example.com/team=payments", labelled.join(" and "));
    screen.check(labelled == ["worker-1", "worker-2"], &claim)?;
    screen.check(faults(&inspect(cluster).await?) == 0, "`berth audit` finds none")
}

async fn inspect(cluster: &Objects) -> Result<Vec<PolicyReport>> {
    let policies = Policies::declared_intent();
    let objects = policies.fetch(&crate::access::Reader::new(cluster.client(), None), &Some).await?;
    ClusterSnapshot::new(&objects).audit(&policies)
}

fn faults(reports: &[PolicyReport]) -> usize {
    reports.iter().flat_map(|report| &report.findings).filter(|finding| audit::is_fault(finding)).count()
}

/// Each pod's namespace, name and node, once all are Ready.
async fn pods(cluster: &Objects) -> Result<Vec<[String; 3]>> {
    wait_for("the pods to be Ready", WAIT_TIMEOUT, async || {
        let mut rows = Vec::new();
        for (namespace, wanted) in PODS {
            let pods = cluster.list("Pod", namespace).await?;
            let ready = pods.iter().filter(|pod| condition(pod, "Ready")["status"] == "True").count();
            ensure!((pods.len(), ready) == (wanted, wanted), "{ready} of {} pods in {namespace}", pods.len());
            let row = |pod: &serde_json::Value| {
                [namespace.into(), text(&pod["metadata"]["name"]), text(&pod["spec"]["nodeName"])]
            };
            rows.extend(pods.iter().map(row));
        }
        Ok(rows)
    })
    .await
}
