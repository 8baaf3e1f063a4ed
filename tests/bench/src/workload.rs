//! Nodes and pods of the size and shape that a production cluster has.

use serde_json::{Value, json};

/// The label and the taint of the nodes that the policies send pods to.
pub const POOL: &str = "example.com/pool";
pub const REPLICAS: usize = 5;
/// One workload in this many is on the wrong nodes.
pub const MISPLACED: usize = 20;
const TIME: &str = "2026-01-01T00:00:00Z";

pub fn node_name(node: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", node / 250, node % 250)
}

/// Every tenth node is outside the pool.
fn is_in_pool(node: usize) -> bool {
    !node.is_multiple_of(10)
}

fn digest(seed: usize) -> String {
    berth_runtime::pki::sha256_hex(&seed.to_le_bytes())
}

/// With the 50 images that a kubelet lists.
pub fn node(node: usize) -> Value {
    let (name, zone) = (node_name(node), format!("eu-west-1{}", ["a", "b", "c"][node % 3]));
    let labels = json!({
        "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/instance-type": "m6i.8xlarge", "node.kubernetes.io/instance-type": "m6i.8xlarge",
        "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "kubernetes.io/hostname": name,
        "failure-domain.beta.kubernetes.io/region": "eu-west-1", "failure-domain.beta.kubernetes.io/zone": zone,
        "topology.kubernetes.io/region": "eu-west-1", "topology.kubernetes.io/zone": zone,
        "topology.ebs.csi.aws.com/zone": zone, "node-role.kubernetes.io/worker": "",
        POOL: if is_in_pool(node) { "apps" } else { "other" },
    });
    let taints = is_in_pool(node).then(|| json!([{"key": POOL, "value": "apps", "effect": "NoSchedule"}]));
    let amounts = json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "200Gi", "pods": "110",
        "hugepages-1Gi": "0", "hugepages-2Mi": "0"});
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    let conditions = conditions.map(|(kind, status)| {
        json!({"type": kind, "status": status, "reason": format!("Kubelet{kind}"), "message": "as the kubelet last saw it",
            "lastHeartbeatTime": TIME, "lastTransitionTime": TIME})
    });
    let images = Vec::from_iter((node..node + 50).map(|image| {
        let repository = format!("registry.example.com/shop/service-{image}");
        json!({"names": [format!("{repository}@sha256:{}", digest(image)), format!("{repository}:1.4.2")], "sizeBytes": 1 << 28})
    }));
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///{zone}/i-{}", &digest(node)[..17]), "taints": taints},
        "status": {"capacity": amounts, "allocatable": amounts, "conditions": conditions, "images": images},
    })
}

/// One Deployment's ReplicaSet. No two have the same labels, and their requests vary.
pub struct Workload {
    pub number: usize,
    pub namespace: String,
}

impl Workload {
    fn app(&self) -> String {
        format!("checkout-{}", self.number)
    }

    fn hash(&self) -> String {
        digest(self.number)[..10].into()
    }

    fn name(&self) -> String {
        format!("{}-{}", self.app(), self.hash())
    }

    fn image(&self) -> String {
        format!("registry.example.com/shop/{}@sha256:{}", self.app(), digest(self.number))
    }

    pub fn replica_set(&self, replicas: usize) -> Value {
        let template = self.template();
        let selector = json!({"matchLabels": {"app.kubernetes.io/name": self.app(), "pod-template-hash": self.hash()}});
        json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet",
            "metadata": {"name": self.name(), "namespace": self.namespace, "labels": template["metadata"]["labels"]},
            "spec": {"replicas": replicas, "selector": selector, "template": template},
        })
    }

    /// As its ReplicaSet submits it.
    pub fn pod(&self, owner_uid: &Value, replica: usize) -> Value {
        let mut pod = self.template();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        let metadata = &mut pod["metadata"];
        metadata["namespace"] = json!(self.namespace);
        metadata["name"] = json!(format!("{}-{replica:05}", self.name()));
        metadata["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": self.name(),
            "uid": owner_uid, "controller": true, "blockOwnerDeletion": true}]);
        pod
    }

    /// On one of a cluster's `nodes`. Unless it is misplaced, it is as the webhook would have left it.
    pub fn bound_pod(&self, owner_uid: &Value, replica: usize, nodes: usize) -> Value {
        let (mut pod, is_steered) = (self.pod(owner_uid, replica), !self.number.is_multiple_of(MISPLACED));
        let hosts = Vec::from_iter((0..nodes).filter(|node| is_in_pool(*node) == is_steered));
        pod["spec"]["nodeName"] = node_name(hosts[(self.number * REPLICAS + replica) % hosts.len()]).into();
        if is_steered {
            pod["spec"]["nodeSelector"] = json!({POOL: "apps"});
            pod["spec"]["tolerations"] = json!([{"key": POOL, "operator": "Exists"}]);
            pod["metadata"]["annotations"]["berth.dev/placed-by"] = "berth-policies/apps".into();
            pod["metadata"]["annotations"]["berth.dev/unsteered"] = "{}".into();
        }
        pod
    }

    /// What a kubelet says of a running pod.
    pub fn status(&self) -> Value {
        let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
        json!({
            "phase": "Running", "hostIP": "10.0.0.1", "podIP": "10.128.0.1", "startTime": TIME,
            "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": TIME})),
            "containerStatuses": [{"name": "main", "ready": true, "started": true, "restartCount": 0,
                "image": self.image(), "imageID": self.image(), "containerID": format!("cri-o://{}", digest(self.number)),
                "state": {"running": {"startedAt": TIME}}}],
        })
    }

    fn template(&self) -> Value {
        let (app, number) = (self.app(), self.number);
        let labels = json!({"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": self.namespace,
            "app.kubernetes.io/version": format!("1.{}.0", number % 40), "app.kubernetes.io/managed-by": "Helm",
            "pod-template-hash": self.hash()});
        let annotations = json!({"prometheus.io/scrape": "true", "checksum/config": digest(number)});
        let env = (0..16).map(
            |number| json!({"name": format!("SHOP_SETTING_{number}"), "value": format!("https://{app}.example.com/{number}")}),
        );
        let probe = |path| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 10});
        let mounts =
            ["config", "tls", "token"].map(|name| json!({"name": name, "mountPath": format!("/etc/shop/{name}")}));
        let container = json!({
            "name": "main", "image": self.image(), "args": ["serve", "--config=/etc/shop/config/shop.yaml"],
            "env": Vec::from_iter(env), "ports": [{"name": "http", "containerPort": 8080}], "volumeMounts": mounts,
            "resources": {"limits": {"memory": "2Gi"}, "requests":
                {"cpu": format!("{}m", 50 + number % 20 * 25), "memory": format!("{}Mi", 128 + number % 13 * 64)}},
            "livenessProbe": probe("/healthz"), "readinessProbe": probe("/readyz"),
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let volumes = json!([
            {"name": "config", "configMap": {"name": app}},
            {"name": "tls", "secret": {"secretName": app}},
            {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}},
                {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}]}},
        ]);
        let mut spec = json!({"containers": [container], "volumes": volumes, "serviceAccountName": app});
        if number.is_multiple_of(4) {
            let apart = json!({"topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": {"app.kubernetes.io/name": app}}});
            spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
        }
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
    }
}
