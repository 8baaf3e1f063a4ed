//! How a pod's requests are summed.

use super::*;

#[test]
fn requests_are_summed_as_the_scheduler_sums_them() {
    let container = |cpu, more| format!("{{name: c, resources: {{requests: {{cpu: {cpu}m}}}}, {more}}}");
    let sidecar = container(100, "restartPolicy: Always");
    let main = container(200, "");
    let cases = [
        (format!("containers: [{main}, {main}]"), "400m"),
        (format!("containers: [{main}], initContainers: [{}]", container(300, "")), "300m"),
        (format!("containers: [{main}], initContainers: [{sidecar}]"), "300m"),
        (format!("containers: [{main}], initContainers: [{sidecar}, {}]", container(500, "")), "600m"),
        (format!("containers: [{main}], initContainers: [{}, {sidecar}]", container(500, "")), "500m"),
        (format!("containers: [{main}], resources: {{requests: {{cpu: '1'}}}}, overhead: {{cpu: 50m}}"), "1050m"),
        ("containers: [{name: c, resources: {limits: {cpu: 700m}}}]".into(), "700m"),
        ("containers: [{name: c, resources: {limits: {cpu: 700m}, requests: {cpu: '0'}}}]".into(), "0"),
        (format!("containers: [{main}], initContainers: [{{name: i, resources: {{limits: {{cpu: 700m}}}}}}]"), "700m"),
        ("containers: [{name: c}], resources: {limits: {cpu: 700m}}".into(), "700m"),
        (format!("containers: [{main}], resources: {{limits: {{cpu: 700m}}}}"), "200m"),
    ];
    for (spec, expected) in cases {
        assert_eq!(Resources::requested_by(&yaml(&format!("{{{spec}}}"))).quantities()["cpu"].0, expected, "{spec}");
    }
}

#[test]
fn a_fraction_of_a_byte_is_rounded_up() {
    let spec = yaml("containers: [{name: c, resources: {requests: {memory: 1500m}}}]");
    assert_eq!(Resources::requested_by(&spec).quantities()["memory"].0, "2");
}

#[test]
fn a_pod_that_is_being_resized_holds_the_largest_amount() {
    let status = |actual: &str, allocated: &str| {
        let resources = format!("resources: {{requests: {{cpu: {actual}}}}}, allocatedResources: {{cpu: {allocated}}}");
        format!("status: {{containerStatuses: [{{name: c, {resources}}}]}}")
    };
    let infeasible = "status: {conditions: [{type: PodResizePending, status: 'True', reason: Infeasible}]}";
    let deferred = "status: {conditions: [{type: PodResizePending, status: 'True', reason: Deferred}]}";
    let sidecar = "{spec: {initContainers: [{name: s, restartPolicy: Always}]},
                    status: {initContainerStatuses: [{name: s, resources: {requests: {cpu: 100m}}}]}}";
    let cases = [
        ("at rest", status("500m", "500m"), "{}", "500m"),
        ("shrinking, not yet actuated", status("900m", "500m"), "{}", "900m"),
        ("shrinking, not yet allocated", status("500m", "800m"), "{}", "800m"),
        ("growing", status("200m", "200m"), deferred, "500m"),
        ("growing beyond the node", status("200m", "200m"), infeasible, "200m"),
        ("a sidecar", status("500m", "500m"), sidecar, "600m"),
    ];
    for (case, status, more, expected) in cases {
        let held = Resources::held_by(&pod("p", "worker", &[&cpu("500m"), &status, more]));
        assert_eq!(held.quantities()["cpu"].0, expected, "{case}");
    }
}
