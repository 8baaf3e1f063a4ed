//! A case in the making: the plain cluster that every case starts from, and the builders that themes change it with.

use std::ops::Range;

use serde_json::{Value, json};

use super::policies::Policies;
use super::{Case, EVICTED, REPLACEMENT, merge, push};
use crate::random::Random;

pub const ZONES: [&str; 3] = ["a", "b", "c"];
/// The priority of most pods. A theme may give a pod the one below or above.
pub const USUAL_PRIORITY: usize = 1;
/// The value is never stored. It tells the loader to delete the object.
pub const DELETED: &str = "2026-01-01T00:00:00Z";

pub struct Draft {
    pub random: Random,
    /// Such as `c17`. It is also the name of the replacement's namespace.
    pub name: String,
    /// The first is the worker on which the evicted pod runs.
    pub nodes: Vec<Value>,
    /// One for each node. Those that no theme fills in are left out.
    pub csi_nodes: Vec<Value>,
    pub pods: Vec<Value>,
    /// Everything but nodes, CSINodes and pods.
    pub objects: Vec<Value>,
    pub template: Value,
    pub provisioned: Vec<Value>,
    pub policies: Option<Policies>,
    names_given: usize,
}

impl Draft {
    pub fn new(number: u64, random: Random) -> Self {
        let name = format!("c{number}");
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let (nodes, csi_nodes, pods, template, provisioned, policies, names_given) = Default::default();
        let mut draft = Self {
            random,
            name,
            nodes,
            csi_nodes,
            pods,
            objects: vec![namespace],
            template,
            provisioned,
            policies,
            names_given,
        };

        draft.add_node("worker");
        for _ in 0..=draft.random.below(4) {
            draft.add_node("infra");
        }
        for node in draft.all_nodes() {
            for _ in 0..draft.random.below(2) {
                let millicores = draft.random.pick(&[100, 250, 500]);
                draft.add_pod(Some(node), cpu(millicores));
            }
        }
        let millicores = draft.random.pick(&[250, 500, 1000]);
        draft.template = draft.pod(REPLACEMENT, cpu(millicores));
        merge(&mut draft.template, json!({"metadata": {"labels": {"app": "web", "revision": "2"}}}));
        // Now and then the evicted pod's own node is a candidate too.
        if draft.random.percent(90) {
            draft.template["spec"]["nodeSelector"]["pool"] = json!("infra");
        }
        draft
    }

