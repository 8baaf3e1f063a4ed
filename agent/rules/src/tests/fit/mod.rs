//! Builders for the tests of the fit check. `tests/oracle` compares the same rules with the real scheduler.

mod claims;
mod drivers;
mod filters;
mod requests;
mod reservations;
mod taints;

use super::*;
use crate::fit::{NoFit, NodeObstacle, Occupancy, eventual_fit};

const OTHER: &str = "metadata: {ownerReferences: null, labels: {app: other}}";
const ELSEWHERE: &str = "metadata: {namespace: else}";
const CLAIM: &str = "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}";

fn cpu(amount: &str) -> String {
    format!("spec: {{containers: [{{name: c, resources: {{requests: {{cpu: '{amount}'}}}}}}]}}")
}

fn affinity(kind: &str, key: &str, app: &str, more: &str) -> String {
    let term = format!("{{topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}, {more}}}");
    format!("spec: {{affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}}}")
}

fn spread(key: &str, more: &str) -> String {
    let selector = "labelSelector: {matchLabels: {app: web}}, whenUnsatisfiable: DoNotSchedule";
    format!("spec: {{topologySpreadConstraints: [{{topologyKey: {key}, maxSkew: 1, {selector}, {more}}}]}}")
}

fn in_zone(zone: &str) -> String {
    format!(
        "spec: {{nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: [{{key: zone, operator: In, values: [{zone}]}}]}}]}}}}}}"
    )
}

fn on_both(patches: &[&str]) -> World {
    World::new().namespace("else", "{}").pod("a", "infra-a", patches).pod("b", "infra-b", patches)
}

/// The summary of the pod `mover`, which runs on the worker, as the policy would steer it.
fn mover(patches: &[&str]) -> Pod {
    Summariser::default().summarise(&pod("mover", "worker", &[&[STEERED], patches].concat())).unwrap()
}

fn nearest_miss<'a>(verdict: Result<&'a Node, NoFit<'a>>) -> Result<&'a str, NodeObstacle<'a>> {
    verdict.map(|node| node.name.as_str()).map_err(|no_fit| *no_fit.0.keys().next_back().unwrap())
}

/// A name, a cluster, the patch that makes the pod, and the node that fits or the nearest miss.
type Case = (&'static str, World, String, Result<&'static str, NodeObstacle<'static>>);

/// Checks the fit of each case's pod, and that the webhook gives up on it for the same reason or not at all.
fn check(cases: impl IntoIterator<Item = Case>) {
    for (case, world, patch, expected) in cases {
        let cluster = &world.cluster;
        let pod = mover(&[&patch]);
        assert_eq!(nearest_miss(Occupancy::of(cluster).fit(&pod, &pod.constraints)), expected, "{case}");

        use NodeObstacle::{Labels, MissingDriver, NoVolume, SpreadKey, Taint, Volume};
        let lasting = expected.err().filter(|obstacle| {
            matches!(obstacle, Labels | Taint(_) | Volume(_) | NoVolume(_) | SpreadKey(_) | MissingDriver(_))
        });
        assert_eq!(nearest_miss(eventual_fit(cluster, &pod, &pod.constraints)).err(), lasting, "steering: {case}");
    }
}

fn tainted(key: &str, value: &str) -> World {
    World::new().infra(&format!("spec: {{taints: [{{key: '{key}', value: '{value}', effect: NoSchedule}}]}}"))
}

/// A cluster whose only infra node is `infra-a`.
fn one_node() -> World {
    let mut world = World::new();
    world.cluster.nodes.remove("infra-b");
    world
}

const NOMINATED: &str = "status: {nominatedNodeName: infra-a}";
const PORT: &str = "spec: {containers: [{name: c, ports: [{containerPort: 1, hostPort: 80}]}]}";

const DRIVER: &str = "disk.example.com";
const EBS: &str = "ebs.csi.aws.com";

fn mounting(volumes: &[&str]) -> String {
    let volumes = volumes.iter().enumerate().map(|(index, source)| format!("{{name: v{index}, {source}}}"));
    format!("spec: {{volumes: [{}]}}", Vec::from_iter(volumes).join(", "))
}

fn claimed(claim: &str) -> String {
    format!("persistentVolumeClaim: {{claimName: {claim}}}")
}

fn ephemeral(class: &str) -> String {
    let spec = format!("accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 2Gi}}}}, {class}");
    format!("ephemeral: {{volumeClaimTemplate: {{spec: {{{spec}}}}}}}")
}

fn csi(handle: &str) -> String {
    format!("spec: {{csi: {{driver: {DRIVER}, volumeHandle: {handle}}}}}")
}

impl World {
    /// Adds a claim, and a volume of the same name that it is bound to.
    fn bound(self, name: &str, volume: &str) -> Self {
        let claim = format!("spec: {{volumeName: {name}, accessModes: [ReadWriteMany]}}");
        self.object("PersistentVolumeClaim", &format!("app/{name}"), &claim).object("PersistentVolume", name, volume)
    }

    /// Gives the node a CSINode with one driver.
    fn with_driver(self, node: &str, driver: &str, more: &str) -> Self {
        self.object("CSINode", node, &format!("spec: {{drivers: [{{name: {driver}, nodeID: id, {more}}}]}}"))
    }

    /// Adds the class `fast`, which waits for its first consumer unless `patch` says otherwise.
    fn class(self, patch: &str) -> Self {
        let class = json!({"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
        self.object("StorageClass", "fast", &patched::<Value>(class, &[patch]).to_string())
    }

    /// Adds the claim `data` of the class `fast`, which has no volume yet.
    fn unbound(self, patch: &str) -> Self {
        let spec = json!({
            "storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}},
        });
        self.object("PersistentVolumeClaim", "app/data", &patched::<Value>(json!({"spec": spec}), &[patch]).to_string())
    }

    /// Adds an Available volume of the class `fast` in one zone.
    fn offer(self, name: &str, zone: &str, patch: &str) -> Self {
        let spec =
            json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}});
        let volume: Value = patched(json!({"spec": spec, "status": {"phase": "Available"}}), &[&in_zone(zone), patch]);
        self.object("PersistentVolume", name, &volume.to_string())
    }
}

const NO_DRIVERS: &str = "spec: {drivers: null}";
const NO_PROVISIONER: &str = "provisioner: kubernetes.io/no-provisioner";

fn allowing(zones: &str) -> String {
    format!("allowedTopologies: [{{matchLabelExpressions: [{{key: zone, values: [{zones}]}}]}}]")
}
