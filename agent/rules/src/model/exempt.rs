//! The namespaces and pods that no policy may touch, whether it places pods or writes labels.

use berth_crds::kind::Kind;

use crate::model::packed_labels::PackedLabels;

/// The label that marks the namespaces OpenShift needs in order to boot, and the values that do so.
pub const RUN_LEVEL: (&str, [&str; 2]) = ("openshift.io/run-level", ["0", "1"]);

/// OpenShift treats the namespaces with these names as run-level namespaces, although they have no such label.
const RUN_LEVEL_NAMES: [&str; 5] = ["default", "kube-public", "openshift", "openshift-infra", "openshift-node"];
/// The object that holds OpenShift's default node selector. A cluster that has it is an OpenShift cluster.
pub const OPENSHIFT_SCHEDULER: Kind =
    Kind { fields: "metadata.name=cluster", ..Kind::new("config.openshift.io", "v1", "Scheduler", "schedulers") };

/// Whether no policy may touch the namespace. `run_level` is the value of its label [`RUN_LEVEL`]. `patterns` are
/// names, or prefixes that end in `*`.
pub fn is_protected(namespace: &str, run_level: Option<&str>, patterns: &[String], is_openshift: bool) -> bool {
    let matches = |pattern: &String| match pattern.strip_suffix('*') {
        Some(prefix) => namespace.starts_with(prefix),
        None => namespace == pattern,
    };
    namespace == "kube-system"
        || (is_openshift && RUN_LEVEL_NAMES.contains(&namespace))
        || patterns.iter().any(matches)
        || run_level.is_some_and(|level| RUN_LEVEL.1.contains(&level))
}

/// Whether this is a mirror pod, which only reflects a file on a node, or a KubeVirt pod, which runs a virtual machine
/// or one of its disks.
///
/// Any author can set a label, so a label counts only on a pod that has the controlling owner which KubeVirt gives it.
pub fn is_mirror_or_guest(owner_kind: Option<&str>, labels: &PackedLabels) -> bool {
    let label = |key| labels.get(key);
    match owner_kind {
        Some("Node" | "VirtualMachineInstance") => true,
        Some("Pod") => label("kubevirt.io") == Some("hotplug-disk"),
        Some("PersistentVolumeClaim" | "DataVolume") => {
            label("app") == Some("containerized-data-importer") || label("cdi.kubevirt.io").is_some()
        }
        _ => false,
    }
}