    fn add_node(&mut self, pool: &str) {
        let name = self.new_name(pool);
        let labels = json!({
            "case": self.name, "pool": pool, self.key("host"): name, self.key("zone"): self.random.pick(&ZONES),
        });
        let allocatable = json!({"cpu": self.random.pick(&["2", "4"]), "memory": "8Gi", "pods": "110"});
        self.nodes.push(json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
            "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        self.csi_nodes.push(Value::Null);
    }

    pub fn all_nodes(&self) -> Range<usize> {
        0..self.nodes.len()
    }

    pub fn infra_nodes(&self) -> Range<usize> {
        1..self.nodes.len()
    }

    pub fn any_infra_node(&mut self) -> usize {
        1 + self.random.below(self.nodes.len() - 1)
    }

    pub fn node_name(&self, node: usize) -> Value {
        self.nodes[node]["metadata"]["name"].clone()
    }

    pub fn zone_of(&self, node: usize) -> Value {
        self.nodes[node]["metadata"]["labels"][self.key("zone")].clone()
    }

    pub fn label_node(&mut self, node: usize, key: &str, value: impl Into<Value>) {
        self.nodes[node]["metadata"]["labels"][key] = value.into();
    }

    /// A label key that only this case's nodes have, so that no topology domain spans two cases.
    pub fn key(&self, name: &str) -> String {
        format!("{}.example.com/{name}", self.name)
    }

    /// A name that no other object of any case has.
    pub fn new_name(&mut self, kind: &str) -> String {
        self.names_given += 1;
        format!("{}-{kind}-{}", self.name, self.names_given)
    }

    fn pod(&mut self, name: &str, patch: Value) -> Value {
        let labels = json!({"app": self.random.pick(&["web", "db"]), "revision": self.random.pick(&["1", "2"])});
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": self.name, "labels": labels},
            "spec": {"containers": [{"name": "main", "image": "main"}], "nodeSelector": {"case": self.name}},
        });
        merge(&mut pod, priority(USUAL_PRIORITY));
        merge(&mut pod, patch);
        pod
    }

    /// Adds a pod that runs on a node, or one that waits for an infra node.
    pub fn add_pod(&mut self, node: Option<usize>, patch: Value) -> &mut Value {
        let name = self.new_name("pod");
        let mut pod = self.pod(&name, patch);
        match node {
            Some(node) => pod["spec"]["nodeName"] = self.node_name(node),
            None => pod["spec"]["nodeSelector"]["pool"] = json!("infra"),
        }
        self.pods.push_mut(pod)
    }

    /// Adds a pod that has one volume.
    pub fn add_pod_with_volume(&mut self, node: Option<usize>, mut source: Value) -> &mut Value {
        source["name"] = json!("data");
        self.add_pod(node, json!({"spec": {"volumes": [source]}}))
    }

    /// Gives the replacement one more volume, and returns the volume's name.
    pub fn mount(&mut self, mut source: Value) -> String {
        let name = self.new_name("mount");
        source["name"] = json!(name);
        push(&mut self.template["spec"]["volumes"], source);
        name
    }

    /// The node's CSINode, which is made if there is none.
    pub fn csi_node(&mut self, node: usize) -> &mut Value {
        if self.csi_nodes[node].is_null() {
            self.csi_nodes[node] = json!({
                "apiVersion": "storage.k8s.io/v1", "kind": "CSINode",
                "metadata": {"name": self.node_name(node)}, "spec": {"drivers": []},
            });
        }
        &mut self.csi_nodes[node]
    }

    /// The entry of a driver in the node's CSINode, which is added if there is none.
    pub fn register(&mut self, node: usize, driver: &str) -> &mut Value {
        let drivers = self.csi_node(node)["spec"]["drivers"].as_array_mut().expect("a CSINode is made with a list");
        match drivers.iter().position(|entry| entry["name"] == driver) {
            Some(index) => &mut drivers[index],
            None => drivers.push_mut(json!({"name": driver, "nodeID": "id"})),
        }
    }

    /// Invents a CSI driver that runs on every node.
    pub fn new_driver(&mut self) -> String {
        let driver = format!("{}.example.com", self.new_name("driver"));
        for node in self.all_nodes() {
            self.register(node, &driver);
        }
        driver
    }

    /// Adds a claim, and returns the volume source with which a pod uses it.
    pub fn add_claim(&mut self, patch: Value) -> Value {
        let name = self.new_name("claim");
        let mut claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": self.name},
            "spec": claim_spec(""),
        });
        merge(&mut claim, patch);
        self.objects.push(claim);
        json!({"persistentVolumeClaim": {"claimName": name}})
    }

    /// A PersistentVolume that is not yet part of the case. `patch` must give it a source.
    pub fn volume(&mut self, patch: Value) -> Value {
        let mut volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": self.new_name("volume")},
            "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}},
        });
        merge(&mut volume, patch);
        volume
    }

    /// Adds a volume and a claim that is bound to it, and returns the volume source with which a pod uses them.
    pub fn add_bound_claim(&mut self, volume: Value) -> Value {
        let volume = self.volume(volume);
        let mut claim = bound_to(&volume);
        claim["spec"]["accessModes"] = volume["spec"]["accessModes"].clone();
        self.objects.push(volume);
        self.add_claim(claim)
    }

    /// A patch that makes a volume one of this driver's.
    pub fn of_driver(&mut self, driver: &str) -> Value {
        json!({"spec": {"csi": {"driver": driver, "volumeHandle": self.new_name("handle")}}})
    }

    /// Adds a class that waits for its first consumer unless `patch` says otherwise, and returns its name.
    pub fn add_class(&mut self, provisioner: &str, patch: Value) -> String {
        let name = self.new_name("class");
        let mut class = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer",
        });
        merge(&mut class, patch);
        self.objects.push(class);
        name
    }

    pub fn finish(self, number: u64, themes: Vec<&'static str>) -> Case {
        let mut evicted = self.template.clone();
        merge(&mut evicted, json!({"metadata": {"name": EVICTED}, "spec": {"nodeName": self.node_name(0)}}));
        let csi_nodes = self.csi_nodes.into_iter().filter(|csi_node| !csi_node.is_null());
        let objects = self.objects.into_iter().chain(self.nodes).chain(csi_nodes).chain(self.pods).collect();
        let Self { template, provisioned, policies, .. } = self;
        Case { number, themes, objects, template, evicted, provisioned, policies }
    }
}

pub fn container(name: &str, resources: Value) -> Value {
    json!({"name": name, "image": name, "resources": resources})
}

pub fn cpu_request(millicores: usize) -> Value {
    json!({"requests": {"cpu": format!("{millicores}m")}})
}

/// A patch that gives a pod one container with this request.
pub fn cpu(millicores: usize) -> Value {
    json!({"spec": {"containers": [container("main", cpu_request(millicores))]}})
}

/// A patch that sets a pod's priority.
pub fn priority(value: usize) -> Value {
    json!({"spec": {"priorityClassName": format!("priority-{value}"), "priority": value}})
}

pub fn claim_spec(class: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}})
}

/// The source of a generic ephemeral volume.
pub fn ephemeral(claim_spec: Value) -> Value {
    json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec}}})
}

/// A patch that binds a claim, as the volume controller would.
pub fn bound_to(volume: &Value) -> Value {
    json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": volume["metadata"]["name"]},
    })
}

/// A patch that ties a volume to the nodes with one of these values of a label.
pub fn reachable_from(key: &str, values: Value) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
    json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}})
}
